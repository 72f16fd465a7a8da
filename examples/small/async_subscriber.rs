//! Receives `publisher`'s images on tokio, beside a timer on the same thread.

use std::time::Duration;

use hazcat::{Image, Node};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let node = Node::new("counter")?;
    let mut frames = node.subscriber::<Image>("/camera/image").build()?;
    let mut timer = tokio::time::interval(Duration::from_secs(1));
    let (mut count, mut bytes) = (0, 0);

    loop {
        // A receive that loses the race has taken no message.
        tokio::select! {
            frame = frames.recv_or_end_async() => {
                let Some(frame) = frame? else { break };
                count += 1;
                bytes += frame.len();
            }
            _ = timer.tick() => eprintln!("{count} frames so far"),
        }
    }
    println!("{count} frames, {bytes} bytes");
    Ok(())
}
