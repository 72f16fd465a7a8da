//! The thread by which a node follows `/clock`.

use std::sync::{Arc, mpsc};

use crate::{
    Clock, Error, Guard, Loan, MessageType, Node, Result, Subscriber, Untyped,
    clock::{Driver, NANOSECONDS, SimulatedTime},
    handoff::log_later,
    os::{
        fork::Origin,
        thread::{self, Purpose},
    },
    record::cdr::Reader,
    schema::heading,
};

/// Deep enough that a timer sees each jump back, even if the thread is kept waiting.
const DEPTH: usize = 256;

/// `node` has a real clock, so the subscriber does not keep this one alive.
pub(super) fn follow(node: &Node) -> Result<Clock> {
    let nested = heading("builtin_interfaces/msg/Time");
    let schema = format!("builtin_interfaces/Time clock\n{nested}int32 sec\nuint32 nanosec\n");
    let of = MessageType::of_record("rosgraph_msgs/msg/Clock", schema);
    let input = node.subscriber::<Untyped>("/clock").message_type(of).depth(DEPTH).build()?;

    let (time, stop) = (Arc::<SimulatedTime>::default(), Guard::new()?);
    let ((running, ended), stopper) = (mpsc::channel(), stop.clone());
    let own = (time.clone(), stop.clone());
    thread::spawn(
        "hazcat-clock",
        Purpose::Service,
        move |_| stopper.trigger(),
        move || {
            let (time, stop) = own;
            stop.interrupting(|| run(input, &time, &stop));
            time.end();
            drop(running);
        },
    )?;
    Ok(Clock::driven(time, Driver { stop, ended: ended.into(), origin: Origin::here() }))
}

fn run(mut input: Subscriber<Untyped>, time: &SimulatedTime, stop: &Guard) {
    let mut has_complained = false;
    // A topic that is never empty gives no wait to interrupt.
    while !stop.take() {
        match input.recv().and_then(|message| read(&message)) {
            Ok(now) => time.update(|_| now),
            Err(Error::Interrupted | Error::ShutDown) => return,
            Err(_) if std::mem::replace(&mut has_complained, true) => {}
            Err(error) => log_later(move || tracing::warn!(%error, "skipped a message on /clock")),
        }
    }
}

fn read(message: &Loan<Untyped>) -> Result<i64> {
    let mut from = Reader::new(message.data())?;
    Ok(i64::from(from.number::<i32>()?) * NANOSECONDS + i64::from(from.number::<u32>()?))
}
