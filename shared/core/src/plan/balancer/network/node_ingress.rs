//! The node rules that a network load balancer needs.

use std::collections::BTreeMap;

use super::target_groups::Chosen;
use crate::base::ids::GroupId;
use crate::cloud::ec2::Subnet;
use crate::cloud::network::PRESERVE_CLIENT_IP;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::model::balancer::{NetworkListener, SpecField};
use crate::model::node_ingress::Purpose;
use crate::plan::balancer::builder::PlanBuilder;

/// The sets of node rules that would do, the best first.
///
/// The nodes admit the load balancer's security group, with one rule for each port. One that has no
/// group, or that `keeps_ranges`, has cloud-provider-aws's rules: for its clients' and its subnets'
/// address ranges.
pub(super) fn needs(
    builder: &mut PlanBuilder<'_>,
    paths: &[(NetworkListener, Chosen)],
    subnets: &[&Subnet],
    groups: &[GroupId],
    dual_stack: bool,
    keeps_ranges: bool,
) -> Vec<Vec<(Rule, Purpose)>> {
    let firewall = &builder.desired.firewall;
    let (mut by_range, mut by_group) = (BTreeMap::new(), BTreeMap::new());
    let own_ranges: Vec<_> = subnets.iter().filter_map(|subnet| subnet.cidr).collect();
    let group = groups.first().map(|group| Peer::Group(group.clone()));
    for (NetworkListener { backend, .. }, _) in paths {
        for traffic in backend.protocol.traffic(backend.port) {
            for client in &firewall.clients {
                by_range.insert(Rule::new(traffic.clone(), client), Purpose::Client);
                by_range.extend(Rule::path_mtu_for(client).map(|rule| (rule, Purpose::PathMtu)));
            }
            by_group.extend(
                group
                    .iter()
                    .map(|group| (Rule::new(traffic.clone(), group), Purpose::Client)),
            );
        }
    }
    for (NetworkListener { backend, .. }, chosen) in paths {
        let was_asked_for = backend.attributes.contains_key(PRESERVE_CLIENT_IP);
        let check = Traffic::Tcp(backend.health_check.port.unwrap_or(backend.port));
        // Without their own addresses, clients arrive from the load balancer's subnets.
        let hidden = chosen
            .attributes
            .get(PRESERVE_CLIENT_IP)
            .is_some_and(|value| value == "false");
        if hidden && !was_asked_for && groups.is_empty() && firewall.is_restricted(dual_stack) {
            builder.warn(
                SpecField::TargetGroupAttributes,
                format!(
                    "with {PRESERVE_CLIENT_IP}=false the nodes cannot tell clients apart, so \
                     source ranges have no effect; turn it on"
                ),
            );
        }
        let translated =
            (hidden || dual_stack) && (!groups.is_empty() || !firewall.is_restricted(dual_stack));
        for range in &own_ranges {
            let admitted =
                |port| by_range.contains_key(&Rule::new(Traffic::Tcp(port), &Peer::anywhere_v4()));
            let covered = matches!(check, Traffic::Tcp(port) if admitted(port));
            let traffic =
                (translated && !admitted(backend.port)).then_some(Traffic::Tcp(backend.port));
            // Since 1.25 cloud-provider-aws leaves out the health rules that a client rule covers.
            let purpose = if covered && builder.adopted() {
                Purpose::CoveredHealth
            } else {
                Purpose::Health
            };
            for (traffic, purpose) in [(check.clone(), purpose)]
                .into_iter()
                .chain(traffic.map(|traffic| (traffic, Purpose::Health)))
            {
                by_range
                    .entry(Rule::new(traffic, &Peer::Cidr(*range)))
                    .or_insert(purpose);
            }
        }
        if let Some(group) = &group {
            by_group
                .entry(Rule::new(check, group))
                .or_insert(Purpose::Health);
        }
    }
    // A group that the Service names knows nothing of its source ranges, so the nodes enforce those.
    let needs_ranges = !firewall.given.is_empty() && firewall.is_restricted(false);
    let is_guarded =
        builder.context.settings.guardrails.limit_clients() && !firewall.given.is_empty();
    if group.is_some() && keeps_ranges && builder.context.settings.node_rules {
        builder.keeps_old_access(
            "opens its node ports to address ranges, so clients can go round it",
            "opens them only to its security group, and keeps the load balancer",
        );
    }
    let choices = match group {
        None => vec![by_range],
        Some(_) if keeps_ranges && needs_ranges => vec![by_range],
        Some(_) if keeps_ranges && !is_guarded => vec![by_range, by_group],
        Some(_) => vec![by_group],
    };
    choices
        .into_iter()
        .map(|needs| needs.into_iter().collect())
        .collect()
}
