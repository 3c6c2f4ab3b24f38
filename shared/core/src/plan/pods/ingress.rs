//! The node rules that a load balancer's pods need.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use super::whereabouts::Place;
use super::{Context, Pool};
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::cloud::rules::Rule;
use crate::model::binding::{self, opens_the_nodes};
use crate::model::node_ingress::{NodeIngress, Purpose};
use crate::model::pods::{Admission, PodGroup, PodGroups};
use crate::plan::node_rules;

/// Rules outlast the pods: they stay while targets drain, and while a Service has no pod at all.
pub(super) fn needs(
    context: Context<'_>,
    balancer: &PodGroups,
    pools: &[Pool<'_>],
    reaches_api_server: &mut bool,
) -> (NodeIngress, Vec<Message>) {
    let settings = context.settings;
    let mut ingresses = context.memory.ingresses.iter();
    let earlier = ingresses.find(|ingress| ingress.balancer == balancer.balancer);
    let (mut needs, mut groups, mut unclear) = (BTreeMap::new(), BTreeSet::new(), BTreeSet::new());
    for pool in pools {
        let targets = pool.wanted.iter().chain(pool.found.keys());
        for port in BTreeSet::from_iter(targets.map(SocketAddr::port)) {
            needs.extend(
                pool.pod_group
                    .admissions()
                    .flat_map(|admission| admission.needs(port)),
            );
        }
        for target in &pool.wanted {
            let is_seen =
                |place: &Place<'_>| place.instance.is_some() || !context.whereabouts.is_partial;
            let Some(place) = context.place(target.ip()).filter(is_seen) else {
                continue;
            };
            match node_rules::group_for_rules(place.groups, context.groups, &settings.cluster) {
                Some(group) => groups.extend([group.clone()]),
                None => unclear.extend([target.ip()]),
            }
        }
    }

    let is_in_flux = |pool: &Pool<'_>| {
        let is_known = |target: &SocketAddr| {
            let host = || context.place(target.ip())?.instance;
            pool.wanted.contains(target) && host().is_some()
        };
        pool.wanted.is_empty() || !pool.found.keys().all(is_known)
    };
    let is_unseen = pools.len() < balancer.groups.len();
    let is_unsure = is_unseen || pools.iter().any(is_in_flux);
    // Targets that it was found with may be in security groups that nothing has recorded.
    let has_targets = is_unseen || pools.iter().any(|pool| !pool.found.is_empty());
    let is_unrecorded =
        has_targets && earlier.is_none_or(|earlier| earlier.partial || earlier.dormant);
    let mut wanted = pools.iter().flat_map(|pool| &pool.wanted);
    let has_no_group = !unclear.is_empty()
        || context.whereabouts.is_partial
        || wanted.any(|target| context.place(target.ip()).is_none());
    let partial = has_no_group || (is_unsure && is_unrecorded);
    if let Some(earlier) = earlier.filter(|_| is_unsure) {
        groups.extend(earlier.groups.iter().cloned());
    }
    // The ports of draining targets are among the needs already. To keep more would add up every port
    // that the pods have ever had.
    if let Some(earlier) = earlier.filter(|_| is_unseen || needs.is_empty()) {
        let admissions = || balancer.groups.iter().flat_map(PodGroup::admissions);

        needs.extend(
            earlier
                .needs
                .iter()
                .filter(|(rule, _)| admissions().any(|one| one.could_need(rule)))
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
    if let Some(guest) = &balancer.guest {
        for pool in pools {
            let Admission {
                openings,
                check_port,
                ..
            } = &pool.pod_group.admission;
            for port in BTreeSet::from_iter(pool.wanted.iter().map(SocketAddr::port)) {
                if let Some(warning) = binding::gap(openings, guest.protocol, port, *check_port) {
                    needs.extend(binding::kept_needs(earlier, openings, port));
                    warnings.push(warning);
                }
            }
        }

        let mut hosts = pools
            .iter()
            .flat_map(|pool| &pool.wanted)
            .filter_map(|target| context.place(target.ip())?.instance);
        // While it is unsure, it keeps the groups of pods that have gone.
        *reaches_api_server = hosts.any(|host| context.known.is_control_plane(host))
            || (is_unsure && context.memory.reaches_api_server);
        warnings.extend(spare_the_nodes(*reaches_api_server, &mut needs));
    }
    warnings.extend(keep_to_node_ports(settings, earlier, &mut needs));
    let mut ingress = NodeIngress {
        balancer: balancer.balancer.clone(),
        needs: needs.into_iter().collect(),
        groups,
        partial,
        // A binding is given only the ports that are its own.
        folds: balancer.guest.is_none(),
        inherits: balancer.adopted,
        ..NodeIngress::default()
    };
    ingress.keep_inheritance(earlier);
    (ingress, warnings)
}

/// Pods share their security group with their node, so a rule that names no group opens the node too.
/// This takes out each new one that is outside the guardrail.
fn keep_to_node_ports(
    settings: &Settings,
    earlier: Option<&NodeIngress>,
    needs: &mut BTreeMap<Rule, Purpose>,
) -> Option<Message> {
    let range = settings.guardrails.node_ports?;
    let is_barred = |rule: &Rule, _: &mut Purpose| {
        let mut old = earlier.into_iter().flat_map(|earlier| &earlier.needs);
        let ports = rule.traffic.as_range();
        let is_outside = ports.is_some_and(|(_, port, _)| !range.contains(port));
        rule.source_group().is_none() && is_outside && old.all(|(need, _)| need != rule)
    };
    let barred = Vec::from_iter(needs.extract_if(.., is_barred).map(|(rule, _)| rule));
    let text = format!(
        "elbow does not write the rules {}, which would open the nodes outside the stack's \
         NodePortRange; have the traffic come from a load balancer that has security groups",
        listed(&barred)
    );
    (!barred.is_empty()).then(|| Message::warning("", text))
}

/// Whoever writes a binding chooses its pods' port, and its sources too. The group's owner chooses the check's.
fn spare_the_nodes(has_api_server: bool, needs: &mut BTreeMap<Rule, Purpose>) -> Option<Message> {
    let is_barred = |rule: &Rule, purpose: &mut Purpose| {
        *purpose == Purpose::Client
            && rule
                .traffic
                .as_range()
                .is_some_and(|(_, port, _)| opens_the_nodes(port, has_api_server))
    };
    let barred = Vec::from_iter(needs.extract_if(.., is_barred).map(|(rule, _)| rule));
    let text = format!(
        "elbow does not write the rules {}, because the nodes themselves may listen on that port; give the pods another port, or write the rule where the target group is made",
        listed(&barred)
    );
    (!barred.is_empty()).then(|| Message::warning("spec.networking", text))
}
