//! An owner's two load balancers, each with a view of AWS from which the other is missing.

use std::collections::BTreeSet;

use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::cloud::action::Action;
use crate::cloud::ec2::Vpc;
use crate::cloud::elb::{Kind, Scheme};
use crate::cloud::observed::{Found, ObservedBalancers};
use crate::cloud::rules::Peer;
use crate::cloud::target::BackendPool;
use crate::model::balancer::{Class, GroupUse, LoadBalancer};
use crate::model::desired::DesiredState;
use crate::model::managed::Grant;
use crate::model::names::Naming;
use crate::model::replacement::Progress;
use crate::plan::balancer::{
    Context, Plan, Verdict, admission, clients_to_narrow_to, follow, identity, plan_fallback,
    protection, remove, security_groups, unserved,
};
use crate::plan::record::{BalancerRecord, Other};

/// One of the two.
#[derive(Clone, Debug)]
pub(super) struct Side {
    pub kind: Kind,
    pub memory: BalancerRecord,
    /// Absent if it is yet to be made, or is gone.
    pub found: Option<Live>,
    observed: ObservedBalancers,
    vpc: Vpc,
}

#[derive(Clone, Debug)]
pub(super) struct Live {
    pub name: String,
    pub hostname: String,
    pub scheme: Scheme,
    pub groups: Vec<GroupId>,
}

pub(super) struct Pair {
    pub published: Side,
    pub other: Option<(Side, Progress)>,
}

/// What tells an owner's load balancers apart.
type Identity = (Kind, Naming);

fn identity_of(found: Found<'_>) -> Identity {
    (found.kind(), Naming::of(found.tags()))
}

impl Pair {
    /// Nothing, if no replacement is under way and none is allowed.
    pub fn find(desired: &DesiredState, context: Context<'_>) -> Option<Self> {
        let memory = BalancerRecord {
            other: None,
            ..context.memory.clone()
        };
        if let Some(other) = &context.memory.other {
            return Some(Self::remembered(context, memory, other));
        }
        let is_allowed = context.subject.allows_replacement();
        let side = |found: Found<'_>, memory: &BalancerRecord| {
            let (kind, naming) = identity_of(found);
            let memory = BalancerRecord {
                naming,
                ..memory.clone()
            };
            Side::new(context, kind, memory, Some(found))
        };
        let (one, two) = match *context.existing() {
            [only] if is_allowed => {
                return Some(Self {
                    published: side(only, &memory),
                    other: None,
                });
            }
            [one, two] if identity_of(one) != identity_of(two) => (one, two),
            _ => return None,
        };
        // The table has been lost, or another controller left both. Two with the same names can be
        // the latter, and are left alone unless a replacement is allowed.
        if !is_allowed && Naming::of(one.tags()) == Naming::of(two.tags()) {
            return None;
        }
        let (blank, spec) = (BalancerRecord::default(), desired.specs().next());
        let is_fitting =
            |found| spec.is_some_and(|spec| side(found, &blank).fits(spec, context.settings));
        let is_shown = |found: Found<'_>| context.subject.shows(found.hostname());
        let rank = |found| {
            let is_remembered = remembers(&memory, found, context);
            (is_remembered, is_shown(found), !is_fitting(found))
        };
        let (first, second) = if rank(two) > rank(one) {
            (two, one)
        } else {
            (one, two)
        };
        let progress = if is_fitting(second) && !is_fitting(first) {
            Progress::Building { since: context.now }
        } else {
            Progress::Published { keep_seconds: None }
        };
        let (first, second) = (side(first, &memory), side(second, &blank));
        Some(Self::of(context, first, second, progress))
    }

    /// The two load balancers of a replacement that is under way.
    fn remembered(context: Context<'_>, memory: BalancerRecord, other: &Other) -> Self {
        let is_other =
            |found: &Found<'_>| identity_of(*found) == (other.kind(), other.memory.naming);
        let (second, first): (Vec<_>, Vec<_>) = context.existing().into_iter().partition(is_other);
        let kind = match first.first() {
            Some(found) => found.kind(),
            // One that is gone must not come to be taken for the other.
            None if memory.naming == other.memory.naming => other.kind().other(),
            None => other.kind(),
        };
        let first = Side::new(context, kind, memory, first.first().copied());
        let found = second.first().copied();
        let second = Side::new(context, other.kind(), other.memory.clone(), found);
        // One that is there is better than none.
        if !first.exists() && second.exists() && other.progress != Progress::Removing {
            return Self::of(context, second, first, Progress::Removing);
        }
        Self::of(context, first, second, other.progress)
    }

    fn of(context: Context<'_>, mut published: Side, mut other: Side, progress: Progress) -> Self {
        published.hide(&other, context);
        other.hide(&published, context);
        Self {
            published,
            other: Some((other, progress)),
        }
    }
}

/// Whether the memory is of this load balancer.
fn remembers(memory: &BalancerRecord, found: Found<'_>, context: Context<'_>) -> bool {
    let groups = &context.observed.target_groups;
    let is_its = |pool: &BackendPool| match (pool, found) {
        (BackendPool::Classic(name), Found::Classic(found)) => *name == found.name,
        (BackendPool::Group(arn), Found::V2(found)) => groups
            .iter()
            .any(|group| group.arn == *arn && group.balancers.contains(&found.arn)),
        _ => false,
    };
    let of_nodes = memory
        .targets
        .iter()
        .flat_map(|targets| targets.pools.clone());
    let pod_groups = memory.pods.iter().flat_map(|pods| &pods.groups);
    let of_pods = pod_groups.map(|pod_group| BackendPool::Group(pod_group.group.clone()));
    of_nodes.chain(of_pods).any(|pool| is_its(&pool))
}

impl Side {
    fn new(
        context: Context<'_>,
        kind: Kind,
        memory: BalancerRecord,
        found: Option<Found<'_>>,
    ) -> Self {
        let found = found.map(|found| Live {
            name: found.name().into(),
            hostname: found.hostname().into(),
            scheme: found.scheme(),
            groups: found.groups().into(),
        });
        Self {
            kind,
            memory,
            found,
            observed: context.observed.clone(),
            vpc: context.vpc.clone(),
        }
    }

    /// The place for a load balancer that is to be built beside this one.
    pub fn beside(&self, context: Context<'_>, kind: Kind, memory: BalancerRecord) -> Self {
        let mut new = Self::new(context, kind, memory, None);
        new.hide(self, context);
        new
    }

    /// Takes the other's parts out of its view. The API server's two can share a security group.
    fn hide(&mut self, other: &Self, context: Context<'_>) {
        let is_other = |kind, name: &str| {
            other.kind == kind && other.found.as_ref().is_some_and(|found| found.name == name)
        };
        let observed = &mut self.observed;
        observed
            .classic
            .retain(|found| !is_other(Kind::Classic, &found.name));
        let hidden: Vec<_> = observed
            .network
            .extract_if(.., |found| is_other(Kind::Network, &found.name))
            .map(|found| found.arn)
            .collect();
        observed
            .target_groups
            .retain(|group| match group.balancers.first() {
                Some(user) => !hidden.contains(user),
                None => match [&self.memory, &other.memory]
                    .map(|record| record.target_groups.contains(&group.name))
                {
                    [is_own, is_theirs] if is_own != is_theirs => is_own,
                    _ => {
                        (self.kind == Kind::Network || other.kind == Kind::Classic)
                            && Naming::of(&group.tags) == self.memory.naming
                    }
                },
            });
        let group_name = |side: &Self| {
            let names = context.ownership.names(side.memory.naming);
            names.group(side.kind).name
        };
        let (own_name, others_name) = (group_name(self), group_name(other));
        let theirs = security_groups::own_groups(Context {
            memory: &other.memory,
            ..context
        })
        .filter(|group| {
            let is_theirs = group.name == others_name
                || other.has_group(&group.id)
                || other.memory.security_groups.contains(&group.name);
            is_theirs && group.name != own_name && !self.has_group(&group.id)
        });
        for id in theirs.map(|group| group.id.clone()).collect::<Vec<_>>() {
            self.vpc.groups.remove(&id);
        }
    }

    pub fn context<'a>(&'a self, whole: Context<'a>) -> Context<'a> {
        Context {
            memory: &self.memory,
            observed: &self.observed,
            vpc: &self.vpc,
            ..whole
        }
    }

    pub fn exists(&self) -> bool {
        self.found.is_some()
    }

    pub fn hostname(&self) -> Option<&str> {
        self.found.as_ref().map(|found| found.hostname.as_str())
    }

    pub fn is_public(&self) -> bool {
        let scheme = self.found.as_ref().map(|found| found.scheme);
        scheme == Some(Scheme::InternetFacing)
    }

    pub fn has_groups(&self) -> bool {
        self.found
            .as_ref()
            .is_none_or(|found| !found.groups.is_empty())
    }

    fn has_group(&self, id: &GroupId) -> bool {
        let found = self.found.as_ref();
        found.is_some_and(|found| found.groups.contains(id))
    }

    /// Whether it has the class, the names and the scheme that a spec asks for.
    pub fn is_like(&self, spec: &LoadBalancer) -> bool {
        self.kind == spec.class.kind()
            && self.memory.naming.follows(spec.convention)
            && self
                .found
                .as_ref()
                .is_none_or(|found| spec.keeps_scheme || found.scheme == spec.scheme)
    }

    /// Whether a spec can be had without a new load balancer.
    pub fn fits(&self, spec: &LoadBalancer, settings: &Settings) -> bool {
        let Class::Network(network) = &spec.class else {
            return self.is_like(spec);
        };
        let names_groups = !spec.firewall.given.is_empty() || !spec.firewall.named.is_empty();
        let only_a_group_can_restrict =
            network.dual_stack || !network.nodes_tell_clients_apart(settings);
        let needs_groups = !spec.convention.behaviour().is_essential
            && (names_groups
                || (only_a_group_can_restrict && spec.firewall.is_restricted(network.dual_stack)));
        let forbids_groups = network.security_groups == GroupUse::Forbidden;
        let is_unfit = if self.has_groups() {
            forbids_groups
        } else {
            needs_groups
        };
        self.is_like(spec) && !(self.exists() && is_unfit)
    }

    pub fn observed(&self) -> Option<Found<'_>> {
        let name = &self.found.as_ref()?.name;
        self.observed
            .all()
            .find(|found| found.kind() == self.kind && found.name() == name)
    }

    /// The spec that it was accepted with, as far as the latest version of the object leaves that.
    pub fn accepted(&self, whole: Context<'_>) -> Option<LoadBalancer> {
        let accepted = self.memory.accepted.as_deref()?;
        let spec = match whole
            .subject
            .intent(false, Some(accepted), whole.settings)
            .into_balancer()?
        {
            DesiredState::Ensure { fallback, .. } => fallback,
            DesiredState::Remove { last } => last,
        };
        spec.map(|spec| *spec).filter(|spec| self.is_like(spec))
    }

    /// What the object asks for, with this load balancer's own spec to fall back on.
    fn own_wish(&self, desired: &DesiredState, whole: Context<'_>) -> DesiredState {
        let mut own = desired.clone();
        if let DesiredState::Ensure { fallback, .. } = &mut own
            && self.memory.accepted != whole.memory.accepted
        {
            *fallback = self.accepted(whole).map(Box::new);
        }
        own
    }

    pub fn plan(&self, desired: &DesiredState, whole: Context<'_>) -> (Verdict, Plan) {
        self.own_wish(desired, whole).plan_one(self.context(whole))
    }

    pub fn remove(&self, whole: Context<'_>) -> Plan {
        let desired = DesiredState::Remove { last: None };
        let plan = |context: Context<'_>| {
            unserved::hands_off(&desired, context)
                .unwrap_or_else(|| (Verdict::Removed, remove::plan(context, None)))
        };
        identity::with_names(&desired, self.context(whole), plan).1
    }

    /// Keeps it in service by its own spec, or else as it was found.
    pub fn serve_on(&self, desired: &DesiredState, whole: Context<'_>) -> Plan {
        let (latest, accepted) = (
            desired.latest(),
            self.accepted(whole).filter(|_| self.exists()),
        );
        // To this load balancer, the latest version is as good as refused.
        let desired = &DesiredState::Ensure {
            latest: Err(Vec::new()),
            fallback: accepted.clone().map(Box::new),
            selector: desired.selector().clone(),
        };
        let keep = |context: Context<'_>| {
            if let Some((_, plan)) = unserved::hands_off(desired, context) {
                return ((), plan);
            }
            // The API server's manifest names its clients only in a spec that is whole.
            let firewall = latest.map(|spec| &spec.firewall).filter(|firewall| {
                firewall.control_plane.is_some() && firewall.is_restricted(false)
            });
            let clients =
                clients_to_narrow_to(context).or(firewall.map(|firewall| firewall.clients.clone()));
            let clients = clients.as_ref();
            let narrowed = accepted.map(|mut spec| {
                if let Some(clients) = clients {
                    spec.firewall.narrow(clients);
                }
                spec
            });
            let selector = narrowed
                .as_ref()
                .map_or(desired.selector(), |spec| &spec.selector);
            let clients = clients.filter(|_| context.behaviour().declares_node_rules);
            let mut plan = narrowed
                .as_ref()
                .and_then(|spec| plan_fallback(context, spec))
                .unwrap_or_else(|| follow::plan(context, selector, clients));
            plan.status.messages =
                Vec::from_iter(plan.memory.settled.narrowed_to.as_ref().map(narrowed_to));
            let (_, plan) = protection::guard(context, selector, (Verdict::Refused, plan));
            let mut plan = admission::report(context, plan);
            plan.status.inspection = desired.inspect(context);
            ((), plan)
        };
        identity::with_names(desired, self.context(whole), keep).1
    }

    /// Takes out of the other's removal whatever this one uses too.
    pub fn spare(&self, mut removal: Plan, whole: Context<'_>) -> Plan {
        let is_own = |id: &GroupId| {
            let group = whole.vpc.groups.get(id);
            group.is_some_and(|group| self.memory.security_groups.contains(&group.name))
        };
        removal.writes.retain(|action| match action {
            Action::DeleteGroup(id) => !self.has_group(id) && !is_own(id),
            action => keep_grants(action, &self.memory),
        });
        removal
    }
}

fn narrowed_to(clients: &BTreeSet<Peer>) -> Message {
    if clients.is_empty() {
        return Message::warning(
            "",
            "nobody can connect to the old load balancer, because its source ranges and the new ones have no client in common",
        );
    }
    Message::info(format!(
        "only these may connect to the old load balancer: {}",
        listed(clients)
    ))
}

/// The API server's two load balancers can share a security group and its rules. Neither takes
/// away what the other needs, and nothing is done twice.
pub(super) fn share(first: &mut Plan, second: &mut Plan) {
    spare_grants(first, &second.memory.settled);
    spare_grants(second, &first.memory.settled);
    let done: Vec<_> = first.writes.all().cloned().collect();
    second.writes.retain(|action| !done.contains(action));
}

/// Keeps `plan` from revoking the other's rules, unless the other is leaving.
fn spare_grants(plan: &mut Plan, other: &BalancerRecord) {
    let is_leaving = other.origin.is_none() && !other.follows_targets();
    if !is_leaving {
        plan.writes.retain(|action| keep_grants(action, other));
    }
}

/// Takes the rules that `memory` has out of a call that revokes. Says whether any call is left.
fn keep_grants(action: &mut Action, memory: &BalancerRecord) -> bool {
    let Action::Revoke {
        group,
        direction,
        rules,
    } = action
    else {
        return true;
    };
    rules.retain(|rule, _| {
        !memory.grants.contains(&Grant {
            group: group.clone(),
            direction: *direction,
            rule: rule.clone(),
        })
    });
    !rules.is_empty()
}
