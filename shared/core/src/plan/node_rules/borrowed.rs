//! Security groups that users name for their Classic load balancers.
//!
//! The rule that admits one has no description, so it looks like any other "all from that group".
//! Naming the bastion's group or the nodes' own must not make such a rule elbow's to revoke.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::is_declared;
use crate::base::ids::GroupId;
use crate::cloud::action::Action;
use crate::cloud::classic;
use crate::cloud::ec2::{Groups, Instances};
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::node_ingress::NodeIngress;
use crate::model::owner::{CLASSIC_GROUP_PREFIX, NLB_GROUP_DESCRIPTION};

/// For each such group, the groups that admitted it for some other purpose when it was first named.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BorrowedGroups(BTreeMap<GroupId, BTreeSet<GroupId>>);

/// Whether a group exists, and was not made for one load balancer.
pub fn is_borrowed(id: &GroupId, groups: &Groups) -> bool {
    groups.get(id).is_some_and(|group| {
        !group.name.starts_with(CLASSIC_GROUP_PREFIX) && group.description != NLB_GROUP_DESCRIPTION
    })
}

/// Whether an action shuts out a group that users named. A load balancer that elbow does not know
/// of may have that group too.
pub fn closes_to_borrowed(action: &Action, groups: &Groups) -> bool {
    let Action::Revoke { rules, .. } = action else {
        return false;
    };
    let mut sources = rules.keys().filter_map(Rule::source_group);
    sources.any(|source| is_borrowed(source, groups))
}

fn named<'a>(
    groups: &'a Groups,
    ingresses: &'a [&NodeIngress],
) -> impl Iterator<Item = &'a GroupId> {
    let sources = ingresses.iter().flat_map(|ingress| &ingress.sources);
    sources.filter(|id| is_borrowed(id, groups))
}

impl BorrowedGroups {
    /// Whether no load balancer names such a group, and none is left to forget.
    pub fn is_unused(&self, groups: &Groups, ingresses: &[&NodeIngress]) -> bool {
        self.0.is_empty() && !self.is_behind(groups, ingresses)
    }

    /// Whether there is anything to [`Self::learn`].
    pub fn is_behind(&self, groups: &Groups, ingresses: &[&NodeIngress]) -> bool {
        named(groups, ingresses).any(|id| !self.0.contains_key(id))
    }

    /// Call this before any rule is written for these load balancers.
    pub fn learn(
        &mut self,
        groups: &Groups,
        ingresses: &[&NodeIngress],
        all: &[classic::Observed],
        instances: &Instances,
    ) {
        for id in named(groups, ingresses) {
            self.0.entry(id.clone()).or_insert_with(|| {
                let rule = Rule::new(Traffic::All, &Peer::Group(id.clone()));
                let for_balancers = all.iter().any(|found| found.groups.contains(id))
                    && instances.values().all(|host| !host.groups.contains(id));
                let admitting = groups
                    .values()
                    .filter(|group| !for_balancers && group.ingress.contains_key(&rule));
                admitting.map(|group| group.id.clone()).collect()
            });
        }
    }

    pub fn forget_unnamed(&mut self, ingresses: &[&NodeIngress]) {
        self.0
            .retain(|id, _| ingresses.iter().any(|ingress| ingress.sources.contains(id)));
    }

    /// Whether a group must keep a rule for all traffic: it is there for another purpose, or its source is on
    /// one of `all` load balancers that has not declared what it needs.
    pub fn spared(
        &self,
        ingresses: &[&NodeIngress],
        all: &[classic::Observed],
    ) -> impl Fn(&GroupId, &Rule) -> bool {
        let unknown = all
            .iter()
            .filter(|found| !is_declared(&found.name, ingresses));
        let in_use: BTreeSet<_> = unknown.flat_map(|found| &found.groups).collect();
        move |group, rule| {
            let was_there = |source| {
                let admitting = self.0.get(source);
                admitting.is_some_and(|groups| groups.contains(group))
            };
            rule.traffic == Traffic::All
                && rule
                    .source_group()
                    .is_some_and(|source| in_use.contains(source) || was_there(source))
        }
    }
}
