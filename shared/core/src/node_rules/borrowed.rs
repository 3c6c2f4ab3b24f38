//! Security groups that users name for their Classic load balancers.
//!
//! The rule that admits one has no description, so it looks like any other "all from that group".
//! Naming the bastion's group or the nodes' own must not make such a rule elbow's to revoke.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Access;
use crate::balancer::NLB_GROUP_DESCRIPTION;
use crate::classic;
use crate::ids::GroupId;
use crate::rules::{Peer, Rule, Traffic};
use crate::vpc::{Groups, Instances};

/// For each such group, whether it had another purpose when it was first named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Borrowed(BTreeMap<GroupId, bool>);

/// Whether a group exists, and was not made for one load balancer.
pub fn is_borrowed(id: &GroupId, groups: &Groups) -> bool {
    groups.get(id).is_some_and(|group| {
        !group.name.starts_with("k8s-elb-") && group.description != NLB_GROUP_DESCRIPTION
    })
}

fn named<'a>(groups: &'a Groups, accesses: &'a [&Access]) -> impl Iterator<Item = &'a GroupId> {
    accesses.iter().flat_map(|access| &access.sources).filter(|id| is_borrowed(id, groups))
}

impl Borrowed {
    /// Whether there is anything to [`Self::learn`].
    pub fn is_behind(&self, groups: &Groups, accesses: &[&Access]) -> bool {
        named(groups, accesses).any(|id| !self.0.contains_key(id))
    }

    /// Call this before any rule is written for these accesses.
    pub fn learn(
        &mut self,
        groups: &Groups,
        accesses: &[&Access],
        all: &[classic::Found],
        instances: &Instances,
    ) {
        for id in named(groups, accesses) {
            self.0.entry(id.clone()).or_insert_with(|| {
                let rule = Rule::new(Traffic::All, &Peer::Group(id.clone()));
                let admitted = groups.values().any(|group| group.ingress.contains_key(&rule));
                let on_balancer = all.iter().any(|found| found.groups.contains(id));
                (admitted && !on_balancer) || instances.values().any(|instance| instance.groups.contains(id))
            });
        }
    }

    pub fn forget_unnamed(&mut self, accesses: &[&Access]) {
        self.0.retain(|id, _| accesses.iter().any(|access| access.sources.contains(id)));
    }

    /// The groups whose rules stay whatever `accesses` say: those with another purpose, and those
    /// on any of `all` load balancers that has declared no access.
    pub fn spared(&self, accesses: &[&Access], all: &[classic::Found]) -> BTreeSet<GroupId> {
        let unknown = all.iter().filter(|found| accesses.iter().all(|access| access.balancer != found.name));
        let foreign = self.0.iter().filter(|(_, foreign)| **foreign).map(|(id, _)| id);
        unknown.flat_map(|found| &found.groups).chain(foreign).cloned().collect()
    }
}
