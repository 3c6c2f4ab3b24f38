//! Plans a load balancer that should exist. Creating one is the difference from nothing.

use std::collections::BTreeSet;

use super::api_rules::plan_rules;
use super::builder::{ClassPlan, PlanBuilder};
use super::inspection;
use super::stages::Phase;
use super::{Context, admission, checks, classic, restrictions, security_groups, v2};
use crate::base::ids::GroupId;
use crate::base::limits;
use crate::base::message::{Message, listed};
use crate::cloud::network::TargetGroup;
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::cloud::target;
use crate::cloud::target::{BackendPool, Health, InstanceIds};
use crate::model::balancer::{Class, LoadBalancer, SpecField};
use crate::model::convention::Advice;
use crate::model::exposure::Exposure;
use crate::model::health::Layout;
use crate::model::names::Naming;
use crate::model::node_ingress::{NodeIngress, Purpose, described};
use crate::model::targets::Targets;
use crate::plan::balancer::Plan;
use crate::plan::balancer::existing::revision;
use crate::plan::node_rules::Needs;
use crate::plan::targets::{Caution, Membership};
use crate::plan::{node_rules, targets};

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
    check_identity(&mut builder, &fitting, &others);
    if builder.findings.0.iter().any(Message::is_error) {
        return Err(builder.findings.0);
    }

    let mut class_plan = match &desired.class {
        Class::Classic(spec) => classic::plan(&mut builder, spec, found.and_then(Found::classic)),
        Class::Network(spec) => v2::plan(&mut builder, spec, found.and_then(Found::v2)),
    };
    let obstacles = desired.obstacles(&class_plan.as_built);
    builder.findings.0.extend(obstacles);
    if let Some(found) = found {
        admit_live_ports(context, found, &mut class_plan.needs);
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
            plan_node_ingress(&mut builder, &class_plan, &membership, moving).unzip();
    }

    let ((), warnings) = builder.findings.conclude(())?;
    let mut plan = builder.plan;
    let mut earlier = context.memory.clone();
    earlier.target_groups.extend(builder.retired_groups);
    plan.memory.lead_to(builder.memory, &earlier);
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

/// A load balancer gets its new security group before its new listeners and health check. If the
/// nodes admitted that group only on the new ports, the old ones would be cut off in between.
fn admit_live_ports(context: Context<'_>, found: Found<'_>, choices: &mut [Needs]) {
    let live = admission::as_found(context, found);
    let mut ports = Vec::new();
    match inspection::class(context, found) {
        Class::Classic(_) => ports.extend(live.node_ports.into_iter().map(Traffic::Tcp)),
        Class::Network(spec) => {
            let of_nodes = spec.groups.iter().filter(|group| !group.kind.is_ip);
            ports.extend(of_nodes.flat_map(|group| group.protocol.traffic(group.port)));
        }
    }
    let checks = live.check_ports.into_iter().map(Traffic::Tcp);
    let paths = ports.into_iter().map(|port| (port, Purpose::Client));
    let paths = Vec::from_iter(paths.chain(checks.map(|port| (port, Purpose::Health))));
    for needs in choices {
        let rules = needs.settled.iter().map(|(rule, _)| rule);
        let by_port = rules.filter(|rule| rule.traffic != Traffic::All);
        let mut sources: BTreeSet<_> = by_port.filter_map(|rule| rule.source_group()).collect();
        sources.retain(|source| !found.groups().contains(source));
        for source in sources.into_iter().cloned().map(Peer::Group) {
            for (traffic, purpose) in &paths {
                let rule = Rule::new(traffic.clone(), &source);
                if needs.moving.iter().all(|(need, _)| *need != rule) {
                    needs.moving.push((rule, *purpose));
                }
            }
        }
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
        builder.manages(restrictions::LISTS_APPLIED, true);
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
                    "has another controller's names and tags than this type asks \
                                         for, and AWS cannot rename it"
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
    let current = |(pool, members, _): &(BackendPool, InstanceIds, _)| {
        (pool.clone(), members | &being_rolled(context, pool))
    };
    let pools = class_plan.pools.iter().map(current).collect();
    let groups = context.observed.target_groups.iter();
    let in_groups = groups.flat_map(|group| group.members.clone()).collect();
    let caution = Caution::new(context.settings, nodes, memory, builder.memory.protected);
    let mut planned = targets::plan(nodes, &targets, &pools, &in_groups, caution);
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

/// The node rules to open with, and those to end with.
fn plan_node_ingress(
    builder: &mut PlanBuilder<'_>,
    class_plan: &ClassPlan,
    membership: &Membership<'_>,
    moving: bool,
) -> Option<(NodeIngress, NodeIngress)> {
    let context = builder.context;
    let (settings, vpc, nodes) = (context.settings, context.vpc, context.nodes);
    let (mut groups, unclear) =
        node_rules::groups_of(&membership.hosts, &vpc.groups, &settings.cluster);
    let spared = node_rules::spare_control_plane(settings, nodes, &mut groups, |group| {
        is_admitted_by(builder, class_plan, group)
    });
    let user = NodeIngress {
        balancer: builder.name.clone(),
        groups,
        partial: !nodes.known.is_whole() || unclear.is_some(),
        sources: sources_to_trace(context, &class_plan.groups),
        folds: class_plan.folds,
        inherits: builder.behaviour.shares_node_rules && builder.adopted(),
        ..NodeIngress::default()
    };
    let messages = unclear.into_iter().chain(spared);
    builder.plan.status.target_messages.extend(messages);
    let earlier = context.memory.node_ingress.as_ref();
    node_rules::choose(settings, vpc, &user, &class_plan.needs, earlier, moving)
        .map_err(|refusal| builder.refuse(SpecField::Clients, refusal))
        .ok()
}

/// Its own groups, if they are to be deleted or a rule names them without naming the load balancer.
/// Any other would only be stored and dropped again by every sweep.
fn sources_to_trace(context: Context<'_>, attached: &[GroupId]) -> BTreeSet<GroupId> {
    let rules = context.all_ingress();
    let nameless = rules.filter(|(rule, text)| described(rule, text).is_none());
    let named: BTreeSet<_> = nameless
        .filter_map(|(rule, _)| rule.source_group())
        .collect();
    let own = security_groups::own_groups(context).map(|group| &group.id);
    own.filter(|&id| named.contains(id) || !attached.contains(id))
        .cloned()
        .collect()
}

/// Whether a node group has rules for this load balancer already.
fn is_admitted_by(builder: &PlanBuilder<'_>, class_plan: &ClassPlan, group: &GroupId) -> bool {
    let Context { memory, vpc, .. } = builder.context;
    let earlier = memory.node_ingress.as_ref();
    let is_remembered = earlier.is_some_and(|ingress| ingress.groups.contains(group));
    let live = vpc.groups.get(group);
    let mut rules = live.into_iter().flat_map(|group| &group.ingress);
    let has_rule = rules.any(|(rule, text)| match described(rule, text) {
        Some((name, _)) => name == builder.name,
        None => rule
            .source_group()
            .is_some_and(|source| class_plan.groups.contains(source)),
    });
    is_remembered || (builder.adopted() && has_rule)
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
