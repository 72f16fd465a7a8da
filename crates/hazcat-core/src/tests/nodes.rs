//! A test's hold on the nodes in its own process: it can let them catch up, and kill them.

use std::{os::fd::AsFd, sync::Arc};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{Shutdown, shutdown},
};

use crate::node::{Endpoint, Node, router::Router};
use crate::{DomainId, domain::fence_thread::FenceThread, os::lock};

impl Node {
    /// Returns once these nodes have handled all that they have sent each other.
    pub(crate) fn settle<'a>(nodes: impl Iterator<Item = &'a Self>) {
        // With every lock taken, no node's thread is halfway through a frame.
        let mut boards: Vec<_> = nodes.map(|node| node.0.event_loop.router()).collect();
        while boards.iter_mut().filter_map(|board| serve_ready(board).then_some(())).count() > 0 {}
    }

    /// Dies, as peers see it: every connection ends without a frame, nobody listens, and the files
    /// stay. The caller must not use or drop its endpoints and loans while peers are watched.
    pub(crate) fn sever(&self) {
        let mut board = self.0.event_loop.router();
        board.accept();
        board.listener = None;
        board.endpoints.clear();
        for connection in board.connections() {
            shutdown(&connection.socket, Shutdown::Both).unwrap();
        }
    }

    /// Has the node's endpoints in `domain` use this fence_thread, for as long as the caller keeps it.
    pub(crate) fn complete_with(&self, domain: DomainId, fence_thread: &Arc<FenceThread>) {
        lock(&self.0.fence_threads).insert(domain, Arc::downgrade(fence_thread));
    }

    pub(crate) fn endpoint(&self, id: u64) -> Endpoint {
        self.0.event_loop.router().endpoints[&id].clone()
    }
}

/// Returns whether there was anything to do.
fn serve_ready(board: &mut Router) -> bool {
    let connections = board.connections();
    let sockets = connections.iter().map(|connection| &connection.socket).chain(&board.listener);
    let mut fds: Vec<_> =
        sockets.map(|socket| PollFd::from_borrowed_fd(socket.as_fd(), PollFlags::IN)).collect();
    let ready = poll(&mut fds, Some(&Timespec::default())) != Ok(0) || !board.is_flushed();
    if ready {
        board.accept();
        connections.iter().for_each(|connection| board.serve(connection.token));
    }
    ready
}
