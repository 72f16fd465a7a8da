//! Hazcat, through its public API and with its defaults, but for what a [`Topic`] asks. Subscribers
//! on a GPU are stream-ordered, as the peers' uploads are.

use std::marker::PhantomData;
use std::time::Duration;

use anyhow::Result;
use hazcat::{
    Domain, Host, Kind, LoanMut, Publisher, PublisherBuilder, Subscriber, SubscriberBuilder,
    WaitSet,
};

use super::{Handler, Multiplex, Receiver, Sender, Topic, Transport, Wait};
use crate::env::Env;

/// Longer than any round: the driver's time-out comes first.
const PATIENCE: Duration = Duration::from_secs(24 * 60 * 60);

pub fn publisher_builder<P: Kind + ?Sized>(
    env: &Env,
    topic: &Topic,
) -> Result<PublisherBuilder<P>> {
    let builder = env.hazcat()?.publisher::<P>(&topic.name);
    Ok(if topic.lossless { builder.lossless(PATIENCE) } else { builder })
}

pub fn publisher<P, D>(env: &Env, topic: &Topic, domain: &D) -> Result<Publisher<P, D>>
where
    P: Kind + ?Sized,
    D: Domain + Clone,
{
    Ok(publisher_builder(env, topic)?.domain(domain).build()?)
}

/// Lets this build with the released library too, which lacks the setting.
#[allow(dead_code, reason = "the builder's own method comes first, where it has one")]
trait Unordered: Sized {
    fn stream_ordered(self) -> Self {
        self
    }
}

impl<P: Kind + ?Sized, D> Unordered for SubscriberBuilder<P, D> {}

pub fn subscriber<P, D>(env: &Env, topic: &Topic, domain: &D) -> Result<Subscriber<P, D>>
where
    P: Kind + ?Sized,
    D: Domain + Clone,
{
    let spin = if topic.wait == Wait::Spin { Duration::MAX } else { Duration::ZERO };
    let builder = env.hazcat()?.subscriber::<P>(&topic.name).domain(domain);
    let builder = builder.depth(topic.depth).spin(spin).stream_ordered();
    Ok(if topic.lossless { builder.lossless() } else { builder }.build()?)
}

/// A typed payload or a slice.
pub trait Payload: Kind {
    fn loan(publisher: &mut Publisher<Self>, bytes: usize) -> Result<LoanMut<Self>>;
    fn flat(body: &[Self::Element]) -> &[u8];
    fn flat_mut(body: &mut [Self::Element]) -> &mut [u8];
}

impl<const N: usize> Payload for [u8; N] {
    #[inline]
    fn loan(publisher: &mut Publisher<Self>, _: usize) -> Result<LoanMut<Self>> {
        Ok(publisher.loan()?)
    }

    fn flat(body: &[Self]) -> &[u8] {
        &body[0]
    }

    fn flat_mut(body: &mut [Self]) -> &mut [u8] {
        &mut body[0]
    }
}

impl Payload for [u8] {
    #[inline]
    fn loan(publisher: &mut Publisher<Self>, bytes: usize) -> Result<LoanMut<Self>> {
        Ok(publisher.loan_slice(bytes)?)
    }

    fn flat(body: &[u8]) -> &[u8] {
        body
    }

    fn flat_mut(body: &mut [u8]) -> &mut [u8] {
        body
    }
}

pub struct Hazcat<P: ?Sized>(PhantomData<P>);

pub struct Writer<P: Payload + ?Sized> {
    publisher: Publisher<P>,
    bytes: usize,
}

impl<P: Payload + ?Sized> Transport for Hazcat<P> {
    type Sender = Writer<P>;
    type Receiver = Subscriber<P>;

    fn sender(env: &Env, topic: &Topic) -> Result<Writer<P>> {
        Ok(Writer { publisher: publisher(env, topic, &Host)?, bytes: topic.bytes })
    }

    fn receiver(env: &Env, topic: &Topic) -> Result<Subscriber<P>> {
        subscriber(env, topic, &Host)
    }
}

impl<P: Payload + ?Sized> Sender for Writer<P> {
    #[inline]
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut loan = P::loan(&mut self.publisher, self.bytes)?;
        fill(P::flat_mut(loan.data_mut()))?;
        Ok(self.publisher.publish(loan)?)
    }
}

impl<P: Payload + ?Sized> Receiver for Subscriber<P> {
    #[inline]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        read(P::flat(self.recv()?.data()))
    }
}

impl Multiplex for Hazcat<[u8]> {
    fn listen(receivers: &mut [Subscriber<[u8]>], handler: &mut impl Handler) -> Result<()> {
        let mut set = WaitSet::new();
        while let Some(timeout) = handler.tick()? {
            if let Some(index) = set.wait_slice(receivers, Some(timeout))? {
                handler.message(index, &receivers[index].recv()?)?;
            }
        }
        Ok(())
    }
}
