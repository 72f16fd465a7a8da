//! `play` on a terminal.

use std::{fs::File, io::Write, os::unix::process::CommandExt};

use hazcat::ros::rosgraph_msgs::Clock;
use rustix::{
    process::{ioctl_tiocsctty, setsid},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{LocalModes, tcgetattr},
};

use crate::{
    bags::{INT32, SECOND, words, write},
    harness::*,
};

#[test]
fn keys_pause_and_step_while_the_clock_stands() {
    let world = World::new();
    let messages = [1, 1000, 2000].map(|at| (0, at * SECOND, words(&[at as u32])));
    write(&world, "t.mcap", &[("/n", INT32, "")], &[&messages[..], &messages[2..]].concat());
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let terminal = ioctl_tiocgptpeer(&keyboard, flags).unwrap();
    let echoes = || tcgetattr(&terminal).unwrap().local_modes.contains(LocalModes::ECHO);

    let (mut input, mut clock) =
        (world.subscriber::<i32>("/n"), world.subscriber::<Clock>("/clock"));
    let (mut command, theirs) =
        (world.command("play t.mcap --paused --clock"), terminal.try_clone().unwrap());
    // SAFETY: the closure makes only system calls.
    unsafe {
        command.pre_exec(move || {
            setsid()?;
            ioctl_tiocsctty(&theirs)?;
            Ok(rustix::stdio::dup2_stdin(&theirs)?)
        })
    };
    let player = Run::start(&mut command);
    let mut stands_at = |seconds| {
        let mut told = || next(&mut clock).read().unwrap().clock;
        eventually("the clock is there", || told().sec == seconds);
        assert_eq!([(); 5].map(|()| told()).map(|it| (it.sec, it.nanosec)), [(seconds, 0); 5]);
    };
    stands_at(1);
    take(&mut input, 0);
    assert!(!echoes());
    for (key, number) in [("s", 1), ("\x1b[C", 1000), ("s", 2000)] {
        keyboard.write_all(key.as_bytes()).unwrap();
        assert_eq!(*next(&mut input), number);
        stands_at(number);
        take(&mut input, 0);
    }
    keyboard.write_all(b" ").unwrap();
    assert_eq!(*next(&mut input), 2000);
    player.finish(0);
    assert!(echoes());
}
