//! The lease and state of the writer of one Service's pod targets.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use elbow_core::base::ids::Arn;
use elbow_core::base::{DAY, Millis, SECOND};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::target::{Health, PoolHealth, Target};
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::subject::Key;
use elbow_core::plan::pods::PodState;
use elbow_core::plan::pods::PodsMemory;
use serde::{Deserialize, Serialize};

use super::Entry;
use super::Recorded;
use super::facts::POD_SET_LIFE;
use super::recent::Recent;
use super::{IfDamaged, Lease, Slot, Store};
use crate::error::Error;
use crate::store::Stored;
use crate::world::World;

const PODS: &str = "pods";
/// Every sweep renews it, so it outlasts only a Service that has no pod targets any more.
const LIFE: Millis = 2 * DAY;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredPods {
    #[serde(flatten)]
    pub state: PodState,
    pub recent: Recent<PodWrite>,
}

/// A target, and whether it was registered or deregistered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PodWrite(Arn, SocketAddr, bool);

impl Recent<PodWrite> {
    pub fn record_actions<'a>(&mut self, now: Millis, actions: impl Iterator<Item = &'a Action>) {
        for action in actions {
            if let Action::RegisterPods(targets) | Action::DeregisterPods(targets) = action {
                let is_present = matches!(action, Action::RegisterPods(_));
                let write = |&pod| PodWrite(targets.group.clone(), pod, is_present);
                self.record(now, targets.pods.keys().map(write));
            }
        }
    }

    pub fn lay_over(&self, groups: &mut BTreeMap<Arn, PoolHealth>) {
        for PodWrite(group, pod, is_present) in self.writes() {
            let Some(pool) = groups.get_mut(group) else {
                continue;
            };
            let is_it = |target: &&Target| matches!(target, Target::Ip { address, port, .. } if (*address, *port) == (pod.ip(), pod.port()));
            let unread = || Target::Ip {
                address: pod.ip(),
                port: pod.port(),
                zone: None,
            };
            let target = pool.keys().find(is_it).cloned().unwrap_or_else(unread);
            let health = pool.entry(target).or_insert(Health::Draining);
            match (is_present, &health) {
                (true, Health::Draining) => *health = Health::Initial,
                (true, _) => {}
                (false, _) => *health = Health::Draining,
            }
        }
    }
}

impl<W: World> Store<'_, W> {
    /// Its holders are quick, so it is waited for.
    pub async fn lease_pods(&self, key: &Key) -> Result<Lease<StoredPods>, Error> {
        let mut lease: Lease<StoredPods> = self
            .acquire(PODS, &key.of_pods(), 3 * SECOND, IfDamaged::Replace)
            .await?;
        lease.expires = Some(self.runtime.now() + LIFE);
        if lease.was_abandoned {
            lease.state.state.memory.shares.doubt();
            lease.state.state.settled = None;
        }
        Ok(lease)
    }

    /// The latest set of a Service's pods. The relay sends a damaged one again, so that counts as none.
    pub async fn pod_set(&self, key: &Key) -> Result<Option<Stored<Entry<PodSet>>>, Error> {
        let (_, stored) = self
            .load_to_replace((PodSet::PARTITION, &key.of_pods()), IfDamaged::Replace)
            .await?;
        Ok(stored)
    }

    /// What tells a binding's pods from its group's other targets.
    pub async fn own_pods(&self, key: &Key) -> Result<(PodsMemory, Option<PodSet>), Error> {
        let memory = self.pod_state(key).await?.memory;
        let set = match memory.shares.registered() {
            Some(_) => None,
            None => self.pod_set(key).await?,
        };
        Ok((memory, set.map(|set| set.value.fact.object)))
    }

    /// Keeps a set that is in use from expiring, however long the relay is silent.
    pub async fn renew_pod_set(&self, set: &Stored<Entry<PodSet>>) -> Result<(), Error> {
        let now = self.runtime.now();
        if set
            .expires
            .is_some_and(|time| time < now + POD_SET_LIFE / 2)
        {
            let item = (PodSet::PARTITION, set.key.as_str());
            self.swap_item(
                item,
                Some(&set.revision),
                &set.value,
                Some(now + POD_SET_LIFE),
            )
            .await?;
        }
        Ok(())
    }

    /// Those that can be read.
    pub async fn pod_states(&self) -> Result<BTreeMap<Key, Slot<PodState>>, Error> {
        let all = self.load_all(PODS).await?.items.into_iter();
        Ok(all
            .map(|stored| (Key::with_pods_at(&stored.key), stored.value))
            .collect())
    }

    pub async fn pod_state(&self, key: &Key) -> Result<PodState, Error> {
        let slot: Option<Slot<PodState>> = self.load_cached(PODS, &key.of_pods()).await?;
        Ok(slot.unwrap_or_default().state)
    }
}
