//! Services, and what is built on them: lending, the control loop and the accelerator server.

use super::{LARGE, SMALL};
use crate::{
    content::KindName,
    peer::Side,
    roles::{
        Role,
        control::{ActuatorCommand, Sample},
        lending::{Lend, WorkerCommand},
        served::{ADDED, FilterCommand, IsRunning},
        service::{
            ClientCommand::{AwaitServer, Call, CallInVain},
            ExchangeFiles,
            ServerCommand::{Answer, Withhold},
        },
        topic::{PublisherCommand::Publish, Settings, SubscriberCommand::Receive},
    },
};

pub fn calls(a: Side<'_>, b: Side<'_>) {
    let (mut server, mut client) = (a.spawn(Role::Server), b.spawn(Role::Client));
    client.run(AwaitServer);
    // The request must wake the server.
    for (numbers, len) in [(0..1, SMALL), (1..2, SMALL), (2..4, LARGE), (4..44, SMALL)] {
        server.start(Answer(numbers.clone(), len));
        server.wait_until_blocked();
        client.run(Call(numbers, len));
        server.finish();
    }
    // The response must wake the client.
    for number in 44..48 {
        client.start(Call(number..number + 1, SMALL));
        client.wait_until_blocked();
        server.run(Answer(number..number + 1, SMALL));
        client.finish();
    }
}

/// The client starts first. Each server is killed with a call unanswered.
pub fn server_restart(a: Side<'_>, b: Side<'_>) {
    let mut client = b.spawn(Role::Client);
    for number in 1..3 {
        client.start(AwaitServer);
        client.wait_until_blocked();
        let mut server = a.spawn(Role::Server);
        client.finish();
        server.start(Answer(number..number + 1, SMALL));
        client.run(Call(number..number + 1, SMALL));
        server.finish();
        client.start(CallInVain);
        server.run(Withhold);
        client.wait_until_blocked();
        server.kill();
        client.finish();
    }
}

pub fn descriptors(a: Side<'_>, b: Side<'_>) {
    let mut server = a.spawn(Role::DescriptorServer);
    let mut client = b.spawn(Role::DescriptorClient);
    for numbers in [0..1, 1..20] {
        server.start(ExchangeFiles(numbers.clone()));
        client.run(ExchangeFiles(numbers));
        server.finish();
    }
}

/// The images grow, so that the worker must map new segments. A subscriber verifies its work.
pub fn lending(a: Side<'_>, b: Side<'_>) {
    let (mut worker, mut lender) = (b.spawn(Role::Worker), a.spawn(Role::Lender));
    let mut subscriber = b.subscriber(&Settings::new(KindName::Image));
    for (number, len) in (0..).zip([SMALL, SMALL, LARGE, SMALL]) {
        worker.start(WorkerCommand::Fill(number, len));
        assert_eq!(lender.run(Lend(number, len)), Ok(()));
        worker.finish();
        subscriber.run(Receive(number..number + 1, len));
    }
    worker.start(WorkerCommand::Abandon);
    let reason = lender.run(Lend(4, SMALL)).unwrap_err();
    assert!(reason.contains("dropped"), "{reason}");
    worker.finish();
}

pub fn control_loop(a: Side<'_>, b: Side<'_>) {
    let mut controller = a.spawn(Role::Controller);
    let (mut sensor, mut actuator) = (b.spawn(Role::Sensor), b.spawn(Role::Actuator));
    for number in 0..10 {
        let sequence = sensor.run(Sample(number));
        assert_eq!(controller.run(Sample(number)), number + 1);
        actuator.run(ActuatorCommand::Receive { number, sequence });
    }
    drop(controller);
    actuator.run(ActuatorCommand::AwaitEnd);
}

/// The server is of `a`'s build and its client of `b`'s. The sides' domains are those of the
/// publisher that feeds the client, and of the subscriber that verifies its results.
pub fn accelerator_server(a: Side<'_>, b: Side<'_>) {
    let mut server = a.spawn(Role::AcceleratorServer);
    let mut filter = b.spawn(Role::ServedFilter);
    let settings = Settings::new(KindName::Bytes);
    let mut source = a.publisher(&settings);
    let settings = Settings { topic: "/filtered".into(), ..settings };
    let mut sink = a.in_domain(b.domain).subscriber(&settings);
    for (number, len) in (0..).zip([SMALL, SMALL, LARGE / 4, SMALL]) {
        source.run(Publish(number..number + 1, len));
        filter.run(FilterCommand::Filter(number, len));
        sink.run(Receive(number + ADDED..number + ADDED + 1, len));
    }
    filter.run(FilterCommand::ExpectLaunches(4));
    assert!(server.run(IsRunning));
    server.kill();
    filter.run(FilterCommand::ExpectNoServer);
}
