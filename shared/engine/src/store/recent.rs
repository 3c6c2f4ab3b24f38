//! A shared writer's own latest writes, which its next read of AWS may not show yet.
//!
//! A load balancer waits for its writes to settle before it reads. Routes and node rules change too
//! often for that, so they lay their writes over what they read instead.

use elbow_core::base::Millis;
use serde::{Deserialize, Serialize};

use crate::runtime::Runtime;
use crate::world::World;

/// More would make the item large. Past this, the next reader waits instead.
const MOST_ENTRIES: usize = 300;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Recent<T> {
    /// The oldest first.
    writes: Vec<(Millis, T)>,
    /// The time of the last write that is not listed, or whose fate is unknown.
    unlisted_at: Millis,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self {
            writes: Vec::new(),
            unlisted_at: 0,
        }
    }
}

impl<T> Recent<T> {
    pub fn writes(&self) -> impl Iterator<Item = &T> {
        self.writes.iter().map(|(_, write)| write)
    }

    pub fn record(&mut self, now: Millis, writes: impl IntoIterator<Item = T>) {
        self.writes
            .extend(writes.into_iter().map(|write| (now, write)));
        if self.writes.len() > MOST_ENTRIES {
            self.lose_track(now);
        }
    }

    pub fn lose_track(&mut self, now: Millis) {
        *self = Self {
            writes: Vec::new(),
            unlisted_at: now,
        };
    }

    /// Call this just before reading. Afterwards it holds all that the read may lack.
    pub async fn catch_up(&mut self, runtime: &Runtime<'_, impl World>) {
        runtime.settle(self.unlisted_at).await;
        let (window, now) = (runtime.settings.settle_window(), runtime.now());
        self.writes.retain(|(time, _)| time + window > now);
    }
}
