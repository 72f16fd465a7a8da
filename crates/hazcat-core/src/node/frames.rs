//! What a node does with each frame that arrives.

use std::{os::fd::OwnedFd, sync::Arc};

use super::{Endpoint, router::Router};
use crate::{
    Error, RefusalCause, Result,
    attributes::Attributes,
    counters::Refusals,
    os::event::Event,
    recv::{Link, Links},
    send::Sender,
    wire::{Connection, Frame, Incoming, LinkId, RefusedBy, Registration},
};

impl Router {
    pub(super) fn handle(&self, connection: &Arc<Connection>, incoming: Incoming) {
        match incoming {
            Incoming::Greeted => self.add_route(connection.peer().node, connection),
            Incoming::Refused(node, error) => _ = self.refuse(&self.refused, &node, error),
            Incoming::Link(offer, fds, arrivals) => {
                let (id, offer) = (offer.link, (*offer, fds, arrivals));
                let is_wanted = self.links(id).map_or(Ok(false), |it| it.attach(connection, offer));
                if !matches!(is_wanted, Ok(true)) {
                    connection.send(&Frame::Released(id), []);
                }
                if let Err(error) = is_wanted {
                    self.fail_link(id, &connection.peer().name, error);
                }
            }
            Incoming::Segments(id) => {
                if let Some(link) = self.link(id) {
                    link.map_arrivals();
                    link.subscriber.notify_of_segments();
                }
            }
            Incoming::Descriptor(id) => {
                if let Some(link) = self.link(id) {
                    link.limit_descriptors();
                }
            }
            Incoming::Frame(frame, fds) => {
                if let Err(error) = self.handle_frame(connection, frame, fds) {
                    self.refuse(&self.refused, &connection.peer().name, error);
                }
            }
            Incoming::EndOfFile => self.hang_up(connection),
        }
    }

    fn sender(&self, id: LinkId) -> Option<Arc<Sender>> {
        self.endpoint(id.sender)?.sender.clone()
    }

    fn links(&self, id: LinkId) -> Option<Arc<Links>> {
        self.endpoint(id.receiver)?.links.clone()
    }

    fn link(&self, id: LinkId) -> Option<Arc<Link>> {
        self.links(id)?.from(id.sender)
    }

    fn handle_frame(
        &self,
        connection: &Arc<Connection>,
        frame: Frame,
        mut fds: Vec<OwnedFd>,
    ) -> Result<()> {
        let peer = connection.peer().name;
        match frame {
            Frame::Subscribe { sender, receiver } => {
                receiver.validate()?;
                if self.has_room_for_link(connection) {
                    self.subscribe(connection, sender, &receiver);
                } else {
                    self.postpone(connection, sender, *receiver);
                }
            }
            Frame::Declined { link, reason: Some(reason) } => {
                let reason = format!("it could not link: {}", reason.escape_debug());
                self.fail_link(link, &peer, Error::Peer { node: peer.to_string(), reason });
            }
            Frame::Declined { link, reason: None } => {
                if let Some(links) = self.links(link) {
                    links.decline(Some(link.sender), None);
                }
            }
            Frame::Closed(link) => {
                if let Some(links) = self.links(link) {
                    links.close(connection, Some(link.sender));
                }
            }
            Frame::Lost { link, messages } => {
                if let Some(links) = self.links(link) {
                    links.lose(link.sender, messages);
                }
            }
            Frame::WakeEvent(link) => {
                let lacking = || Error::invalid("it sent a frame without its descriptor");
                let event = fds.pop().and_then(Event::adopt).ok_or_else(lacking)?;
                if let Some(sender) = self.sender(link) {
                    sender.set_wake_event(link.receiver, &event);
                }
            }
            Frame::Released(link) => {
                if let Some(sender) = self.sender(link) {
                    sender.unlink(connection, Some(link.receiver));
                }
            }
            Frame::Unanswered { link, sequence } => {
                if let Some(sender) = self.sender(link) {
                    sender.report_loss_to(sequence, Some(link.receiver));
                }
            }
            Frame::Left(link) => {
                if let Some(sender) = self.sender(link) {
                    sender.note_left(link.receiver);
                }
            }
            Frame::Refused { endpoint, reason, by } => match (self.endpoint(endpoint), by) {
                (Some(endpoint), Some(RefusedBy { peer: id, attribute })) => {
                    let cause = attribute.map_or(RefusalCause::Type, RefusalCause::Attribute);
                    self.refuse_peer(&endpoint.counters, (id, &peer), cause, reason);
                }
                (Some(endpoint), None) => {
                    _ = self.refuse(&endpoint.counters.refused, &peer, reason)
                }
                (None, _) => {}
            },
            // One answer at a time, or a peer that asks and never reads would fill the outbox.
            Frame::Survey if !connection.is_congested() => {
                for endpoint in self.all_endpoints() {
                    connection.queue(&Frame::Endpoint(Box::new(endpoint.status().into())), []);
                }
                let attributes = self.attributes.lock().clone();
                connection.queue(&Frame::Attributes(Attributes::clone(&attributes)), []);
                let refused = self.refused.list().into_iter().map(Into::into).collect();
                connection.send(&Frame::Surveyed(refused), []);
            }
            Frame::Survey | Frame::Endpoint(_) | Frame::Attributes(_) | Frame::Surveyed(_) => {}
            // Whoever reads the connection has taken these.
            Frame::Capabilities { .. }
            | Frame::Link(_)
            | Frame::Segment { .. }
            | Frame::SegmentRemoved { .. }
            | Frame::Descriptor { .. } => {}
        }
        Ok(())
    }

    pub(super) fn subscribe(
        &self,
        connection: &Arc<Connection>,
        sender: u64,
        receiver: &Registration,
    ) {
        let link = LinkId { sender, receiver: receiver.id };
        let suits = |endpoint: &Arc<Endpoint>| {
            endpoint.registration.serves(receiver)
                && !self.refuse_mismatch(endpoint, receiver, connection)
        };
        let Some(sender) = self.endpoint(sender).filter(suits).and_then(|it| it.sender.clone())
        else {
            return connection.send(&Frame::Declined { link, reason: None }, []);
        };
        if let Err(error) = sender.link(connection, receiver) {
            let (node, cause) = (connection.peer().name, RefusalCause::of(&error));
            self.refuse_peer(&sender.counters, (receiver.id, &node), cause, &error);
            connection.send(&Frame::Declined { link, reason: Some(Refusals::shorten(&error)) }, []);
        }
    }

    /// Tells the subscriber, once, that a link failed, and asks for it again later.
    fn fail_link(&self, link: LinkId, peer: &str, error: Error) {
        if let Some(links) = self.links(link) {
            let cause = RefusalCause::of(&error);
            let is_new = self.refuse_peer(&links.counters, (link.sender, peer), cause, &error);
            links.decline(Some(link.sender), is_new.then_some(error));
            self.relink_later();
        }
    }
}
