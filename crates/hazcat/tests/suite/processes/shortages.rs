//! Short of anything, a call works or names the limit. Nothing is lost in silence, and all works
//! again when the shortage is over.

use std::{fmt::Debug, fs, iter};

use hazcat::{Change, Host, Node, Publisher, Result};
use rustix::process::Resource;

use super::{
    Caller, Echo, listing,
    sandbox::{self, Lowered, hoard_descriptors, ulimit},
};
use crate::harness::{TIMEOUT, World, eventually, next, send, send_number};

const LARGE: usize = 32 << 20;

#[track_caller]
fn assert_names<T: Debug>(outcome: Result<T>, limit: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(limit), "{error:?} does not name {limit:?}");
}

fn send_large(publisher: &mut Publisher<[u8]>) {
    let mut loan = publisher.loan_slice(LARGE).unwrap();
    loan.fill(9);
    publisher.publish(loan).unwrap();
}

/// A new thread maps and unmaps tens of MiB for its heap, which would upset a limit that is set
/// meanwhile. The node's thread has its heap once it has answered.
fn await_heap(node: &Node) {
    eventually("the node's thread answers", || {
        node.survey().unwrap().nodes.iter().any(|it| it.name == node.name() && it.answered)
    });
}

/// A sandboxed publisher goes through `trouble`, and then one large message must arrive.
fn publishes_after(trouble: impl FnOnce(&mut Publisher<[u8]>)) {
    let world = World::new();
    let publisher = world.role(|_| {
        let node = world.node("short");
        let mut publisher = node.publisher::<[u8]>("/topic").build().unwrap();
        await_heap(&node);
        trouble(&mut publisher);
        send_large(&mut publisher);
    });
    let mut subscriber = world.node("peer").subscriber::<[u8]>("/topic").build().unwrap();
    publisher.spawn_with(sandbox::isolate).finish();
    assert!(*next(&mut subscriber) == *vec![9; LARGE]);
    assert_eq!(subscriber.missed(), 0);
}

#[test]
fn a_watcher_whose_survey_has_failed_goes_on_from_what_it_had_told() {
    let world = World::new();
    let short = world.role(|_| {
        let (node, other) = (world.node("short"), world.node("other"));
        let (mut watcher, id) = (node.watch().unwrap(), other.id());
        while watcher.try_recv().unwrap().is_some() {}
        let shortage = hoard_descriptors(0);
        assert_names(watcher.survey(), "ulimit -n");
        drop((shortage, other));
        let changes = Vec::from_iter(iter::from_fn(|| watcher.try_recv().unwrap()));
        let is_right = matches!(changes[..], [Change::NodeRemoved { node, .. }] if node == id);
        assert!(is_right, "{changes:?}");
    });
    short.spawn().finish();
}

#[test]
fn a_tiny_dev_shm_and_ulimit_l_do_not_matter() {
    let world = World::new();
    let cramped = world.role(|_| {
        sandbox::mount_tmpfs("/dev/shm", c"size=4k");
        let _limit = ulimit(Resource::Memlock, 64 << 10);
        let node = world.node("cramped");
        let mut input = node.subscriber::<[u8]>("/there").build().unwrap();
        let mut output = node.publisher::<[u8]>("/back").build().unwrap();
        send(&Host, &mut output, &next(&mut input));
        assert_eq!(listing("/dev/shm".as_ref()), [""; 0]);
    });

    let node = world.node("peer");
    let mut back = node.subscriber::<[u8]>("/back").build().unwrap();
    let mut there = node.publisher::<[u8]>("/there").history(1).build().unwrap();
    send_large(&mut there);
    cramped.spawn_with(sandbox::isolate).finish();
    assert!(*next(&mut back) == *vec![9; LARGE]);
}

/// A real-time program locks all its memory, and then `ulimit -l` does matter.
#[test]
fn a_program_that_locks_its_memory_is_told_of_ulimit_l() {
    publishes_after(|publisher| {
        let _limit = ulimit(Resource::Memlock, 64 << 10);
        // SAFETY: it takes an integer.
        assert_eq!(unsafe { libc::mlockall(libc::MCL_FUTURE) }, 0);
        let outcome = publisher.loan_slice(LARGE);
        // SAFETY: it takes no arguments.
        unsafe { libc::munlockall() };
        assert_names(outcome, "ulimit -l");
    });
}

#[test]
fn a_pool_beyond_ulimit_f_is_an_error_and_no_sigxfsz() {
    publishes_after(|publisher| {
        let _limit = ulimit(Resource::Fsize, 1 << 20);
        assert_names(publisher.loan_slice(LARGE), "ulimit -f");
    });
}

/// Leaves room for the heap to grow a little, but not for a large message.
fn limit_address_space() -> Lowered {
    let pages = fs::read_to_string("/proc/self/statm").unwrap();
    let pages: usize = pages.split(' ').next().unwrap().parse().unwrap();
    ulimit(Resource::As, (pages * rustix::param::page_size() + LARGE / 2) as u64)
}

#[test]
fn a_publisher_out_of_address_space_is_told_of_ulimit_v() {
    publishes_after(|publisher| {
        let _limit = limit_address_space();
        assert_names(publisher.loan_slice(LARGE), "ulimit -v");
    });
}

/// A subscriber is short of something for as long as the result of `short` lives. A large message
/// must be an error that names the limit meanwhile, and arrive afterwards.
fn receives_after<T>(limit: &str, is_linked_before: bool, short: impl FnOnce() -> T) {
    let world = World::new();
    let subscriber = world.role(|parent| {
        let node = world.node("short");
        let mut subscriber = node.subscriber::<[u8]>("/topic").build().unwrap();
        await_heap(&node);
        let shortage = short();
        parent.say("publish");
        parent.expect("published");
        assert_names(subscriber.recv_timeout(TIMEOUT), limit);
        drop(shortage);
        let loan = iter::repeat_with(|| subscriber.recv_timeout(TIMEOUT)).take(3).flatten().next();
        assert!(*loan.unwrap().unwrap() == *vec![9; LARGE]);
        assert_eq!(subscriber.missed(), 0);
    });

    let node = world.node("peer");
    let build = || node.publisher::<[u8]>("/topic").build().unwrap();
    let early = is_linked_before.then(build);
    let mut subscriber = subscriber.spawn();
    subscriber.line.expect("publish");
    let mut publisher = early.unwrap_or_else(build);
    send_large(&mut publisher);
    subscriber.line.say("published");
    subscriber.finish();
}

#[test]
fn a_subscriber_out_of_address_space_is_told_and_loses_nothing() {
    receives_after("ulimit -v", true, limit_address_space);
}

/// The kernel's accounts are played by files here, since a real shortage would harm the machine.
#[test]
fn a_full_machine_is_an_error_and_not_the_oom_killer() {
    publishes_after(|publisher| {
        sandbox::mount_tmpfs("/proc", c"");
        fs::write("/proc/meminfo", "MemTotal: 900000 kB\nMemAvailable:   20000 kB\n").unwrap();
        assert_names(publisher.loan_slice(LARGE), "free memory");
        fs::write("/proc/meminfo", "MemTotal: 900000 kB\nMemAvailable:  800000 kB\n").unwrap();
    });
}

/// The limit is on the group above the process's own. Cached files count as free.
fn full_control_group(line: &str, group: &str, [limit, usage, cache]: [&str; 3]) {
    publishes_after(|publisher| {
        sandbox::mount_tmpfs("/proc", c"");
        sandbox::mount_tmpfs("/sys", c"");
        fs::create_dir("/proc/self").unwrap();
        fs::write("/proc/self/cgroup", line).unwrap();
        fs::create_dir_all(format!("{group}/camera")).unwrap();
        let set = |name: &str, text: String| fs::write(format!("{group}/{name}"), text).unwrap();
        set(limit, format!("{}\n", 4 * LARGE));
        set(usage, format!("{}\n", 4 * LARGE - 4096));
        set("memory.stat", format!("{cache} 0\n"));
        assert_names(publisher.loan_slice(LARGE), "container");
        set("memory.stat", format!("{cache} {}\n", 2 * LARGE));
    });
}

#[test]
fn a_full_container_is_an_error_and_not_the_oom_killer() {
    let files = ["memory.max", "memory.current", "inactive_file"];
    full_control_group("0::/robot/camera\n", "/sys/fs/cgroup/robot", files);
}

#[test]
fn a_full_container_is_an_error_with_the_older_control_groups_too() {
    let files = ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"];
    full_control_group("4:memory:/robot/camera\n0::/\n", "/sys/fs/cgroup/memory/robot", files);
}

#[test]
fn a_subscriber_without_descriptors_for_a_new_publisher_is_told_and_loses_nothing() {
    receives_after("ulimit -n", false, || {
        // The survey's connection is closed by the node's thread, which would free one later.
        eventually("only the node's socket is left", || sockets() == 1);
        hoard_descriptors(0)
    });
}

#[test]
fn a_subscriber_without_a_descriptor_for_a_new_segment_is_told_and_loses_nothing() {
    receives_after("ulimit -n", true, || {
        eventually("only the publisher is connected", || sockets() == 2);
        hoard_descriptors(0)
    });
}

/// Those of the library, which come after the standard three and the line to the parent.
fn sockets() -> usize {
    let target = |fd: &String| fs::read_link(format!("/proc/self/fd/{fd}")).ok();
    let line = target(&"0".into());
    let all = listing("/proc/self/fd".as_ref());
    let ours = all.iter().filter(|fd| !["1", "2"].contains(&fd.as_str())).map(target);
    let ours = ours.filter(|target| *target != line).flatten();
    ours.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[test]
fn a_publisher_without_descriptors_for_a_new_subscriber_reports_it_and_links_later() {
    let world = World::new();
    let publisher = world.role(|parent| {
        let mut publisher = world.node("short").publisher("/topic").history(1).build().unwrap();
        send_number(&mut publisher, 7);
        let shortage = hoard_descriptors(0);
        parent.say("short");
        eventually("the limit is named", || {
            publisher.status().refused.iter().any(|refusal| refusal.reason.contains("ulimit -n"))
        });
        drop(shortage);
        parent.expect("received");
    });

    let mut publisher = publisher.spawn();
    publisher.line.expect("short");
    let mut subscriber = world.node("peer").subscriber::<u64>("/topic").build().unwrap();
    assert_eq!((*next(&mut subscriber), subscriber.missed()), (7, 0));
    publisher.line.say("received");
    publisher.finish();
}

#[test]
fn with_any_number_of_descriptors_left_a_node_works_or_names_ulimit_n() {
    fn exchange(node: &Node) -> Result<()> {
        let Caller(mut pongs, mut pings) = Caller::new(node)?;
        let mut ping = pings.loan()?;
        *ping = 1;
        pings.publish(ping)?;
        assert_eq!(*pongs.recv_timeout(TIMEOUT)?.expect("lost in silence"), 2);
        Ok(())
    }
    let world = World::new();
    let short = world.role(|parent| {
        let shortage = hoard_descriptors(parent.hear().parse().unwrap());
        let outcome = Node::new("short").and_then(|node| exchange(&node));
        parent.say(outcome.is_ok());
        if outcome.is_err() {
            assert_names(outcome, "ulimit -n");
        }
        drop(shortage.1);
        parent.expect("again");
        exchange(&world.node("recovered")).unwrap();
    });
    let echo = world.role(|parent| {
        let mut echo = Echo::new(&world.node("echo")).unwrap();
        parent.say("ready");
        loop {
            echo.answer();
        }
    });

    let mut echo = echo.spawn();
    echo.line.expect("ready");
    let worked = Vec::from_iter((0..20).map(|spare| {
        let mut short = short.spawn();
        short.line.say(spare);
        let worked = short.line.hear() == "true";
        short.line.say("again");
        short.finish();
        worked
    }));
    assert!(!worked[0] && worked[19], "{worked:?}");
    echo.kill();
    drop(world.node("last"));
    assert_eq!(listing(world.directory()), [""; 0]);
}

#[test]
fn a_full_file_system_is_an_error_that_names_the_directory() {
    let world = World::new();
    let role = world.role(|_| {
        let above = world.directory().parent().unwrap();
        sandbox::mount_tmpfs(above, c"size=256k");
        let node = world.node("node");
        let filler = above.join("filler");
        fs::write(&filler, vec![1; 1 << 20]).unwrap_err();
        assert_names(node.publisher::<u64>("/topic").build(), world.directory().to_str().unwrap());
        assert_eq!(
            listing(world.directory()).len(),
            2,
            "only the socket and the journal are there"
        );
        fs::remove_file(filler).unwrap();
        node.publisher::<u64>("/topic").build().unwrap();
    });
    role.spawn_with(sandbox::isolate).finish();
}
