//! Hazcat's images, each with a stamp and a frame id: as an `Image`, and as `Untyped`.

use std::marker::PhantomData;

use anyhow::{Result, ensure};
use hazcat::{
    Host, Image, ImageInfo, Info, Kind, Publisher, PublisherBuilder, Subscriber, Untyped,
};

use super::hazcat::{publisher_builder, subscriber};
use super::image::{Camera, DAMAGED, stamp_of};
use super::{Receiver, Sender, Topic, Transport};
use crate::env::Env;

/// A kind of message that can carry an image.
pub trait ImageKind: Kind<Element = u8, Info: PartialEq> {
    fn info(image: ImageInfo) -> Self::Info;
    fn declare(builder: PublisherBuilder<Self>) -> PublisherBuilder<Self>;
}

impl ImageKind for Image {
    fn info(image: ImageInfo) -> ImageInfo {
        image
    }

    fn declare(builder: PublisherBuilder<Self>) -> PublisherBuilder<Self> {
        builder
    }
}

/// As a binding for another language sends an image: it names the type, and encodes the info.
impl ImageKind for Untyped {
    fn info(image: ImageInfo) -> Vec<u8> {
        let mut encoded = Vec::new();
        image.encode(&mut encoded);
        encoded
    }

    fn declare(builder: PublisherBuilder<Self>) -> PublisherBuilder<Self> {
        builder.message_type(Image::message_type())
    }
}

pub struct HazcatImage<K>(PhantomData<K>);

/// A publisher or a subscriber, and what its images must have.
pub struct Port<K: ImageKind, E> {
    endpoint: E,
    frame_id: String,
    info: K::Info,
    bytes: usize,
}

pub type Writer<K> = Port<K, Publisher<K>>;
pub type Reader<K> = Port<K, Subscriber<K>>;

impl<K: ImageKind, E> Port<K, E> {
    pub fn new(endpoint: E, bytes: usize) -> Result<Self> {
        let Camera { frame_id, info } = Camera::new(bytes)?;
        Ok(Self { endpoint, frame_id, info: K::info(info), bytes })
    }
}

impl<K: ImageKind> Transport for HazcatImage<K> {
    type Sender = Writer<K>;
    type Receiver = Reader<K>;

    fn sender(env: &Env, topic: &Topic) -> Result<Writer<K>> {
        Port::new(K::declare(publisher_builder(env, topic)?).build()?, topic.bytes)
    }

    fn receiver(env: &Env, topic: &Topic) -> Result<Reader<K>> {
        Port::new(subscriber(env, topic, &Host)?, topic.bytes)
    }
}

impl<K: ImageKind> Sender for Writer<K> {
    #[inline]
    fn send(&mut self, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<()> {
        let mut image = self.endpoint.loan_sized(self.info.clone(), self.bytes)?;
        image.header_mut().set_frame_id(&self.frame_id)?;
        let body = image.data_mut();
        fill(body)?;
        let stamp = stamp_of(body);
        image.header_mut().set_stamp(stamp);
        Ok(self.endpoint.publish(image)?)
    }
}

impl<K: ImageKind> Receiver for Reader<K> {
    #[inline]
    fn receive(&mut self, read: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        let image = self.endpoint.recv()?;
        let (header, body) = (image.header(), image.data());
        let described = header.frame_id() == self.frame_id && *image.info() == self.info;
        ensure!(described && header.stamp() == stamp_of(body), DAMAGED);
        read(body)
    }
}
