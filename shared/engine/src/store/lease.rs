//! One writer for each key. A load balancer's lease works in the same way, but see `balancer_lease`.
//!
//! A lease outlasts its invocation's deadline, so it needs no heartbeat. It shares an item with the
//! key's state, and taking it changes that item's revision, so a former holder can write nothing.

use std::cell::Cell;

use elbow_core::base::{Millis, SECOND};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{IfDamaged, Store};
use crate::error::Error;
use crate::world::World;

/// Allows for clocks that differ, and for a call that was in flight at the deadline.
const GRACE: Millis = 5 * SECOND;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Slot<S> {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leased_until: Option<Millis>,
    pub state: S,
}

impl<S> Slot<S> {
    pub fn is_leased(&self, now: Millis) -> bool {
        self.leased_until.is_some_and(|until| until > now)
    }
}

/// The right to change a key, and its state. Changes to `state` last once saved or released.
#[derive(Debug)]
#[must_use = "a lease that is not released blocks its key until it expires"]
pub(crate) struct Lease<S> {
    partition: &'static str,
    key: String,
    revision: String,
    /// When the item expires. Taking the lease leaves that as it was.
    pub expires: Option<Millis>,
    /// Its last holder has stopped half-way, and may have done things that `state` does not tell of.
    pub was_abandoned: bool,
    pub state: S,
}

impl<W: World> Store<'_, W> {
    /// When this invocation is sure to have stopped.
    pub(super) fn lease_end(&self) -> Millis {
        self.runtime.deadline + GRACE
    }

    /// Waits up to `wait` for a holder to finish. The shared writers are held only briefly, and
    /// waiting for them is cheaper than reading AWS again after a deferral.
    pub(super) async fn acquire<S>(
        &self,
        partition: &'static str,
        key: &str,
        wait: Millis,
        if_damaged: IfDamaged,
    ) -> Result<Lease<S>, Error>
    where
        S: Default + Serialize + DeserializeOwned,
    {
        let (started, mut interval) = (self.runtime.now(), 40);
        while self.runtime.now() < self.runtime.closing_time {
            let was_abandoned = Cell::new(false);
            let take = |stored: Option<super::Stored<Slot<S>>>| {
                let (mut slot, expires) = stored
                    .map(|stored| (stored.value, stored.expires))
                    .unwrap_or_default();
                if slot.is_leased(self.runtime.now()) {
                    return None;
                }
                was_abandoned.set(slot.leased_until.replace(self.lease_end()).is_some());
                Some((slot, expires))
            };
            if let Some(stored) = self.update((partition, key), if_damaged, take).await? {
                return Ok(Lease {
                    partition,
                    key: stored.key,
                    revision: stored.revision,
                    expires: stored.expires,
                    was_abandoned: was_abandoned.get(),
                    state: stored.value.state,
                });
            }
            if self.runtime.now() >= started + wait {
                return Err(Error::Busy(key.into()));
            }
            let pause = self.runtime.jitter(interval);
            self.runtime.world.sleep(pause).await;
            interval = Millis::min(interval * 5 / 4, SECOND / 2);
        }
        Err(Error::OutOfTime)
    }

    pub async fn save<S: Serialize>(&self, lease: &mut Lease<S>) -> Result<(), Error> {
        self.write_slot(lease, Some(self.lease_end())).await
    }

    pub async fn release<S: Serialize>(&self, mut lease: Lease<S>) -> Result<(), Error> {
        self.write_slot(&mut lease, None).await
    }

    async fn write_slot<S: Serialize>(
        &self,
        lease: &mut Lease<S>,
        leased_until: Option<Millis>,
    ) -> Result<(), Error> {
        let slot = Slot {
            leased_until,
            state: &lease.state,
        };
        let item = (lease.partition, lease.key.as_str());
        let revision = self
            .swap_item(item, Some(&lease.revision), &slot, lease.expires)
            .await?;
        lease.revision = revision.ok_or_else(|| Error::Busy(lease.key.clone()))?;
        Ok(())
    }
}
