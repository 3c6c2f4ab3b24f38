//! Plans that change a load balancer's targets and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use super::{Context, Plan, Stage, as_found, restrictions};
use crate::base::Millis;
use crate::base::settings::Settings;
use crate::cloud::ec2::Groups;
use crate::cloud::rules::Peer;
use crate::cloud::target::{BackendPool, PoolState};
use crate::input::service::Service;
use crate::model::managed::Loss;
use crate::model::targets::Selector;
use crate::plan::blocker::Blocker;
use crate::plan::neighbours::Neighbours;
use crate::plan::node_rules;
use crate::plan::nodes::ResolvedNodes;
use crate::plan::record::{BalancerRecord, Other};
use crate::plan::targets::{self, Caution, TargetPlan};

/// All that a change of targets depends on, besides the load balancer's record.
#[derive(Clone, Copy, Debug)]
pub struct Retargeting<'a> {
    pub settings: &'a Settings,
    pub pools: &'a BTreeMap<BackendPool, PoolState>,
    pub nodes: &'a ResolvedNodes<'a>,
    /// Needed only if some instance has several.
    pub groups: &'a Groups,
    /// Needed only for a pool that others share.
    pub neighbours: &'a Neighbours,
    pub now: Millis,
}

impl Retargeting<'_> {
    /// Gives each pool the members that it should have, and has the node rules follow.
    pub fn plan(self, memory: &BalancerRecord) -> Plan {
        let mut plan = self.plan_one(memory);
        if let Some(other) = &memory.other {
            let mut second = self.plan_one(&other.memory);
            for (next, memory) in plan.memory.each().into_iter().zip(second.memory.each()) {
                next.other = Some(Other::new(other.kind(), other.progress, memory.clone()).into());
            }
            plan.absorb(second);
        }
        plan
    }

    fn plan_one(self, memory: &BalancerRecord) -> Plan {
        let Self {
            settings, nodes, ..
        } = self;
        let Some(targets) = &memory.targets else {
            return Plan::idle(memory);
        };
        let mut pools = self.pools.clone();
        pools.retain(|pool, _| targets.pools.contains(pool));
        for (pool, state) in &mut pools {
            if let Some(port) = pool.shared_port() {
                *state = self.neighbours.own_instances(
                    (port, true),
                    std::mem::take(state),
                    Some(&targets.selector),
                    nodes,
                );
            }
        }
        let caution = Caution::new(settings, nodes, memory, memory.protected, self.now);
        let TargetPlan { membership, steps } = targets::plan(nodes, targets, &pools, &[], caution);
        let (mut next, mut shrinks) = (memory.clone(), false);
        membership.note_waits(&mut next, memory);
        let hosts = membership.hosts.clone();
        let mut plan = Plan::default().with_membership(membership);
        for step in steps.into_values() {
            plan.writes.push(Stage::Backends, step);
        }
        if let Some(ingress) = &mut next.node_ingress {
            let (mut groups, unclear) =
                node_rules::groups_of(&hosts, self.groups, &settings.cluster);
            let spared = node_rules::spare_control_plane(settings, nodes, &mut groups, |group| {
                ingress.groups.contains(group)
            });
            // In a shared pool, an instance that has lost the cluster's tag serves on unseen.
            let is_unknown = |blocker: &Blocker| matches!(blocker, Blocker::InstanceUnknown { .. });
            let may_have_others =
                memory.bound_group.is_some() && plan.waits.blockers.iter().any(is_unknown);
            ingress.partial = !nodes.known.is_whole() || unclear.is_some() || may_have_others;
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
        nodes,
        now,
        ..
    } = context;
    let Some(found) = context.found() else {
        return Plan::idle(&without_balancer(context));
    };
    let mut memory = context.memory.clone();
    memory.protected = context.owner.is_protected(settings);
    memory
        .awaiting_approval
        .retain(|loss, _| *loss == Loss::Targets);
    // Following would take another cluster's targets out.
    let is_shared = context
        .subject
        .service()
        .is_some_and(Service::may_share_targets);
    let mut plan = if is_shared && !memory.follows_targets() {
        Plan::idle(&memory)
    } else {
        let pools = &as_found::take_on(context, found, selector, &mut memory);
        if let (Some(ingress), Some(clients)) = (&mut memory.node_ingress, clients) {
            restrictions::narrow_node_rules(context, ingress, clients);
        }
        let groups = &context.vpc.groups;
        Retargeting {
            settings,
            pools,
            nodes,
            groups,
            neighbours: &Neighbours::default(),
            now,
        }
        .plan(&memory)
    };
    if let Some(clients) = clients {
        restrictions::narrow_group(context, clients, &mut plan);
    }
    plan.at(Some(found.hostname()))
}

/// The record of a load balancer that was not found. One that has only lost a tag still serves, so it
/// keeps its node rules, and goes on counting as a load balancer.
fn without_balancer(context: Context<'_>) -> BalancerRecord {
    let mut memory = context.memory.clone().dormant();
    (memory.targets, memory.pods, memory.handover_since) = (None, None, None);
    memory.awaiting_approval.clear();
    let is_untagged = context.name_conflict().is_some() && !context.has_passed_name_on();
    memory.origin.take_if(|_| !is_untagged);
    memory
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, known_nodes, service};

    #[test]
    fn a_load_balancer_that_never_had_a_usable_spec_still_follows_the_nodes() {
        let mut story = Story::serving(service(&[]));
        story.aws.pass_checks();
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
