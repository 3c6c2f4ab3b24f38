//! An owner's two load balancers, each with a view of AWS from which the other is missing.

use std::collections::BTreeSet;

use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::cloud::action::{Action, Step};
use crate::cloud::ec2::Vpc;
use crate::cloud::elb::Scheme;
use crate::cloud::observed::ObservedBalancers;
use crate::cloud::rules::Peer;
use crate::cloud::target::BackendPool;
use crate::cloud::{classic, network};
use crate::model::balancer::{Class, LoadBalancer};
use crate::model::desired::DesiredState;
use crate::model::managed::{Grant, ManagedState};
use crate::model::names::Naming;
use crate::model::owner::Owner;
use crate::model::replacement::Progress;
use crate::plan::balancer::existing::{Existing, existing};
use crate::plan::balancer::stages::Plan;
use crate::plan::balancer::{
    Context, Moment, Verdict, admission, follow, identity, plan_fallback, protection, remove,
    security_groups,
};

/// One of the two.
#[derive(Clone, Debug)]
pub(super) struct Side {
    pub is_classic: bool,
    pub memory: ManagedState,
    /// Absent if it is yet to be made, or is gone.
    pub found: Option<Found>,
    observed: ObservedBalancers,
    vpc: Vpc,
}

#[derive(Clone, Debug)]
pub(super) struct Found {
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
type Identity = (bool, Naming);

fn identity_of(found: &Existing<'_>) -> Identity {
    (found.classic.is_some(), Naming::of(found.tags))
}

impl Pair {
    /// Nothing, if no replacement is under way and none is allowed.
    pub fn find(
        desired: &DesiredState,
        latest: Option<&LoadBalancer>,
        context: Context<'_>,
        moment: Moment<'_>,
    ) -> Option<Self> {
        let all = existing(context).unwrap_or_default();
        let memory = ManagedState {
            other: None,
            ..context.memory.clone()
        };
        if let Some(other) = &context.memory.other {
            let identity = (other.is_classic, other.memory.naming);
            let (second, first): (Vec<_>, Vec<_>) =
                all.iter().partition(|found| identity_of(found) == identity);
            // One that is gone must not come to be taken for the other.
            let unlike_other = other.is_classic != (memory.naming == other.memory.naming);
            let is_classic = first
                .first()
                .map_or(unlike_other, |found| found.classic.is_some());
            let first = Side::new(context, is_classic, memory, first.first().copied());
            let second = Side::new(
                context,
                other.is_classic,
                other.memory.clone(),
                second.first().copied(),
            );
            // One that is there is better than none.
            let is_promoted =
                !first.exists() && second.exists() && other.progress != Progress::Removing;
            return Some(if is_promoted {
                Self::of(context, second, first, Progress::Removing)
            } else {
                Self::of(context, first, second, other.progress)
            });
        }

        let is_allowed =
            moment.allows_replacement || latest.is_some_and(|spec| spec.consent.replace);
        let side = |found: &Existing<'_>, memory: &ManagedState| {
            let (is_classic, naming) = identity_of(found);
            Side::new(
                context,
                is_classic,
                ManagedState {
                    naming,
                    ..memory.clone()
                },
                Some(found),
            )
        };
        match all.as_slice() {
            [only] if is_allowed => Some(Self {
                published: side(only, &memory),
                other: None,
            }),
            // The table has been lost, or another controller left both. Two with the same names can be
            // the latter, and are left alone unless a replacement is allowed.
            [one, two]
                if identity_of(one) != identity_of(two)
                    && (is_allowed || identity_of(one).1 != identity_of(two).1) =>
            {
                let blank = ManagedState::default();
                let is_fitting = |found| {
                    desired
                        .specs()
                        .next()
                        .is_some_and(|spec| side(found, &blank).fits(spec, context.settings))
                };
                let is_shown = |found: &Existing<'_>| {
                    moment
                        .shown
                        .is_some_and(|shown| shown.eq_ignore_ascii_case(found.hostname))
                };
                let is_kept = |found: &Existing<'_>| remembers(&memory, found, context);
                let rank = |found| (is_kept(found), is_shown(found), !is_fitting(found));
                let (first, second) = if rank(two) > rank(one) {
                    (two, one)
                } else {
                    (one, two)
                };
                let progress = if is_fitting(second) && !is_fitting(first) {
                    Progress::Building { since: moment.now }
                } else {
                    Progress::Published { keep_seconds: None }
                };
                Some(Self::of(
                    context,
                    side(first, &memory),
                    side(second, &blank),
                    progress,
                ))
            }
            _ => None,
        }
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
fn remembers(memory: &ManagedState, found: &Existing<'_>, context: Context<'_>) -> bool {
    let is_its = |pool: &BackendPool| match (pool, found.network) {
        (BackendPool::Classic(name), None) => name == found.name,
        (BackendPool::Group(arn), Some(found)) => context
            .observed
            .target_groups
            .iter()
            .any(|group| group.arn == *arn && group.balancers.contains(&found.arn)),
        _ => false,
    };
    memory
        .targets
        .iter()
        .flat_map(|targets| &targets.pools)
        .any(is_its)
}

impl Side {
    fn new(
        context: Context<'_>,
        is_classic: bool,
        memory: ManagedState,
        found: Option<&Existing<'_>>,
    ) -> Self {
        let found = found.map(|found| Found {
            name: found.name.into(),
            hostname: found.hostname.into(),
            scheme: found.scheme,
            groups: found.groups().into(),
        });
        Self {
            is_classic,
            memory,
            found,
            observed: context.observed.clone(),
            vpc: context.vpc.clone(),
        }
    }

    /// The place for a load balancer that is to be built beside this one.
    pub fn beside(&self, context: Context<'_>, is_classic: bool, memory: ManagedState) -> Self {
        let mut new = Self::new(context, is_classic, memory, None);
        new.hide(self, context);
        new
    }

    /// Takes the other's parts out of its view. The API server's two can share a security group.
    fn hide(&mut self, other: &Self, context: Context<'_>) {
        let is_other = |name: &str| other.found.as_ref().is_some_and(|found| found.name == name);
        self.observed
            .classic
            .retain(|found| !(other.is_classic && is_other(&found.name)));
        let hidden: Vec<_> = self
            .observed
            .network
            .extract_if(.., |found| !other.is_classic && is_other(&found.name))
            .map(|found| found.arn)
            .collect();
        self.observed
            .target_groups
            .retain(|group| match group.balancers.first() {
                Some(user) => !hidden.contains(user),
                None => {
                    !other.memory.target_groups.contains(&group.name)
                        && (!self.is_classic || other.is_classic)
                        && Naming::of(&group.tags) == self.memory.naming
                }
            });
        let own_name = context
            .ownership()
            .names(self.memory.naming)
            .group(!self.is_classic)
            .name;
        let others_name = context
            .ownership()
            .names(other.memory.naming)
            .group(!other.is_classic)
            .name;
        let has = |side: &Self, id: &GroupId| {
            side.found
                .as_ref()
                .is_some_and(|found| found.groups.contains(id))
        };
        let theirs = security_groups::own_groups(Context {
            memory: &other.memory,
            ..context
        })
        .filter(|group| {
            let is_theirs = group.name == others_name
                || has(other, &group.id)
                || other.memory.security_groups.contains(&group.name);
            is_theirs && group.name != own_name && !has(self, &group.id)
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

    /// Whether it has the class, the names and the scheme that a spec asks for.
    pub fn is_like(&self, spec: &LoadBalancer) -> bool {
        let keeps_scheme = spec
            .external
            .as_ref()
            .is_some_and(|external| external.keeps_scheme);
        self.is_classic == matches!(spec.class, Class::Classic(_))
            && self.memory.naming.is_external == spec.external.is_some()
            && self
                .found
                .as_ref()
                .is_none_or(|found| keeps_scheme || found.scheme == spec.scheme)
    }

    /// Whether a spec can be had without a new load balancer.
    pub fn fits(&self, spec: &LoadBalancer, settings: &Settings) -> bool {
        let Class::Network(network) = &spec.class else {
            return self.is_like(spec);
        };
        let names_groups = !spec.firewall.given.is_empty()
            || spec
                .external
                .as_ref()
                .is_some_and(|external| !external.groups.is_empty());
        let only_a_group_can_restrict =
            network.dual_stack || !network.nodes_tell_clients_apart(settings);
        let is_for_service = spec.firewall.control_plane.is_none();
        let needs_groups = is_for_service
            && (names_groups
                || (only_a_group_can_restrict && spec.firewall.is_restricted(network.dual_stack)));
        let forbids_groups = spec.external.is_some() && !network.wants_groups;
        self.is_like(spec)
            && !(self.exists()
                && if self.has_groups() {
                    forbids_groups
                } else {
                    needs_groups
                })
    }

    pub fn classic(&self) -> Option<&classic::Observed> {
        let name = &self.found.as_ref().filter(|_| self.is_classic)?.name;
        self.observed
            .classic
            .iter()
            .find(|found| found.name == *name)
    }

    pub fn network(&self) -> Option<&network::Observed> {
        let name = &self.found.as_ref().filter(|_| !self.is_classic)?.name;
        self.observed
            .network
            .iter()
            .find(|found| found.name == *name)
    }

    pub fn plan(&self, desired: &DesiredState, whole: Context<'_>) -> (Verdict, Plan) {
        desired.plan_one(self.context(whole))
    }

    pub fn remove(&self, whole: Context<'_>) -> Plan {
        identity::with_names(
            &DesiredState::Remove { last: None },
            self.context(whole),
            |context| ((), remove::plan(context, None)),
        )
        .1
    }

    /// Keeps it in service by the spec that it was `accepted` with, or else as it was found.
    pub fn serve_on(
        &self,
        desired: &DesiredState,
        accepted: Option<&LoadBalancer>,
        latest: Option<&LoadBalancer>,
        whole: Context<'_>,
    ) -> Plan {
        let keep = |context: Context<'_>| {
            let firewall = latest
                .filter(|spec| !admission::adds_forbidden_client(context, spec))
                .map(|spec| &spec.firewall);
            let clients = firewall
                .filter(|firewall| firewall.is_restricted(false) && firewall.lists.is_none())
                .map(|firewall| &firewall.clients);
            let narrowed = accepted.cloned().map(|mut spec| {
                if let Some(clients) = clients {
                    spec.firewall.narrow(clients);
                }
                spec
            });
            let selector = narrowed
                .as_ref()
                .map_or(desired.selector(), |spec| &spec.selector);
            let is_service = *context.owner != Owner::ApiServer;
            let mut plan = narrowed
                .as_ref()
                .and_then(|spec| plan_fallback(context, spec))
                .unwrap_or_else(|| follow::plan(context, selector, clients.filter(|_| is_service)));
            plan.messages = Vec::from_iter(plan.settled.narrowed_to.as_ref().map(narrowed_to));
            let (_, plan) = protection::guard(context, selector, (Verdict::Refused, plan));
            (
                (),
                Plan {
                    inspection: desired.inspect(context),
                    ..admission::report(context, plan)
                },
            )
        };
        identity::with_names(desired, self.context(whole), keep).1
    }

    /// Takes out of the other's removal whatever this one uses too.
    pub fn spare(&self, mut removal: Plan, whole: Context<'_>) -> Plan {
        let is_attached = |id: &GroupId| {
            self.found
                .as_ref()
                .is_some_and(|found| found.groups.contains(id))
        };
        let is_own = |id: &GroupId| {
            whole
                .vpc
                .groups
                .get(id)
                .is_some_and(|group| self.memory.security_groups.contains(&group.name))
        };
        retain_actions(&mut removal, |action| match action {
            Action::DeleteGroup(id) => !is_attached(id) && !is_own(id),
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
    let (needed_by_first, needed_by_second) = (first.settled.clone(), second.settled.clone());
    let is_leaving = |plan: &Plan| plan.settled.origin.is_none() && !plan.settled.follows_targets();
    if !is_leaving(second) {
        retain_actions(first, |action| keep_grants(action, &needed_by_second));
    }
    if !is_leaving(first) {
        retain_actions(second, |action| keep_grants(action, &needed_by_first));
    }
    let done: Vec<_> = first.all_actions().cloned().collect();
    retain_actions(second, |action| !done.contains(action));
}

/// Takes the rules that `memory` has out of a call that revokes. Says whether any call is left.
fn keep_grants(action: &mut Action, memory: &ManagedState) -> bool {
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

fn retain_actions(plan: &mut Plan, mut keep: impl FnMut(&mut Action) -> bool) {
    for steps in plan.stages.values_mut() {
        for step in steps.iter_mut() {
            if let Step::Chain(actions) = step {
                actions.retain_mut(&mut keep);
            }
        }
        steps.retain(|step| !step.actions().is_empty());
    }
    plan.stages.retain(|_, steps| !steps.is_empty());
}
