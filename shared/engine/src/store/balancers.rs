//! Reads the load balancers' states.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;
use elbow_core::cloud::resource::ResourceId;
use elbow_core::event::Fact;
use elbow_core::input::subject::Key;
use elbow_core::input::subject::Subject;
use elbow_core::model::managed::Loss;
use elbow_core::model::node_ingress::NodeIngress;
use elbow_core::plan::drift;
use elbow_core::plan::pods::PodState;
use elbow_core::plan::state::BalancerState;

use super::Recorded;
use super::balancer_lease::{LEASES, LeaseItem, lease_key};
use super::{BALANCERS, IfDamaged, Slot, Store, Stored, Unreadable};
use crate::error::Error;
use crate::world::World;

#[derive(Debug)]
pub(crate) struct States {
    pub slots: BTreeMap<Key, Slot<BalancerState>>,
    pub unreadable: Vec<Unreadable>,
    /// Of those that have pod targets.
    pods: BTreeMap<Key, Slot<PodState>>,
}

impl States {
    pub fn get(&self, key: &Key) -> Option<&BalancerState> {
        self.slots.get(key).map(|slot| &slot.state)
    }

    pub fn pods(&self, key: &Key) -> Option<&PodState> {
        self.pods.get(key).map(|slot| &slot.state)
    }

    /// Since when a load balancer or its pod targets have been failing.
    pub fn failing_since(&self, key: &Key) -> Option<Millis> {
        let own = self.get(key).and_then(|state| state.failing_since);
        own.into_iter()
            .chain(self.pods(key).and_then(|pods| pods.failing_since))
            .min()
    }

    /// Everything in AWS that the load balancers have a part in.
    pub fn resources(&self, settings: &Settings) -> BTreeSet<ResourceId> {
        let of_nodes = self.node_ingress().flat_map(|ingress| ingress.groups);
        let own = self
            .all()
            .flat_map(|state| drift::resources_of(&state.memory, settings));
        own.chain(of_nodes.map(ResourceId::SecurityGroup)).collect()
    }

    /// What waits for an approval because the Service is protected.
    pub fn awaiting_approval(&self, key: &Key) -> Vec<Loss> {
        let own = self
            .get(key)
            .into_iter()
            .flat_map(|state| state.memory.each());
        let own = own.flat_map(|memory| memory.awaiting_approval.keys().copied());
        let pods_held_since = self.pods(key).and_then(|pods| pods.memory.held_since);
        own.chain(pods_held_since.map(|_| Loss::Targets)).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &BalancerState> {
        self.slots.values().map(|slot| &slot.state)
    }

    pub fn is_finished(&self, key: &Key) -> bool {
        self.get(key).is_some_and(BalancerState::is_finished)
    }

    /// How many load balancers the Services and the Ingresses have.
    pub fn count_for_cluster(&self) -> usize {
        let services = self
            .slots
            .iter()
            .filter(|(key, _)| matches!(key, Key::Service(_)));
        let shared = BTreeSet::from_iter(
            self.all()
                .filter(|state| state.memory.share.is_some())
                .flat_map(|state| &state.memory.name),
        );
        shared.len()
            + services
                .map(|(_, slot)| slot.state.memory.count())
                .sum::<usize>()
    }

    /// What each load balancer needs from the nodes' security groups.
    pub fn node_ingress(&self) -> impl Iterator<Item = NodeIngress> {
        self.slots.iter().flat_map(|(key, slot)| {
            let for_pods = self
                .pods(key)
                .map_or(&[][..], |pods| &pods.memory.ingresses);
            slot.state.memory.ingresses(for_pods)
        })
    }
}

impl<W: World> Store<'_, W> {
    /// A key of a kind that this release does not know is left out.
    pub async fn balancer_states(&self) -> Result<States, Error> {
        let leases = self.load_all::<LeaseItem>(LEASES).await?;
        let mut all = self.load_all(BALANCERS).await?;
        for mut lease_item in leases.unreadable.into_iter().filter(|item| !item.damaged) {
            let own = all
                .items
                .iter()
                .find(|state| lease_key(&state.key) == lease_item.key);
            lease_item.key = own.map_or(lease_item.key, |state| state.key.clone());
            all.unreadable.push(lease_item);
        }
        let leases = leases.items.into_iter();
        let mut leases: BTreeMap<_, _> = leases
            .map(|lease_item| (lease_item.value.key.clone(), lease_item.value))
            .collect();
        let mut slots = BTreeMap::new();
        for stored in all.items {
            let (key, lease_item) = (Key::parse(&stored.key), leases.remove(&stored.key));
            slots.extend(key.map(|key| (key, lease_item.unwrap_or_default().beside(Some(stored)))));
        }
        // A key is leased before it has a state.
        for (key, lease_item) in leases {
            let slot =
                Some(lease_item.beside(None)).filter(|slot| slot.is_leased(self.runtime.now()));
            slots.extend(Key::parse(&key).zip(slot));
        }
        let has_pods = |slot: &Slot<BalancerState>| !slot.state.memory.pod_groups().is_empty();
        let mut pods = BTreeMap::new();
        if slots.values().any(has_pods) {
            pods = self.pod_states().await?;
            pods.retain(|key, _| slots.get(key).is_some_and(has_pods));
        }
        Ok(States {
            slots,
            pods,
            unreadable: all.unreadable,
        })
    }

    /// Without their leases and caches, and without those that cannot be read.
    pub async fn plain_balancer_states(&self) -> Result<BTreeMap<Key, BalancerState>, Error> {
        let all = self
            .load_all::<Slot<BalancerState>>(BALANCERS)
            .await?
            .items
            .into_iter();
        Ok(all
            .filter_map(|stored| Some((Key::parse(&stored.key)?, stored.value.state)))
            .collect())
    }

    /// Without its cache.
    pub async fn balancer_state(&self, key: &Key) -> Result<Option<BalancerState>, Error> {
        let stored = self
            .load::<Slot<BalancerState>>(BALANCERS, &key.to_string())
            .await?;
        Ok(stored.map(|stored| stored.value.state))
    }

    pub async fn balancer_slot(&self, key: &Key) -> Result<Slot<BalancerState>, Error> {
        let key = key.to_string();
        let lease_item: Option<LeaseItem> = self.load_cached(LEASES, &lease_key(&key)).await?;
        let lease_item = lease_item.unwrap_or_default();
        Ok(lease_item.beside(self.load(BALANCERS, &key).await?))
    }

    /// Has DynamoDB drop a deleted object's two items, unless either has come back into use.
    pub async fn expire<T: Recorded + Into<Subject>>(
        &self,
        tombstone: &Stored<Fact<T>>,
        time: Millis,
    ) -> Result<(), Error> {
        let (uid, revision, value) = (&tombstone.key, &tombstone.revision, &tombstone.value);
        let key = value.object.clone().into().key();
        let slot = self.balancer_slot(&key).await?;
        if slot.is_leased(self.runtime.now()) {
            return Ok(());
        }
        let if_idle = |stored: Option<Stored<Slot<BalancerState>>>| {
            let slot = stored?.value;
            slot.state.is_finished().then_some((slot, Some(time)))
        };
        self.update((BALANCERS, &key.to_string()), IfDamaged::Skip, if_idle)
            .await?;
        self.swap_item((T::PARTITION, uid), Some(revision), value, Some(time))
            .await
            .map(drop)
    }
}
