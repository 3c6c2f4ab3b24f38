//! Plans that change a load balancer's targets and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use super::existing::{Existing, existing};
use super::stages::{Plan, Stage};
use super::{Context, restrictions};
use crate::base::settings::Settings;
use crate::cloud::ec2::Groups;
use crate::cloud::network;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::cloud::target::{BackendPool, InstanceIds};
use crate::model::managed::{Loss, ManagedState, Origin, Other};
use crate::model::node_ingress::{NodeIngress, Purpose, described};
use crate::model::owner::Owner;
use crate::model::targets::{Selector, Targets};
use crate::plan::node_rules;
use crate::plan::nodes::ResolvedNodes;
use crate::plan::targets::{self, Caution, TargetPlan};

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
        for (next, memory) in plan.memories().into_iter().zip(second.memories()) {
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
    let current = &current;
    let TargetPlan { membership, steps } = targets::plan(
        nodes,
        targets,
        current,
        &InstanceIds::new(),
        Caution::new(settings, nodes, memory, memory.protected),
    );
    let (mut next, mut shrinks) = (memory.clone(), false);
    membership.note_waits(&mut next, memory);
    let hosts = membership.hosts.clone();
    let mut plan = Plan::default().with_membership(membership);
    for step in steps.into_values() {
        plan.push(Stage::Backends, step);
    }

    if let Some(ingress) = &mut next.node_ingress {
        let (mut groups, unclear) = node_rules::groups_of(&hosts, groups, &settings.cluster);
        let spared = node_rules::spare_control_plane(settings, nodes, &mut groups, |group| {
            ingress.groups.contains(group)
        });
        ingress.partial = !nodes.known.is_whole() || unclear.is_some();
        plan.target_messages
            .extend(unclear.into_iter().chain(spared));
        shrinks = !ingress.groups.is_subset(&groups);
        ingress.groups = groups;
    }
    plan.remember(next, memory);
    if let Some(ingress) = &mut plan.opening.node_ingress {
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
    let Context {
        settings,
        owner,
        memory,
        observed,
        vpc,
        nodes,
    } = context;
    let all = existing(context).unwrap_or_default();
    let Some(found) = all.first() else {
        return Plan::idle(&ManagedState {
            targets: None,
            pods: None,
            awaiting_approval: BTreeMap::new(),
            ..memory.clone()
        });
    };
    // What refuses an external Service may be that its targets are shared with another cluster.
    if memory.naming.is_external && memory.targets.is_none() {
        let mut memory = memory.clone();
        memory.awaiting_approval.clear();
        memory.protected = owner.is_protected(settings);
        let mut plan = Plan {
            hostname: Some(found.hostname.into()),
            ..Plan::idle(&memory)
        };
        if let Some(clients) = clients {
            restrictions::narrow_group(context, clients, &mut plan);
        }
        return plan;
    }
    let attached = |group: &&network::TargetGroup| {
        found
            .network
            .is_some_and(|found| group.balancers.contains(&found.arn))
            && context.ownership().of_part(&group.tags)
            && !group.kind.is_ip
    };
    let groups: Vec<_> = observed.target_groups.iter().filter(attached).collect();
    let current: BTreeMap<_, _> = (groups
        .iter()
        .map(|group| (BackendPool::Group(group.arn.clone()), group.members.clone())))
    .chain(found.classic.map(|found| {
        (
            BackendPool::Classic(found.name.clone()),
            found.members.clone(),
        )
    }))
    .collect();
    let in_subnet = |id| {
        found
            .classic
            .is_some_and(|found| found.subnets.contains(id))
            || found
                .network
                .is_some_and(|found| found.subnets.contains_key(id))
    };
    let (capacity, zone_capacity) = match found.network {
        Some(found) => super::network::capacity(settings, groups.len(), &found.attributes),
        None => super::classic::capacity(settings),
    };
    let mut memory = memory.clone();
    memory.protected = context.owner.is_protected(context.settings);
    memory
        .awaiting_approval
        .retain(|loss, _| *loss == Loss::Targets);
    memory
        .target_groups
        .extend(groups.iter().map(|group| group.name.clone()));
    memory.targets = Some(Targets {
        selector: memory
            .targets
            .map_or_else(|| selector.clone(), |targets| targets.selector),
        pools: current.keys().cloned().collect(),
        capacity,
        zone_capacity,
        zones: vpc
            .subnets
            .iter()
            .filter(|subnet| in_subnet(&subnet.id))
            .map(|subnet| subnet.zone.clone())
            .collect(),
        drain_seconds: match found.classic {
            Some(found) => found.attributes.drain_seconds(),
            None => groups
                .iter()
                .map(|group| network::drain_seconds(&group.attributes))
                .max()
                .unwrap_or(0),
        },
        adopted: memory.origin != Some(Origin::Created),
    });
    let is_undeclared = memory
        .node_ingress
        .as_ref()
        .is_none_or(|ingress| ingress.dormant);
    if is_undeclared && settings.node_rules && *owner != Owner::ApiServer {
        memory.node_ingress =
            Some(node_ingress_as_found(context, found).after(memory.node_ingress.as_ref()));
    }
    if let (Some(ingress), Some(clients)) = (&mut memory.node_ingress, clients) {
        restrictions::narrow_node_rules(context, ingress, clients);
    }
    let mut plan = retarget(settings, &memory, &current, nodes, &vpc.groups);
    if let Some(clients) = clients {
        restrictions::narrow_group(context, clients, &mut plan);
    }
    Plan {
        hostname: Some(found.hostname.into()),
        ..plan
    }
}

/// The node rules that a load balancer has now, so that new node groups get the same.
fn node_ingress_as_found(context: Context<'_>, found: &Existing<'_>) -> NodeIngress {
    let mut needs = BTreeMap::new();
    let node_groups = context
        .vpc
        .groups
        .values()
        .filter(|group| context.settings.cluster.is_on(&group.tags));
    for (rule, description) in node_groups.flat_map(|group| &group.ingress) {
        let from_its_group = |source| {
            found
                .classic
                .is_some_and(|found| found.groups.contains(source))
        };
        match (described(rule, description), &rule.peer) {
            (Some((balancer, purpose)), peer) if balancer == found.name => {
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
        balancer: found.name.into(),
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
