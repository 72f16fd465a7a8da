//! What may be copied: a message once into each other domain that asks, so that n domains cost at
//! most n − 1 copies. A further copy needs a claim that was abandoned, or a latecomer.

use super::{
    device::Started,
    script::Place,
    state::{Event, Flight, Life, Model},
};
use crate::domain::Direction;

impl Model {
    /// Judges a copy that has begun, during a take by the subscriber `taker` if there is one.
    pub(super) fn copy(&mut self, started: Started, taker: Option<usize>) {
        let Started { message, direction, len, done } = started;
        let sent = self.messages.get(message).expect("a copy began of bytes that are no message");
        assert_eq!(len, sent.len, "the length of a copy of message {message}");
        let (copier, place) = if direction == Direction::Download {
            assert!(sent.downloaded, "message {message} was downloaded for nobody");
            assert!(!sent.copies.contains(&Place::Host), "message {message} was downloaded twice");
            self.publishers[sent.publisher].downloads += 1;
            self.events.push(Event::Download);
            (None, Place::Host)
        } else {
            let s = taker.expect("a copy to a device began without a take");
            self.claim(s, message, direction);
            (Some(s), self.subscribers[s].spec.place)
        };
        self.messages[message].copies.push(place);
        self.flights.push(Flight { message, copier, done });
    }

    fn claim(&mut self, s: usize, message: usize, direction: Direction) {
        let (to, sent) = (&self.subscribers[s], &self.messages[message]);
        let place = to.spec.place;
        assert_eq!(to.awaited, Some(message), "subscriber {s} copied what it had not taken");
        let on_host = self.publishers[sent.publisher].spec.place == Place::Host;
        let is_upload = on_host || self.link(s, message).downloaded;
        assert_eq!(direction == Direction::Upload, is_upload, "the way of message {message}");
        self.events.push(if is_upload { Event::Upload } else { Event::DirectCopy });

        if let Some(first) = self.offers.insert((message, place), s) {
            let overran = to.spec.impatient && self.is_copying(message, place);
            // A tight pool evicts its offers.
            let may_be_gone = self.subscribers[first].spec.tight;
            assert!(overran || may_be_gone, "subscribers {first} and {s} both copied {message}");
            self.events.extend(overran.then_some(Event::ClaimOverrun));
        }
        self.events.extend(sent.copies.contains(&place).then_some(Event::CopiedAgain));
        self.subscribers[s].copies += 1;
    }

    /// Whether a subscriber that is still there is copying the message to this device.
    pub(super) fn is_copying(&self, message: usize, place: Place) -> bool {
        let flights = self.flights.iter().filter(|flight| flight.message == message);
        let mut copiers = flights.filter_map(|flight| flight.copier).map(|s| &self.subscribers[s]);
        copiers.any(|copier| copier.life == Life::Present && copier.spec.place == place)
    }

    /// The sequence number of the message that a publisher is downloading.
    pub(super) fn downloading(&self, publisher: usize) -> Option<u64> {
        let downloads = self.flights.iter().filter(|flight| flight.copier.is_none());
        let mut messages = downloads.map(|flight| &self.messages[flight.message]);
        messages.find(|message| message.publisher == publisher).map(|message| message.sequence)
    }

    /// An offer need stand only until all on its device have passed the message.
    pub(super) fn lapse_offers(&mut self) {
        let mut offers = std::mem::take(&mut self.offers);
        offers.retain(|&(message, place), _| {
            let sent = &self.messages[message];
            self.readers(sent.publisher).any(|(to, link)| {
                let is_ahead =
                    link.next <= sent.sequence && link.end <= sent.sequence + to.spec.depth;
                to.spec.place == place && (is_ahead || to.awaited == Some(message))
            })
        });
        self.offers = offers;
    }
}
