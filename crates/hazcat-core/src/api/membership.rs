//! Whether an endpoint is in some selector.

use std::sync::{Arc, Weak};

/// Each selector that has the endpoint keeps a `Weak` of this. So the endpoint knows when it has been
/// removed from all, and they know when it has been dropped.
#[derive(Default)]
pub(crate) struct Membership(Option<Arc<()>>);

impl Membership {
    pub(crate) fn join(&mut self) -> Weak<()> {
        Arc::downgrade(self.0.get_or_insert_default())
    }

    #[inline(always)]
    pub(crate) fn is_in_any(&self) -> bool {
        self.0.as_ref().is_some_and(|life| Arc::weak_count(life) > 0)
    }
}
