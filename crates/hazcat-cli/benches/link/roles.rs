//! The senders and receivers. Each receiver prints a message's number, and the nanoseconds it took.

use std::{hint::black_box, sync::Arc, thread, time::Duration};

use anyhow::{Result, anyhow, bail};
use hazcat::{Encoding, Image, ImageInfo, Node, monotonic_now, ros::geometry_msgs::Twist};
use zenoh::{Wait, bytes::ZBytes, qos::CongestionControl};

use crate::machines::address;

const FRAME: usize = 1920 * 1080 * 3;

fn now() -> u64 {
    monotonic_now().as_nanos() as u64
}

/// Calls `send` with each message's number, so many times a second.
fn pace(hertz: u32, mut send: impl FnMut(u64) -> Result<()>) -> Result<()> {
    let start = monotonic_now();
    (0..).try_for_each(|number: u32| {
        thread::sleep(
            (start + Duration::from_secs(1) * number / hertz).saturating_sub(monotonic_now()),
        );
        send(number.into())
    })
}

/// Fills a frame as a camera would, and then starts it with its number and the time.
fn fill(frame: &mut [u8], number: u64) {
    frame.fill(number as u8);
    frame[..16].copy_from_slice(hazcat::as_bytes(&[number, now()]));
}

fn report(frame: &[u8]) {
    let word = |at: usize| u64::from_ne_bytes(frame[at..at + 8].try_into().unwrap_or_default());
    black_box(frame[FRAME - 1]);
    println!("{} {}", word(0), now() - word(8));
}

fn session(side: &str) -> Result<zenoh::Session> {
    let endpoints =
        |own| if side == own { format!("['tcp/{}:7447']", address(0, 1)) } else { "[]".into() };
    let config = format!(
        "{{listen: {{endpoints: {}}}, connect: {{endpoints: {}}},
          scouting: {{multicast: {{enabled: false}}, gossip: {{enabled: false}}}}}}",
        endpoints("listen"),
        endpoints("connect")
    );
    zenoh::Config::from_json5(&config)
        .and_then(|it| zenoh::open(it).wait())
        .map_err(|it| anyhow!(it))
}

pub fn run(role: &str) -> Result<()> {
    match role {
        "camera" => {
            let mut out = Node::new(role)?.publisher::<Image>("/video").build()?;
            pace(30, |number| {
                let mut frame = out.loan_with(ImageInfo::new(1920, 1080, Encoding::RGB8))?;
                fill(frame.data_mut(), number);
                Ok(out.publish(frame)?)
            })
        }
        "viewer" => {
            let mut input = Node::new(role)?.subscriber::<Image>("/video").build()?;
            loop {
                report(input.recv()?.data());
            }
        }
        "pilot" => {
            let (mut out, mut twist) =
                (Node::new(role)?.publisher("/cmd_vel").build()?, Twist::default());
            pace(100, |number| {
                (twist.linear.x, twist.linear.y) = (number as f64, now() as f64);
                Ok(out.send(&twist)?)
            })
        }
        "base" => {
            let mut input = Node::new(role)?.subscriber::<Twist>("/cmd_vel").build()?;
            loop {
                let sent = input.recv()?.read()?.linear;
                println!("{} {}", sent.x, now() as f64 - sent.y);
            }
        }
        // It sends from one buffer without a copy, and waits rather than drops.
        "zenoh-camera" => {
            let (session, mut frame) = (session("listen")?, Arc::new(vec![0; FRAME]));
            let out =
                session.declare_publisher("video").congestion_control(CongestionControl::Block);
            let out = out.express(true).wait().map_err(|it| anyhow!(it))?;
            pace(30, |number| {
                fill(Arc::<Vec<u8>>::make_mut(&mut frame), number);
                let owned = bytes::Bytes::from_owner(Shared(frame.clone()));
                out.put(ZBytes::from(owned)).wait().map_err(|it| anyhow!(it))
            })
        }
        // It joins a frame's fragments in one buffer, on Zenoh's own thread.
        "zenoh-viewer" => {
            let (session, mut frame) = (session("connect")?, Vec::with_capacity(FRAME));
            let input = session.declare_subscriber("video").callback_mut(move |sample| {
                frame.clear();
                sample.payload().slices().for_each(|part| frame.extend_from_slice(part));
                report(&frame);
            });
            let _input = input.wait().map_err(|it| anyhow!(it))?;
            loop {
                thread::park();
            }
        }
        _ => bail!("{role} is no role"),
    }
}

struct Shared(Arc<Vec<u8>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}
