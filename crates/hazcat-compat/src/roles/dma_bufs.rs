//! A publisher of bytes in memory of its own. The first release has only loans, and uses those.

use hazcat::Node;

use super::topic::Settings;
use crate::channel::Channel;

#[cfg(not(feature = "current"))]
pub fn publisher(node: &Node, settings: &Settings, channel: Channel) {
    super::topic::publisher::<[u8], _>(node, &hazcat::Host, settings, channel);
}

#[cfg(feature = "current")]
pub fn publisher(node: &Node, settings: &Settings, channel: Channel) {
    use std::{fs::File, io::Write, os::fd::AsFd};

    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

    use super::topic::PublisherCommand;
    use crate::content::Content;

    let mut publisher = node.publisher::<[u8]>(&settings.topic).build_for_dma_bufs().unwrap();
    channel.serve(|command| {
        let PublisherCommand::Publish(numbers, len) = command else { panic!("it only publishes") };
        for number in numbers {
            let mut file = File::from(memfd_create("own", MemfdFlags::ALLOW_SEALING).unwrap());
            file.write_all(&<[u8]>::elements(number, len)).unwrap();
            fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW).unwrap();
            let mut header = hazcat::Header::default();
            header.set_stamp(number as i64);
            header.set_frame_id(&<[u8]>::frame_id(number)).unwrap();
            // SAFETY: the file is never written again.
            let buffer = unsafe { publisher.register_dma_buf(&[file.as_fd()]) }.unwrap();
            publisher.publish_dma_buf(&buffer, 0..len, (), &header).unwrap();
            publisher.unregister_dma_buf(&buffer).unwrap();
        }
        Vec::<super::counters::Counters>::new()
    });
}
