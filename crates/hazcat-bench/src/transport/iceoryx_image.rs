//! iceoryx2's images: a typed payload, and a user header with the fields that Hazcat's image has.
//!
//! The service is set up as in [`super::iceoryx`], for polling.

use anyhow::{Context, Result, ensure};
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::ZeroCopySend;

use super::iceoryx::{Ipc, service_builder};
use super::image::{Camera, DAMAGED, stamp_of};
use super::{Receiver, Sender, Topic, Transport, Wait};
use crate::env::Env;

/// Hazcat's names may have 255 bytes. These have only the room that the benchmark needs, which
/// favours iceoryx2: it clears the header for each loan, and with its own it fills two cache lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, ZeroCopySend)]
#[repr(C)]
pub struct ImageHeader {
    stamp: i64,
    width: u32,
    height: u32,
    step: u32,
    big_endian: u8,
    /// Padded with zeros, as is `frame_id`.
    encoding: [u8; 19],
    frame_id: [u8; 32],
}

impl ImageHeader {
    fn new(bytes: usize) -> Result<Self> {
        fn padded<const N: usize>(name: &str) -> Result<[u8; N]> {
            let mut room = [0; N];
            let start = room.get_mut(..name.len());
            start
                .with_context(|| format!("{name:?} is longer than {N} bytes"))?
                .copy_from_slice(name.as_bytes());
            Ok(room)
        }
        let Camera { frame_id, info } = Camera::new(bytes)?;
        Ok(Self {
            stamp: 0,
            width: info.width,
            height: info.height,
            step: info.step,
            big_endian: info.big_endian.into(),
            encoding: padded(info.encoding.name())?,
            frame_id: padded(&frame_id)?,
        })
    }
}

/// For images of `N` bytes.
pub struct IceoryxImage<const N: usize>;

/// A publisher or a subscriber, and the header that its images must have, but for the stamp.
pub struct Port<E> {
    endpoint: E,
    header: ImageHeader,
}

type Writer<const N: usize> = Port<Publisher<Ipc, [u8; N], ImageHeader>>;
type Reader<const N: usize> = Port<Subscriber<Ipc, [u8; N], ImageHeader>>;

impl<const N: usize> Transport for IceoryxImage<N> {
    type Sender = Writer<N>;
    type Receiver = Reader<N>;

    fn sender(env: &Env, topic: &Topic) -> Result<Writer<N>> {
        let service = service_builder::<[u8; N], ImageHeader>(env, topic)?.open_or_create()?;
        let endpoint = service.publisher_builder().max_loaned_samples(1).create()?;
        Ok(Port { endpoint, header: ImageHeader::new(N)? })
    }

    fn receiver(env: &Env, topic: &Topic) -> Result<Reader<N>> {
        ensure!(topic.wait == Wait::Spin, "iceoryx2's images are set up for polling only");
        let service = service_builder::<[u8; N], ImageHeader>(env, topic)?.open_or_create()?;
        Ok(Port { endpoint: service.subscriber_builder().create()?, header: ImageHeader::new(N)? })
    }
}

impl<const N: usize> Sender for Writer<N> {
    #[inline]
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut sample = self.endpoint.loan_uninit()?;
        *sample.user_header_mut() = self.header;
        // SAFETY: iceoryx2 zeroes a data segment when it makes it, so every byte is initialised.
        let body = unsafe { sample.payload_mut().assume_init_mut() };
        fill(body)?;
        let stamp = stamp_of(body);
        sample.user_header_mut().stamp = stamp;
        // SAFETY: as above.
        unsafe { sample.assume_init() }.send()?;
        Ok(())
    }
}

impl<const N: usize> Receiver for Reader<N> {
    #[inline]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        loop {
            if let Some(sample) = self.endpoint.receive()? {
                let body = sample.payload();
                let expected = ImageHeader { stamp: stamp_of(body), ..self.header };
                ensure!(*sample.user_header() == expected, DAMAGED);
                return read(body);
            }
        }
    }
}
