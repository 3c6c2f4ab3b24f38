//! What a load balancer needs from the nodes' security groups, and how its rules are known there.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::ids::GroupId;
use crate::base::is_default;
use crate::base::pending::CreatedIds;
use crate::base::tags::Cluster;
use crate::cloud::ec2::SecurityGroup;
use crate::cloud::rules::{Rule, Traffic};

// cloud-provider-aws recognises its rules by these descriptions.
pub(crate) const CLIENT: &str = "kubernetes.io/rule/nlb/client=";
const HEALTH: &str = "kubernetes.io/rule/nlb/health=";
pub(crate) const MTU: &str = "kubernetes.io/rule/nlb/mtu";
/// Describes a range of ports that serves every load balancer in one security group.
pub const FOLDED: &str = "elbow/shared";
/// Describes every rule of the AWS Load Balancer Controller's.
pub const INHERITED: &str = "elbv2.k8s.aws/targetGroupBinding=shared";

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
    pub(crate) fn description(self, balancer: &str) -> String {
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
pub struct NodeIngress {
    pub balancer: String,
    /// Of load balancers that it has taken the place of, and whose rules may still be there.
    #[serde(skip_serializing_if = "is_default")]
    pub former_names: BTreeSet<String>,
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
    /// Its needs that name a security group are folded into one rule with all others that do.
    #[serde(skip_serializing_if = "is_default")]
    pub folds: bool,
    /// It was adopted, so it may go on relying on the AWS Load Balancer Controller's rules.
    #[serde(skip_serializing_if = "is_default")]
    pub inherits: bool,
    /// What it needed of those at that time. That controller may stay for Ingresses, and then takes away
    /// any later rule as soon as they can do without it. Absent until all its targets are known.
    #[serde(skip_serializing_if = "is_default")]
    pub inheritance: Option<Inheritance>,
    /// Those of them that let in its own clients, and so go when it no longer needs them.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: BTreeSet<Rule>,
    /// For a member of an Application Load Balancer, the names of the target groups that it answers for.
    #[serde(skip_serializing_if = "is_default")]
    pub target_groups: BTreeSet<String>,
    /// These are the needs of its pods. They are stored apart, which is how that is known.
    #[serde(skip)]
    pub is_for_pods: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inheritance {
    pub groups: BTreeSet<GroupId>,
    pub traffic: BTreeSet<Traffic>,
}

/// Whose needs some are. A load balancer and its pods each have their own, so that one's trouble need
/// not hold up the other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum User {
    Balancer(String),
    PodsOf(String),
}

impl NodeIngress {
    pub fn user(&self) -> User {
        let name = self.balancer.clone();
        if self.is_for_pods {
            User::PodsOf(name)
        } else {
            User::Balancer(name)
        }
    }

    /// Notes what it relies on, the first time that all of that is known.
    pub fn keep_inheritance(&mut self, earlier: Option<&Self>) {
        let noted = earlier
            .filter(|earlier| !earlier.dormant)
            .and_then(|earlier| earlier.inheritance.clone());
        let needs = Vec::from_iter(
            self.needs
                .iter()
                .map(|(rule, _)| rule.clone())
                .filter(|need| !self.folds || self.is_folded(need)),
        );
        // A binding's rules are its own from the start, so they go when it no longer needs them.
        if self.inherits && !self.folds {
            self.inherited.extend(
                earlier
                    .into_iter()
                    .flat_map(|earlier| earlier.inherited.clone()),
            );
            self.inherited
                .extend(needs.iter().filter(|_| noted.is_none()).cloned());
        }
        let present = || Inheritance {
            groups: self.groups.clone(),
            traffic: needs.iter().map(|need| need.traffic.clone()).collect(),
        };
        self.inheritance = noted
            .or_else(|| (!self.partial && !self.moving).then(present))
            .filter(|_| self.inherits);
    }

    /// Whether it may count on a rule of the AWS Load Balancer Controller's for this need.
    pub fn may_inherit(&self, group: &GroupId, need: &Rule) -> bool {
        let had_it =
            |had: &Inheritance| had.groups.contains(group) && had.traffic.contains(&need.traffic);
        self.inherits && self.inheritance.as_ref().is_none_or(had_it)
    }

    /// Whether one of those, though it is wider, does for a need that would otherwise get a rule of its own.
    pub(crate) fn is_covered(&self, group: &SecurityGroup, need: &Rule) -> bool {
        let covers_it = |(rule, text): (&Rule, &String)| text == INHERITED && rule.covers(need);
        !self.folds && self.may_inherit(&group.id, need) && group.ingress.iter().any(covers_it)
    }

    /// Carries over what is needed to trace the rules that `earlier` caused.
    pub fn after(mut self, earlier: Option<&Self>) -> Self {
        self.keep_inheritance(earlier);
        if let Some(earlier) = earlier {
            self.former_groups
                .extend(earlier.groups.union(&earlier.former_groups).cloned());
            self.sources.extend(earlier.sources.iter().cloned());
            self.inherited.extend(earlier.inherited.iter().cloned());
            self.former_names.extend(
                earlier
                    .former_names
                    .iter()
                    .chain([&earlier.balancer])
                    .cloned(),
            );
        }
        self.former_names.remove(&self.balancer);
        self.former_groups
            .retain(|group| !self.groups.contains(group));
        self
    }

    /// Forgets the past, once the writer has removed its rules.
    pub fn settled(mut self) -> Self {
        if !self.moving {
            self.former_names.clear();
            self.former_groups.retain(|_| self.partial);
            self.inherited
                .retain(|rule| self.needs.iter().any(|(need, _)| need == rule));
            let classic = self.needs_for(Purpose::Classic);
            self.sources = classic.filter_map(Rule::source_group).cloned().collect();
        }
        self
    }

    fn needs_for(&self, wanted: Purpose) -> impl Iterator<Item = &Rule> {
        let needs = self.needs.iter();
        needs.filter_map(move |(rule, purpose)| (*purpose == wanted).then_some(rule))
    }

    /// The needs that each get a rule.
    pub(crate) fn own_needs(&self) -> impl Iterator<Item = &(Rule, Purpose)> {
        self.needs.iter().filter(|(rule, _)| !self.is_folded(rule))
    }

    /// And the others.
    pub(crate) fn folded_needs(&self) -> impl Iterator<Item = &Rule> {
        let rules = self.needs.iter().map(|(rule, _)| rule);
        rules.filter(|rule| self.is_folded(rule))
    }

    fn is_folded(&self, need: &Rule) -> bool {
        self.folds && need.source_group().is_some()
    }

    /// Without the rules whose source group is still to be created.
    pub fn without_pending(mut self) -> Self {
        let is_pending = |rule: &Rule| rule.source_group().is_some_and(GroupId::is_pending);
        self.needs.retain(|(rule, _)| !is_pending(rule));
        self
    }

    pub(crate) fn resolve(&mut self, created: &CreatedIds) {
        for (rule, _) in &mut self.needs {
            created.fill(rule);
        }
        created.fill(&mut self.sources);
    }

    pub(crate) fn made(
        &self,
        rule: &Rule,
        description: &str,
        group: &SecurityGroup,
        cluster: &Cluster,
    ) -> bool {
        let has_used_it = self.groups.contains(&group.id) || self.former_groups.contains(&group.id);
        match (&rule.traffic, rule.source_group()) {
            // Another cluster's nodes can have the very same rule.
            _ if description == INHERITED => self.inherited.contains(rule) && has_used_it,
            (Traffic::All, Some(source)) => {
                description.is_empty()
                    && self.sources.contains(source)
                    && (has_used_it || cluster.is_on(&group.tags))
            }
            _ => self.is_described_in(rule, description),
        }
    }

    /// Whether a rule's description names this load balancer.
    pub(crate) fn is_described_in(&self, rule: &Rule, description: &str) -> bool {
        described(rule, description).is_some_and(|(name, _)| self.goes_by(name))
    }

    pub(crate) fn goes_by(&self, name: &str) -> bool {
        name == self.balancer || self.former_names.contains(name)
    }

    /// Whether it is let down if a change to this rule fails.
    pub fn depends_on(&self, rule: &Rule, description: &str) -> bool {
        let source = rule.source_group();
        self.needs.iter().any(|(need, _)| need == rule)
            || description.starts_with(MTU)
            || self.is_described_in(rule, description)
            || source.is_some_and(|source| self.sources.contains(source))
    }

    /// Whether a rule that it made, and that no target needs there, stays all the same.
    pub(crate) fn keeps(&self, rule: &Rule, description: &str) -> bool {
        let needed = self.needs.iter().any(|(need, _)| need == rule);
        let mut clients = self.needs_for(Purpose::Client);
        // A rule that names a group admits no client by itself, and traffic may still come by it.
        let is_range = |rule: &Rule| rule.source_group().is_none();
        let narrowed = (description.starts_with(CLIENT) || description == INHERITED)
            && !needed
            && is_range(rule)
            && clients.any(|need| is_range(need) && need.traffic == rule.traffic);
        self.dormant || (self.moving && !narrowed) || (self.partial && needed)
    }
}

/// The network load balancer that a rule's description names. A rule of a shape that no
/// controller makes is nobody's, whatever its description says.
pub fn described<'a>(rule: &Rule, description: &'a str) -> Option<(&'a str, Purpose)> {
    let named = match description.strip_prefix(CLIENT) {
        Some(name) => (name, Purpose::Client),
        None => (description.strip_prefix(HEALTH)?, Purpose::Health),
    };
    matches!(rule.traffic, Traffic::Tcp(_) | Traffic::Udp(_)).then_some(named)
}
