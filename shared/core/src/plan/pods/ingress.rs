//! The node rules that a load balancer's pods need.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::{Context, Pool};
use crate::base::message::{Message, listed};
use crate::cloud::rules::Rule;
use crate::model::node_ingress::NodeIngress;
use crate::model::pods::Bindings;
use crate::plan::node_rules;

/// Rules outlast the pods: they stay while targets drain, and while a Service has no pod at all.
pub(super) fn needs(
    context: Context<'_>,
    balancer: &Bindings,
    pools: &[Pool<'_>],
) -> (NodeIngress, Vec<Message>) {
    let Context {
        settings,
        memory,
        groups: all,
        ..
    } = context;
    let earlier = memory
        .ingresses
        .iter()
        .find(|ingress| ingress.balancer == balancer.balancer);
    let (mut needs, mut groups, mut unclear) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for pool in pools {
        let ports: BTreeSet<_> = pool
            .wanted
            .iter()
            .chain(pool.found.keys())
            .map(|target| target.port())
            .collect();
        needs.extend(
            ports
                .into_iter()
                .flat_map(|port| pool.binding.admission.needs(port)),
        );
        for target in &pool.wanted {
            let Some(place) = context.place(target.ip()) else {
                continue;
            };
            match node_rules::group_for_rules(place.groups, all, &settings.cluster) {
                Some(group) => groups.extend([group.clone()]),
                None => unclear.extend([target.ip()]),
            }
        }
    }

    let is_in_flux = |pool: &Pool<'_>| {
        let is_known = |target: &SocketAddr| {
            pool.wanted.contains(target)
                && context
                    .place(target.ip())
                    .is_some_and(|place| place.instance.is_some())
        };
        pool.wanted.is_empty() || !pool.found.keys().all(is_known)
    };
    if let Some(earlier) = earlier.filter(|_| pools.iter().any(is_in_flux)) {
        groups.extend(earlier.groups.iter().cloned());
        let is_still_a_source = |peer| {
            pools
                .iter()
                .any(|pool| pool.binding.admission.checks_from.contains(peer))
        };
        needs.extend(
            earlier
                .needs
                .iter()
                .filter(|(rule, _)| is_still_a_source(&rule.peer))
                .cloned(),
        );
    }
    let mut warnings = Vec::new();
    if !unclear.is_empty() && !needs.is_empty() {
        let [key, _] = settings.cluster.tag_keys();
        let text = format!(
            "no rule admits traffic to {}: tag one of the security groups of each pod's node or network interface with {key}",
            listed(unclear)
        );
        warnings.push(Message::warning("", text));
    }
    // Pods share their security group with their node, so a rule that names no group opens the node too.
    if let Some(range) = settings.guardrails.node_ports {
        let is_old = |rule: &Rule| {
            earlier.is_some_and(|earlier| earlier.needs.iter().any(|(need, _)| need == rule))
        };
        let is_outside = |rule: &Rule| {
            rule.traffic
                .as_range()
                .is_some_and(|(_, port, _)| !range.contains(port))
        };
        let barred: Vec<_> = needs
            .extract_if(.., |rule, _| {
                rule.source_group().is_none() && is_outside(rule) && !is_old(rule)
            })
            .map(|(rule, _)| rule)
            .collect();
        if !barred.is_empty() {
            let text = format!(
                "elbow does not write the rules {}, which would open the nodes outside the stack's NodePortRange; use a load balancer that has security groups",
                listed(barred)
            );
            warnings.push(Message::warning("", text));
        }
    }
    let ingress = NodeIngress {
        balancer: balancer.balancer.clone(),
        needs: needs.into_iter().collect(),
        groups,
        folds: true,
        inherits: balancer.adopted,
        ..NodeIngress::default()
    };
    (ingress, warnings)
}
