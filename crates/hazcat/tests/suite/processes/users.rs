//! Nodes of different users, who are numbers that need no account.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
};

use hazcat::Node;
use rustix::process::{Signal, geteuid, set_parent_process_death_signal};

use super::{Caller, Echo, listing};
use crate::harness::{Child, Role, World, eventually};

#[derive(Clone, Copy, Debug)]
struct User {
    id: u32,
    /// Beside its own.
    group: u32,
}

const ROBOT: u32 = 61_000;
const ROOT: User = User { id: 0, group: 0 };
const ALICE: User = User { id: 61_001, group: ROBOT };
const BOB: User = User { id: 61_002, group: ROBOT };
const CAROL: User = User { id: 61_003, group: 61_003 };

/// Plays the side that it is told, having said "ready" or else the error.
fn player(world: &World) -> Role<'_> {
    let role = world.role(|parent| {
        let node = match Node::new("player") {
            Ok(node) => node,
            Err(error) => return parent.say(error),
        };
        parent.say("ready");
        if parent.hear() == "echo" {
            let mut echo = Echo::new(&node).unwrap();
            parent.say("joined");
            echo.answer();
        } else {
            Caller::new(&node).unwrap().call(1);
            assert!(node.survey().unwrap().nodes.iter().all(|node| node.answered));
        }
        parent.say("done");
        parent.hear();
    });
    assert!(geteuid().is_root(), "this test needs root");
    let above = world.directory().parent().unwrap();
    fs::set_permissions(above, Permissions::from_mode(0o1777)).unwrap();
    role
}

fn start(role: &Role, User { id, group }: User, umask: libc::mode_t) -> Child {
    let change = move || {
        // SAFETY: these take integers, and a list of one group.
        let failed = unsafe {
            libc::umask(umask);
            libc::setgroups(1, &group) != 0 || libc::setgid(id) != 0 || libc::setuid(id) != 0
        };
        if failed {
            return Err(io::Error::last_os_error());
        }
        // A change of user has cleared this.
        Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
    };
    // SAFETY: the closure makes system calls, and neither allocates nor locks.
    role.spawn_with(|command| _ = unsafe { command.pre_exec(change) })
}

fn make_directory(world: &World, owner: u32, group: u32, mode: u32) {
    let _ = fs::remove_dir_all(world.directory());
    fs::create_dir(world.directory()).unwrap();
    chown(world.directory(), Some(owner), Some(group)).unwrap();
    fs::set_permissions(world.directory(), Permissions::from_mode(mode)).unwrap();
}

/// In either order and with either umask, messages flow both ways. The first is then killed, and
/// the second clears up after it.
fn flows(world: &World, player: &Role, [one, other]: [User; 2]) {
    for (users, umask) in
        [[one, other], [other, one]].into_iter().flat_map(|u| [(u, 0o22), (u, 0o77)])
    {
        println!("{users:?} with umask {umask:03o}");
        let mut first = start(player, users[0], umask);
        first.line.expect("ready");
        first.line.say("echo");
        first.line.expect("joined");
        let mut second = start(player, users[1], umask);
        second.line.expect("ready");
        second.line.say("call");
        second.line.expect("done");
        first.line.expect("done");
        first.kill();
        second.line.say("leave");
        second.finish();
        assert_eq!(listing(world.directory()), [""; 0]);
    }
}

#[test]
#[ignore = "needs root"]
fn root_two_users_share_a_directory_through_its_group() {
    let world = World::new();
    let player = player(&world);
    for (owner, mode) in [(ROOT.id, 0o2770), (ALICE.id, 0o2770), (ROOT.id, 0o770), (BOB.id, 0o775)]
    {
        make_directory(&world, owner, ROBOT, mode);
        flows(&world, &player, [ALICE, BOB]);
    }
}

#[test]
#[ignore = "needs root"]
fn root_a_directorys_owner_need_not_be_in_its_group() {
    let world = World::new();
    let player = player(&world);
    make_directory(&world, CAROL.id, ROBOT, 0o2770);
    flows(&world, &player, [CAROL, BOB]);
}

/// As when a container is given a directory of the user who starts it.
#[test]
#[ignore = "needs root"]
fn root_joins_a_users_own_directory() {
    let world = World::new();
    let player = player(&world);
    for mode in [0o700, 0o755] {
        make_directory(&world, CAROL.id, CAROL.id, mode);
        flows(&world, &player, [CAROL, ROOT]);
    }
}

#[test]
#[ignore = "needs root"]
fn root_a_directory_that_is_not_shared_is_refused_with_its_owner_and_mode() {
    let world = World::new();
    let player = player(&world);
    let refused = |user, umask, owner: u32, mode: &str| {
        let error = start(&player, user, umask).line.hear();
        let path = world.directory().display().to_string();
        for part in [&path, &format!("owner {owner}"), &format!("mode {mode}"), "mode 2770"] {
            assert!(error.contains(part), "{error:?} lacks {part:?}");
        }
    };
    for umask in [0o22, 0o77] {
        for (maker, other) in [(ALICE, BOB), (BOB, ALICE)] {
            let mut first = start(&player, maker, umask);
            first.line.expect("ready");
            refused(other, umask, maker.id, "0700");
            first.kill();
            fs::remove_dir_all(world.directory()).unwrap();
        }
    }
    for (mode, text) in [(0o2770, "2770"), (0o755, "0755")] {
        make_directory(&world, ALICE.id, ROBOT, mode);
        refused(CAROL, 0o22, ALICE.id, text);
    }
}

#[test]
#[ignore = "needs root"]
fn root_a_shared_directory_that_is_deleted_comes_back_shared() {
    let world = World::new();
    let player = player(&world);
    make_directory(&world, ROOT.id, ROBOT, 0o2770);
    let mut first = start(&player, ALICE, 0o77);
    first.line.expect("ready");
    first.line.say("echo");
    first.line.expect("joined");
    first.stop();
    fs::remove_dir_all(world.directory()).unwrap();
    first.signal(Signal::CONT);
    eventually("it is back", || world.directory().join("@ping").exists());

    let mut second = start(&player, BOB, 0o77);
    second.line.expect("ready");
    second.line.say("call");
    second.line.expect("done");
}

#[test]
#[ignore = "needs root"]
fn root_a_topic_that_another_user_left_half_made_is_no_obstacle() {
    let world = World::new();
    let player = player(&world);
    make_directory(&world, ROOT.id, ROBOT, 0o2770);
    // As a kill leaves it, just after `mkdir` with umask 077.
    let topic = world.directory().join("@ping");
    fs::create_dir(&topic).unwrap();
    fs::set_permissions(&topic, Permissions::from_mode(0o700)).unwrap();
    flows(&world, &player, [ALICE, BOB]);
}
