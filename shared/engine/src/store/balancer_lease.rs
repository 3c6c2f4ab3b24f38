//! The lease on a load balancer.
//!
//! DynamoDB bills a write by the size of the whole item, and every sweep and every change of a Node
//! takes and frees each load balancer's lease. So the lease has a small item of its own, which also
//! holds the few fields that those change: the [`StateCache`]. The large item with the rest of the
//! state is written only when something else has changed.
//!
//! The cache describes one revision of the state. If the state has been written since, the cache may
//! be wrong, and is ignored. So a crash between the two writes costs only a read of AWS.

use elbow_core::base::digest::Digest;
use elbow_core::base::{DAY, Millis};
use elbow_core::input::subject::Key;
use elbow_core::plan::state::{BalancerState, StateCache};
use serde::{Deserialize, Serialize};

use super::{BALANCERS, IfDamaged, Slot, Store, Stored};
use crate::error::Error;
use crate::world::World;

pub(super) const LEASES: &str = "turn";
/// Every sweep renews the item. One that expires costs only a read of AWS.
const LIFE: Millis = 15 * DAY;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LeaseItem {
    /// The load balancer's.
    pub key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    leased_until: Option<Millis>,
    /// The revision of the state that the cache belongs to.
    base: Option<String>,
    cache: StateCache,
}

/// A lease is stored under a digest, so that a search of the table for a load balancer's key, or for
/// its Service's UID, finds only the items that are worth restoring.
pub(super) fn lease_key(key: &str) -> String {
    Digest::of(&key).as_str().into()
}

impl LeaseItem {
    /// What the two items say together. Read the lease first: a holder frees it last.
    pub fn beside(self, stored: Option<Stored<Slot<BalancerState>>>) -> Slot<BalancerState> {
        let (revision, state) = stored
            .map(|stored| (stored.revision, stored.value.state))
            .unzip();
        let mut state = state.unwrap_or_default();
        if self.base == revision {
            state = state.with_cache(self.cache);
        }
        Slot {
            leased_until: self.leased_until,
            state,
        }
    }
}

/// What the state's item holds, as far as that decides whether to write it again.
#[derive(Debug, PartialEq, Eq)]
struct Contents {
    gist: Digest,
    expires: Option<Millis>,
}

/// A load balancer's state, and the right to change it.
#[derive(Debug)]
#[must_use = "a lease that is not released blocks its key until it expires"]
pub(crate) struct BalancerLease {
    key: String,

    lease_revision: Option<String>,
    state_revision: Option<String>,
    /// Absent while there is no readable item.
    stored: Option<Contents>,

    /// When the items expire. Taking the lease leaves that as it was.
    pub expires: Option<Millis>,
    pub state: BalancerState,
}

impl BalancerLease {
    fn contents(&self) -> Contents {
        Contents {
            gist: self.state.lasting().gist(),
            expires: self.expires,
        }
    }

    fn is_stored(&self) -> bool {
        self.stored == Some(self.contents())
    }
}

impl<W: World> Store<'_, W> {
    pub async fn lease_balancer(
        &self,
        key: &Key,
        if_damaged: IfDamaged,
    ) -> Result<BalancerLease, Error> {
        if self.runtime.now() >= self.runtime.closing_time {
            return Err(Error::OutOfTime);
        }
        let key = key.to_string();
        let (lease_revision, lease_item) = self
            .load_to_replace::<LeaseItem>((LEASES, &lease_key(&key)), IfDamaged::Replace)
            .await?;
        let (state_revision, stored) = self
            .load_to_replace::<Slot<BalancerState>>((BALANCERS, &key), if_damaged)
            .await?;
        let contents = stored.as_ref().map(|stored| Contents {
            gist: stored.value.state.gist(),
            expires: stored.expires,
        });

        let slot = lease_item
            .map(|lease_item| lease_item.value)
            .unwrap_or_default()
            .beside(stored);
        if slot.is_leased(self.runtime.now()) {
            return Err(Error::Busy(key));
        }
        let mut lease = BalancerLease {
            key,
            lease_revision,
            state_revision,
            expires: contents.as_ref().and_then(|contents| contents.expires),
            stored: contents,
            state: slot.state,
        };
        // The targets may change from now on, so the stored cache says nothing of them until the release.
        let cache = lease.state.lasting().cache();
        self.write_lease(&mut lease, Some(self.lease_end()), cache)
            .await?;
        Ok(lease)
    }

    pub async fn save_balancer(&self, lease: &mut BalancerLease) -> Result<(), Error> {
        if !lease.is_stored() {
            self.write_state(lease).await?;
        }
        Ok(())
    }

    pub async fn release_balancer(&self, mut lease: BalancerLease) -> Result<(), Error> {
        self.save_balancer(&mut lease).await?;
        let cache = lease.state.cache();
        self.write_lease(&mut lease, None, cache).await
    }

    /// Frees a key by deleting its items, with the state in them.
    pub async fn discard_balancer(&self, lease: BalancerLease) -> Result<(), Error> {
        if let Some(revision) = &lease.state_revision {
            self.delete(BALANCERS, &lease.key, revision).await?;
        }
        if let Some(revision) = &lease.lease_revision {
            self.delete(LEASES, &lease_key(&lease.key), revision)
                .await?;
        }
        Ok(())
    }

    async fn write_lease(
        &self,
        lease: &mut BalancerLease,
        leased_until: Option<Millis>,
        cache: StateCache,
    ) -> Result<(), Error> {
        let lease_item = LeaseItem {
            key: lease.key.clone(),
            leased_until,
            base: lease.state_revision.clone(),
            cache,
        };
        let expected = lease.lease_revision.as_deref();
        let expires = lease
            .expires
            .filter(|_| leased_until.is_none())
            .unwrap_or(self.runtime.now() + LIFE);
        let key = lease_key(&lease.key);
        let revision = self
            .swap_item((LEASES, &key), expected, &lease_item, Some(expires))
            .await?;
        lease.lease_revision = Some(revision.ok_or_else(|| Error::Busy(lease.key.clone()))?);
        Ok(())
    }

    async fn write_state(&self, lease: &mut BalancerLease) -> Result<(), Error> {
        let slot = Slot {
            leased_until: None,
            state: lease.state.lasting(),
        };
        let expected = lease.state_revision.as_deref();
        let revision = self
            .swap_item((BALANCERS, &lease.key), expected, &slot, lease.expires)
            .await?;
        lease.state_revision = Some(revision.ok_or_else(|| Error::Busy(lease.key.clone()))?);
        lease.stored = Some(lease.contents());
        Ok(())
    }
}
