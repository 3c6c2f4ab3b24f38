//! The slots that `MaxLoadBalancers` counts. A damaged item is built again from the states.

use elbow_core::plan::guardrails::slots::Slots;

use super::{SHARED, Store};
use crate::error::Error;
use crate::world::World;

const SLOTS: &str = "slots";

impl<W: World> Store<'_, W> {
    pub async fn slots(&self) -> Result<Slots, Error> {
        Ok(self.load_cached(SHARED, SLOTS).await?.unwrap_or_default())
    }

    /// Returns what was written.
    pub async fn update_slots(&self, change: impl Fn(Slots) -> Slots) -> Result<Slots, Error> {
        self.modify((SHARED, SLOTS), change).await
    }
}
