//! Handles can be dropped while the process exits, as by a C++ static destructor.

use std::sync::{Mutex, mpsc};

use hazcat::{Publisher, sim::Sim};

use crate::harness::{World, eventually, send};

/// A publisher, and what keeps its device from finishing its message until it is dropped.
type Pending = (mpsc::Sender<()>, Publisher<[u8], Sim>);

static PENDING: Mutex<Option<Pending>> = Mutex::new(None);

fn drop_pending_at_exit() {
    extern "C" fn handler() {
        drop(PENDING.lock().unwrap().take());
    }
    // SAFETY: the handler lives as long as the program.
    assert_eq!(unsafe { libc::atexit(handler) }, 0);
}

/// Handlers run in reverse order, so one that is registered early runs after any of Hazcat's.
#[test]
fn an_exit_handler_can_drop_a_device_publisher_with_work_pending() {
    let world = World::new();
    let exiting = world.role(|line| {
        let is_early = line.hear() == "true";
        if is_early {
            drop_pending_at_exit();
        }
        let device = Sim::new(0).unwrap();
        let mut output = world.node("exiting").publisher("/t").domain(&device).build().unwrap();
        let (open, gate) = mpsc::channel();
        device.stream().run(move || _ = gate.recv()).unwrap();
        send(&device, &mut output, b"last");
        *PENDING.lock().unwrap() = Some((open, output));
        if !is_early {
            drop_pending_at_exit();
        }
    });
    for is_early in [false, true] {
        let mut input = world.node("reader").subscriber::<[u8]>("/t").build().unwrap();
        let mut child = exiting.spawn();
        child.line.say(is_early);
        child.finish();
        eventually("the message is received or counted", || match input.try_recv().unwrap() {
            Some(loan) => *loan == *b"last",
            // By then the driver may be gone, and the message with it.
            None => is_early && input.missed() == 1,
        });
    }
}
