//! Plans that change a load balancer's targets and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use super::stages::Stage;
use super::{Context, restrictions};
use crate::base::settings::Settings;
use crate::cloud::ec2::Groups;
use crate::cloud::network;
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::cloud::target::{BackendPool, InstanceIds};
use crate::model::managed::{Loss, ManagedState, Origin, Other};
use crate::model::node_ingress::{NodeIngress, Purpose, described};
use crate::model::targets::{Selector, Targets};
use crate::plan::balancer::Plan;
use crate::plan::nodes::ResolvedNodes;
use crate::plan::targets::{Caution, TargetPlan};
use crate::plan::{node_rules, targets};

/// Takes each pool from its `current` members to those it should have, and has the node rules
/// follow. `groups` is needed only if some instance has several.
pub fn retarget(
    settings: &Settings,
    memory: &ManagedState,
    current: &BTreeMap<BackendPool, InstanceIds>,
    nodes: &ResolvedNodes<'_>,
    groups: &Groups,
) -> Plan {
    let mut plan = retarget_one(settings, memory, current, nodes, groups);
    if let Some(other) = &memory.other {
        let mut second = retarget_one(settings, &other.memory, current, nodes, groups);
        for (next, memory) in plan.memory.each().into_iter().zip(second.memory.each()) {
            next.other = Some(Box::new(Other {
                memory: memory.clone(),
                ..Other::clone(other)
            }));
        }
        plan.absorb(second);
    }
    plan
}

fn retarget_one(
    settings: &Settings,
    memory: &ManagedState,
    current: &BTreeMap<BackendPool, InstanceIds>,
    nodes: &ResolvedNodes<'_>,
    groups: &Groups,
) -> Plan {
    let Some(targets) = &memory.targets else {
        return Plan::idle(memory);
    };
    let mut current = current.clone();
    current.retain(|pool, _| targets.pools.contains(pool));
    let caution = Caution::new(settings, nodes, memory, memory.protected);
    let TargetPlan { membership, steps } =
        targets::plan(nodes, targets, &current, &InstanceIds::new(), caution);
    let (mut next, mut shrinks) = (memory.clone(), false);
    membership.note_waits(&mut next, memory);
    let hosts = membership.hosts.clone();
    let mut plan = Plan::default().with_membership(membership);
    for step in steps.into_values() {
        plan.writes.push(Stage::Backends, step);
    }

    if let Some(ingress) = &mut next.node_ingress {
        let (mut groups, unclear) = node_rules::groups_of(&hosts, groups, &settings.cluster);
        let spared = node_rules::spare_control_plane(settings, nodes, &mut groups, |group| {
            ingress.groups.contains(group)
        });
        ingress.partial = !nodes.known.is_whole() || unclear.is_some();
        plan.status
            .target_messages
            .extend(unclear.into_iter().chain(spared));
        shrinks = !ingress.groups.is_subset(&groups);
        ingress.groups = groups;
    }
    plan.memory.lead_to(next, memory);
    if let Some(ingress) = &mut plan.memory.opening.node_ingress {
        ingress.partial |= shrinks; // Their rules stay until the instances are out.
    }
    plan
}

/// For a live load balancer without a usable spec: it goes on as it was found, but admits nobody
/// besides the `clients`, if those are known.
pub(super) fn plan(
    context: Context<'_>,
    selector: &Selector,
    clients: Option<&BTreeSet<Peer>>,
) -> Plan {
    let (settings, behaviour) = (context.settings, context.behaviour());
    let mut memory = context.memory.clone();
    let Some(found) = context.found() else {
        (memory.targets, memory.pods) = (None, None);
        memory.awaiting_approval.clear();
        return Plan::idle(&memory);
    };
    memory.protected = context.owner.is_protected(settings);
    let mut plan = if behaviour.may_share_targets && memory.targets.is_none() {
        memory.awaiting_approval.clear();
        Plan::idle(&memory)
    } else {
        memory
            .awaiting_approval
            .retain(|loss, _| *loss == Loss::Targets);
        let current = adopt_targets(context, found, selector, &mut memory);
        let declared = memory.node_ingress.as_ref();
        if declared.is_none_or(|ingress| ingress.dormant)
            && settings.node_rules
            && behaviour.declares_node_rules
        {
            memory.node_ingress = Some(node_ingress_as_found(context, found).after(declared));
        }
        if let (Some(ingress), Some(clients)) = (&mut memory.node_ingress, clients) {
            restrictions::narrow_node_rules(context, ingress, clients);
        }
        let groups = &context.vpc.groups;
        retarget(settings, &memory, &current, context.nodes, groups)
    };
    if let Some(clients) = clients {
        restrictions::narrow_group(context, clients, &mut plan);
    }
    plan.at(Some(found.hostname()))
}

/// Has the `memory` describe the pools that a load balancer has now, and returns their members.
fn adopt_targets(
    context: Context<'_>,
    found: Found<'_>,
    selector: &Selector,
    memory: &mut ManagedState,
) -> BTreeMap<BackendPool, InstanceIds> {
    let mut current = BTreeMap::new();
    let ((capacity, zone_capacity), drain_seconds) = match found {
        Found::Classic(found) => {
            let pool = BackendPool::Classic(found.name.clone());
            current.insert(pool, found.members.clone());
            let capacity = super::classic::capacity(context.settings);
            (capacity, found.attributes.drain_seconds())
        }
        Found::V2(found) => {
            let mut longest_drain = 0;
            for group in &context.observed.target_groups {
                if group.balancers.contains(&found.arn)
                    && context.ownership.of_part(&group.tags)
                    && !group.kind.is_ip
                {
                    current.insert(BackendPool::Group(group.arn.clone()), group.members.clone());
                    memory.target_groups.insert(group.name.clone());
                    longest_drain = longest_drain.max(network::drain_seconds(&group.attributes));
                }
            }
            let capacity = super::v2::capacity(context.settings, current.len(), &found.attributes);
            (capacity, longest_drain)
        }
    };
    let subnets = context.subnets_of(found);
    let earlier = memory.targets.take().map(|targets| targets.selector);
    memory.targets = Some(Targets {
        selector: earlier.unwrap_or_else(|| selector.clone()),
        pools: current.keys().cloned().collect(),
        capacity,
        zone_capacity,
        zones: subnets.map(|subnet| subnet.zone.clone()).collect(),
        drain_seconds,
        adopted: memory.origin != Some(Origin::Created),
    });
    current
}

/// The node rules that a load balancer has now, so that new node groups get the same.
fn node_ingress_as_found(context: Context<'_>, found: Found<'_>) -> NodeIngress {
    let mut needs = BTreeMap::new();
    let groups = context.vpc.groups.values();
    let node_groups = groups.filter(|group| context.settings.cluster.is_on(&group.tags));
    let classic = found.classic();
    for (rule, description) in node_groups.flat_map(|group| &group.ingress) {
        let from_its_group = |source| classic.is_some_and(|found| found.groups.contains(source));
        match (described(rule, description), &rule.peer) {
            (Some((balancer, purpose)), peer) if balancer == found.name() => {
                needs.insert(rule.clone(), purpose);
                let path_mtu = Rule::path_mtu_for(peer)
                    .filter(|_| purpose == Purpose::Client && rule.source_group().is_none());
                needs.extend(path_mtu.map(|rule| (rule, Purpose::PathMtu)));
            }
            (None, Peer::Group(source))
                if rule.traffic == Traffic::All && from_its_group(source) =>
            {
                needs.insert(rule.clone(), Purpose::Classic);
            }
            _ => {}
        }
    }
    // `moving` keeps every rule: without a spec, none can be called dead.
    NodeIngress {
        balancer: found.name().into(),
        needs: needs.into_iter().collect(),
        moving: true,
        ..NodeIngress::default()
    }
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, known_nodes, service};

    #[test]
    fn a_load_balancer_that_never_had_a_usable_spec_still_follows_the_nodes() {
        let mut story = Story::serving(service(&[]));
        story.forget().known = known_nodes(&[1]);
        assert_data_eq!(
            story.apply(service(&[("healthcheck-interval", "often")])),
            str![[r#"
deregister from a1: i-2
Info: the load balancer stays as it was, and still follows the nodes
Error: "often" is not valid; use a whole number from 5 to 300

"#]]
        );
    }
}
