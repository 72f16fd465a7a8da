//! A test's control of the nodes in its own process: it can let them catch up, and kill them.

use std::{
    os::fd::AsFd,
    sync::{Arc, mpsc},
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{Shutdown, shutdown},
};

use crate::{
    DomainId, Node,
    domain::fence_thread::FenceThread,
    node::{Endpoint, router::Router},
    os::lock,
};

impl Node {
    /// Keeps the node's thread between two events until the result is dropped.
    fn pause(&self) -> impl Sized + use<> {
        let ((paused, is_paused), (resume, must_resume)) = (mpsc::channel(), mpsc::channel::<()>());
        let wait = move || _ = paused.send(()).map(|()| must_resume.recv());
        self.node_thread().run_at(Instant::now(), Box::new(wait));
        is_paused.recv().unwrap();
        resume
    }

    /// Returns once these nodes have handled all that they have sent each other.
    pub(crate) fn settle<'a>(nodes: impl Iterator<Item = &'a Self>) {
        let paused: Vec<_> = nodes.map(|node| (node.router(), node.pause())).collect();
        while paused.iter().filter(|(router, _)| serve_ready(router)).count() > 0 {}
    }

    /// Dies, as peers see it: every connection ends without a frame, nobody listens, and the files
    /// stay. The caller must not use or drop its endpoints and loans while peers are watched.
    pub(crate) fn sever(&self) {
        let (router, _paused) = (self.router(), self.pause());
        router.accept();
        *lock(&router.listener) = None;
        let endpoints = std::mem::take(&mut *router.endpoints.lock());
        drop(endpoints);
        for socket in router.all_connections().iter().filter_map(|connection| connection.socket()) {
            shutdown(&socket, Shutdown::Both).unwrap();
        }
    }

    /// Has the node's endpoints in `domain` use this, for as long as the caller keeps it.
    pub(crate) fn use_fence_thread(&self, domain: DomainId, fence_thread: &Arc<FenceThread>) {
        lock(&self.0.fence_threads).insert(domain, Arc::downgrade(fence_thread));
    }

    pub(crate) fn endpoint(&self, id: u64) -> Arc<Endpoint> {
        self.router().endpoint(id).unwrap()
    }
}

/// Returns whether there was anything to do.
fn serve_ready(router: &Router) -> bool {
    let connections = router.all_connections();
    let sockets = connections.iter().filter_map(|connection| connection.socket());
    let sockets: Vec<_> = sockets.chain(lock(&router.listener).clone()).collect();
    let mut fds: Vec<_> = sockets
        .iter()
        .map(|socket| PollFd::from_borrowed_fd(socket.as_fd(), PollFlags::IN))
        .collect();
    let is_ready = poll(&mut fds, Some(&Timespec::default())) != Ok(0)
        || connections.iter().any(|it| !it.is_flushed() || !it.incoming.is_empty());
    if is_ready {
        router.serve_all();
    }
    is_ready
}
