//! Exit codes, signals, pipes, help, and what reaches the terminal.

use std::{os::unix::process::ExitStatusExt, process::Stdio};

use hazcat::Untyped;
use rustix::process::Signal;

use crate::harness::*;

#[test]
fn wrong_usage_exits_with_2() {
    let world = World::new();
    let usages = [
        "lsit",
        "pub /t",
        "pub /t --text a --rate 0",
        "play f --rate nan",
        "play f --domain gpu",
        "echo /t -n 0",
        "record -f -o f --depth 5000",
    ];
    for words in usages {
        assert_has(&world.start(words).finish(2).err, "--help");
    }
    assert_has(&world.start("echo a-b").finish(1).err, "not a valid name");
}

#[test]
fn every_command_has_examples_and_completions() {
    let world = World::new();
    let script = world.run("completions bash");
    let names = "list nodes services info echo pub call type hz top graph doctor record play";
    for name in names.split(' ') {
        assert_has(&world.run(&format!("help {name}")), &format!("Examples:\n  hazcat {name}"));
        assert_has(&script, &format!("hazcat,{name})"));
    }
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let world = World::new();
    let mut out = world.latched("/t");
    send(&mut out, 1u8);
    for words in
        ["list", "echo /t", "top --interval 0.01", "hz /t --interval 0.01", "completions zsh"]
    {
        let (_, writer) = std::io::pipe().unwrap();
        let output = world.command(words).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        assert_eq!((output.status.signal(), &*output.stderr), (Some(13), &b""[..]), "{words}");
    }
}

#[test]
fn ctrl_c_kills_what_it_cuts_short() {
    for words in ["echo /t", "pub /t --text a --rate 1e-300", "pub /t --text a -w"] {
        let world = World::new();
        let mut run = world.start(words);
        world.await_endpoints("/t", 1);
        run.signal(Signal::INT);
        assert_eq!(run.wait().signal(), Some(2), "{words}");
    }
}

#[test]
fn another_ctrl_c_ends_a_command_that_is_stuck() {
    let world = World::new();
    let _topics = Vec::from_iter((0..40).map(|index| world.publisher::<u8>(&format!("/t{index}"))));
    let mut run = Run::start_blocked(&mut world.command("top --json --interval 0.01"));
    eventually("it ends", || {
        run.signal(Signal::INT);
        run.has_ended()
    });
    assert_eq!(run.wait().signal(), Some(2));
}

#[test]
fn a_peers_control_characters_are_escaped() {
    let world = World::new();
    let nasty = "a\x1b[2J\u{9b}\x7f\r\u{202e}z";
    let of = hazcat::MessageType::new::<[u8]>(nasty);
    let mut out =
        world.node.publisher::<Untyped>("/t").message_type(of).history(1).build().unwrap();
    let mut loan = out.loan_sized(Vec::new(), 1).unwrap();
    loan.header_mut().set_frame_id(nasty).unwrap();
    out.publish(loan).unwrap();
    for words in ["list", "info /t", "echo /t -n 1", "list --json", "echo /t -n 1 --json"] {
        let text = world.run(words);
        assert_has(&text, "[2J");
        assert!(text.chars().all(|c| c == '\n' || (' '..='~').contains(&c)), "{text:?}");
    }
    assert_eq!(world.json("echo /t -n 1")["frame_id"], nasty);
}
