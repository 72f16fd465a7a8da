//! The priority, cores and end of Hazcat's threads. All are process-wide, so children test them.

use std::{
    fmt::Debug,
    fs,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use hazcat::{
    Error, Host, Node, Publisher, Result, Subscriber, WaitSet,
    conformance::Subject,
    paam::{self, LaunchConfig, Sequential, Served},
    sim::Sim,
    threads,
};
use rustix::process::{Resource, Rlimit, setrlimit};

use crate::{
    gate::Gate,
    harness::{TIMEOUT, World, eventually, in_time, next, send, spawn_until_asleep},
    user::{ORDINARY, User},
};

const THIS_THREAD: &str = "/proc/thread-self";

fn in_child(test: impl FnOnce(&World)) {
    let world = World::new();
    world.role(|_| test(&world)).spawn().finish();
}

/// A node with a topic from a device to the host, so that every usual kind of thread runs.
struct Pipeline {
    device: Sim,
    output: Publisher<[u8], Sim>,
    input: Subscriber<[u8]>,
}

impl Pipeline {
    fn start(world: &World, topic: &str) -> Self {
        let (node, device) = (world.node("node"), Sim::new(0).unwrap());
        let mut output = node.publisher(topic).domain(&device).build().unwrap();
        let mut input = node.subscriber::<[u8]>(topic).build().unwrap();
        send(&device, &mut output, b"first");
        assert_eq!(*next(&mut input), *b"first");
        Self { device, output, input }
    }
}

/// The directories in `/proc` of the threads whose names start so.
fn threads_named(start: &str) -> Vec<PathBuf> {
    let all = fs::read_dir("/proc/self/task").unwrap().map(|entry| entry.unwrap().path());
    let name = |thread: &Path| fs::read_to_string(thread.join("comm")).unwrap_or_default();
    all.filter(|thread| name(thread).starts_with(start)).collect()
}

/// Waits until all of Hazcat's threads have a property, a node's and a stream's among them.
#[track_caller]
fn await_all<T: PartialEq + Debug>(property: impl Fn(&Path) -> Option<T>, wanted: T) {
    eventually(&format!("every thread has {wanted:?}"), || {
        ["hazcat-node", "hazcat-sim"].iter().all(|name| !threads_named(name).is_empty())
            && threads_named("hazcat-").iter().all(|it| property(it).as_ref() == Some(&wanted))
    });
}

/// A thread's policy and real-time priority, unless it has ended.
fn scheduling(thread: &Path) -> Option<(i32, u8)> {
    let stat = fs::read_to_string(thread.join("stat")).ok()?;
    // These are fields 40 and 41, and the name is the second.
    let mut fields = stat.rsplit_once(") ")?.1.split(' ').skip(37);
    let priority = fields.next()?.parse().ok()?;
    Some((fields.next()?.parse().ok()?, priority))
}

/// The cores that a thread may run on, as Linux lists them, unless it has ended.
fn cores(thread: &Path) -> Option<String> {
    let status = fs::read_to_string(thread.join("status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:\t")).map(Into::into)
}

/// The first and the last core that this thread may run on.
fn outer_cores() -> [usize; 2] {
    let list = cores(THIS_THREAD.as_ref()).unwrap();
    let numbers = || list.split([',', '-']).map(|number| number.parse().unwrap());
    [numbers().next().unwrap(), numbers().next_back().unwrap()]
}

const NORMAL: (i32, u8) = (libc::SCHED_OTHER, 0);

#[test]
fn cores_are_set_for_running_and_future_threads_and_not_for_the_callers() {
    in_child(|world| {
        let (before, [first, last]) = (cores(THIS_THREAD.as_ref()), outer_cores());
        let _running = Pipeline::start(world, "/running");
        threads::set_cores(&[first]).unwrap();
        await_all(cores, first.to_string());
        threads::set_cores(&[last]).unwrap();
        assert!(threads::set_cores(&[1 << 20]).is_err());
        let _future = Pipeline::start(world, "/future");
        await_all(cores, last.to_string());
        assert_eq!(cores(THIS_THREAD.as_ref()), before);
    });
}

#[test]
fn a_priority_that_is_out_of_range_or_not_allowed_is_refused_and_changes_nothing() {
    let world = World::new();
    let role = world.role(|_| {
        setrlimit(Resource::Rtprio, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        let _running = Pipeline::start(&world, "/running");
        threads::set_priority(0).unwrap();
        assert!(matches!(threads::set_priority(100), Err(Error::Limit { .. })));
        let error = threads::set_priority(10).unwrap_err().to_string();
        assert!(error.contains("ulimit -r"), "{error}");
        let _future = Pipeline::start(&world, "/future");
        await_all(scheduling, NORMAL);
    });
    User::claim().start(&world, &role, ORDINARY, 0).finish();
}

#[test]
#[ignore = "needs root"]
fn root_a_priority_is_set_for_running_and_future_threads_and_not_for_the_callers() {
    in_child(|world| {
        let _running = Pipeline::start(world, "/running");
        threads::set_priority(10).unwrap();
        await_all(scheduling, (libc::SCHED_FIFO, 10));
        let _future = Pipeline::start(world, "/future");
        await_all(scheduling, (libc::SCHED_FIFO, 10));
        assert_eq!(scheduling(THIS_THREAD.as_ref()), Some(NORMAL));
        threads::set_priority(0).unwrap();
        await_all(scheduling, NORMAL);
    });
}

/// Makes this thread a real-time one on a single core.
fn take_core(core: usize, priority: i32) {
    // SAFETY: both structs are all integers, and outlive the calls that read them.
    unsafe {
        let mut cores: libc::cpu_set_t = std::mem::zeroed();
        libc::CPU_SET(core, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
        let settings = libc::sched_param { sched_priority: priority };
        assert_eq!(libc::sched_setscheduler(0, libc::SCHED_FIFO, &settings), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn root_device_messages_reach_a_real_time_thread_that_polls_on_hazcats_core() {
    /// It bounds the time for which the core is taken. A message needs only a few.
    const POLLS: usize = 20_000;
    in_child(|world| {
        let Pipeline { device, mut output, mut input } = Pipeline::start(world, "/t");
        let [_, core] = outer_cores();
        threads::set_cores(&[core]).unwrap();
        threads::set_priority(2).unwrap();
        take_core(core, 1);
        for _ in 0..10 {
            send(&device, &mut output, b"urgent");
            let loan = (0..POLLS).find_map(|_| input.try_recv().unwrap());
            assert_eq!(*loan.expect("Hazcat's threads did not run"), *b"urgent");
        }
    });
}

#[track_caller]
fn assert_shut_down<T: Debug, E: Into<Error>>(outcome: Result<T, E>) {
    let outcome = outcome.map_err(Into::into);
    assert!(matches!(outcome, Err(Error::ShutDown)), "{outcome:?}");
}

/// A thread is listed for a moment after it has been joined.
fn await_no_threads() {
    eventually("no thread of Hazcat's is left", || threads_named("hazcat-").is_empty());
}

#[test]
fn after_a_shutdown_old_handles_fail_loans_stay_whole_and_new_nodes_work() {
    in_child(|world| {
        let Pipeline { device, mut output, mut input } = Pipeline::start(world, "/t");
        let node = world.node("old");
        let mut on_host = node.publisher::<u64>("/u").build().unwrap();
        let mut server = node.server::<u64, u64>("/s").build().unwrap();
        let client = node.client::<u64, u64>("/s").build().unwrap();
        let mut watcher = node.watch().unwrap();
        let mut call = client.send(client.loan().unwrap()).unwrap();
        let (_request, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
        send(&device, &mut output, b"kept");
        let kept = next(&mut input);
        let (unpublished, abandoned) = (on_host.loan().unwrap(), output.loan_slice(1).unwrap());

        threads::shutdown(TIMEOUT).unwrap();
        await_no_threads();
        assert_shut_down(node.publisher::<u64>("/v").build());
        assert_shut_down(node.subscriber::<u64>("/v").build());
        assert_shut_down(node.survey());
        assert_shut_down(watcher.survey());
        assert_shut_down(on_host.publish(unpublished));
        assert_shut_down(on_host.loan());
        assert_shut_down(output.loan_slice(1));
        assert_shut_down(input.try_recv());
        assert_shut_down(server.try_recv());
        assert_shut_down(reply.loan());
        assert_shut_down(client.loan());
        assert_shut_down(call.try_recv());

        let _new = Pipeline::start(world, "/new");
        drop((abandoned, output, input, on_host, reply, server, call, client, watcher, node));
        assert_eq!(*kept, *b"kept");
        drop((kept, device));
        threads::shutdown(TIMEOUT).unwrap();
        await_no_threads();
    });
}

#[test]
fn a_shutdown_ends_every_kind_of_wait() {
    in_child(|world| {
        let node = world.node("node");
        let [mut blocking, mut in_set, mut in_task] =
            [(); 3].map(|()| node.subscriber::<u64>("/silent").build().unwrap());
        let _full = node.subscriber::<[u8]>("/full").lossless().depth(1).build().unwrap();
        let mut lossless = node.publisher("/full").lossless(TIMEOUT).build().unwrap();
        send(&Host, &mut lossless, b"unread");
        let one_more = lossless.loan_slice(1).unwrap();
        let [mut idle, _deaf] =
            ["/idle", "/deaf"].map(|it| node.server::<u64, u64>(it).build().unwrap());
        let [client, lonely] =
            ["/deaf", "/none"].map(|it| node.client::<u64, u64>(it).build().unwrap());
        let mut call = client.send(client.loan().unwrap()).unwrap();

        let waits: [Box<dyn FnOnce() -> Result<()> + Send>; 7] = [
            Box::new(|| blocking.recv_timeout(TIMEOUT).map(drop)),
            Box::new(|| match WaitSet::new().wait(&mut [&mut in_set], Some(TIMEOUT))? {
                Some(_) => in_set.try_recv().map(drop),
                None => Ok(()),
            }),
            Box::new(|| {
                let wait = async { tokio::time::timeout(TIMEOUT, in_task.recv_async()).await };
                crate::runtime().block_on(wait).unwrap().map(drop)
            }),
            Box::new(|| Ok(lossless.publish(one_more)?)),
            Box::new(|| idle.recv_timeout(TIMEOUT).map(drop)),
            Box::new(|| call.wait(TIMEOUT).map(drop)),
            Box::new(|| lonely.wait_for_server(TIMEOUT)),
        ];
        thread::scope(|scope| {
            let waiters = waits.map(|wait| spawn_until_asleep(scope, || in_time(wait)));
            threads::shutdown(TIMEOUT).unwrap();
            waiters.into_iter().for_each(|waiter| assert_shut_down(waiter.join().unwrap()));
        });
    });
}

#[test]
fn a_shutdown_finishes_pending_device_work_first() {
    // So large that its download has to wait for a pool to grow.
    let (world, last) = (World::new(), vec![7; 32 << 20]);
    let writer = world.role(|line| {
        let device = Sim::new(0).unwrap();
        let mut output = world.node("writer").publisher("/t").domain(&device).build().unwrap();
        let (open, gate) = mpsc::channel::<()>();
        device.stream().run(move || _ = gate.recv()).unwrap();
        send(&device, &mut output, &last);
        thread::scope(|scope| {
            let shutdown = spawn_until_asleep(scope, || threads::shutdown(TIMEOUT));
            assert!(!shutdown.is_finished());
            drop(open);
            shutdown.join().unwrap().unwrap();
        });
        await_no_threads();
        line.say("shut down");
        line.hear();
    });
    let (node, device) = (world.node("reader"), Sim::new(0).unwrap());
    let mut on_host = node.subscriber::<[u8]>("/t").build().unwrap();
    let mut on_device = node.subscriber::<[u8]>("/t").domain(&device).build().unwrap();
    let mut writer = writer.spawn();
    writer.line.expect("shut down");
    assert!(*next(&mut on_host) == last && device.read(&next(&mut on_device)) == last);
}

#[test]
fn a_shutdown_keeps_its_time_out_when_a_kernel_does_not_end() {
    in_child(|world| {
        let Pipeline { device, mut output, input: _input } = Pipeline::start(world, "/t");
        let (open, gate) = mpsc::channel::<()>();
        device.stream().run(move || _ = gate.recv()).unwrap();
        send(&device, &mut output, b"stuck");
        let mut silent = world.node("other").subscriber::<u64>("/silent").build().unwrap();
        thread::scope(|scope| {
            let waiter = spawn_until_asleep(scope, || in_time(|| silent.recv_timeout(TIMEOUT)));
            assert!(threads::shutdown(Duration::from_millis(10)).is_err());
            assert_shut_down(waiter.join().unwrap());
        });
        drop(open);
        threads::shutdown(TIMEOUT).unwrap();
        await_no_threads();
    });
}

#[test]
fn peers_see_the_end_of_endpoints_that_were_shut_down_and_not_dropped() {
    let world = World::new();
    let peer = world.role(|line| {
        let node = world.node("peer");
        let _server = node.server::<u64, u64>("/service").build().unwrap();
        let _input = node.subscriber::<[u8]>("/t").lossless().depth(1).build().unwrap();
        line.say("ready");
        line.hear();
        threads::shutdown(TIMEOUT).unwrap();
        line.hear();
    });
    let node = world.node("node");
    let client = node.client::<u64, u64>("/service").build().unwrap();
    let mut output = node.publisher("/t").lossless(TIMEOUT).build().unwrap();
    let mut peer = peer.spawn();
    peer.line.expect("ready");
    let mut call = client.send(client.loan().unwrap()).unwrap();
    peer.line.say("shut down");
    assert!(matches!(in_time(|| call.wait(TIMEOUT)), Err(Error::NoServer { .. })));
    (0..3).for_each(|_| send(&Host, &mut output, b"unread"));
}

#[test]
fn a_node_that_is_built_during_a_shutdown_either_works_or_says_so() {
    in_child(|world| {
        for round in 0..100 {
            let built = thread::scope(|scope| {
                let builder = Node::builder("n").directory(world.directory());
                let builder = scope.spawn(|| builder.build());
                thread::sleep(Duration::from_micros(5 * round));
                threads::shutdown(TIMEOUT).unwrap();
                builder.join().unwrap()
            });
            match built.and_then(|node| node.publisher("/t").history(1).build()) {
                Ok(mut output) => {
                    send(&Host, &mut output, b"alive");
                    next(&mut world.node("reader").subscriber::<[u8]>("/t").build().unwrap());
                }
                failed => assert_shut_down(failed),
            }
        }
    });
}

#[test]
fn a_shutdown_ends_an_accelerator_server_and_its_clients_pending_launch() {
    in_child(|world| {
        let (node, kernel) = (world.node("node"), Gate::default());
        let to_pass = kernel.clone();
        let cpu = Sequential::new(0).unwrap().operation("wait", move |_| to_pass.pass());
        let server = paam::Server::builder(&node).accelerator("cpu", cpu).start().unwrap();
        let served = Served::builder(&node).connect().unwrap();
        let wait = served.operation("wait").unwrap();
        let mut output = node.publisher::<[u8]>("/t").domain(&served).build().unwrap();
        let mut loan = output.loan_slice(1).unwrap();
        kernel.while_shut(|| {
            let mut launch = served.launch_builder(&wait);
            launch = launch.arg(&mut loan);
            // SAFETY: the operation touches no memory.
            unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }.unwrap();
            output.publish(loan).unwrap();
            kernel.await_arrival();
            // The simulated device's own thread cannot end yet.
            let _ = threads::shutdown(Duration::from_millis(10));
            drop(output);
        });
        threads::shutdown(TIMEOUT).unwrap();
        eventually("the server stops", || threads_named("hazcat-dispatch").is_empty());
        drop(server);
    });
}
