//! Plans a load balancer that should exist. Creating one is the difference from nothing.

use super::api_rules::plan_rules;
use super::builder::{ClassPlan, PlanBuilder};
use super::existing::{Existing, existing};
use super::stages::{Phase, Plan};
use super::{Context, security_groups};
use crate::base::limits;
use crate::base::message::{Message, listed};
use crate::cloud::rules::quota_used;
use crate::cloud::target::InstanceIds;
use crate::model::balancer::{Class, LoadBalancer, SpecField};
use crate::model::node_ingress::{NodeIngress, Purpose};
use crate::model::owner::Owner;
use crate::model::targets::Targets;
use crate::plan::blocker::Blocker;
use crate::plan::node_rules;
use crate::plan::targets::Membership;

pub(super) fn plan(context: Context<'_>, desired: &LoadBalancer) -> Result<Plan, Vec<Message>> {
    let all = existing(context).map_err(|foreign| vec![foreign])?;
    let wants_classic = matches!(desired.class, Class::Classic(_));
    let (fitting, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|found| found.classic.is_some() == wants_classic);
    let found = fitting.first().copied();
    let mut draft = PlanBuilder::new(context, desired, found.map(|found| found.name));
    draft.plan.hostname = found.map(|found| found.hostname.into());
    check_identity(&mut draft, &fitting, &others);
    if draft.findings.0.iter().any(Message::is_error) {
        return Err(draft.findings.0);
    }

    let shape = match &desired.class {
        Class::Classic(spec) => super::classic::plan(&mut draft, spec, found.and_then(|found| found.classic)),
        Class::Network(spec) => super::network::plan(&mut draft, spec, found.and_then(|found| found.network)),
    };
    let membership = targets(&mut draft, &shape);
    let moving = found.is_some() && draft.plan.actions(Phase::Switch).next().is_some();
    let mut opening = None;
    if let Some(control_plane) = &desired.firewall.control_plane {
        plan_rules(&mut draft, control_plane, &shape.groups);
    } else if context.settings.node_rules {
        (opening, draft.memory.access) = access(&mut draft, &shape, &membership, moving).unzip();
    }

    let PlanBuilder { mut plan, memory, retired_groups, findings, .. } = draft;
    let ((), warnings) = findings.conclude(())?;
    let mut earlier = context.memory.clone();
    earlier.target_groups.extend(retired_groups);
    plan.remember(memory, &earlier);
    plan.opening.access = opening;
    check_size(&plan)?;
    plan.waiting_on.extend(membership.awaits_listing.then_some(Blocker::Listing));
    plan.messages = warnings;
    plan.target_messages.extend(membership.messages);
    Ok(Plan { members: membership.members, skipped: membership.skipped, held: membership.held, ..plan })
}

/// Refuses a load balancer whose item the table could not hold. Nothing could be written for it.
fn check_size(plan: &Plan) -> Result<(), Vec<Message>> {
    let size = limits::size(&plan.opening).max(limits::size(&plan.closing));
    if size <= limits::MEMORY_BYTES {
        return Ok(());
    }
    let text = format!(
        "the record of this load balancer's rules and settings would take {size} bytes, and the limit is {}; use \
         fewer ports or source ranges",
        limits::MEMORY_BYTES,
    );
    Err(vec![Message::error("", text)])
}

/// Refuses what only a replacement could give. That would change the DNS name.
fn check_identity(draft: &mut PlanBuilder<'_>, fitting: &[&Existing<'_>], others: &[&Existing<'_>]) {
    let way_forward = match draft.context.owner {
        Owner::Service { .. } => {
            "Undo the edit; or make a second Service, move DNS to it, and delete this one"
        }
        Owner::ApiServer => {
            "Undo the edit; or run `elbow delete` and `elbow apply`, and put the new name in DNS and in the API server's certificate"
        }
    };
    match (fitting, others) {
        ([], [other, ..]) => draft.refuse(SpecField::Class, format!(
            "{} is a {} load balancer, and AWS cannot change its class. {way_forward}",
            other.name,
            other.class(),
        )),
        ([first, second, ..], _) if first.revision() == second.revision() => draft.findings.error("", format!(
            "{} and {} both have the API load balancer's Name tag; delete or retag the one that is not in use",
            first.name, second.name,
        )),
        ([found, ..], _) if found.scheme != draft.desired.scheme => draft.refuse(SpecField::Scheme, format!(
            "this asks for {}, but {} is {} and AWS cannot change a scheme. {way_forward}",
            draft.desired.scheme, found.name, found.scheme,
        )),
        ([_, spares @ ..], _) if !spares.is_empty() || !others.is_empty() => {
            let spares = listed(spares.iter().chain(others).map(|spare| format!("{} ({})", spare.name, spare.class())));
            draft.findings.warn("", format!("an earlier load balancer is still there and gets no updates: {spares}; delete it once unused"));
        }
        _ => {}
    }
}

fn targets<'a>(draft: &mut PlanBuilder<'a>, shape: &ClassPlan) -> Membership<'a> {
    let Context { fleet, observed, .. } = draft.context;
    let targets = Targets {
        selector: draft.desired.selector.clone(),
        pools: shape.pools.iter().map(|(pool, ..)| pool.clone()).collect(),
        capacity: shape.capacity,
        zone_capacity: shape.zone_capacity,
        zones: shape.zones.clone(),
        drain_seconds: shape.drain_seconds,
        adopted: draft.adopted(),
    };
    // Target groups that are being replaced count too, or their members would seem to be new.
    let in_groups = observed.target_groups.iter().flat_map(|group| &group.members);
    let current: InstanceIds =
        shape.pools.iter().flat_map(|(_, members, _)| members).chain(in_groups).cloned().collect();
    let membership = fleet.membership_after(&targets, &current, draft.context.memory.removal_held);
    draft.memory.removal_held = membership.held;
    for (pool, members, stage) in &shape.pools {
        if let Some(step) = fleet.retarget(pool, &targets, members, &membership.members) {
            draft.push(*stage, step);
        }
    }
    draft.memory.targets = Some(targets);
    membership
}

/// Chooses node rules that fit the quota: those to open with, and those to end with. If they fit only
/// once the old path is closed, it goes first: it leads to node ports that the Service has given up.
fn access(
    draft: &mut PlanBuilder<'_>,
    shape: &ClassPlan,
    membership: &Membership<'_>,
    moving: bool,
) -> Option<(NodeIngress, NodeIngress)> {
    let Context { settings, vpc, fleet, memory, .. } = draft.context;
    let (groups, unclear) = node_rules::groups_of(&membership.hosts, &vpc.groups, &settings.cluster);
    let partial = !fleet.roster.is_whole() || unclear.is_some();
    draft.plan.target_messages.extend(unclear);
    let mut refusal = None;
    for needs in &shape.needs {
        let access = NodeIngress {
            balancer: draft.name.clone(),
            needs: needs.settled.clone(),
            groups: groups.clone(),
            partial,
            ..NodeIngress::default()
        };
        let mut access = access.settled();
        access.sources.extend(security_groups::own_groups(draft.context).map(|group| group.id.clone()));
        for moving in [moving, false] {
            let needs = if moving { &needs.moving } else { &needs.settled }.clone();
            let trial = NodeIngress { moving, needs, ..access.clone() }.after(memory.access.as_ref());
            refusal = if groups.is_empty() {
                fits_no_group(&trial, settings.quotas.rules_per_group)
            } else {
                node_rules::plan(settings, &vpc.groups, &[&trial], |_, _| false).blocked.remove(&draft.name)
            };
            if refusal.is_none() {
                return Some((trial, access));
            }
        }
    }
    draft.refuse(SpecField::Clients, refusal?.text);
    None
}

/// Why a load balancer that has no node yet could never have one.
fn fits_no_group(access: &NodeIngress, quota: usize) -> Option<Message> {
    let added = access.needs.iter().filter(|(_, purpose)| *purpose != Purpose::CoveredHealth);
    let count = quota_used(added.map(|(rule, _)| rule));
    (count > quota).then(|| Message::error("", format!(
        "each node security group would need {count} rules for this load balancer, and the quota is {quota}; use \
         fewer ports or source ranges, or raise the quota and QuotaRulesPerGroup"
    )))
}
