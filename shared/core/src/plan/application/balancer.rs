//! The plan for what the members share: the load balancer itself, and through other files its firewall and listeners.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Pace};
use super::firewall::{self, Firewall};
use super::record::Ledger;
use super::record::StackRecord;
use super::roll::Refusal;
use super::roll::{Lineup, Roll};
use super::strays::Strays;
use super::{listeners, subnets};
use crate::base::digest::Digest;
use crate::base::ids::{Arn, GroupId, SubnetId};
use crate::base::message::{Message, pairs};
use crate::cloud::action::{Action, Resource, Step};
use crate::cloud::application::{Change, DELETION_PROTECTION, IPV4, Observed};
use crate::cloud::network::{self, Attributes, is_on};
use crate::model::application::{Application, ClientLimits, Options, Source};
use crate::model::managed::Origin;
use crate::plan::balancer::{Plan, Stage, Verdict, Writes};
use crate::plan::blocker::Blocker;
use crate::plan::record::BalancerRecord;
use crate::plan::triage::Occasion;

#[derive(Default)]
pub(super) struct Shared {
    pub writes: Writes,
    pub in_force: Lineup,
    /// Absent if there is to be no load balancer.
    pub name: Option<String>,
    pub subnets: BTreeSet<SubnetId>,
    /// The group that the targets are to admit, once every edit that is admitted is in force.
    pub way_in: Option<GroupId>,
    /// For every member.
    pub messages: Vec<Message>,
    pub rules: Ledger,
    pub limits: ClientLimits,
    /// Its security groups need another look.
    pub is_unfinished: bool,
}

/// What each member gets while the load balancer must be left alone.
pub(super) fn hands_off(
    context: Context<'_>,
) -> Option<impl Fn(&BalancerRecord) -> (Verdict, Plan)> {
    let name = context
        .record
        .name
        .as_ref()
        .filter(|_| context.balancer().is_none())?;
    let is_untagged = context
        .aws
        .balancers
        .iter()
        .any(|found| found.name == *name && found.vpc == context.settings.vpc);
    let occasions = context
        .entries
        .iter()
        .filter(|entry| !entry.is_removal)
        .filter_map(|entry| Some(entry.look?.occasion));
    let (blocker, text) = match occasions.max().filter(|_| context.entries.iter().all(|entry| !entry.is_removal || entry.look.is_none())) {
        _ if is_untagged => {
            let tags = context.stack.tags(context.cluster(), "LoadBalancer");
            (Blocker::Members, format!("the load balancer {name} has lost a tag, so elbow leaves it alone; tag it with {}", pairs(&tags)))
        }
        Some(Occasion::Repair) => (Blocker::Sweep, "its load balancer is missing from AWS. The next sweep makes it, under a new DNS name; `elbow sync` does that now".into()),
        Some(Occasion::Sweep) if !context.nodes.has_instances() => {
            (Blocker::AnyInstance, "its load balancer is gone. It is not made again while the cluster has no instance; if the cluster is gone, run `elbow teardown`".into())
        }
        _ => return None,
    };
    Some(move |memory: &BalancerRecord| {
        let mut plan = Plan::idle(memory).saying([Message::warning("", &text)]);
        plan.status.is_gone = !is_untagged;
        plan.waits.blockers.push(blocker.clone());
        (Verdict::Accepted, plan)
    })
}

pub(super) fn name_conflict(context: Context<'_>, application: &Application) -> Option<String> {
    let name = context.stack.balancer_name(context.cluster(), application);
    let is_taken = context.balancer().is_none()
        && context.aws.balancers.iter().any(|found| found.name == name);
    is_taken.then(|| format!("a load balancer named {name} exists, and lacks the tags of this Ingress; delete it, or choose another name"))
}

pub(super) fn plan(
    context: Context<'_>,
    roll: &Roll<'_>,
    admitted: &Lineup,
    in_force: Lineup,
) -> Result<(Shared, Strays), Refusal> {
    let found = context.balancer();
    // A new one is made as all that is admitted needs it, though no rule may be ready yet.
    let is_begun = found.is_none() && context.pace == Pace::Stepwise;
    let wanted = listeners::wanted(context, &in_force, is_begun);
    let strays = Strays::find(context, roll, &in_force, &listeners::ledger(&wanted));
    let mut shared = Shared {
        limits: roll.limits.clone(),
        subnets: found.map(|found| found.subnets.clone()).unwrap_or_default(),
        way_in: firewall::way_in(context, &admitted.application.options),
        ..Shared::default()
    };
    if roll.members().all(|one| one.is_turning_away(context)) {
        remove(context, &mut shared.writes);
        return Ok((shared, strays));
    }
    let application = match found {
        None if admitted.members.is_empty() => return Ok((shared, strays)),
        None if is_begun => &Application {
            listeners: BTreeMap::new(),
            ..admitted.application.clone()
        },
        Some(_) if in_force.members.is_empty() => &Application {
            options: options_as_found(context, roll, admitted),
            ..Application::default()
        },
        _ => &in_force.application,
    };
    let subnets = subnets::choose(context, application, "");
    shared.messages = subnets
        .as_ref()
        .map_or_else(Clone::clone, |(_, warnings)| warnings.clone());
    shared
        .messages
        .iter_mut()
        .for_each(|message| *message = Message::warning("", &message.text));
    let Some(subnets) = subnets
        .ok()
        .map(|(subnets, _)| subnets)
        .or(found.map(|found| found.subnets.clone()))
    else {
        return Ok((shared, strays));
    };

    let kept = strays.kept_ports();
    let mut writes = Writes::default();
    let firewall = firewall::plan(context, roll, application, &kept, &mut writes);
    shared.is_unfinished = firewall.is_unfinished;
    let live = match found {
        Some(found) => found,
        None => &create(context, application, &subnets, &firewall, &mut writes),
    };
    converge(
        context,
        roll,
        (application, &subnets),
        live,
        !kept.is_empty(),
        &mut writes,
    );
    shared.rules = listeners::plan(
        context,
        (roll, &in_force),
        (live, &firewall.closed),
        wanted,
        &strays,
        &mut writes,
    )?;
    shared.limits = roll
        .limits
        .clone()
        .followed_by(application.client_limits(), |source| {
            roll.is_unserved(&in_force, source)
        });
    shared.messages.extend(strays.warning());
    if live.state == "failed" {
        shared.messages.push(Message::error("", format!("AWS could not provision the load balancer {}; delete it there, and the next sweep makes another", live.name)));
    }
    Ok((
        Shared {
            writes,
            name: Some(live.name.clone()),
            subnets,
            in_force,
            ..shared
        },
        strays,
    ))
}

/// While no member is in force, the load balancer keeps its groups, or gets those that the first will need.
fn options_as_found(context: Context<'_>, roll: &Roll<'_>, admitted: &Lineup) -> Options {
    let address_type = ["dualstack", "dualstack-without-public-ipv4"]
        .into_iter()
        .find(|&kind| {
            context
                .balancer()
                .is_some_and(|found| found.address_type == kind)
        });
    let (security_groups, opens_targets) = match &admitted.application.options {
        _ if admitted.members.is_empty() => (
            roll.limits.security_groups.clone(),
            roll.limits.opens_targets,
        ),
        options => (options.security_groups.clone(), options.opens_targets),
    };
    Options {
        address_type,
        security_groups,
        opens_targets,
        ..Options::default()
    }
}

/// Returns the load balancer as AWS will make it.
fn create(
    context: Context<'_>,
    application: &Application,
    subnets: &BTreeSet<SubnetId>,
    firewall: &Firewall,
    writes: &mut Writes,
) -> Observed {
    let name = context.stack.balancer_name(context.cluster(), application);
    let (tags, address_type) = (
        context.tags("LoadBalancer", &application.tags),
        application.options.address_type.unwrap_or(IPV4).to_owned(),
    );
    let creation = Change::Create {
        name: name.clone(),
        scheme: context.scheme(application),
        subnets: subnets.clone(),
        address_type: address_type.clone(),
        groups: firewall.groups.clone(),
        tags: tags.clone(),
    };
    writes.push(Stage::Balancer, Action::Application(creation));
    Observed {
        arn: Arn::pending(&name),
        name,
        subnets: subnets.clone(),
        address_type,
        tags,
        ..Observed::default()
    }
}

/// What an edit asks for goes before the rules, which may count on it. A repair goes last, so that it holds up nobody.
fn converge(
    context: Context<'_>,
    roll: &Roll<'_>,
    (application, subnets): (&Application, &BTreeSet<SubnetId>),
    live: &Observed,
    is_cautious: bool,
    writes: &mut Writes,
) {
    let (arn, options) = (&live.arn, &application.options);
    let edits = || roll.members().filter_map(|one| one.edit());
    let stage = |is_asked_now: bool| {
        if is_asked_now {
            Stage::Attach
        } else {
            Stage::Last
        }
    };

    let address_type = options.address_type.unwrap_or(
        if is_cautious
            || application
                .backends
                .iter()
                .any(|backend| backend.kind.is_v6)
        {
            &live.address_type
        } else {
            IPV4
        },
    );
    let moving =
        (*subnets != live.subnets).then(|| Change::SetSubnets(arn.clone(), subnets.clone()));
    let mut calls = Vec::from_iter(
        moving.into_iter().chain(
            (address_type != live.address_type)
                .then(|| Change::SetAddressType(arn.clone(), address_type.into())),
        ),
    );
    // A dual-stack load balancer can be only in subnets that have IPv6.
    if address_type == IPV4 {
        calls.reverse();
    }
    let is_asked_now =
        edits().any(|edit| edit.options.subnets.is_some() || edit.options.address_type.is_some());
    writes.push(
        stage(is_asked_now),
        Step::Chain(calls.into_iter().map(Action::Application).collect()),
    );

    // Until AWS shows the load balancer, nothing is known of it that a later look would not find.
    if arn.is_pending() && context.pace == Pace::Stepwise {
        return;
    }
    let changed = application
        .attributes
        .iter()
        .filter(|&(key, value)| live.attributes.get(key) != Some(value))
        .map(|(key, value)| (key.clone(), value.clone()));
    let (asked, drifted): (Attributes, Attributes) =
        changed.partition(|(key, _)| edits().any(|edit| edit.attributes.contains_key(key)));
    for (is_asked_now, attributes) in [(true, asked), (false, drifted)]
        .into_iter()
        .filter(|(_, attributes)| !attributes.is_empty())
    {
        writes.push(
            stage(is_asked_now),
            Action::Network(network::Change::SetAttributes(arn.clone(), attributes)),
        );
    }
    let lost = context
        .past()
        .and_then(|record| record.web_acl.clone())
        .filter(|_| live.web_acl.is_none());
    if let Some(acl) = options
        .web_acl
        .clone()
        .or(lost.map(Some))
        .filter(|acl| *acl != live.web_acl)
    {
        let has_new_rules = edits().next().is_some()
            || application
                .listeners
                .keys()
                .any(|&port| live.listener(port).is_none());
        writes.push(
            stage(acl.is_some() && has_new_rules),
            Action::Application(Change::SetWebAcl(arn.clone(), acl)),
        );
    }
    writes.push(
        Stage::Last,
        Step::retag(
            Resource::Network(arn.clone()),
            &live.tags,
            &application.tags,
            &context.record.tag_keys,
        ),
    );
}

fn remove(context: Context<'_>, writes: &mut Writes) {
    if let Some(found) = context.balancer() {
        let unprotect = network::Change::SetAttributes(
            found.arn.clone(),
            [(DELETION_PROTECTION.into(), "false".into())].into(),
        );
        let unprotect =
            is_on(&found.attributes, DELETION_PROTECTION).then_some(Action::Network(unprotect));
        writes.push(
            Stage::Balancer,
            Step::Chain(
                unprotect
                    .into_iter()
                    .chain([Action::Application(Change::Delete(found.arn.clone()))])
                    .collect(),
            ),
        );
    }
    if let Some(own) = context.own_security_group() {
        writes.push(Stage::Last, Action::DeleteGroup(own.id.clone()));
    }
}

impl Shared {
    /// Of all that a member learns from the others.
    pub fn told(&self, context: Context<'_>, member: &Source) -> Digest {
        let hostname = context.balancer().map(|found| &found.hostname);
        Digest::of(&(
            hostname,
            &self.way_in,
            &self.subnets,
            &self.messages,
            self.warnings_for(member),
        ))
    }

    pub fn warnings_for(&self, member: &Source) -> Vec<Message> {
        let all = self.in_force.messages.get(member).into_iter().flatten();
        all.filter(|message| !message.is_error()).cloned().collect()
    }

    pub fn record(&self, context: Context<'_>, strays: &Strays) -> StackRecord {
        let (earlier, found) = (context.record, context.balancer());
        let has_more_to_do = !self.writes.is_empty();
        let mut record = StackRecord {
            wrote_at: earlier.wrote_at,
            aftereffects: earlier.aftereffects,
            has_failed: earlier.has_failed,
            ..StackRecord::default()
        };
        if found.is_none() && self.name.is_none() {
            return record;
        }
        let application = &self.in_force.application;
        record.origin = Some(found.map_or(Origin::Created, |_| {
            earlier.origin.unwrap_or(Origin::Adopted)
        }));
        record.name = found.map(|found| found.name.clone());
        record.rules = strays
            .known
            .clone()
            .into_iter()
            .chain(self.rules.clone())
            .collect();
        (record.doubted, record.doubted_since) = (
            &earlier.doubted & &strays.unknown,
            earlier.doubted_since.filter(|_| !strays.unknown.is_empty()),
        );
        record.limits = self.limits.clone();
        record.scheme = context.live_scheme();
        record.web_acl = application
            .options
            .web_acl
            .clone()
            .unwrap_or(context.past().and_then(|record| record.web_acl.clone()));
        record.tag_keys = application
            .tags
            .keys()
            .chain(earlier.tag_keys.iter().filter(|_| has_more_to_do))
            .cloned()
            .collect();
        record
    }
}
