//! Reads the load balancers' states.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::event::Fact;
use elbow_core::input::service::Service;
use elbow_core::input::subject::Key;
use elbow_core::model::managed::Loss;
use elbow_core::model::node_ingress::NodeIngress;
use elbow_core::plan::pods::PodState;
use elbow_core::plan::state::BalancerState;

use super::turns::{TURNS, Turn, turn_key};
use super::{BALANCERS, IfDamaged, SERVICES, Slot, Store, Stored, Unreadable};
use crate::error::Error;
use crate::world::{Item, World};

#[derive(Debug)]
pub(crate) struct States {
    pub slots: BTreeMap<Key, Slot<BalancerState>>,
    pub unreadable: Vec<Unreadable>,
    /// Of the Services that have pod targets.
    pods: BTreeMap<Uid, Slot<PodState>>,
}

impl States {
    pub fn get(&self, key: &Key) -> Option<&BalancerState> {
        self.slots.get(key).map(|slot| &slot.state)
    }

    pub fn pods(&self, key: &Key) -> Option<&PodState> {
        let Key::Service(uid) = key else { return None };
        self.pods.get(uid).map(|slot| &slot.state)
    }

    /// Since when a load balancer or its pod targets have been failing.
    pub fn failing_since(&self, key: &Key) -> Option<Millis> {
        let own = self.get(key).and_then(|state| state.failing_since);
        own.into_iter()
            .chain(self.pods(key).and_then(|pods| pods.failing_since))
            .min()
    }

    /// What waits for an approval because the Service is protected.
    pub fn holds(&self, key: &Key) -> Vec<Loss> {
        let own = self
            .get(key)
            .into_iter()
            .flat_map(|state| state.memory.each())
            .flat_map(|memory| memory.holds.keys().copied());
        own.chain(
            self.pods(key)
                .and_then(|pods| pods.memory.held_since)
                .map(|_| Loss::Targets),
        )
        .collect()
    }

    pub fn all(&self) -> impl Iterator<Item = &BalancerState> {
        self.slots.values().map(|slot| &slot.state)
    }

    pub fn is_finished(&self, key: &Key) -> bool {
        self.get(key).is_some_and(BalancerState::is_finished)
    }

    /// How many load balancers the Services have.
    pub fn count_for_services(&self) -> usize {
        self.slots
            .iter()
            .filter(|(key, slot)| **key != Key::Api && slot.state.is_engaged())
            .map(|(_, slot)| slot.state.memory.each().count())
            .sum()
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
        let turns = self.load_all::<Turn>(TURNS).await?;
        let mut all = self.load_all(BALANCERS).await?;
        for mut turn in turns.unreadable.into_iter().filter(|item| !item.damaged) {
            let own = all
                .items
                .iter()
                .find(|state| turn_key(&state.key) == turn.key);
            turn.key = own.map_or(turn.key, |state| state.key.clone());
            all.unreadable.push(turn);
        }
        let turns = turns.items.into_iter();
        let mut turns: BTreeMap<_, _> = turns
            .map(|turn| (turn.value.key.clone(), turn.value))
            .collect();
        let mut slots = BTreeMap::new();
        for stored in all.items {
            let (key, turn) = (Key::parse(&stored.key), turns.remove(&stored.key));
            slots.extend(key.map(|key| (key, turn.unwrap_or_default().beside(Some(stored)))));
        }
        // A key is leased before it has a state.
        for (key, turn) in turns {
            let slot = Some(turn.beside(None)).filter(|slot| slot.is_leased(self.runtime.now()));
            slots.extend(Key::parse(&key).zip(slot));
        }
        let has_pods = |slot: &Slot<BalancerState>| !slot.state.memory.bindings().is_empty();
        let mut pods = BTreeMap::new();
        if slots.values().any(has_pods) {
            pods = self.pod_states().await?;
            pods.retain(|uid, _| slots.get(&Key::Service(uid.clone())).is_some_and(has_pods));
        }
        Ok(States {
            slots,
            pods,
            unreadable: all.unreadable,
        })
    }

    /// Without its target cache.
    pub async fn balancer_state(&self, key: &Key) -> Result<Option<BalancerState>, Error> {
        let stored = self
            .load::<Slot<BalancerState>>(BALANCERS, &key.to_string())
            .await?;
        Ok(stored.map(|stored| stored.value.state))
    }

    pub async fn balancer_slot(&self, key: &Key) -> Result<Slot<BalancerState>, Error> {
        let key = key.to_string();
        let turn = self.load_cached::<Turn>(TURNS, &turn_key(&key)).await?;
        let turn = turn.map(|turn| turn.value).unwrap_or_default();
        Ok(turn.beside(self.load(BALANCERS, &key).await?))
    }

    /// Has DynamoDB drop a deleted Service's two items, unless either has come back into use.
    pub async fn expire(
        &self,
        tombstone: &Stored<Fact<Service>>,
        time: Millis,
    ) -> Result<(), Error> {
        let Stored {
            key: uid,
            revision,
            value,
            ..
        } = tombstone;
        let key = Key::Service(uid.as_str().into());
        if self
            .balancer_slot(&key)
            .await?
            .is_leased(self.runtime.now())
        {
            return Ok(());
        }
        let if_idle = |stored: Option<Stored<Slot<BalancerState>>>| {
            let slot = stored?.value;
            slot.state.is_finished().then_some((slot, Some(time)))
        };
        self.update((BALANCERS, &key.to_string()), IfDamaged::Skip, if_idle)
            .await?;
        self.swap_item((SERVICES, uid), Some(revision), value, Some(time))
            .await
            .map(drop)
    }
}
