//! The stream from one machine. Nothing in it is trusted.

use std::{
    collections::{HashSet, VecDeque},
    time::Instant,
};

use anyhow::{Result, ensure};
use hazcat::{__internal::publish_mirrored, LoanMut, Untyped};

use zenoh::bytes::ZBytes;

use crate::{
    calls::{Inbound, Outbound},
    context::Context,
    export::Export,
    mirrors::{Mirrors, Reason},
    settings::ENDPOINTS,
    wire::{Frame, Head, Lane, Target},
};

/// No publisher gets so far, and readers may add to a sequence number.
const LAST_SEQUENCE: u64 = 1 << 62;

/// All that lasts for one epoch.
pub(crate) struct Import {
    pub(crate) epoch: u64,
    /// Whether a frame of this epoch has come.
    pub(crate) has_begun: bool,
    lanes: [Progress; 2],
    pub(crate) mirrors: Mirrors,
    pub(crate) outbound: Outbound,
    pub(crate) inbound: Inbound,
    /// Servers that have left, whose mirrors stay until their calls have ended.
    leaving: Vec<u64>,
    /// Publishers whose `Moved` has come before its `AwaitMove`.
    moved: HashSet<u64>,
    /// The publisher whose `Moved` the bulk lane waits for, and the packets that have come meanwhile.
    pub(crate) awaited: Option<u64>,
    pub(crate) parked: VecDeque<ZBytes>,
    /// When the current second of the rate limit began, and how many messages it has had.
    window: (Instant, u64),
}

#[derive(Default)]
struct Progress {
    /// The number of the next frame.
    number: u64,
    /// The message that is arriving, and how many of its bytes have.
    draft: Option<(Target, LoanMut<Untyped>, usize)>,
}

impl Import {
    pub(crate) fn new() -> Self {
        let (lanes, mirrors, outbound, inbound, leaving, moved, awaited, parked) = <_>::default();
        Self {
            epoch: fastrand::u64(1..),
            has_begun: false,
            lanes,
            mirrors,
            outbound,
            inbound,
            leaving,
            moved,
            awaited,
            parked,
            window: (Instant::now(), 0),
        }
    }

    /// Whether no frame before this one has been lost.
    pub(crate) fn is_next(&mut self, lane: Lane, number: u64, is_ping: bool) -> bool {
        self.has_begun = true;
        let next = &mut self.lanes[lane as usize].number;
        std::mem::replace(next, *next + u64::from(!is_ping)) == number
    }

    /// `piece` is what follows the frame, in parts.
    pub(crate) fn handle<'a>(
        &mut self,
        (lane, frame): (Lane, Frame),
        piece: impl Iterator<Item = &'a [u8]>,
        export: &Export,
        context: &mut Context,
    ) {
        let mirrors = &mut self.mirrors;
        match frame {
            Frame::Ping => {}
            Frame::Announce(endpoint) => mirrors.hold(*endpoint, Reason::Announced, context),
            // A large response may still be on its way, in the other lane.
            Frame::Withdraw { endpoint } if self.outbound.awaits(endpoint) => {
                self.leaving.extend((!self.leaving.contains(&endpoint)).then_some(endpoint));
            }
            Frame::Withdraw { endpoint } => mirrors.let_go(endpoint, Reason::Announced, context),
            Frame::Open(endpoint) => mirrors.hold(*endpoint, Reason::Opened(lane), context),
            Frame::Close { publisher } => mirrors.let_go(publisher, Reason::Opened(lane), context),
            Frame::NodeAttributes { node, attributes } => {
                if let Err(error) = mirrors.set_attributes(node, attributes) {
                    context.report("", format_args!("a node's attributes are left out: {error}"));
                }
            }
            Frame::Unanswered { call } => _ = self.outbound.end(call),
            Frame::Message(head) => {
                if let Some((unfinished, ..)) = self.lanes[lane as usize].draft.take() {
                    self.give_up(unfinished, context);
                }
                let target = head.target;
                match self.lend(head, export, context) {
                    Ok(Some(loan)) => self.lanes[lane as usize].draft = Some((target, loan, 0)),
                    Ok(None) => self.give_up(target, context),
                    Err(error) => self.fail(target, error, export, context),
                }
                self.fill(lane, piece, export, context);
            }
            Frame::Piece => self.fill(lane, piece, export, context),
            Frame::Moved { publisher } if self.awaited == Some(publisher) => self.awaited = None,
            Frame::Moved { publisher } => {
                self.moved.extend((self.moved.len() < ENDPOINTS).then_some(publisher));
            }
            Frame::AwaitMove { publisher } => {
                self.awaited = (!self.moved.remove(&publisher)).then_some(publisher);
            }
        }
        for server in self.leaving.extract_if(.., |server| !self.outbound.awaits(*server)) {
            self.mirrors.let_go(server, Reason::Announced, context);
        }
    }

    /// A draft for a message, unless nobody here wants it.
    fn lend(
        &mut self,
        head: Head,
        export: &Export,
        context: &mut Context,
    ) -> Result<Option<LoanMut<Untyped>>> {
        let Head { target, stamp, frame_id, info, len } = head;
        let (most, rate) = (context.settings.max_size, context.settings.max_rate);
        ensure!(len <= most as u64, "it has {len} bytes; raise --max-size here");
        if self.window.0.elapsed().as_secs() > 0 {
            self.window = (Instant::now(), 0);
        }
        self.window.1 += 1;
        ensure!(self.window.1 <= rate, "over {rate} come in a second; raise --max-rate here");
        let loan = match target {
            Target::Topic { publisher, sequence, .. } => {
                ensure!(sequence < LAST_SEQUENCE, "its sequence number is no publisher's");
                self.mirrors.publisher(publisher).map(|it| it.loan_sized(info, len as usize))
            }
            Target::Request { server, .. } => {
                let client = export.announced(server).map(|it| self.inbound.client(it, context));
                client.transpose()?.map(|client| client.loan_sized(info, len as usize))
            }
            Target::Response { call } => {
                self.outbound.reply(call).map(|it| it.reply.loan_sized(info, len as usize))
            }
        };
        let Some(mut loan) = loan.transpose()? else { return Ok(None) };
        loan.header_mut().set_stamp(stamp);
        loan.header_mut().set_frame_id(&frame_id)?;
        Ok(Some(loan))
    }

    fn fill<'a>(
        &mut self,
        lane: Lane,
        piece: impl Iterator<Item = &'a [u8]>,
        export: &Export,
        context: &mut Context,
    ) {
        let draft = &mut self.lanes[lane as usize].draft;
        let Some((target, mut loan, mut filled)) = draft.take() else { return };
        for part in piece {
            let Some(room) = loan.data_mut()[filled..].get_mut(..part.len()) else {
                let error = anyhow::anyhow!("it is longer than it says");
                return self.fail(target, error, export, context);
            };
            room.copy_from_slice(part);
            filled += part.len();
        }
        if filled < loan.len() {
            *draft = Some((target, loan, filled));
        } else if let Err(error) = self.deliver(target, loan) {
            self.fail(target, error, export, context);
        }
    }

    fn deliver(&mut self, target: Target, loan: LoanMut<Untyped>) -> Result<()> {
        let sent = match target {
            Target::Topic { publisher, sequence, is_history } => {
                let mirror = self.mirrors.publisher(publisher);
                mirror.map(|mirror| publish_mirrored(mirror, loan, sequence, is_history))
            }
            Target::Request { server, call } => return self.inbound.send(server, call, loan),
            Target::Response { call } => self.outbound.end(call).map(|reply| Ok(reply.send(loan)?)),
        };
        Ok(sent.unwrap_or(Ok(()))?)
    }

    fn fail(
        &mut self,
        target: Target,
        error: anyhow::Error,
        export: &Export,
        context: &mut Context,
    ) {
        let name = match target {
            Target::Topic { publisher, .. } => {
                self.mirrors.publisher(publisher).map(|it| it.topic())
            }
            Target::Request { server, .. } => export.announced(server).map(|it| &*it.name),
            Target::Response { call } => self.outbound.reply(call).map(|it| &*it.service),
        };
        context.report(name.unwrap_or_default(), format_args!("a message is dropped: {error}"));
        self.give_up(target, context);
    }

    /// A topic's subscribers count the message as missed when the next one comes.
    fn give_up(&mut self, target: Target, context: &Context) {
        match target {
            Target::Topic { .. } => {}
            // No link has so many calls in flight. This one sends, and does not read.
            Target::Request { .. } if context.lane(Lane::Small).backlog() > 8 * ENDPOINTS => {}
            Target::Request { call, .. } => context.tell(Frame::Unanswered { call }),
            Target::Response { call } => _ = self.outbound.end(call),
        }
    }
}
