//! Prints a line for each image until the publisher leaves. Its argument, if any, is the topic.

use std::env;

use hazcat::{Image, Node};

fn main() -> anyhow::Result<()> {
    let topic = env::args().nth(1).unwrap_or_else(|| "/camera/image".into());
    let node = Node::new("viewer")?;
    let mut frames = node.subscriber::<Image>(&topic).build()?;
    eprintln!("listening to {}", frames.topic());

    while let Some(frame) = frames.recv_or_end()? {
        let sum: usize = frame.data().iter().map(|&byte| usize::from(byte)).sum();
        let (number, mean) = (frame.header().sequence(), sum / frame.len().max(1));
        println!("frame {number}: {}x{}, mean {mean}", frame.info().width, frame.info().height);
    }
    println!("missed {}", frames.missed());
    Ok(())
}
