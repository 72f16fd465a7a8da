//! Priorities, admission and demotion, on the sequential accelerator.

use std::{
    sync::{Mutex, mpsc},
    time::Duration,
};

use hazcat::{
    conformance::Subject,
    monotonic_now,
    paam::{
        Sequential, Served, Server,
        admission::{Callback, Chain, Costs, System},
    },
};

use crate::{
    harness::{TIMEOUT, World, eventually},
    rig::{self, Client, ONE_THREAD, number, serve},
};

const MS: Duration = Duration::from_millis(1);

/// So long that no test overruns it.
fn roomy(name: &str, priority: i64) -> Chain {
    Chain::new(name, priority, 50 * TIMEOUT, [Callback::new(MS, [TIMEOUT; 2])])
}

/// An accelerator whose `mark` reports its number, and for zero then waits at a gate.
fn gated(index: u32) -> (Sequential, mpsc::Receiver<u64>, mpsc::Sender<()>) {
    let ((tell, told), (open, gate)) = (mpsc::channel(), mpsc::channel());
    let gate = Mutex::new(gate);
    let accelerator = if index == 0 { rig::sequential() } else { Sequential::new(index).unwrap() };
    let accelerator = accelerator.operation("mark", move |operands| {
        tell.send(number(&operands[0])).unwrap();
        if number(&operands[0]) == 0 {
            gate.lock().unwrap().recv_timeout(TIMEOUT).unwrap();
        }
    });
    (accelerator, told, open)
}

/// Returns once the server has the requests.
fn mark(served: &Served, numbers: &[u64]) {
    let mark = served.operation("mark").unwrap();
    for number in numbers {
        // SAFETY: it touches no memory.
        unsafe { served.launch_builder(&mark).value(number).launch(ONE_THREAD) }.unwrap();
    }
    served.chains().unwrap();
}

fn take(told: &mpsc::Receiver<u64>, count: usize) -> Vec<u64> {
    (0..count).map(|_| told.recv_timeout(TIMEOUT).unwrap()).collect()
}

#[test]
fn waiting_requests_of_several_processes_run_by_chain_priority_and_best_effort_last() {
    let world = World::new();
    let client = world.role(|line| {
        let (priority, node) = (line.hear().parse::<u64>().unwrap(), world.node("client"));
        let builder = Served::builder(&node);
        let chain = roomy(&format!("c{priority}"), priority as i64);
        let served = if priority == 1 { builder } else { builder.chain(chain) }.connect().unwrap();
        mark(&served, &[10 * priority, 10 * priority + 1]);
        line.say("queued");
        served.synchronize().unwrap();
    });
    let (node, (accelerator, told, open)) = (world.node("server"), gated(0));
    let _server = serve(&node, accelerator);
    let blocker = Served::connect(&node).unwrap();
    mark(&blocker, &[0]);
    assert_eq!(take(&told, 1), [0]);
    let clients = [1, 3, 2, 4].map(|priority| {
        let mut client = client.spawn();
        client.line.say(priority);
        client.line.expect("queued");
        client
    });
    open.send(()).unwrap();
    assert_eq!(take(&told, 8), [40, 41, 30, 31, 20, 21, 10, 11]);
    clients.into_iter().for_each(|client| client.finish());
}

#[test]
fn one_accelerator_goes_on_while_another_is_busy() {
    let world = World::new();
    let (node, (first, _told, open), (second, told, _)) = (world.node("node"), gated(0), gated(1));
    let server =
        Server::builder(&node).name("two").accelerator("a", first).accelerator("b", second);
    let _server = server.start().unwrap();
    let on = |name: &str| Served::builder(&node).server("two").accelerator(name);
    let chain = Chain::new("c", 1, TIMEOUT, [Callback::new(MS, [MS])]);
    let refusal = on("b").chain(chain).connect().unwrap_err().to_string();
    assert!(refusal.contains(r#"declares no request to "b""#), "{refusal}");
    let [a, b] = ["a", "b"].map(|name| on(name).connect().unwrap());
    mark(&a, &[0]);
    mark(&b, &[7]);
    b.synchronize().unwrap();
    assert_eq!(take(&told, 1), [7]);
    open.send(()).unwrap();
}

#[test]
fn a_refusal_names_the_chain_that_would_miss_and_a_leaving_chain_makes_room() {
    let world = World::new();
    let node = world.node("node");
    let chain = |name, priority, work: u32| {
        Chain::new(name, priority, 10 * MS, [Callback::new(MS, [work * MS])])
    };
    let system = System::new(Costs::new(9, Duration::ZERO, Duration::ZERO), [chain("brake", 9, 1)]);
    let server = Server::builder(&node).accelerator("only", rig::sequential()).system(system);
    let _server = server.start().unwrap();
    let declare = |chain| Served::builder(&node).chain(chain).connect();
    let bounds = || {
        let chains = Served::builder(&node).join("brake").connect().unwrap().chains().unwrap();
        Vec::from_iter(chains.iter().map(|it| it.bound.bound.as_millis()))
    };
    let planner = [(); 2].map(|()| declare(chain("plan", 1, 4)).unwrap());
    assert_eq!(bounds(), [6, 7]);
    let refusal = declare(chain("map", 5, 2)).unwrap_err().to_string();
    let words = r#"cannot admit "map": "plan" would miss its deadline of 10ms by at least 1ms"#;
    assert!(refusal.contains(words), "{refusal}");
    assert!(declare(chain("plan", 1, 3)).unwrap_err().to_string().contains("other figures"));
    assert_eq!(bounds(), [6, 7]);
    drop(planner);
    eventually("there is room", || declare(chain("map", 5, 2)).is_ok());
}

#[test]
fn a_chain_that_keeps_overrunning_is_counted_and_goes_behind_the_others() {
    let world = World::new();
    let (node, (accelerator, told, open)) = (world.node("node"), gated(0));
    let mut costs = Costs::new(1, Duration::ZERO, Duration::ZERO);
    costs.best_effort = TIMEOUT;
    let server = Server::builder(&node).accelerator("only", accelerator);
    let _server = server.system(System::new(costs, [])).start().unwrap();
    let greedy = Chain::new("greedy", 9, 50 * TIMEOUT, [Callback::new(MS, [MS / 10])]);
    let [greedy, modest] = [greedy, roomy("modest", 1)]
        .map(|chain| Client::of(Served::builder(&node).chain(chain).connect().unwrap()));
    let status = || modest.served.chains().unwrap();
    eventually("it is demoted", || {
        greedy.stall(5 * MS);
        greedy.served.synchronize().unwrap();
        status()[0].demoted
    });
    assert_eq!((status()[0].overruns, status()[0].deadline_misses), (3, 0));

    let blocker = Served::connect(&node).unwrap();
    mark(&blocker, &[0]);
    assert_eq!(take(&told, 1), [0]);
    mark(&greedy.served, &[9]);
    mark(&modest.served, &[1]);
    open.send(()).unwrap();
    assert_eq!(take(&told, 2), [1, 9]);
    assert!(!status()[1].demoted);
}

#[test]
fn an_overrun_that_no_bound_allows_for_and_nothing_preempts_ends_in_refusals() {
    let world = World::new();
    let node = world.node("node");
    let _server = serve(&node, rig::sequential());
    let chain = Chain::new("greedy", 9, TIMEOUT, [Callback::new(MS, [MS / 10])]);
    let greedy = Client::of(Served::builder(&node).chain(chain).connect().unwrap());
    eventually("it is refused", || {
        greedy.stall(5 * MS);
        greedy.served.synchronize().is_err_and(|it| it.to_string().contains("keeps overrunning"))
    });
}

#[test]
fn a_late_release_is_one_deadline_miss_however_many_requests_it_has() {
    let world = World::new();
    let node = world.node("node");
    let _server = serve(&node, rig::sequential());
    let chain = Chain::new("c", 1, 20 * MS, [Callback::new(MS, [MS; 2])]);
    let client = Client::of(Served::builder(&node).chain(chain).connect().unwrap());
    client.served.set_release(monotonic_now() - 21 * MS);
    (0..2).for_each(|_| client.stall(Duration::ZERO));
    client.served.synchronize().unwrap();
    let status = client.served.chains().unwrap().remove(0);
    assert_eq!((status.requests, status.deadline_misses), (2, 1));
}
