//! iceoryx2, set up for speed.
//!
//! - `ipc::Service`, which takes no lock, with a typed payload wherever the size is known when
//!   compiling, and loans that are not initialised.
//! - Each service is sized for exactly its participants, since polling and memory grow with the
//!   limits, and keeps no history.
//! - A sleeping topic has an event service beside it; a spinning one has none, and never notifies.
//! - A lossless topic has no safe overflow, and its publisher retries until it has delivered.

use std::fmt::Debug;
use std::marker::PhantomData;
use std::slice;

use anyhow::{Context, Result};
use iceoryx2::port::{listener::Listener, notifier::Notifier};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::*;
use iceoryx2::service::builder::publish_subscribe::Builder;
use iceoryx2::service::port_factory::{event, publish_subscribe, publisher};

use super::{Handler, Multiplex, Receiver, Sender, Topic, Transport, Wait};
use crate::env::Env;

pub(super) type Ipc = ipc::Service;
type Factory<P> = publish_subscribe::PortFactory<Ipc, P, ()>;
type PublisherBuilder<'a, P> = publisher::PortFactoryPublisher<'a, Ipc, P, ()>;

/// The calls that iceoryx2 spells differently for a typed payload and for a slice.
pub trait Payload: IceoryxSend + Debug + 'static {
    fn service(builder: Builder<Self, (), Ipc>) -> Result<Factory<Self>>;
    fn publisher(
        builder: PublisherBuilder<'_, Self>,
        bytes: usize,
    ) -> Result<Publisher<Ipc, Self, ()>>;
    fn send(port: &Writer<Self>, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()>;
    fn try_take(port: &Reader<Self>) -> Result<Option<Sample<Self>>>;
    fn bytes(sample: &Sample<Self>) -> &[u8];
}

type Sample<P> = iceoryx2::sample::Sample<Ipc, P, ()>;

impl<const N: usize> Payload for [u8; N] {
    fn service(builder: Builder<Self, (), Ipc>) -> Result<Factory<Self>> {
        Ok(builder.open_or_create()?)
    }

    fn publisher(
        builder: PublisherBuilder<'_, Self>,
        _: usize,
    ) -> Result<Publisher<Ipc, Self, ()>> {
        Ok(builder.create()?)
    }

    #[inline]
    fn send(port: &Writer<Self>, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut sample = port.publisher.loan_uninit()?;
        // SAFETY: iceoryx2 zeroes a data segment when it makes it, so every byte is initialised.
        fill(unsafe { sample.payload_mut().assume_init_mut() })?;
        // SAFETY: as above.
        unsafe { sample.assume_init() }.send()?;
        Ok(())
    }

    #[inline]
    fn try_take(port: &Reader<Self>) -> Result<Option<Sample<Self>>> {
        Ok(port.subscriber.receive()?)
    }

    fn bytes(sample: &Sample<Self>) -> &[u8] {
        sample.payload()
    }
}

impl Payload for [u8] {
    fn service(builder: Builder<Self, (), Ipc>) -> Result<Factory<Self>> {
        Ok(builder.open_or_create()?)
    }

    fn publisher(
        builder: PublisherBuilder<'_, Self>,
        bytes: usize,
    ) -> Result<Publisher<Ipc, Self, ()>> {
        Ok(builder.initial_max_slice_len(bytes).create()?)
    }

    #[inline]
    fn send(port: &Writer<Self>, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut sample = port.publisher.loan_slice_uninit(port.bytes)?;
        let payload = sample.payload_mut();
        // SAFETY: iceoryx2 zeroes a data segment when it makes it, so every byte is initialised.
        fill(unsafe { slice::from_raw_parts_mut(payload.as_mut_ptr().cast(), payload.len()) })?;
        // SAFETY: as above.
        unsafe { sample.assume_init() }.send()?;
        Ok(())
    }

    #[inline]
    fn try_take(port: &Reader<Self>) -> Result<Option<Sample<Self>>> {
        Ok(port.subscriber.receive()?)
    }

    fn bytes(sample: &Sample<Self>) -> &[u8] {
        sample.payload()
    }
}

/// A service with payloads `P` and user headers `H`, not yet opened.
pub(super) fn service_builder<P, H>(env: &Env, topic: &Topic) -> Result<Builder<P, H, Ipc>>
where
    P: IceoryxSend + Debug + ?Sized,
    H: ZeroCopySend + Debug,
{
    let builder = env.iceoryx()?.service_builder(&topic.name.as_str().try_into()?);
    Ok(builder
        .publish_subscribe::<P>()
        .user_header::<H>()
        .payload_alignment(Alignment::new(64).context("64 is a power of two")?)
        .max_publishers(1)
        .max_subscribers(topic.subscribers.max(1))
        .max_nodes(topic.subscribers + 1)
        .history_size(0)
        .subscriber_max_buffer_size(topic.depth)
        .subscriber_max_borrowed_samples(1)
        .enable_safe_overflow(!topic.lossless))
}

fn service<P: Payload + ?Sized>(env: &Env, topic: &Topic) -> Result<Factory<P>> {
    P::service(service_builder(env, topic)?)
}

fn events(env: &Env, topic: &Topic) -> Result<Option<event::PortFactory<Ipc>>> {
    if topic.wait == Wait::Spin {
        return Ok(None);
    }
    let builder = env.iceoryx()?.service_builder(&topic.name.as_str().try_into()?).event();
    let builder = builder.max_notifiers(1).max_listeners(topic.subscribers.max(1));
    Ok(Some(builder.max_nodes(topic.subscribers + 1).event_id_max_value(1).open_or_create()?))
}

pub struct Iceoryx<P: ?Sized>(PhantomData<P>);

pub struct Writer<P: Payload + ?Sized> {
    publisher: Publisher<Ipc, P, ()>,
    notifier: Option<Notifier<Ipc>>,
    bytes: usize,
}

pub struct Reader<P: Payload + ?Sized> {
    subscriber: Subscriber<Ipc, P, ()>,
    listener: Option<Listener<Ipc>>,
}

impl<P: Payload + ?Sized> Transport for Iceoryx<P> {
    type Sender = Writer<P>;
    type Receiver = Reader<P>;

    fn sender(env: &Env, topic: &Topic) -> Result<Writer<P>> {
        let service = service(env, topic)?;
        let builder = service.publisher_builder().max_loaned_samples(1);
        // Registering iceoryx2's segments with CUDA can take seconds, so they are kept small.
        let most = topic.most_alive.unwrap_or(usize::MAX);
        let builder = builder.override_sample_preallocation(move |worst| worst.min(most));
        Ok(Writer {
            publisher: P::publisher(builder, topic.bytes)?,
            notifier: events(env, topic)?.map(|e| e.notifier_builder().create()).transpose()?,
            bytes: topic.bytes,
        })
    }

    fn receiver(env: &Env, topic: &Topic) -> Result<Reader<P>> {
        Ok(Reader {
            subscriber: service::<P>(env, topic)?.subscriber_builder().create()?,
            listener: events(env, topic)?.map(|e| e.listener_builder().create()).transpose()?,
        })
    }
}

impl<P: Payload + ?Sized> Sender for Writer<P> {
    #[inline]
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        P::send(self, fill)?;
        if let Some(notifier) = &self.notifier {
            notifier.notify()?;
        }
        Ok(())
    }
}

impl<P: Payload + ?Sized> Receiver for Reader<P> {
    #[inline]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        loop {
            if let Some(sample) = P::try_take(self)? {
                return read(P::bytes(&sample));
            }
            if let Some(listener) = &self.listener {
                listener.blocking_wait(|_| {})?;
            }
        }
    }
}

impl Multiplex for Iceoryx<[u8]> {
    fn listen(receivers: &mut [Reader<[u8]>], handler: &mut impl Handler) -> Result<()> {
        let builder = WaitSetBuilder::new().signal_handling_mode(SignalHandlingMode::Disabled);
        let set = builder.create::<Ipc>()?;
        let mut attached = Vec::new();
        for receiver in receivers.iter() {
            let listener = receiver.listener.as_ref().context("the topic is a spinning one")?;
            attached.push((set.attach_notification(listener)?, listener, &receiver.subscriber));
        }
        while let Some(timeout) = handler.tick()? {
            let mut drain = |id: WaitSetAttachmentId<Ipc>| -> Result<()> {
                for (index, (guard, listener, subscriber)) in attached.iter().enumerate() {
                    if id.has_event_from(guard) {
                        listener.try_wait(|_| {})?;
                        while let Some(sample) = subscriber.receive()? {
                            handler.message(index, sample.payload())?;
                        }
                    }
                }
                Ok(())
            };
            let mut result = Ok(());
            let on_event = |id| {
                result = drain(id);
                if result.is_ok() {
                    CallbackProgression::Continue
                } else {
                    CallbackProgression::Stop
                }
            };
            set.wait_and_process_once_with_timeout(on_event, timeout)?;
            result?;
        }
        Ok(())
    }
}
