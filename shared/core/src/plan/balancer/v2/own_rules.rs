//! The node rules of a network load balancer that has rules of its own.

use std::collections::BTreeMap;

use super::balancer::Balancer;
use super::target_groups::Planned;
use crate::cloud::ec2::Subnet;
use crate::cloud::network::PRESERVE_CLIENT_IP;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::balancer::SpecField;
use crate::model::node_ingress::Purpose;
use crate::plan::balancer::builder::PlanBuilder;

type Choice = BTreeMap<Rule, Purpose>;

/// The sets of node rules that would do, the best first.
///
/// The nodes admit the load balancer's security group, with one rule for each port. One that has no
/// group, or that `keeps_ranges`, has cloud-provider-aws's rules: for its clients' and its subnets'
/// address ranges.
pub(super) fn choices(
    builder: &mut PlanBuilder<'_>,
    balancer: &Balancer<'_>,
    groups: &[&Planned],
    subnets: &[&Subnet],
    keeps_ranges: bool,
) -> Vec<Choice> {
    let by_range = by_range(builder, balancer, groups, subnets);
    let Some(source) = balancer.groups.first() else {
        return vec![by_range];
    };
    let by_group = by_group(&Peer::Group(source.clone()), groups);
    let (settings, firewall) = (builder.context.settings, &builder.desired.firewall);
    if keeps_ranges && settings.node_rules {
        builder.keeps_old_access(
            "opens its node ports to address ranges, so clients can go round it",
            "opens them only to its security group, and keeps the load balancer",
        );
    }
    let is_named = !firewall.given.is_empty();
    match keeps_ranges {
        // A group that the Service names knows nothing of its source ranges, so the nodes enforce those.
        true if is_named && firewall.is_restricted(false) => vec![by_range],
        true if !(is_named && settings.guardrails.limit_clients()) => vec![by_range, by_group],
        _ => vec![by_group],
    }
}

fn check_of(group: &Planned) -> Traffic {
    Traffic::Tcp(group.spec.health_check.port.unwrap_or(group.spec.port))
}

fn traffic_of(group: &&Planned) -> impl Iterator<Item = Traffic> + use<> {
    group.spec.protocol.traffic(group.spec.port)
}

/// A port that has both traffic and checks gets one rule, for its traffic.
fn by_group(source: &Peer, groups: &[&Planned]) -> Choice {
    let mut rules = Choice::new();
    for group in groups {
        rules.insert(Rule::new(check_of(group), source), Purpose::Health);
    }
    for traffic in groups.iter().flat_map(traffic_of) {
        rules.insert(Rule::new(traffic, source), Purpose::Client);
    }
    rules
}

fn by_range(
    builder: &mut PlanBuilder<'_>,
    balancer: &Balancer<'_>,
    groups: &[&Planned],
    subnets: &[&Subnet],
) -> Choice {
    let (firewall, mut rules) = (&builder.desired.firewall, Choice::new());
    for traffic in groups.iter().flat_map(traffic_of) {
        for client in &firewall.clients {
            rules.insert(Rule::new(traffic.clone(), client), Purpose::Client);
            rules.extend(Rule::path_mtu_for(client).map(|rule| (rule, Purpose::PathMtu)));
        }
    }
    let only_nodes_restrict =
        balancer.groups.is_empty() && firewall.is_restricted(balancer.addressing.dual_stack);
    for group in groups {
        // Without their own addresses, clients arrive from the load balancer's subnets.
        let hides_clients = group.spec.hides_clients(&group.attributes);
        if hides_clients
            && only_nodes_restrict
            && !group.spec.attributes.contains_key(PRESERVE_CLIENT_IP)
        {
            let text = format!(
                "with {PRESERVE_CLIENT_IP}=false the nodes cannot tell clients apart, so source \
                 ranges have no effect; turn it on"
            );
            builder.warn(SpecField::TargetGroupAttributes, text);
        }
        let is_open = |traffic: &Traffic| {
            rules.contains_key(&Rule::new(traffic.clone(), &Peer::anywhere_v4()))
        };
        let (check, traffic) = (check_of(group), Traffic::Tcp(group.spec.port));
        // Since 1.25 cloud-provider-aws leaves out the health rules that a client rule covers.
        let purpose = if is_open(&check) && builder.adopted() {
            Purpose::CoveredHealth
        } else {
            Purpose::Health
        };
        let mut needs = vec![(check, purpose)];
        if (hides_clients || balancer.addressing.dual_stack)
            && !only_nodes_restrict
            && !is_open(&traffic)
        {
            needs.push((traffic, Purpose::Health));
        }
        for range in subnets.iter().filter_map(|subnet| subnet.cidr) {
            for (traffic, purpose) in needs.clone() {
                let rule = Rule::new(traffic, &Peer::Cidr(range));
                rules.entry(rule).or_insert(purpose);
            }
        }
    }
    rules
}
