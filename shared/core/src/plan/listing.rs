//! What is remembered of the relay's listings, and of the approvals that people give.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::DAY;
use crate::base::digest::Digest;
use crate::base::ids::Uid;
use crate::base::settings::Settings;
use crate::base::{MINUTE, Millis, SECOND, is_default};
use crate::event::component::Component;
use crate::event::request::SNAPSHOT;
use crate::event::{Fact, Version};
use crate::input::node::Node;
use crate::plan::nodes::KeyApproval;
use crate::plan::nodes::{KnownNodes, RemovalGuard};

/// Long enough for every function to act on an approval.
const APPROVAL_LIFE: Millis = 5 * MINUTE;

/// How far the recorded Services and Nodes can be taken for the whole cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterState {
    /// The epoch of the last complete snapshot. Facts of earlier epochs are no longer taken.
    pub horizon: Option<Millis>,
    /// When the relay sent the last snapshot that has arrived.
    pub heard_at: Option<Millis>,
    /// Since when snapshots have arrived without one becoming complete.
    pub incomplete_since: Option<Millis>,
    /// A relay that has never been heard has been silent since then.
    pub first_swept_at: Option<Millis>,
    pub hold: Option<Hold>,
    /// When the last approval lapses.
    pub approved_until: Millis,
    /// When the holds of a single key were last approved.
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: BTreeMap<String, Millis>,
    /// The last snapshot whose removals a person approved.
    #[serde(skip_serializing_if = "is_default")]
    pub approved_epoch: Option<Millis>,
    /// What the last complete snapshot named, but had to go ahead without.
    #[serde(skip_serializing_if = "is_default")]
    pub absent: Objects,
    /// Every load balancer's targets have followed the Nodes as they were at this time.
    pub targets_synced_at: Millis,
    /// What the relay said of itself in its last snapshot.
    #[serde(skip_serializing_if = "is_default")]
    pub relay: Option<Component>,
    /// The stack as it was at its last sweep, and when that was.
    #[serde(skip_serializing_if = "is_default")]
    pub stack: Option<Component>,
    #[serde(skip_serializing_if = "is_default")]
    pub swept_at: Option<Millis>,
    /// Of the stack's release and settings when the last snapshot was completed.
    #[serde(skip_serializing_if = "is_default")]
    pub listed_under: Option<Digest>,
    /// When every Node's instance was last known to be in the index of instances.
    #[serde(skip_serializing_if = "is_default")]
    pub indexed_at: Option<Millis>,
    /// How many Nodes the last listing had.
    #[serde(skip_serializing_if = "is_default")]
    pub node_count: usize,
    /// The last complete snapshot took in the TargetGroupBindings.
    #[serde(skip_serializing_if = "is_default")]
    pub has_listed_bindings: bool,
    /// When it was completed, if it took in the Ingresses.
    #[serde(skip_serializing_if = "is_default")]
    pub ingresses_listed_at: Option<Millis>,
}

/// Some objects of each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Objects {
    pub services: BTreeSet<Uid>,
    pub nodes: BTreeSet<Uid>,
    #[serde(skip_serializing_if = "is_default")]
    pub bindings: BTreeSet<Uid>,
    #[serde(skip_serializing_if = "is_default")]
    pub ingresses: BTreeSet<Uid>,
}

impl Objects {
    pub fn count(&self) -> usize {
        self.services.len() + self.nodes.len() + self.bindings.len() + self.ingresses.len()
    }
}

/// A snapshot that would remove too much.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub epoch: Millis,
    pub reason: String,
    /// Since when snapshots have lacked these very objects.
    #[serde(default)]
    pub since: Millis,
    /// Of those objects. Absent from a hold that an earlier release stored.
    #[serde(default)]
    pub missing: Option<Digest>,
}

fn deployment(settings: &Settings) -> Digest {
    Digest::of(&(Component::of_stack(settings), settings))
}

impl ClusterState {
    pub fn removals(&self, now: Millis) -> RemovalGuard {
        match self.horizon {
            None => RemovalGuard::Locked,
            Some(_) if now < self.approved_until => RemovalGuard::Approved,
            Some(_) => RemovalGuard::Braked,
        }
    }

    /// The Nodes as they are recorded, each with the time at which it last changed. `is_all` says
    /// whether every record could be read.
    pub fn known_nodes(
        &self,
        records: &[(Fact<Node>, Millis)],
        is_all: bool,
        now: Millis,
    ) -> KnownNodes {
        let nodes = |which: &dyn Fn(&Fact<Node>, Millis) -> bool| -> Vec<_> {
            let chosen = records
                .iter()
                .filter(|(fact, changed_at)| which(fact, *changed_at));
            chosen.map(|(fact, _)| fact.object.clone()).collect()
        };
        let is_recorded = |uid: &Uid| {
            let mut records = records.iter();
            records.any(|(fact, _)| fact.object.metadata.uid == *uid)
        };
        let is_partial = !is_all || !self.absent.nodes.iter().all(is_recorded);
        let is_departed =
            |fact: &Fact<Node>, time| fact.deleted && !self.covers_deletion(fact.version, time);
        let approval = |(key, &given): (&String, &Millis)| {
            let approval = KeyApproval {
                given,
                is_in_force: now < given + APPROVAL_LIFE,
                departed: nodes(&|fact, time| is_departed(fact, time) && time >= given + SECOND),
            };
            (key.clone(), approval)
        };

        KnownNodes {
            nodes: nodes(&|fact, _| !fact.deleted),
            approvals: self.approvals.iter().map(approval).collect(),
            departed: nodes(&is_departed),
            removals: self.removals(now),
            approved_at: self.approved_until.checked_sub(APPROVAL_LIFE),
            deleted_if_partial: is_partial.then(|| nodes(&|fact, _| fact.deleted)),
            ..KnownNodes::default()
        }
    }

    /// The earliest epoch from which this fact is taken, once there has been a complete snapshot.
    ///
    /// A deletion is taken from any. The snapshot may have been concluded just before the Service was
    /// first recorded, and then has not buried it. One that the snapshot names has a later record.
    pub fn horizon_for(&self, uid: &Uid, is_deletion: bool) -> Option<Millis> {
        let is_awaited = [
            &self.absent.services,
            &self.absent.bindings,
            &self.absent.ingresses,
        ]
        .iter()
        .any(|absent| absent.contains(uid));
        let is_exempt = is_deletion && !is_awaited;
        self.horizon
            .map(|horizon| if is_exempt { 0 } else { horizon })
    }

    /// Whether every binding of the cluster is known to be on record.
    pub fn knows_all_bindings(&self) -> bool {
        self.has_listed_bindings && self.absent.bindings.is_empty()
    }

    /// When every Ingress of the cluster was last known to be on record, or else zero.
    pub fn knew_all_ingresses_at(&self) -> Millis {
        self.ingresses_listed_at
            .filter(|_| self.absent.ingresses.is_empty())
            .unwrap_or(0)
    }

    /// Whether no snapshot has ever reached this table, as when it has been lost and made anew.
    pub fn needs_listing(&self) -> bool {
        self.horizon.is_none() && self.heard_at.is_none()
    }

    /// Why a digest of this epoch cannot stand in for a full listing, even if it matches the table.
    pub fn objection_to_digest(&self, epoch: Millis, settings: &Settings) -> Option<&'static str> {
        if self.horizon != Some(epoch) {
            Some("the table has no complete snapshot of this epoch")
        } else if self.hold.is_some() {
            Some("a snapshot is held")
        } else if self.listed_under != Some(deployment(settings)) {
            // Any object's result may be another now.
            Some("the stack has been changed since the last snapshot")
        } else {
            None
        }
    }

    /// Call this once a complete snapshot's Nodes are in the index.
    pub fn note_listing(&mut self, settings: &Settings, now: Millis) {
        (self.listed_under, self.indexed_at) = (Some(deployment(settings)), Some(now));
    }

    /// Takes an approval, which counts from when it was `given` however late it arrives.
    pub fn approve(&mut self, key: Option<&str>, given: Millis, now: Millis) {
        let may_hold_something = self.horizon.is_some() || self.hold.is_some();
        if !may_hold_something || now >= given + APPROVAL_LIFE {
            return;
        }

        // A removal that AWS rejects is tried again for longer than an approval is in force.
        self.approvals.retain(|_, earlier| now < *earlier + DAY);
        match key {
            Some(key) => {
                let latest = self.approvals.entry(key.into()).or_default();
                *latest = given.max(*latest);
            }
            None => self.approved_until = self.approved_until.max(given + APPROVAL_LIFE),
        }
    }

    pub fn approves_more_than(&self, earlier: &Self) -> bool {
        self.approved_until > earlier.approved_until
            || self
                .approvals
                .iter()
                .any(|(key, given)| earlier.approvals.get(key) < Some(given))
    }

    /// Whether an approval is in force for a snapshot that has been held since this time.
    pub fn approves_snapshot(&self, held_since: Millis, now: Millis) -> bool {
        let general = self.approved_until.checked_sub(APPROVAL_LIFE);
        let given = general.max(self.approvals.get(SNAPSHOT).copied());
        given.is_some_and(|given| now < given + APPROVAL_LIFE && held_since < given + SECOND)
    }

    /// Whether the last approval was given after this time. Events are stamped in whole seconds.
    pub fn was_approved_after(&self, time: Millis) -> bool {
        let given = self.approved_until.checked_sub(APPROVAL_LIFE);
        given.is_some_and(|given| time < given + SECOND)
    }

    /// Whether a person has agreed to a Node's deletion, or to the snapshot that led to it.
    pub fn covers_deletion(&self, version: Version, recorded_at: Millis) -> bool {
        let approved = self.approved_epoch.map(|epoch| Version {
            epoch,
            resource_version: 0,
        });
        self.was_approved_after(recorded_at) || approved.is_some_and(|approved| version <= approved)
    }

    /// The snapshot that an approval is about: the one that is held, or else the one that an
    /// interrupted attempt had begun to carry out.
    pub fn snapshot_to_approve(&self) -> Option<Millis> {
        let begun = self
            .approved_epoch
            .filter(|&epoch| self.horizon == Some(epoch));
        self.hold.as_ref().map(|hold| hold.epoch).or(begun)
    }

    /// A snapshot that has been a dead letter says nothing of how the relay is now.
    pub fn hear_relay(&mut self, relay: Option<&Component>, sent_at: Millis) {
        if self.heard_at <= Some(sent_at) {
            (self.heard_at, self.relay) = (Some(sent_at), relay.cloned());
        }
    }

    pub fn note_sweep(&mut self, settings: &Settings, now: Millis) {
        self.first_swept_at.get_or_insert(now);
        (self.stack, self.swept_at) = (Some(Component::of_stack(settings)), Some(now));
    }

    /// How the relay differs from a stack with these settings.
    pub fn relay_mismatch(&self, settings: &Settings) -> Option<String> {
        self.relay
            .as_ref()?
            .mismatch(&Component::of_stack(settings))
    }

    pub fn hear_snapshot(&mut self, epoch: Millis, now: Millis) {
        if self.horizon < Some(epoch) {
            self.incomplete_since.get_or_insert(now);
        }
    }

    /// Keeps a hold, unless a later snapshot has been held or completed meanwhile.
    pub fn hold_snapshot(&mut self, hold: &Hold) {
        let held = self.hold.as_ref().map(|other| other.epoch);
        if self.horizon.max(held) <= Some(hold.epoch) {
            self.hold = Some(hold.clone());
        }
    }

    pub fn complete_snapshot(&mut self, epoch: Millis, approved: bool, absent: &Objects) {
        if self.horizon <= Some(epoch) {
            self.horizon = Some(epoch);
            self.absent = absent.clone();
        }
        if approved {
            self.approved_epoch = self.approved_epoch.max(Some(epoch));
        }
        self.incomplete_since = None;
        self.hold.take_if(|hold| hold.epoch <= epoch);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::HOUR;
    use crate::plan::testing::settings;

    fn listed() -> ClusterState {
        ClusterState {
            horizon: Some(1),
            ..ClusterState::default()
        }
    }

    #[test]
    fn a_digest_does_not_do_for_a_lost_table_or_a_changed_stack() {
        let (settings, mut cluster) = (settings(), listed());
        cluster.note_listing(&settings, HOUR);
        let mut rerouted = settings.clone();
        rerouted.pod_cidrs.push("10.9.0.0/16".parse().unwrap());

        assert_eq!(cluster.objection_to_digest(1, &settings), None);
        assert!(cluster.objection_to_digest(2, &settings).is_some());
        assert!(cluster.objection_to_digest(1, &rerouted).is_some());
        let lost = ClusterState::default();
        assert!(lost.objection_to_digest(1, &settings).is_some());
    }

    #[test]
    fn an_approval_lapses_five_minutes_after_it_was_given() {
        let mut cluster = listed();
        cluster.approve(None, HOUR, HOUR + 4 * MINUTE);
        assert_eq!(cluster.removals(HOUR + 4 * MINUTE), RemovalGuard::Approved);
        assert_eq!(cluster.removals(HOUR + 5 * MINUTE), RemovalGuard::Braked);
    }

    #[test]
    fn an_approval_that_arrives_too_late_covers_nothing() {
        let mut cluster = listed();
        cluster.approve(None, HOUR, 2 * HOUR);
        assert_eq!(cluster, listed());
    }

    #[test]
    fn an_approval_covers_only_what_came_before_it() {
        let mut cluster = listed();
        cluster.approve(None, HOUR, HOUR);
        let version = Version {
            epoch: 1,
            resource_version: 9,
        };
        assert!(cluster.covers_deletion(version, HOUR - MINUTE));
        assert!(!cluster.covers_deletion(version, HOUR + SECOND));
    }
}
