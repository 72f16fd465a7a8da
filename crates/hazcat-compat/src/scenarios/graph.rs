//! Watching the other build's nodes, and topics that are too full for one build.

use crate::{
    peer::{Peer, Side},
    roles::{
        Role,
        graph::GraphCommand::{self, *},
    },
};

pub fn watching(a: Side<'_>, b: Side<'_>) {
    let [mut watcher, mut watched]: [Peer<GraphCommand>; 2] =
        [a, b].map(|it| it.spawn(Role::Graph));
    for (command, endpoints) in [(Subscribe(2), 2), (Publish, 3), (Unsubscribe, 1)] {
        watcher.start(AwaitEndpoints(endpoints));
        watcher.wait_until_blocked();
        watched.run(command);
        watcher.finish();
    }
    watcher.start(AwaitEndpoints(0));
    watcher.wait_until_blocked();
    watched.kill();
    watcher.finish();
}

/// A publisher that is there already serves more subscribers than its build would join.
pub fn crowded_topic(a: Side<'_>, b: Side<'_>) {
    let [mut publisher, mut crowd]: [Peer<GraphCommand>; 2] =
        [a, b].map(|it| it.spawn(Role::Graph));
    publisher.run(Publish);
    let joined = crowd.run(Subscribe(300));
    assert_eq!(joined, 300.min(crowd.run(TellLimit) - 1));
    publisher.run(SendTo(joined));
    crowd.run(Receive);
    let has_room = publisher.run(TellLimit) > joined + 1;
    assert_eq!(publisher.run(Subscribe(1)), usize::from(has_room));
}
