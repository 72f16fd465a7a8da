//! The directory: removed under running nodes, very long, or a default that cannot be trusted.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown, symlink},
    path::Path,
    process::Command,
};

use hazcat::{Error, Node};

use super::{Caller, Echo, listing, sandbox};
use crate::harness::{Child, Role, World, eventually};

/// Ways to lose files. A node may be putting them back meanwhile, so any step may fail.
const LOSSES: [fn(&Path); 6] = [
    |directory| _ = fs::remove_dir_all(directory),
    |directory| {
        let aside = directory.with_extension("old");
        fs::rename(directory, &aside).unwrap();
    },
    // A cleaner of old files may take the journals, the sockets, the registrations, or all.
    |directory| age_out(directory, |name| name.ends_with(".log")),
    |directory| age_out(directory, |name| name.ends_with(".sock")),
    |directory| age_out(directory, |name| name.starts_with('@')),
    |directory| age_out(directory, |_| true),
];

fn age_out(directory: &Path, is_old: fn(&str) -> bool) {
    for name in listing(directory).iter().filter(|name| is_old(name)) {
        let path = directory.join(name);
        let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
    }
}

fn echo(world: &World, prepare: impl FnOnce()) -> Role<'_> {
    world.role(|parent| {
        prepare();
        let mut echo = Echo::new(&Node::new("echo").unwrap()).unwrap();
        parent.say("ready");
        loop {
            echo.answer();
        }
    })
}

fn survives_every_loss(directory: &Path, mut echo: Child) {
    echo.line.expect("ready");
    let node = |name| Node::builder(name).directory(directory).build().unwrap();
    let mut old = Caller::new(&node("old")).unwrap();
    old.call(0);
    for (index, lose) in (1..).zip(LOSSES) {
        lose(directory);
        old.call(index);
        // It may well come before the files are back.
        let mut newcomer = Caller::new(&node("newcomer")).unwrap();
        newcomer.call(100 + index);
        assert_eq!(*crate::harness::next(&mut old.0), 101 + index);
        drop(newcomer);
        eventually("all files are back", || {
            let files = |topic| fs::read_dir(directory.join(topic)).map_or(0, Iterator::count);
            [files(""), files("@ping"), files("@pong")] == [6, 2, 2]
        });
        assert_eq!((old.0.publisher_count(), old.1.subscriber_count()), (1, 1));
    }
}

#[test]
fn links_go_on_and_newcomers_meet_them_after_files_are_removed() {
    let world = World::new();
    survives_every_loss(world.directory(), echo(&world, || {}).spawn());
}

fn inotify_watches(child: &Child) -> usize {
    let files = fs::read_dir(format!("/proc/{}/fdinfo", child.id())).unwrap();
    let text = files.filter_map(|file| fs::read_to_string(file.unwrap().path()).ok());
    text.map(|text| text.matches("inotify wd:").count()).sum()
}

fn survives_without(limit: &str) {
    let world = World::new();
    let echo = echo(&world, || sandbox::limit_user(limit, 0)).spawn_with(sandbox::isolate);
    eventually("it has started", || world.directory().join("@pong").exists());
    assert_eq!(inotify_watches(&echo), 0);
    survives_every_loss(world.directory(), echo);
}

#[test]
fn files_are_put_back_without_inotify() {
    survives_without("max_inotify_instances");
}

#[test]
fn files_are_put_back_when_inotify_has_no_watches_left() {
    survives_without("max_inotify_watches");
}

#[test]
fn a_path_longer_than_sun_path_serves_as_well() {
    let world = World::new();
    let echo = echo(&world, || {});
    let long = world.directory().join("a".repeat(200)).join("b".repeat(200));
    survives_every_loss(&long, echo.spawn_with(|command| _ = command.env("HAZCAT_DIR", &long)));
    // The echo was killed, and the last to leave could tell.
    drop(Node::builder("last").directory(&long).build().unwrap());
    assert_eq!(listing(&long), [""; 0]);
}

#[test]
fn paths_on_either_side_of_sun_paths_length_serve() {
    let world = World::new();
    let above = world.directory().as_os_str().len() + 1;
    for len in (80..112).filter(|len| *len > above) {
        let path = world.directory().join("a".repeat(len - above));
        let node = |name| Node::builder(name).directory(&path).build().unwrap();
        let _echo = Echo::new(&node("echo")).unwrap();
        assert_eq!(Caller::new(&node("caller")).unwrap().1.subscriber_count(), 1, "{len} bytes");
    }
}

/// The default directory of root, which the children below are, in a `/tmp` of their own.
const DEFAULT: &str = "/tmp/hazcat-0";

fn with_private_tmp(sandbox: fn(&mut Command), test: impl FnOnce()) {
    let world = World::new();
    let role = world.role(|_| {
        sandbox::mount_tmpfs("/tmp", c"mode=1777");
        test();
    });
    role.spawn_with(|command| sandbox(command.env("HAZCAT_DIR", ""))).finish();
}

#[track_caller]
fn assert_refused(parts: &[&str]) {
    let error = Node::new("node").unwrap_err();
    assert!(matches!(error, Error::Directory { .. }));
    for part in [DEFAULT, "HAZCAT_DIR"].iter().chain(parts) {
        assert!(error.to_string().contains(part), "{error} lacks {part:?}");
    }
}

#[test]
fn the_default_directory_is_made_for_its_user_alone_whatever_the_umask() {
    with_private_tmp(sandbox::isolate, || {
        for umask in [0, 0o22, 0o77] {
            rustix::process::umask(rustix::fs::Mode::from_raw_mode(umask));
            let node = Node::new("node").unwrap();
            assert_eq!(node.directory(), Path::new(DEFAULT));
            assert_eq!(fs::metadata(DEFAULT).unwrap().mode() & 0o7777, 0o700);
            drop(node);
            fs::remove_dir(DEFAULT).unwrap();
        }
    });
}

#[test]
fn a_default_directory_that_others_can_use_is_refused() {
    with_private_tmp(sandbox::isolate, || {
        fs::create_dir(DEFAULT).unwrap();
        for mode in [0o777, 0o770, 0o755, 0o701] {
            fs::set_permissions(DEFAULT, Permissions::from_mode(mode)).unwrap();
            assert_refused(&["owner 0", &format!("mode {mode:04o}"), "mode 0700"]);
            assert_eq!(listing(DEFAULT.as_ref()), [""; 0]);
        }
        // The same is allowed of one that is named.
        Node::builder("node").directory(DEFAULT).build().unwrap();
    });
}

#[test]
fn a_link_or_a_file_in_place_of_the_default_directory_is_refused() {
    with_private_tmp(sandbox::isolate, || {
        symlink("/tmp/target", DEFAULT).unwrap();
        assert_refused(&["not a directory"]);
        assert!(!Path::new("/tmp/target").exists());

        fs::create_dir("/tmp/target").unwrap();
        fs::set_permissions("/tmp/target", Permissions::from_mode(0o700)).unwrap();
        assert_refused(&["not a directory"]);
        assert_eq!(listing("/tmp/target".as_ref()), [""; 0]);

        fs::remove_file(DEFAULT).unwrap();
        fs::write(DEFAULT, "").unwrap();
        assert_refused(&["not a directory"]);
    });
}

#[test]
#[ignore = "needs root"]
fn root_a_default_directory_of_another_owner_is_refused() {
    with_private_tmp(sandbox::isolate_mounts, || {
        fs::create_dir(DEFAULT).unwrap();
        fs::set_permissions(DEFAULT, Permissions::from_mode(0o700)).unwrap();
        chown(DEFAULT, Some(61_001), None).unwrap();
        assert_refused(&["owner 61001", "mode 0700", "user 0"]);
        assert_eq!(listing(DEFAULT.as_ref()), [""; 0]);
    });
}
