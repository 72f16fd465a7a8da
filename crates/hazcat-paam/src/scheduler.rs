//! Decides which waiting request of an accelerator starts next.
//!
//! There are two levels. Each bucket is a queue of the device, whose hardware puts a higher one
//! first. A bucket is given one request at a time, so that the order within it is decided here, by
//! chain priority. A client's own requests keep their order.

/// The bucket that a request runs in, and its priority within that bucket.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Placement {
    /// `None` for best-effort work that runs beside other such work, below all buckets.
    pub(crate) bucket: Option<usize>,
    /// `None` for best-effort work.
    pub(crate) priority: Option<i64>,
}

pub(crate) struct Scheduler<J> {
    /// Each request with its client's id, oldest first.
    waiting: Vec<(u64, J)>,
    /// The clients that have a request running, and where it runs.
    running: Vec<(u64, Placement)>,
    /// The clients that `start` has already considered. It is a field only to reuse its allocation.
    seen: Vec<u64>,
}

impl<J> Default for Scheduler<J> {
    fn default() -> Self {
        Self { waiting: Vec::new(), running: Vec::new(), seen: Vec::new() }
    }
}

impl<J> Scheduler<J> {
    pub(crate) fn push(&mut self, client: u64, job: J) {
        self.waiting.push((client, job));
    }

    pub(crate) fn waiting(&self, client: u64) -> usize {
        self.waiting.iter().filter(|(other, _)| *other == client).count()
    }

    /// The most urgent request that can start. Call `finish` when it has ended.
    pub(crate) fn start(&mut self, placement: impl Fn(&J) -> Placement) -> Option<(J, Placement)> {
        self.seen.clear();
        self.seen.extend(self.running.iter().map(|(client, _)| client));
        let mut best: Option<(usize, Placement)> = None;
        for (index, (client, job)) in self.waiting.iter().enumerate() {
            if !self.seen.contains(client) {
                self.seen.push(*client);
                let placement = placement(job);
                let is_taken = self
                    .running
                    .iter()
                    .any(|(_, it)| it.bucket.is_some() && it.bucket == placement.bucket);
                if !is_taken && best.is_none_or(|(_, best)| placement.priority > best.priority) {
                    best = Some((index, placement));
                }
            }
        }
        let (index, placement) = best?;
        let (client, job) = self.waiting.remove(index);
        self.running.push((client, placement));
        Some((job, placement))
    }

    pub(crate) fn finish(&mut self, client: u64) {
        self.running.retain(|(other, _)| *other != client);
    }

    /// Drops the waiting requests for which `keep` does not hold.
    pub(crate) fn retain(&mut self, keep: impl Fn(&J) -> bool) {
        self.waiting.retain(|(_, job)| keep(job));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_runs_one_request_by_priority_and_best_effort_runs_one_for_each_client() {
        let placement = |job: &&str| match job.as_bytes() {
            [b'b', ..] => Placement { bucket: None, priority: None },
            [.., level] => {
                Placement { bucket: Some((*level < b'5').into()), priority: Some((*level).into()) }
            }
            [] => unreachable!(),
        };
        let mut scheduler = Scheduler::default();
        let jobs = [(0, "b1"), (0, "b2"), (1, "b3"), (2, "p1"), (3, "p2"), (3, "q2"), (4, "p9")];
        jobs.into_iter().for_each(|(client, job)| scheduler.push(client, job));
        let mut after = |finished| {
            scheduler.finish(finished);
            Vec::from_iter(std::iter::from_fn(|| scheduler.start(placement)).map(|(job, _)| job))
        };
        assert_eq!(after(9), ["p9", "p2", "b1", "b3"]);
        assert_eq!([after(4), after(3), after(3), after(0)], [&[][..], &["q2"], &["p1"], &["b2"]]);
    }
}
