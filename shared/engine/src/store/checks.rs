//! When each load balancer was last found as its state says, by a look that wrote nothing else.

use std::collections::BTreeMap;

use elbow_core::base::digest::Digest;
use elbow_core::base::{HOUR, Millis};
use elbow_core::input::subject::Key;
use elbow_core::plan::glance;
use elbow_core::plan::state::BalancerState;

use super::{IfDamaged, Store, Stored};
use crate::error::Error;
use crate::world::World;

const CHECKS: &str = "check";
/// An item that no later batch replaces is soon of no use. Without it, a check only looks older.
const LIFE: Millis = 25 * HOUR;

#[derive(Debug, Default)]
pub(crate) struct Checks(BTreeMap<String, Millis>);

impl Checks {
    pub fn insert(&mut self, key: &Key, time: Millis) {
        self.keep_later(key.to_string(), time);
    }

    fn keep_later(&mut self, key: String, time: Millis) {
        let kept = self.0.entry(key).or_default();
        *kept = time.max(*kept);
    }

    pub fn apply(&self, key: &Key, state: &mut BalancerState) {
        if let Some(&time) = self.0.get(&key.to_string()) {
            glance::confirm(state, time);
        }
    }
}

impl<W: World> Store<'_, W> {
    pub async fn checks(&self) -> Result<Checks, Error> {
        let batches = self.load_all::<BTreeMap<String, Millis>>(CHECKS).await?;
        let mut checks = Checks::default();
        for (key, time) in batches.items.into_iter().flat_map(|stored| stored.value) {
            checks.keep_later(key, time);
        }
        Ok(checks)
    }

    /// A batch is stored under the digest of its first key, so each sweep replaces what the last one wrote.
    pub async fn record_checks(&self, Checks(batch): Checks) -> Result<(), Error> {
        let Some(first) = batch.keys().next() else {
            return Ok(());
        };
        let now = self.runtime.now();
        let merged = |stored: Option<Stored<BTreeMap<String, Millis>>>| {
            let mut all = stored.map(|stored| stored.value).unwrap_or_default();
            all.retain(|_, time| now < *time + HOUR);
            all.extend(batch.clone());
            Some((all, Some(now + LIFE)))
        };
        self.update(
            (CHECKS, Digest::of(first).as_str()),
            IfDamaged::Replace,
            merged,
        )
        .await
        .map(drop)
    }
}
