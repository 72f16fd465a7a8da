//! Publishes ten images, once somebody listens. Run `subscriber` beside it.

use std::{thread, time::Duration};

use hazcat::{Encoding, Image, ImageInfo, Node};

fn main() -> anyhow::Result<()> {
    let node = Node::new("camera")?;
    let mut frames = node.publisher::<Image>("/camera/image").build()?;
    eprintln!("waiting for a subscriber to {}", frames.topic());
    while frames.subscriber_count() == 0 {
        thread::sleep(Duration::from_millis(10));
    }

    for number in 0..10 {
        // The loan is shared memory, so what is written here is what subscribers read.
        let mut frame = frames.loan_with(ImageInfo::new(640, 480, Encoding::MONO8))?;
        frame.data_mut().fill(10 * number);
        frame.header_mut().set_stamp(hazcat::monotonic_now().as_nanos().try_into()?);
        frames.publish(frame)?;
        thread::sleep(Duration::from_millis(33));
    }
    Ok(())
}
