//! Notices a Zenoh session that has come apart.
//!
//! Two links have two connections. After a cut of about the lease, one side may have started its
//! session anew while the other has only replaced a connection. They then stay connected, and pass
//! nothing. Only a new identity on either side mends that.

use std::collections::{HashMap, HashSet};

use crate::wire::LinkId;

/// How many looks in a row must find a neighbour connected and silent. They take longer than the
/// lease, after which one that is only cut off is no longer connected.
const SILENT_LOOKS: u32 = 6;
/// After how many looks it forgets a link that is not connected.
const ABSENT_LOOKS: u32 = 600;
const MOST_NEIGHBOURS: usize = 1024;

/// By their ids in Zenoh.
#[derive(Default)]
pub(crate) struct Watchdog(HashMap<String, Neighbour>);

struct Neighbour {
    link: LinkId,
    /// `None` until it has been heard.
    silent: Option<u32>,
    absent: u32,
}

impl Watchdog {
    pub(crate) fn add(&mut self, zenoh_id: String, link: LinkId) {
        let is_known = self.0.get(&zenoh_id).is_some_and(|it| it.link == link);
        if !is_known && self.0.len() < MOST_NEIGHBOURS {
            self.0.insert(zenoh_id, Neighbour { link, silent: None, absent: 0 });
        }
    }

    /// Takes a look, of which there is one a second. Returns whether the session has come apart.
    pub(crate) fn look(&mut self, connected: &HashSet<String>, heard: &HashSet<LinkId>) -> bool {
        for (zenoh_id, it) in &mut self.0 {
            let (is_connected, is_heard) = (connected.contains(zenoh_id), heard.contains(&it.link));
            it.absent = if is_connected || is_heard { 0 } else { it.absent + 1 };
            it.silent = match it.silent {
                _ if is_heard => Some(0),
                silent => silent.map(|looks| if is_connected { looks + 1 } else { 0 }),
            };
        }
        self.0.retain(|_, it| it.absent < ABSENT_LOOKS);
        self.0.values().any(|it| it.silent >= Some(SILENT_LOOKS))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_neighbour_that_was_heard_and_is_connected_counts() {
        let (link, mut watchdog) = (LinkId { bus: 1, run: 2 }, Watchdog::default());
        let (connected, heard) = (HashSet::from(["a".to_owned()]), HashSet::from([link]));
        let (nobody, nothing) = (HashSet::new(), HashSet::new());
        watchdog.add("a".into(), link);
        assert!((0..20).all(|_| !watchdog.look(&connected, &nothing)));
        watchdog.look(&connected, &heard);
        assert!((0..20).all(|_| !watchdog.look(&nobody, &nothing)));
        assert_eq!((1..20).find(|_| watchdog.look(&connected, &nothing)), Some(SILENT_LOOKS));
    }
}
