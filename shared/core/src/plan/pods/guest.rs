//! Tells a binding's pods from the other targets of a group that someone else owns.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::{Context, Pool, addresses};
use crate::base::{MINUTE, Millis, is_default};
use crate::cloud::target::{Health, PoolHealth, Target};
use crate::input::endpoints::PodSet;
use crate::model::binding::Standing;
use crate::model::pods::PodGroup;
use crate::plan::neighbours::Neighbours;

/// An older memory may be from a backup, and its addresses may have passed to others since.
const TRUSTED_FOR: Millis = 15 * MINUTE;

/// Whose the targets were, the last time that they were read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shares {
    /// EC2 forgets an address with its instance, so only this shows whose such a target is.
    pub own: BTreeSet<SocketAddr>,
    /// Its own that are draining.
    #[serde(skip_serializing_if = "is_default")]
    left: BTreeSet<SocketAddr>,
    /// Those that EC2 has been asked about, and that are not the cluster's.
    #[serde(skip_serializing_if = "is_default")]
    foreign: BTreeSet<SocketAddr>,
    /// Those that were its own long ago, and still pass their checks. One that stops passing is taken out.
    #[serde(skip_serializing_if = "is_default")]
    former: BTreeSet<SocketAddr>,
    /// Zero if they have never been read.
    at: Millis,
    /// `own` is exactly what the last plan asked for, and AWS has carried all of that out.
    #[serde(skip_serializing_if = "is_default")]
    is_exact: bool,
}

/// What has to be found out before the targets that a set lacks can be judged.
#[derive(Debug, Default)]
pub struct Doubts {
    /// Another binding may want one of them.
    pub needs_neighbours: bool,
    /// It does not remember these.
    unknown: BTreeMap<SocketAddr, Health>,
}

impl Doubts {
    /// Those of which EC2 has to say whether they are the cluster's.
    pub fn addresses(&self, neighbours: &Neighbours) -> BTreeSet<IpAddr> {
        let unclaimed = self
            .unknown
            .iter()
            .filter(|(target, health)| !neighbours.may_have(target, health));
        unclaimed.map(|(target, _)| target.ip()).collect()
    }
}

impl Shares {
    /// Nothing, until the target group has been read.
    pub fn registered(&self) -> Option<&BTreeSet<SocketAddr>> {
        (self.at > 0).then_some(&self.own)
    }

    /// The target group may not be as it is remembered.
    pub fn doubt(&mut self) {
        self.is_exact = false;
    }

    /// The target group as it must be, if a set only adds pods to it. Nobody's health matters for that, so
    /// the group need not be read.
    pub fn presumed(&self, set: &PodSet, group: &PodGroup, now: Millis) -> Option<PoolHealth> {
        let running = running(set, group, Standing::Following);
        let only_adds = self.own.is_subset(&running)
            && self.own != running
            && self.foreign.is_disjoint(&running)
            && self.former.is_disjoint(&running);
        let is_awaited = set
            .targets_in(group)
            .any(|(target, pod)| pod.gated.is_some() && self.own.contains(&target));

        let entry = |health: Health| {
            move |target: &SocketAddr| {
                (
                    Target::Ip {
                        address: target.ip(),
                        port: target.port(),
                        zone: None,
                    },
                    health.clone(),
                )
            }
        };
        let registered = self
            .own
            .iter()
            .chain(&self.foreign)
            .chain(&self.former)
            .map(entry(Health::Unknown));
        (self.is_exact && now < self.at + TRUSTED_FOR && only_adds && !is_awaited).then(|| {
            self.left
                .iter()
                .map(entry(Health::Draining))
                .chain(registered)
                .collect()
        })
    }

    fn remembers(&self, target: &SocketAddr, health: &Health, now: Millis) -> bool {
        let is_trusted = now < self.at + TRUSTED_FOR || *health != Health::Healthy;
        (self.own.contains(target) && is_trusted)
            || (self.former.contains(target) && !health.may_serve())
    }

    /// Keeps only the binding's own targets. Until the pods' writer has run, as in observe mode, those are the
    /// pods of its `set`. Nothing, if it has none either.
    pub fn own_part(&self, mut health: PoolHealth, set: Option<&PodSet>) -> Option<PoolHealth> {
        match self.registered() {
            Some(own) => health
                .retain(|target, _| target.socket().is_some_and(|target| own.contains(&target))),
            None => {
                let pods = BTreeSet::from_iter(set?.pods().map(|pod| pod.address));
                health.retain(|target, _| {
                    target
                        .socket()
                        .is_some_and(|target| pods.contains(&target.ip()))
                });
                // They may be about to be registered.
                if health.is_empty() {
                    return None;
                }
            }
        }
        Some(health)
    }

    pub fn doubts(
        &self,
        set: &PodSet,
        (group, standing): (&PodGroup, Standing),
        health: &PoolHealth,
        now: Millis,
    ) -> Doubts {
        let (running, mut doubts) = (running(set, group, standing), Doubts::default());
        for (target, health) in addresses(health) {
            if *health != Health::Draining
                && !running.contains(&target)
                && (!self.foreign.contains(&target) || self.remembers(&target, health, now))
            {
                doubts.needs_neighbours = true;
                doubts.unknown.extend(
                    (!self.remembers(&target, health, now)).then(|| (target, health.clone())),
                );
            }
        }
        doubts
    }
}

fn running(set: &PodSet, group: &PodGroup, standing: Standing) -> BTreeSet<SocketAddr> {
    let running = set
        .targets_in(group)
        .filter(|(_, pod)| !pod.terminating && standing != Standing::Leaving);
    running.map(|(target, _)| target).collect()
}

impl Context<'_> {
    fn is_the_clusters(self, target: &SocketAddr) -> bool {
        self.place(target.ip())
            .is_some_and(|place| place.is_the_clusters)
    }

    /// Takes out of `found` all that is not the binding's to keep or to remove. Returns how many of those count
    /// towards the quota.
    pub(super) fn leave_out_others(
        self,
        group: &PodGroup,
        standing: Standing,
        found: &mut BTreeMap<SocketAddr, &Health>,
    ) -> usize {
        let (shares, running) = (&self.memory.shares, running(self.set, group, standing));
        let in_set = BTreeSet::from_iter(self.set.targets_in(group).map(|(target, _)| target));
        let is_own = |target: &SocketAddr, health: &Health| {
            let is_remembered = shares.remembers(target, health, self.now);
            match health {
                Health::Draining => is_remembered || shares.left.contains(target),
                // To name an address does not make it the cluster's.
                _ if running.contains(target) => is_remembered || self.is_the_clusters(target),
                _ if self.neighbours.want(target) => false,
                _ => {
                    is_remembered
                        || (self.is_the_clusters(target)
                            && (in_set.contains(target)
                                || !self.neighbours.may_have(target, health)))
                }
            }
        };

        let others = found.extract_if(.., |target, health| !is_own(target, health));
        others
            .filter(|(_, health)| **health != Health::Draining)
            .count()
    }

    pub(super) fn given_up(self, pool: &Pool<'_>) -> Option<(String, BTreeSet<SocketAddr>)> {
        let mut removed = &pool.registered() - &pool.wanted;
        removed.retain(|target| !self.neighbours.want(target));
        (self.neighbours.may_want_pods() && !removed.is_empty())
            .then(|| (pool.pod_group.name.clone(), removed))
    }

    /// What is to be remembered once the pool's writes have been made.
    pub(super) fn shares_after(self, pool: &Pool<'_>) -> Shares {
        let earlier = &self.memory.shares;
        let left = pool
            .found
            .keys()
            .filter(|target| !pool.wanted.contains(target));
        let mut shares = Shares {
            own: pool.wanted.clone(),
            left: left.copied().collect(),
            foreign: BTreeSet::new(),
            former: BTreeSet::new(),
            at: if self.is_presumed {
                earlier.at
            } else {
                self.now
            },
            is_exact: true,
        };

        let all = self
            .health
            .get(&pool.pod_group.group)
            .into_iter()
            .flat_map(addresses);
        for (target, health) in all.filter(|(target, health)| {
            **health != Health::Draining
                && !pool.found.contains_key(target)
                && !pool.wanted.contains(target)
        }) {
            // One that stays for a neighbour's sake is removed by whichever of the two is the last to want it.
            if earlier.remembers(&target, health, self.now) {
                shares.own.insert(target);
                shares.doubt();
                continue;
            }
            if earlier.own.contains(&target) || earlier.former.contains(&target) {
                shares.former.insert(target);
            }
            if earlier.foreign.contains(&target)
                || self.whereabouts.lacks(target.ip(), self.settings)
            {
                shares.foreign.insert(target);
            }
        }
        shares
    }
}
