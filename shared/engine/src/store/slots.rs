//! The slots that `MaxLoadBalancers` counts. A damaged item is built again from the states.

use elbow_core::plan::guardrails::slots::Slots;

use super::{IfDamaged, SHARED, Store, Stored};
use crate::error::Error;
use crate::world::World;

const SLOTS: &str = "slots";

impl<W: World> Store<'_, W> {
    pub async fn slots(&self) -> Result<Slots, Error> {
        let stored = self.load_cached(SHARED, SLOTS).await?;
        Ok(stored.map(|stored| stored.value).unwrap_or_default())
    }

    /// Returns what was written.
    pub async fn update_slots(&self, change: impl Fn(Slots) -> Slots) -> Result<Slots, Error> {
        let change = |stored: Option<Stored<Slots>>| {
            Some((
                change(stored.map(|stored| stored.value).unwrap_or_default()),
                None,
            ))
        };
        let written = self
            .update((SHARED, SLOTS), IfDamaged::Replace, change)
            .await?;
        Ok(written.map(|stored| stored.value).unwrap_or_default())
    }
}
