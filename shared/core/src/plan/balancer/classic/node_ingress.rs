//! The node rules that a Classic load balancer needs.

use std::collections::BTreeMap;

use crate::base::ids::GroupId;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::balancer::ClassicSpec;
use crate::model::node_ingress::{Purpose, described};
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::node_rules::Needs;

/// The sets of rules that would do, the best first.
///
/// The nodes admit all traffic from a group that only load balancers have, as cloud-provider-aws has
/// it. Other machines can be in a group that a Service names, so that is admitted port by port.
pub(super) fn needs(
    builder: &mut PlanBuilder<'_>,
    spec: &ClassicSpec,
    groups: &[GroupId],
) -> Vec<Needs> {
    let Some(group) = source_group(builder, groups) else {
        return Vec::new();
    };
    let (settings, peer) = (builder.context.settings, Peer::Group(group.clone()));
    let all_traffic = Rule::new(Traffic::All, &peer);
    let is_live = has_rule_for_all_traffic(builder, &all_traffic);
    let everything = Needs::steady(vec![(all_traffic, Purpose::Classic)]);
    let by_port = Needs::steady(by_port(spec, &peer));
    let is_named = builder.desired.firewall.given.contains(group)
        && settings.elb_security_group.as_ref() != Some(group);
    if settings.guardrails.node_ports.is_some() {
        // The old rule stays only if those for each port do not fit.
        let old = is_live.then_some(everything);
        return [by_port].into_iter().chain(old).collect();
    }
    if is_named && (!is_live || builder.desired.renews) {
        return vec![by_port];
    }
    if is_named && settings.node_rules && builder.desired.firewall.control_plane.is_none() {
        builder.keeps_old_access(
            format!("opens every port of the nodes to all that is in {group}"),
            "opens only the Service's ports, and keeps the load balancer",
        );
    }
    vec![everything]
}

fn by_port(spec: &ClassicSpec, peer: &Peer) -> Vec<(Rule, Purpose)> {
    let checked = spec.health_check.protocol_and_port();
    let check = checked.map(|(_, port)| (port, Purpose::Health));
    let traffic = spec
        .listeners
        .iter()
        .map(|listener| (listener.instance_port, Purpose::Client));
    let ports: BTreeMap<_, _> = check.into_iter().chain(traffic).collect();
    let need = |(port, purpose)| (Rule::new(Traffic::Tcp(port), peer), purpose);
    ports.into_iter().map(need).collect()
}

/// Whether the load balancer serves through this rule: as remembered, or else as the groups show.
fn has_rule_for_all_traffic(builder: &PlanBuilder<'_>, rule: &Rule) -> bool {
    if builder.is_new {
        return false;
    }
    let earlier = builder.context.memory.node_ingress.as_ref();
    if let Some(earlier) = earlier.filter(|earlier| !earlier.dormant) {
        return earlier.needs.iter().any(|(need, _)| need == rule);
    }
    let groups = &builder.context.vpc.groups;
    let live = || groups.values().flat_map(|group| &group.ingress);
    let is_for_one_port = |(other, text): (&Rule, &String)| {
        other.peer == rule.peer && described(other, text) == Some((&builder.name, Purpose::Client))
    };
    live().any(|(other, _)| other == rule) && !live().any(is_for_one_port)
}

/// The group that the nodes admit: the first. Since 1.32 cloud-provider-aws has favoured one with
/// the cluster's tag, and an adopted load balancer keeps that choice.
fn source_group<'g>(builder: &PlanBuilder<'_>, groups: &'g [GroupId]) -> Option<&'g GroupId> {
    let cluster = &builder.context.settings.cluster;
    let all = &builder.context.vpc.groups;
    let admitted = |id: &&GroupId| {
        let rule = Rule::new(Traffic::All, &Peer::Group((*id).clone()));
        all.values()
            .any(|group| cluster.is_on(&group.tags) && group.ingress.contains_key(&rule))
    };
    let tagged = groups
        .iter()
        .find(|&id| all.get(id).is_some_and(|group| cluster.is_on(&group.tags)));
    let inherited = tagged.filter(|id| {
        builder.adopted() && !builder.desired.firewall.given.is_empty() && admitted(id)
    });
    let first = groups.first();
    first.filter(admitted).or(inherited).or(first)
}
