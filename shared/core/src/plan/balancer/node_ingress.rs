//! What a load balancer of either class asks of the nodes' security groups.

use std::collections::BTreeSet;

use super::builder::{ClassPlan, PlanBuilder};
use super::{Context, inspection, security_groups};
use crate::base::ids::GroupId;
use crate::cloud::ec2::SecurityGroup;
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::balancer::{Class, SpecField};
use crate::model::node_ingress::{NodeIngress, Purpose, described};
use crate::plan::node_rules;
use crate::plan::node_rules::Needs;
use crate::plan::targets::Membership;

/// The node rules to open with, and those to end with.
pub(super) fn plan(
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
    // Clients may still be using an earlier load balancer, whose rules cannot be told from this one's.
    let has_spare = context.existing().len() > 1;
    let user = NodeIngress {
        moving: has_spare,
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
    node_rules::choose(
        settings,
        vpc,
        &user,
        (&class_plan.needs, builder.desired.backends.local_check),
        earlier,
        moving || has_spare,
    )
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

/// Adds to each choice what the live load balancer needs until its listeners and checks have moved.
pub(super) fn admit_live_ports(builder: &PlanBuilder<'_>, found: Found<'_>, choices: &mut [Needs]) {
    let live = inspection::class(builder.context, found);
    for needs in choices {
        let wanted = [
            from_new_groups(&live, found, needs),
            for_live_checks(&live, needs),
            in_use(builder, found, &live),
        ]
        .concat();
        for (rule, purpose) in wanted {
            if needs.moving.iter().all(|(need, _)| *need != rule) {
                needs.moving.push((rule, purpose));
            }
        }
    }
}

/// The rules by which its checks and its clients get in now, but for clients that are to be shut out.
/// Once they are not among its needs, a shared rule would be narrowed, and at a full quota one of its
/// own would go first, while they still carry traffic.
fn in_use(builder: &PlanBuilder<'_>, found: Found<'_>, live: &Class) -> Vec<(Rule, Purpose)> {
    let (context, ports) = (builder.context, live_ports(live));
    let clients = &builder.desired.firewall.clients;
    let is_in_use = |(rule, purpose): &&(Rule, Purpose)| {
        let has_port =
            rule.traffic == Traffic::All || ports.iter().any(|(port, _)| *port == rule.traffic);
        let is_welcome = match rule.source_group() {
            Some(source) => found.groups().contains(source),
            None => {
                *purpose == Purpose::Health
                    || clients.iter().any(|client| client.covers(&rule.peer))
            }
        };
        has_port
            && is_welcome
            && context
                .all_ingress()
                .any(|(present, _)| present.covers(rule))
    };
    let earlier = context
        .memory
        .node_ingress
        .iter()
        .flat_map(|ingress| &ingress.needs);
    // One that is only being adopted has none on record, but a rule for its own group can be no other's.
    let for_own_group = |group: &SecurityGroup| {
        (
            Rule::new(Traffic::All, &Peer::Group(group.id.clone())),
            Purpose::Classic,
        )
    };
    let own_groups = security_groups::own_groups(context).filter(|_| found.classic().is_some());
    let for_own_groups = Vec::from_iter(own_groups.map(for_own_group));
    earlier
        .chain(&for_own_groups)
        .filter(is_in_use)
        .cloned()
        .collect()
}

/// A check of the traffic port may be getting in by a rule for every client. When that rule is narrowed,
/// the check needs one of its own, even if it is about to move to another port.
fn for_live_checks(live: &Class, needs: &Needs) -> Vec<(Rule, Purpose)> {
    let with_purpose = |wanted: fn(&Purpose) -> bool| {
        let all = needs
            .moving
            .iter()
            .filter(move |(rule, purpose)| wanted(purpose) && rule.source_group().is_none());
        all.map(|(rule, _)| rule)
    };
    let subnets = BTreeSet::from_iter(
        with_purpose(|purpose| matches!(purpose, Purpose::Health | Purpose::CoveredHealth))
            .map(|rule| &rule.peer),
    );
    let is_narrowed = |check: &Traffic| {
        let clients = with_purpose(|purpose| *purpose == Purpose::Client)
            .filter(|rule| rule.traffic == *check);
        let clients = Vec::from_iter(clients.map(|rule| &rule.peer));
        !clients.is_empty() && !clients.contains(&&Peer::anywhere_v4())
    };
    let groups = live
        .v2()
        .into_iter()
        .flat_map(|spec| &spec.groups)
        .filter(|group| !group.kind.is_ip);
    let checks = groups.map(|group| Traffic::Tcp(group.health_check.port.unwrap_or(group.port)));
    let rules = |check: Traffic| {
        subnets
            .iter()
            .map(move |subnet| (Rule::new(check.clone(), subnet), Purpose::Health))
    };
    checks.filter(is_narrowed).flat_map(rules).collect()
}

/// The ports on the nodes that a load balancer sends its traffic and its checks to.
fn live_ports(live: &Class) -> Vec<(Traffic, Purpose)> {
    let (mut ports, mut checks) = (Vec::new(), Vec::new());
    match live {
        Class::Classic(spec) => {
            let listeners = spec.listeners.iter();
            ports.extend(listeners.map(|listener| Traffic::Tcp(listener.instance_port)));
            checks.extend(spec.health_check.protocol_and_port().map(|(_, port)| port));
        }
        Class::Network(spec) => {
            for group in spec.groups.iter().filter(|group| !group.kind.is_ip) {
                ports.extend(group.protocol.traffic(group.port));
                checks.extend(group.health_check.port);
            }
        }
    }
    let ports = ports.into_iter().map(|port| (port, Purpose::Client));
    let checks = checks
        .into_iter()
        .map(|port| (Traffic::Tcp(port), Purpose::Health));
    ports.chain(checks).collect()
}

/// A load balancer gets its new security group before its new listeners and health check. If the
/// nodes admitted that group only on the new ports, the old ones would be cut off in between.
fn from_new_groups(live: &Class, found: Found<'_>, needs: &Needs) -> Vec<(Rule, Purpose)> {
    let paths = live_ports(live);
    let by_port = needs
        .settled
        .iter()
        .map(|(rule, _)| rule)
        .filter(|rule| rule.traffic != Traffic::All);
    let mut sources: BTreeSet<_> = by_port.filter_map(Rule::source_group).collect();
    sources.retain(|source| !found.groups().contains(source));
    let mut rules = Vec::new();
    for source in sources.into_iter().cloned().map(Peer::Group) {
        rules.extend(
            paths
                .iter()
                .map(|(traffic, purpose)| (Rule::new(traffic.clone(), &source), *purpose)),
        );
    }
    rules
}
