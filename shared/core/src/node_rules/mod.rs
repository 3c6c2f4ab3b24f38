//! Plans the rules that let load balancers reach the nodes.
//!
//! Node security groups are shared, so one writer plans the union of what every load balancer
//! has declared in its [`Access`]. It removes only rules that it can trace to one of those.

mod borrowed;
mod failures;
mod undeclared;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::borrowed::{Borrowed, is_borrowed};
pub use self::failures::{let_down, one_call_each, without_paths_of};
pub use self::undeclared::{may_close_to_undeclared, undeclared};
use crate::action::Action;
use crate::ids::{Assigned, Births, GroupId};
use crate::is_default;
use crate::message::{Message, listed};
use crate::rules::{Direction, Peer, Rule, Rules, Traffic, quota_used};
use crate::settings::Settings;
use crate::tags::Cluster;
use crate::vpc::{Groups, Instance, SecurityGroup};

// cloud-provider-aws recognises its rules by these descriptions.
const CLIENT: &str = "kubernetes.io/rule/nlb/client=";
const HEALTH: &str = "kubernetes.io/rule/nlb/health=";
const MTU: &str = "kubernetes.io/rule/nlb/mtu";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// Everything from a Classic load balancer's group.
    Classic,
    Client,
    Health,
    /// A health rule that a client rule covers. It is neither added nor removed.
    CoveredHealth,
    PathMtu,
}

impl Purpose {
    fn description(self, balancer: &str) -> String {
        match self {
            Self::Classic => String::new(),
            Self::Client => format!("{CLIENT}{balancer}"),
            Self::Health | Self::CoveredHealth => format!("{HEALTH}{balancer}"),
            Self::PathMtu => MTU.into(),
        }
    }
}

/// What one load balancer needs from the nodes' security groups.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Access {
    pub balancer: String,
    pub needs: Vec<(Rule, Purpose)>,
    /// The groups of its targets, each of which gets every need.
    pub groups: BTreeSet<GroupId>,
    /// Groups that it used before, and that may still have its rules.
    #[serde(skip_serializing_if = "is_default")]
    pub former_groups: BTreeSet<GroupId>,
    /// A Classic rule has no description, so it is traced by its source: one of these.
    #[serde(skip_serializing_if = "is_default")]
    pub sources: BTreeSet<GroupId>,
    /// Traffic is still on its old path, so that stays open. Source ranges narrow regardless.
    #[serde(skip_serializing_if = "is_default")]
    pub moving: bool,
    /// There may be targets in other groups than `groups`, so needed rules stay there too.
    #[serde(skip_serializing_if = "is_default")]
    pub partial: bool,
    /// elbow does not keep this load balancer at present: it is being deleted, or another
    /// controller may have changed it. It keeps every rule that it has, and gets none that it lacks.
    #[serde(skip_serializing_if = "is_default")]
    pub dormant: bool,
}

impl Access {
    /// Carries over what is needed to trace the rules that `earlier` caused.
    pub fn after(mut self, earlier: Option<&Self>) -> Self {
        if let Some(earlier) = earlier {
            self.former_groups.extend(earlier.groups.union(&earlier.former_groups).cloned());
            self.sources.extend(earlier.sources.iter().cloned());
        }
        self.former_groups.retain(|group| !self.groups.contains(group));
        self
    }

    /// Forgets the past, once the writer has removed its rules.
    pub fn settled(mut self) -> Self {
        if !self.moving {
            self.former_groups.retain(|_| self.partial);
            let classic = self.needs.iter().filter(|(_, purpose)| *purpose == Purpose::Classic);
            self.sources = classic.filter_map(|(rule, _)| rule.source_group().cloned()).collect();
        }
        self
    }

    /// Without the rules whose source group is still to be created.
    pub fn born(mut self) -> Self {
        self.needs.retain(|(rule, _)| rule.source_group().is_none_or(|source| !source.is_unborn()));
        self
    }

    pub(crate) fn resolve(&mut self, births: &Births) {
        for (rule, _) in &mut self.needs {
            *rule = rule.clone().resolved(births);
        }
        self.sources = std::mem::take(&mut self.sources)
            .into_iter()
            .map(|mut source| {
                births.resolve(&mut source);
                source
            })
            .collect();
    }

    pub(crate) fn made(
        &self,
        rule: &Rule,
        description: &str,
        group: &SecurityGroup,
        cluster: &Cluster,
    ) -> bool {
        match (&rule.traffic, rule.source_group()) {
            (Traffic::All, Some(source)) => {
                description.is_empty()
                    && self.sources.contains(source)
                    && (self.groups.contains(&group.id)
                        || self.former_groups.contains(&group.id)
                        || cluster.is_on(&group.tags))
            }
            _ => described(rule, description).is_some_and(|(balancer, _)| balancer == self.balancer),
        }
    }

    /// Whether it is let down if a change to this rule fails.
    pub fn depends_on(&self, rule: &Rule, description: &str) -> bool {
        self.needs.iter().any(|(need, _)| need == rule)
            || description.starts_with(MTU)
            || described(rule, description).is_some_and(|(balancer, _)| balancer == self.balancer)
            || rule.source_group().is_some_and(|source| self.sources.contains(source))
    }

    /// Whether a rule that it made, and that no target needs there, stays all the same.
    fn keeps(&self, rule: &Rule, description: &str) -> bool {
        let needed = self.needs.iter().any(|(need, _)| need == rule);
        let narrowed = description.starts_with(CLIENT)
            && !needed
            && self
                .needs
                .iter()
                .any(|(need, purpose)| *purpose == Purpose::Client && need.traffic == rule.traffic);
        self.dormant || (self.moving && !narrowed) || (self.partial && needed)
    }
}

/// Whether what this load balancer needs is known.
fn is_declared(balancer: &str, accesses: &[&Access]) -> bool {
    accesses.iter().any(|access| access.balancer == balancer && !access.dormant)
}

/// The network load balancer that a rule's description names. A rule of a shape that no
/// controller makes is nobody's, whatever its description says.
pub fn described<'a>(rule: &Rule, description: &'a str) -> Option<(&'a str, Purpose)> {
    let client = description.strip_prefix(CLIENT).map(|name| (name, Purpose::Client));
    let health = || description.strip_prefix(HEALTH).map(|name| (name, Purpose::Health));
    client.or_else(health).filter(|_| matches!(rule.traffic, Traffic::Tcp(_) | Traffic::Udp(_)))
}

/// The group through which each host is reached: its cluster-tagged one, or else its only one.
/// `groups` is consulted only for hosts that have several.
pub fn groups_of(
    hosts: &[&Instance],
    groups: &Groups,
    cluster: &Cluster,
) -> (BTreeSet<GroupId>, Option<Message>) {
    let tagged = |id: &&GroupId| groups.get(*id).is_some_and(|group| cluster.is_on(&group.tags));
    let (mut chosen, mut unclear) = (BTreeSet::new(), Vec::new());
    for host in hosts {
        let group = match host.groups.as_slice() {
            [only] => Some(only),
            several => several.iter().filter(tagged).min(),
        };
        match group {
            Some(group) => chosen.extend([group.clone()]),
            None => unclear.push(&host.id),
        }
    }
    let [key, _] = cluster.tag_keys();
    let warning = (!unclear.is_empty()).then(|| {
        let hosts = listed(unclear);
        Message::warning(
            "",
            format!(
                "no rule admits traffic to {hosts}: tag one of each instance's security groups with {key}"
            ),
        )
    });
    (chosen, warning)
}

#[derive(Debug, Default)]
pub struct Plan {
    /// For each group that changes, its calls in order.
    pub groups: Vec<Vec<Action>>,
    /// The load balancers whose rules do not fit, with the numbers.
    pub blocked: BTreeMap<String, Message>,
}

/// `spared` says whether a group must go on admitting another, whatever the accesses say.
pub fn plan(
    settings: &Settings,
    groups: &Groups,
    accesses: &[&Access],
    spared: impl Fn(&GroupId, &GroupId) -> bool,
) -> Plan {
    let mut plan = Plan::default();
    for group in groups.values() {
        let users: Vec<_> =
            accesses.iter().copied().filter(|access| access.groups.contains(&group.id)).collect();
        let (dead, relabelled) = review(settings, group, accesses, &users, &spared);
        let quota = settings.quotas.rules_per_group;
        let kept: Vec<_> = group.ingress.keys().filter(|&rule| !dead.contains_key(rule)).collect();
        let mut added = Rules::new();
        for access in users.into_iter().filter(|access| !access.dormant) {
            let missing: Rules = (access.needs.iter())
                .filter(|(rule, purpose)| {
                    *purpose != Purpose::CoveredHealth
                        && !group.ingress.contains_key(rule)
                        && !added.contains_key(rule)
                })
                .map(|(rule, purpose)| (rule.clone(), purpose.description(&access.balancer)))
                .collect();
            if missing.is_empty() {
                continue;
            }
            let total = quota_used(kept.iter().copied().chain(added.keys()).chain(missing.keys()));
            if total <= quota {
                added.extend(missing);
                continue;
            }
            plan.blocked.insert(access.balancer.clone(), Message::error("", format!(
                "the node security group {} would hold {total} rules with the {} that this load balancer adds, and the quota \
                 is {quota}; use fewer ports or source ranges, or raise the quota and QuotaRulesPerGroup",
                group.id,
                missing.len(),
            )));
        }
        let full = quota_used(group.ingress.keys().chain(added.keys())) > quota;
        let relabel =
            (!relabelled.is_empty()).then(|| Action::Relabel { group: group.id.clone(), rules: relabelled });
        let mut actions = edit(&group.id, Direction::Ingress, added, dead, full);
        actions.extend(relabel);
        plan.groups.extend((!actions.is_empty()).then_some(actions));
    }
    plan
}

/// Adds rules and then revokes others; the other way round if the group is `full`.
pub(crate) fn edit(
    group: &GroupId,
    direction: Direction,
    added: Rules,
    dead: Rules,
    full: bool,
) -> Vec<Action> {
    let authorize =
        (!added.is_empty()).then(|| Action::Authorize { group: group.clone(), direction, rules: added });
    let revoke = (!dead.is_empty()).then(|| Action::Revoke { group: group.clone(), direction, rules: dead });
    let ordered = if full { [revoke, authorize] } else { [authorize, revoke] };
    ordered.into_iter().flatten().collect()
}

/// Finds a group's rules that have no user left, and those that have passed to another.
fn review(
    settings: &Settings,
    group: &SecurityGroup,
    all: &[&Access],
    users: &[&Access],
    spared: impl Fn(&GroupId, &GroupId) -> bool,
) -> (Rules, Rules) {
    let mut wanted = BTreeMap::<&Rule, Vec<(&str, Purpose)>>::new();
    for access in users {
        for (rule, purpose) in &access.needs {
            wanted.entry(rule).or_default().push((&access.balancer, *purpose));
        }
    }
    let (mut dead, mut relabelled) = (Rules::new(), Rules::new());
    for (rule, description) in &group.ingress {
        let makers: Vec<_> =
            all.iter().filter(|access| access.made(rule, description, group, &settings.cluster)).collect();
        let wanted_by = wanted.get(rule).map(Vec::as_slice).unwrap_or_default();
        if makers.is_empty()
            || wanted_by.iter().any(|(balancer, purpose)| purpose.description(balancer) == *description)
        {
            continue;
        }
        if let Some((heir, purpose)) = wanted_by.first() {
            relabelled.insert(rule.clone(), purpose.description(heir));
        } else if !makers.iter().any(|access| access.keeps(rule, description))
            && rule.source_group().is_none_or(|source| !spared(&group.id, source))
        {
            dead.insert(rule.clone(), description.clone());
        }
    }

    // A path MTU rule is shared by every client rule with the same source, elbow's or not.
    let clients: BTreeSet<&Peer> = (group.ingress.iter())
        .filter(|&(rule, text)| {
            relabelled.get(rule).unwrap_or(text).starts_with(CLIENT) && !dead.contains_key(rule)
        })
        .map(|(rule, _)| &rule.peer)
        .collect();
    let known = settings.cluster.is_on(&group.tags)
        || all
            .iter()
            .any(|access| access.groups.contains(&group.id) || access.former_groups.contains(&group.id));
    let unused = group.ingress.iter().filter(|&(rule, description)| {
        known
            && description.starts_with(MTU)
            && *rule == Rule::path_mtu(&rule.peer)
            && !clients.contains(&rule.peer)
            && !wanted.contains_key(rule)
    });
    dead.extend(unused.map(|(rule, description)| (rule.clone(), description.clone())));
    (dead, relabelled)
}
