//! Slow jobs, run in order on a thread that exists only while there are some.

use std::{mem, sync::Arc};

use super::{Combiner, Job, Mailbox};
use crate::os::{
    exit,
    thread::{self, Purpose},
};

/// Jobs may wait for a driver or for another process, so each user has a worker of its own.
#[derive(Clone)]
pub(crate) struct Worker(Arc<Jobs>);

struct Jobs {
    name: &'static str,
    purpose: Purpose,
    jobs: Mailbox<Job>,
    combiner: Combiner,
}

impl Worker {
    pub(crate) fn new(name: &'static str) -> Self {
        Self::with_purpose(name, Purpose::Work)
    }

    /// One that a shutdown lets finish before it ends the links.
    pub(crate) fn for_pool() -> Self {
        Self::with_purpose("hazcat-pool", Purpose::Growth)
    }

    fn with_purpose(name: &'static str, purpose: Purpose) -> Self {
        Self(Arc::new(Jobs { name, purpose, jobs: <_>::default(), combiner: <_>::default() }))
    }

    /// The caller holds no lock, since it runs the job itself if no thread can be started.
    pub(crate) fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.0.jobs.push(Box::new(job));
        if self.0.combiner.request() {
            let jobs = self.0.clone();
            if thread::spawn(self.0.name, self.0.purpose, |_| (), move || jobs.serve()).is_err() {
                self.0.serve();
            }
        }
    }
}

impl Jobs {
    fn serve(&self) {
        self.combiner.serve(|| {
            while let Some(job) = self.jobs.pop() {
                match exit::enter_driver() {
                    Some(_entered) => job(),
                    // Even dropping it may call the driver.
                    None => mem::forget(job),
                }
            }
        });
    }
}
