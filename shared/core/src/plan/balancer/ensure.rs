//! Plans a load balancer that should exist. Creating one is the difference from nothing.

use std::collections::BTreeMap;

use super::api_rules::plan_rules;
use super::builder::{ClassPlan, PlanBuilder};
use super::node_ingress;
use super::stages::Phase;
use super::{Context, admission, adoption, checks, classic, hazards, v2};
use crate::base::limits;
use crate::base::message::{Message, listed};
use crate::cloud::action::Action;
use crate::cloud::network::TargetGroup;
use crate::cloud::observed::Found;
use crate::cloud::rules::Peer;
use crate::cloud::target;
use crate::cloud::target::{BackendPool, Health, InstanceIds, PoolState};
use crate::model::balancer::{Class, LoadBalancer, SpecField};
use crate::model::convention::Advice;
use crate::model::exposure::Exposure;
use crate::model::health::Layout;
use crate::model::managed::LISTS_APPLIED;
use crate::model::names::Naming;
use crate::model::targets::Targets;
use crate::plan::balancer::existing::revision;
use crate::plan::balancer::{Plan, as_found};
use crate::plan::record::BalancerRecord;
use crate::plan::targets;
use crate::plan::targets::{Caution, Membership};

pub(super) fn plan(
    context: Context<'_>,
    desired: &LoadBalancer,
    accepted: Option<&LoadBalancer>,
) -> Result<Plan, Vec<Message>> {
    if let Some(conflict) = context.name_conflict() {
        return Err(vec![conflict]);
    }
    let fits = |found: &Found<'_>| {
        found.kind() == desired.class.kind() && Naming::of(found.tags()).follows(desired.convention)
    };
    let (fitting, others): (Vec<_>, Vec<_>) = context.existing().into_iter().partition(fits);
    let found = fitting.first().copied();
    let mut builder = PlanBuilder::new(context, desired, accepted, found.map(Found::name));
    builder
        .memory
        .settings
        .extend(adoption::compared_fields(desired));
    check_identity(&mut builder, &fitting, &others);
    if builder.findings.0.iter().any(Message::is_error) {
        return Err(builder.findings.0);
    }

    let mut class_plan = match &desired.class {
        Class::Classic(spec) => {
            v2::retire_target_groups(&mut builder);
            classic::plan(&mut builder, spec, found.and_then(Found::classic))
        }
        Class::Network(spec) => v2::plan(&mut builder, spec, found.and_then(Found::v2)),
    };
    remember_other_groups(&mut builder);
    let obstacles = desired.obstacles(&class_plan.as_built);
    builder.findings.0.extend(obstacles);
    if let Some(found) = found {
        node_ingress::admit_live_ports(&builder, found, &mut class_plan.needs);
        builder
            .findings
            .0
            .extend(hazards::find(context, desired, found));
    }
    checks::judge(&mut builder, &class_plan.as_built, found);
    check_prefix_lists(&mut builder);
    builder.memory.pods.clone_from(&class_plan.pods);
    let has_only_pods = class_plan.pods.is_some() && class_plan.pools.is_empty();
    let membership = if has_only_pods {
        Membership::default()
    } else {
        plan_targets(&mut builder, &class_plan)
    };
    let moving = found.is_some() && builder.plan.writes.during(Phase::Switch).next().is_some();
    let mut opening = None;
    if let Some(control_plane) = &desired.firewall.control_plane {
        plan_rules(&mut builder, control_plane, &class_plan.groups);
    } else if context.settings.node_rules {
        (opening, builder.memory.node_ingress) =
            node_ingress::plan(&mut builder, &class_plan, &membership, moving).unzip();
    }

    let ((), warnings) = builder.findings.conclude(())?;
    let mut plan = builder.plan;
    let mut earlier = following(context, found, desired);
    earlier.target_groups.extend(builder.retired_groups);
    plan.memory.lead_to(builder.memory, &earlier);
    mark_unattached_idle(context, &mut plan.memory.opening);
    plan.memory.opening.node_ingress = opening;
    check_size(&plan)?;
    plan.status.layout = Some(layout(desired, &class_plan));
    let plan = plan.at(found.map(Found::hostname)).saying(warnings);
    let mut plan = plan.with_membership(membership);
    let (as_built, subnets) = (&class_plan.as_built, &context.vpc.subnets);
    let exposure = Exposure::of_spec(context.settings, desired, as_built, subnets);
    plan.status.exposure = Some(admission::with_nodes(context, &plan, exposure));
    Ok(plan)
}

/// A target group that still seems to be on a load balancer that has gone cannot be deleted yet, and only
/// its name will lead to it later.
fn remember_other_groups(builder: &mut PlanBuilder<'_>) {
    let context = builder.context;
    let present = context
        .observed
        .target_groups
        .iter()
        .map(|group| &group.name);
    let is_left = |name: &&String| {
        context.memory.target_groups.contains(*name) && !builder.retired_groups.contains(*name)
    };
    let left = Vec::from_iter(present.filter(is_left).cloned());
    builder.memory.target_groups.extend(left);
}

/// The record so far. A load balancer that is only being adopted follows its targets from the start,
/// however long AWS may reject the rest of its plan.
fn following(
    context: Context<'_>,
    found: Option<Found<'_>>,
    desired: &LoadBalancer,
) -> BalancerRecord {
    let mut record = context.memory.clone();
    if let Some(found) = found.filter(|_| !record.follows_targets()) {
        let targets = as_found::targets(context, found, &desired.selector);
        record.pods = as_found::pods(context, found, &targets);
        record.targets = (!targets.pools.is_empty()).then_some(targets);
    }
    record
}

/// AWS checks a target group only once a listener leads to it. A gate that waited for one sooner would
/// stay shut for as long as AWS rejects that listener.
fn mark_unattached_idle(context: Context<'_>, opening: &mut BalancerRecord) {
    for pod_group in opening.pods.iter_mut().flat_map(|pods| &mut pods.groups) {
        let mut groups = context.observed.target_groups.iter();
        pod_group.is_idle |=
            !groups.any(|group| group.arn == pod_group.group && !group.balancers.is_empty());
    }
}

fn layout(desired: &LoadBalancer, class_plan: &ClassPlan) -> Layout {
    let firewall = &desired.firewall;
    let (clients, given) = (&firewall.clients, &firewall.given);
    let ranges = clients.iter().filter(|_| given.is_empty()).cloned();
    let named = given.iter().chain(&firewall.extra);
    let named = named.filter(|&group| class_plan.groups.contains(group));
    let clients = ranges.chain(named.cloned().map(Peer::Group)).collect();
    Layout::of(&class_plan.as_built, desired.scheme, &clients)
}

/// Refuses a load balancer whose item the table could not hold. Nothing could be written for it.
fn check_size(plan: &Plan) -> Result<(), Vec<Message>> {
    let size = limits::size(&plan.memory.opening).max(limits::size(&plan.memory.closing));
    if size <= limits::MEMORY_BYTES {
        return Ok(());
    }
    let text = format!(
        "the record of this load balancer's rules and settings would take {size} bytes, and the \
         limit is {}; use fewer ports or source ranges",
        limits::MEMORY_BYTES,
    );
    Err(vec![Message::error("", text)])
}

fn check_prefix_lists(builder: &mut PlanBuilder<'_>) {
    let (firewall, vpc) = (&builder.desired.firewall, builder.context.vpc);
    if firewall.control_plane.is_some() {
        return;
    }
    let lists = firewall.lists.as_ref();
    let field = lists.map_or("", |lists| lists.source.field.as_str());
    for client in &firewall.clients {
        let Peer::PrefixList(id) = client else {
            continue;
        };
        builder.manages(LISTS_APPLIED, true);
        if !vpc.prefix_lists.contains_key(id) {
            let text = format!("there is no prefix list {id} in this region; check its id");
            builder.findings.error(field, text);
        }
    }
}

/// Refuses what only a replacement could give. That would change the DNS name.
fn check_identity(builder: &mut PlanBuilder<'_>, fitting: &[Found<'_>], others: &[Found<'_>]) {
    let Advice {
        allow_replacement,
        after_replacement,
        ..
    } = builder.behaviour.advice;
    let way_forward = format!(
        "Undo the edit; or {allow_replacement}, which builds a new load balancer beside this \
         one{after_replacement}"
    );
    let (kind, scheme) = (builder.desired.class.kind(), builder.desired.scheme);
    match (fitting, others) {
        ([], [other, ..]) => {
            let problem = match other.kind() {
                same if same == kind => {
                    "has another controller's names and tags than this type asks for, and AWS \
                     cannot rename it"
                        .into()
                }
                other => format!("is a {other} load balancer, and AWS cannot change its class"),
            };
            let text = format!("{} {problem}. {way_forward}", other.name());
            builder.refuse(SpecField::Class, text);
        }
        ([first, second, ..], _) if revision(*first) == revision(*second) => {
            let (first, second) = (first.name(), second.name());
            let text = format!(
                "{first} and {second} both have the API load balancer's Name tag; delete or retag \
                 the one that is not in use"
            );
            builder.findings.error("", text);
        }
        ([found, ..], _) if found.scheme() != scheme => {
            let (name, live) = (found.name(), found.scheme());
            let text = format!(
                "this asks for {scheme}, but {name} is {live} and AWS cannot change a scheme. \
                 {way_forward}"
            );
            builder.refuse(SpecField::Scheme, text);
        }
        ([_, spares @ ..], _) if !spares.is_empty() || !others.is_empty() => {
            let spares = spares.iter().chain(others);
            let spares = listed(spares.map(|spare| format!("{} ({})", spare.name(), spare.kind())));
            let text = format!(
                "an earlier load balancer is still there and gets no updates: {spares}; delete it \
                 once unused"
            );
            builder.findings.warn("", text);
        }
        _ => {}
    }
}

fn plan_targets<'a>(builder: &mut PlanBuilder<'a>, class_plan: &ClassPlan) -> Membership<'a> {
    let context = builder.context;
    let (nodes, memory) = (context.nodes, context.memory);
    let pools = class_plan.pools.iter();
    let targets = Targets {
        selector: builder.desired.selector.clone(),
        pools: pools.map(|(pool, ..)| pool.clone()).collect(),
        capacity: class_plan.capacity,
        zone_capacity: class_plan.zone_capacity,
        zones: class_plan.zones.clone(),
        drain_seconds: class_plan.drain_seconds,
        adopted: builder.adopted(),
    };
    // What the old check has found says nothing of which targets will pass a new one.
    let keeps_checks = !builder.plan.writes.all().any(Action::changes_check);
    let mut pools = BTreeMap::new();
    for (pool, state, _) in &class_plan.pools {
        let members = &state.members | &being_rolled(context, pool);
        let health = state.health.clone().filter(|_| keeps_checks);
        pools.insert(pool.clone(), PoolState { members, health });
    }
    let groups = context.observed.target_groups.iter();
    let left = groups.filter(|group| !pools.contains_key(&BackendPool::Group(group.arn.clone())));
    let left = Vec::from_iter(left.map(TargetGroup::pool));
    let caution = Caution::new(
        context.settings,
        nodes,
        memory,
        builder.memory.protected,
        context.now,
    );
    let mut planned = targets::plan(nodes, &targets, &pools, &left, caution);
    for (pool, _, stage) in &class_plan.pools {
        if let Some(step) = planned.steps.remove(pool) {
            builder.push(*stage, step);
        }
    }
    planned.membership.note_waits(&mut builder.memory, memory);
    builder.memory.targets = Some(targets);
    planned.membership
}

/// The targets that another program has taken out on purpose. They count as registered while they
/// drain, so that they are not put back, unless no other target could serve.
fn being_rolled(context: Context<'_>, pool: &BackendPool) -> InstanceIds {
    let (observed, nodes) = (context.observed, context.nodes);
    let is_pool =
        |group: &&TargetGroup| matches!(pool, BackendPool::Group(arn) if *arn == group.arn);
    let group = observed.target_groups.iter().find(is_pool);
    let Some(group) = group.filter(|_| context.behaviour().spares_draining_targets) else {
        return InstanceIds::new();
    };
    let can_serve = |id: &_| {
        let host = nodes.instances.get(id);
        host.is_some_and(|host| nodes.known.can_serve(host))
    };
    let mut draining = target::instances_where(&group.health, |health| *health == Health::Draining);
    draining.retain(|id| can_serve(id) && group.members.iter().any(can_serve));
    draining
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, service};

    #[test]
    fn adoption_writes_nothing() {
        for web in [service(&[]), service(&[("type", "nlb")])] {
            assert_eq!(Story::serving(web.clone()).forget().apply(web), "");
        }
    }

    #[test]
    fn a_change_of_scheme_is_refused() {
        assert_data_eq!(
            Story::serving(service(&[])).apply(service(&[("internal", "true")])),
            str![[r#"
Info: the load balancer stays as it was, and still follows the nodes
Error: this asks for internal, but a1 is internet-facing and AWS cannot change a scheme. Undo the edit; or add the annotation elbow/replace: "true", which builds a new load balancer beside this one and moves the hostname to it

"#]]
        );
    }
}
