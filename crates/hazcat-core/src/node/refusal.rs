//! Telling both endpoints that they will not be linked, and why.

use super::{Endpoint, router::Router};
use crate::{
    RefusalCause, Role,
    counters::{Counters, Refusals},
    wire::{Connection, Frame, RefusedBy, Registration},
};

impl Router {
    /// Lists and reports that an endpoint is not linked to `peer`. Returns whether that is new.
    pub(super) fn refuse_peer(
        &self,
        counters: &Counters,
        (peer, node): (u64, &str),
        cause: RefusalCause,
        reason: impl ToString,
    ) -> bool {
        let reason = Refusals::shorten(reason);
        // The list first, so that it is complete for whoever acts on the event.
        let is_new = self.refuse(&counters.refused, node, &reason);
        counters.link_events.refuse(peer, node, cause, reason);
        is_new
    }

    /// Returns whether a publisher and a subscriber do not suit each other. If they would have met
    /// otherwise, both are told.
    pub(super) fn refuse_mismatch(
        &self,
        endpoint: &Endpoint,
        theirs: &Registration,
        to: &Connection,
    ) -> bool {
        let ours = &*endpoint.registration;
        let Some((cause, reason)) = ours.mismatch(theirs, endpoint.coexists) else { return false };
        let would_meet = match ours.role {
            Role::Publisher => ours.serves(theirs),
            Role::Subscriber => theirs.serves(ours),
        };
        if would_meet {
            self.refuse_peer(&endpoint.counters, (theirs.id, &theirs.node_name), cause, reason);
            tell_of_mismatch(ours, theirs, to);
        }
        true
    }
}

/// Tells a peer why it does not suit our endpoint, in the words that it would use itself.
pub(super) fn tell_of_mismatch(ours: &Registration, theirs: &Registration, to: &Connection) {
    if let Some((cause, reason)) = theirs.mismatch(ours, true) {
        let attribute = if let RefusalCause::Attribute(key) = cause { Some(key) } else { None };
        let by = Some(RefusedBy { peer: ours.id, attribute });
        to.send(&Frame::Refused { endpoint: theirs.id, reason: Refusals::shorten(reason), by }, []);
    }
}
