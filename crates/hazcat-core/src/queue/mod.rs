//! The lock-free queue between one writer and its readers, in shared memory.
//!
//! The writer appends entries to a ring, at consecutive *positions*. A reader takes an entry by
//! naming its position in a *hold*, and the writer reuses the entry's memory only when it is
//! retired and no hold names it. Nothing counts references, so a dead reader leaves nothing to
//! repair: its holds go with its page. No call waits or enters the kernel, and no value in
//! shared memory can make one panic or loop without end.
//!
//! Three races are settled in the same way, by a store, a `SeqCst` fence and a load on each side,
//! so that at least one side sees the other's store:
//!
//! | Race | One side | The other |
//! |---|---|---|
//! | take against reclaim | [`Ring::take`] | [`Writer::sweep`] |
//! | a reader's sleep against a push | [`SleepCount::announce`] | [`Sleepers::need_waking`] |
//! | the writer's sleep against a take | the same | the same |
//!
//! This module depends on [`crate::sync`] alone, so that loom can run it as it is.

mod board;
mod holds;
mod layout;
mod reader;
mod sleep;
mod writer;

pub(crate) use board::{Claim, ClaimBoard};
pub(crate) use layout::{Entry, IS_HISTORY, Page, Ring};
pub(crate) use reader::{Found, Look, Losses, Reader};
pub(crate) use sleep::{Changed, SleepCount, Sleepers};
pub(crate) use writer::{Effort, Member, Room, Terms, Writer};
