//! Messages that are not ready when they are published, until they are in their rings.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use super::{
    Draft, Extras, QueueId, Sender, State, downloads::Next, memory::Blocks, publish::Prepared,
};
use crate::{
    Result,
    domain::{Fence, Transfer, fence_thread::Awaited},
    os::{self, Guard},
    wire::{Frame, PoolKind},
};

type Fences = Vec<Box<dyn Fence>>;

impl Sender {
    /// Gives a message its position now, and lets it into the ring once its descriptor is sent and
    /// its fences have passed. So no reader ever waits for a device.
    pub(super) fn publish_later(
        self: &Arc<Self>,
        mut state: Guard<'_, State>,
        loan: &mut Option<Box<Draft>>,
        (mut prepared, published, fences): (Prepared, u64, Option<Fences>),
        extras: Extras<'_>,
    ) -> Result<u64> {
        let draft = loan.as_mut().expect("publishing consumes the loan");
        if let Err(error) = extras.announce(&state) {
            state.release(&mut prepared);
            // Before the fences are dropped, which calls their domain.
            drop(state);
            return Err(error);
        }
        let entry = self.number(&state, draft, (prepared.metadata, published), extras);
        let message = Some((entry, Blocks::new(draft.block.take(), prepared.metadata.take())));
        let State { main, downloads, drafts, .. } = &mut *state;
        let (position, has_readers) = (main.defer(message), main.readers() > 0);
        main.check_spare(PoolKind::Bodies, self.block_len(draft.lent));
        drafts.extend(loan.take());
        let mut is_only_download = false;
        if let Some(downloads) = downloads.as_mut().filter(|it| it.queue.readers() > 0) {
            downloads.enqueue(main, position, Some(entry), prepared.download.take());
            is_only_download = downloads.len() == 1 && entry.len > 0;
        }
        state.release(&mut prepared);
        self.unlock(state);

        if let Some(fd) = extras.descriptor {
            self.send_descriptor(entry.sequence, fd);
        }
        let Some(fences) = fences else {
            self.update(|state| state.finish(position, true));
            return Ok(entry.sequence);
        };
        // A download that is queued behind the message's work follows it without a gap. Only the
        // domain's own stream can be ordered so.
        let is_early = is_only_download && fences.len() == 1 && self.domain.order_downloads();
        let awaited = (has_readers || !is_early).then_some(QueueId::Main);
        self.after(fences, awaited, move |sender, outcome| {
            sender.work_ended(position, entry.sequence, outcome)
        });
        if is_early {
            if let Some(downloads) = &mut self.state.lock().downloads {
                downloads.allow_early(position);
            }
            self.start_downloads();
        }
        Ok(entry.sequence)
    }

    /// Sends every reader a descriptor that belongs to the message with this number.
    fn send_descriptor(&self, sequence: u64, fd: &Arc<OwnedFd>) {
        for setup in self.queue_ids().map(|id| self.setup(id)) {
            for link in setup.table.lock().links.iter().filter(|link| !link.has_left()) {
                link.connection.queue(&Frame::Descriptor { link: link.id, sequence }, [fd.clone()]);
            }
            setup.flush_now();
        }
    }

    fn work_ended(self: &Arc<Self>, position: u64, sequence: u64, outcome: Result<()>) {
        let is_lost = outcome.is_err();
        let has_downloads = self.finish_job(|state| {
            state.finish(position, !is_lost);
            if let Err(error) = outcome {
                self.counters.withdrawn.add(1);
                state.fault = Some(error);
            }
            state.downloads.is_some()
        });
        if has_downloads {
            self.start_downloads();
        }
        if is_lost {
            self.report_loss(sequence);
        }
    }

    /// Starts the next download, if there is one and none is under way.
    pub(super) fn start_downloads(self: &Arc<Self>) {
        const ID: QueueId = QueueId::Downloads;
        loop {
            let next = self.update(|State { main, downloads, .. }| {
                let next = downloads.as_mut()?.next(main, self.align, self.policy(ID));
                if let Some(Next::Copy(transfer)) = next {
                    self.count(transfer);
                }
                next
            });
            let started = match next {
                None | Some(Next::Grow(None)) => return,
                Some(Next::Grow(Some(request))) => {
                    return self.grow_for_copy(ID, request, Self::start_downloads);
                }
                Some(Next::Full(kind, len, error)) => {
                    Err(error.map_or_else(|| self.full(ID, kind, len), |error| *error))
                }
                // SAFETY: the source is a pinned block that is whole, or whose work comes first. The
                // destination is not yet published. The job below keeps both pools alive.
                Some(Next::Copy(transfer)) => unsafe { self.domain.copy(transfer) },
            };
            match started {
                Ok(fence) => {
                    return self.after(vec![fence], Some(ID), |sender, outcome| {
                        let lost = sender.finish_job(|state| sender.download_ended(state, outcome));
                        sender.start_downloads();
                        if let Some(sequence) = lost {
                            sender.report_loss(sequence);
                        }
                    });
                }
                Err(error) => {
                    if let Some(lost) = self.update(|state| self.download_ended(state, Err(error)))
                    {
                        self.report_loss(lost);
                    }
                }
            }
        }
    }

    /// Returns the number of the message, if it was lost.
    fn download_ended(&self, state: &mut State, outcome: Result<()>) -> Option<u64> {
        let downloads = state.downloads.as_mut()?;
        // If the message's own work has failed, it is counted where that is seen.
        let is_whole = downloads.is_source_whole(&state.main);
        let sequence = downloads.finish(&mut state.main, outcome.is_ok());
        state.fault = Some(outcome.err()?);
        self.counters.withdrawn.add(is_whole.into());
        sequence
    }

    /// Counts a copy. The caller holds the lock, or is the only thread that copies.
    pub(super) fn count(&self, transfer: Transfer) {
        let [copies, bytes] = &self.counters.copies[transfer.direction as usize];
        copies.add(1);
        bytes.add(transfer.len as u64);
    }

    /// Runs `then` on the fence thread when the fences have passed or failed. It must call
    /// [`finish_job`](Self::finish_job) once. `awaited` is the queue whose readers wait for that.
    pub(super) fn after(
        self: &Arc<Self>,
        fences: Fences,
        awaited: Option<QueueId>,
        then: impl FnOnce(&Arc<Self>, Result<()>) + Send + 'static,
    ) {
        let awaited = awaited.map(|id| {
            let sender = self.clone();
            let wake_ahead = move || {
                let core = os::current_core();
                sender.update(|state| state.queue(id).announce_imminent(core));
            };
            Awaited {
                forecast: self.setup(id).forecast.clone(),
                when_due: Some(Box::new(wake_ahead)),
            }
        });
        let sender = self.clone();
        // Relaxed: it is reported, and otherwise read only under the lock that it goes down under.
        self.counters.pending_fences.fetch_add(1, Relaxed);
        let device = self.device.as_ref().expect("only a device has fences");
        device.fence_thread.after(fences, awaited, move |outcome| then(&sender, outcome));
    }

    /// Like `update`, as the end of a job that `after` has run.
    pub(super) fn finish_job<R>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> R) -> R {
        self.update(|state| {
            self.counters.pending_fences.fetch_sub(1, Relaxed);
            change(state)
        })
    }
}

impl State {
    /// Lets a deferred message into the main ring, or a gap in its place unless it is `whole`.
    fn finish(&mut self, position: u64, whole: bool) {
        self.main.settle(position, whole);
        self.main.commit();
        if let Some(downloads) = self.downloads.as_mut().filter(|_| !whole) {
            downloads.cancel(position);
        }
    }

    /// Queues the history that was published while nobody read the downloads, and returns whether
    /// anything is left to download.
    pub(super) fn queue_history_for_download(&mut self) -> bool {
        self.downloads.as_mut().is_some_and(|downloads| {
            downloads.enqueue_history(&mut self.main);
            !downloads.is_settled()
        })
    }
}
