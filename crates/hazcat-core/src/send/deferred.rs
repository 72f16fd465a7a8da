//! A device publisher's messages, from `publish` until they are in their rings.

use std::sync::Arc;

use super::{Draft, Sender, State};
use crate::{
    Result,
    domain::{Fence, Transfer},
    pool::Block,
    queue::Entry,
    send::queue::Blocks,
};

impl Sender {
    /// Lets the entry into the ring only when its work is done, so no reader waits for a device.
    #[inline(never)]
    pub(super) fn publish_after(
        self: &Arc<Self>,
        state: &mut State,
        fences: Vec<Box<dyn Fence>>,
        entry: Entry,
        (draft, note): (&mut Draft, Option<Block>),
    ) -> Result<()> {
        let mut mirror = state.mirror.as_mut().filter(|mirror| mirror.queue.readers() > 0);
        let download = mirror.as_mut().map(|mirror| mirror.set_aside(draft.body.len, self.align));
        let download = match download.unwrap_or(Ok(None)) {
            Ok(block) => block,
            Err(error) => {
                state.main.discard(Blocks { body: None, note });
                return Err(error);
            }
        };
        let position = state.main.defer(Some((entry, Blocks { body: draft.block.take(), note })));
        let mut is_early = false;
        if let Some(mirror) = mirror {
            mirror.enqueue(&mut state.main, position, Some(entry), download);
            // Only the domain's own stream can be ordered so.
            is_early = fences.len() == 1
                && entry.len > 0
                && mirror.start_early(|| self.domain.order_downloads());
        }
        self.after(fences, move |sender, state, outcome| {
            state.main.settle(position, outcome.is_ok());
            state.main.commit();
            if let Err(error) = outcome {
                state.mirror.iter_mut().for_each(|mirror| mirror.cancel(position));
                sender.counters.withdrawn.add(1);
                state.fault = Some(error);
            }
            sender.progress(state);
        });
        if is_early {
            self.progress(state);
        }
        Ok(())
    }

    /// Starts the next download, if there is one.
    pub(super) fn progress(self: &Arc<Self>, state: &mut State) {
        while let Some(mirror) = &mut state.mirror {
            let started = mirror.start(&mut state.main, self.align).and_then(|transfer| {
                // SAFETY: the sender is a pinned block that is whole, or whose work comes first. The
                // destination is not yet published. The job below keeps both pools alive.
                let copy = |transfer| Ok((unsafe { self.domain.copy(transfer) }?, transfer));
                transfer.map(copy).transpose()
            });
            match started {
                Ok(None) => break,
                Ok(Some((fence, transfer))) => {
                    self.count(transfer);
                    self.after(vec![fence], |sender, state, outcome| {
                        sender.downloaded(state, outcome);
                        sender.progress(state);
                    });
                    break;
                }
                Err(error) => self.downloaded(state, Err(error)),
            }
        }
        self.report(state);
        self.settled.notify_all();
    }

    fn downloaded(&self, state: &mut State, outcome: Result<()>) {
        let Some(mirror) = &mut state.mirror else { return };
        // Otherwise it is the message's own work that failed, which is counted where that is seen.
        let is_own_fault = mirror.is_vouched(&state.main);
        mirror.finish(&mut state.main, outcome.is_ok());
        if let Err(error) = outcome {
            self.counters.withdrawn.add(is_own_fault.into());
            state.fault = Some(error);
        }
    }

    pub(crate) fn count(&self, transfer: Transfer) {
        let [copies, bytes] = &self.counters.copies[transfer.direction as usize];
        copies.add(1);
        bytes.add(transfer.len as u64);
    }
}
