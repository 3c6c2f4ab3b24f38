//! A binding whose targets are instances, on its Service's node port.
//!
//! Each port is a pool of its own. One that the binding has left stays until the new one is healthy, or until it
//! fails its own checks.

use std::collections::{BTreeMap, BTreeSet};

use super::Context;
use super::fit::Fit;
use crate::base::{MINUTE, Millis, Port, SECOND};
use crate::cloud::action::Step;
use crate::cloud::network::{self, TargetGroup};
use crate::cloud::target::{BackendPool, Health, InstanceIds, PoolState, Target};
use crate::model::binding;
use crate::model::managed::Origin;
use crate::model::targets::{Selector, Targets};
use crate::plan::balancer::{Plan, Retargeting, Stage};
use crate::plan::record::{BalancerRecord, LeftGroup};
use crate::plan::targets::HANDOVER;

/// Checks take this long to show that a port has stopped answering.
const DYING: Millis = 5 * MINUTE;

pub(super) fn plan(context: Context<'_>, fit: &Fit<'_>, mut record: BalancerRecord) -> Plan {
    let (group, now) = (fit.group, context.now);
    let wanted = fit.port.as_ref().ok().map(|port| port.node_port);
    let has_successor = wanted.is_some_and(|port| {
        has(&context.own(group, port, Some(&fit.selector)), |health| {
            *health == Health::Healthy
        })
    });

    let (mut ports, mut removals, mut look_again_at) = (Vec::from_iter(wanted), Vec::new(), None);
    for port in context
        .ports(group)
        .into_iter()
        .filter(|&port| Some(port) != wanted)
    {
        let own = context.own(group, port, None);
        let until = context
            .memory
            .left_groups
            .get(&port.to_string())
            .map_or(now + HANDOVER, |left| left.until);
        let is_taken = context.binding.taken_node_ports.contains(&port);
        if has_successor
            || is_taken
            || !has(&own, Health::may_serve)
            || (wanted.is_some() && until <= now)
        {
            removals.extend(context.removal(group, port, &own));
            continue;
        }

        // One that is not on record may be a neighbour's, and must not gain targets.
        ports.extend(context.is_on_record(port).then_some(port));
        record
            .left_groups
            .insert(port.to_string(), LeftGroup { port, until });
        look_again_at =
            (wanted.is_some() || now + HANDOVER < until + DYING).then_some(now + 20 * SECOND);
    }

    let pools = BTreeMap::from_iter(
        ports
            .iter()
            .map(|&port| (pool(group, port), state(group, port))),
    );
    let mut plan = follow(context, fit, record, &pools);
    removals
        .into_iter()
        .for_each(|removal| plan.writes.push(Stage::Tidy, removal));
    plan.look_again(look_again_at);
    plan
}

fn follow(
    context: Context<'_>,
    fit: &Fit<'_>,
    mut record: BalancerRecord,
    pools: &BTreeMap<BackendPool, PoolState>,
) -> Plan {
    let Context {
        settings,
        memory,
        nodes,
        neighbours,
        now,
        ..
    } = context;
    let adopted = record.origin == Some(Origin::Adopted);
    record.targets = (!pools.is_empty()).then(|| Targets {
        adopted,
        pools: pools.keys().cloned().collect(),
        ..context.targets(fit.group, &fit.selector)
    });
    (record.brake_on, record.handover_since) = (memory.brake_on, memory.handover_since);
    record
        .awaiting_approval
        .clone_from(&memory.awaiting_approval);
    let (group, port) = (fit.group, fit.port.as_ref().ok().map(|port| port.node_port));
    let gap = port.and_then(|port| {
        binding::gap(&fit.openings, group.protocol, port, group.health_check.port)
    });
    if let Some(ingress) = &mut record.node_ingress {
        let needs = |port| {
            fit.openings
                .iter()
                .flat_map(move |opening| opening.needs(port, fit.group.health_check.port))
        };
        let mut needs = BTreeMap::from_iter(
            pools
                .keys()
                .filter_map(BackendPool::shared_port)
                .flat_map(needs),
        );
        if let Some(port) = port.filter(|_| gap.is_some()) {
            needs.extend(binding::kept_needs(
                memory.node_ingress.as_ref(),
                &fit.openings,
                port,
            ));
        }
        (ingress.needs, ingress.inherits) = (Vec::from_iter(needs), adopted);
        // A new node has to have the rule before it is registered, so the groups are worked out with the targets.
        ingress.groups = memory
            .node_ingress
            .iter()
            .flat_map(|earlier| earlier.groups.clone())
            .collect();
        ingress.inheritance = memory
            .node_ingress
            .as_ref()
            .and_then(|earlier| earlier.inheritance.clone());
    }

    let mut plan = Retargeting {
        settings,
        pools,
        nodes,
        groups: &context.vpc.groups,
        neighbours,
        now,
    }
    .plan(&record);
    plan.memory.lead_to(plan.memory.settled.clone(), memory);
    plan.saying(gap)
}

fn has(pool: &PoolState, is_so: impl Fn(&Health) -> bool) -> bool {
    pool.health.iter().flat_map(BTreeMap::values).any(is_so)
}

pub(super) fn pool(group: &TargetGroup, port: Port) -> BackendPool {
    BackendPool::Shared(group.arn.clone(), port)
}

fn state(group: &TargetGroup, port: Port) -> PoolState {
    pool(group, port).own_part(group.health.clone()).into()
}

impl Context<'_> {
    fn is_on_record(self, port: Port) -> bool {
        let mut pools = self
            .memory
            .targets
            .iter()
            .flat_map(|targets| &targets.pools);
        pools.any(|pool| pool.shared_port() == Some(port))
    }

    /// Every port on which the group has an instance.
    pub(super) fn ports(self, group: &TargetGroup) -> BTreeSet<Port> {
        let port = |target: &Target| match target {
            Target::NodePort(_, port) => Some(*port),
            Target::Instance(_) | Target::Ip { .. } => None,
        };
        group.health.keys().filter_map(port).collect()
    }

    /// The binding's own instances on one port.
    pub(super) fn own(
        self,
        group: &TargetGroup,
        port: Port,
        wanted: Option<&Selector>,
    ) -> PoolState {
        self.neighbours.own_instances(
            (port, self.is_on_record(port) || wanted.is_some()),
            state(group, port),
            wanted,
            self.nodes,
        )
    }

    pub(super) fn removal(self, group: &TargetGroup, port: Port, own: &PoolState) -> Option<Step> {
        self.nodes.retarget(
            &pool(group, port),
            &self.targets(group, &Selector::EVERY_NODE),
            &own.members,
            &InstanceIds::new(),
        )
    }

    /// The group's load balancer is not read, so it is taken to reach every zone.
    fn targets(self, group: &TargetGroup, selector: &Selector) -> Targets {
        let capacity = self.settings.quotas.targets_per_group;
        Targets {
            selector: selector.clone(),
            pools: BTreeSet::new(),
            capacity,
            zone_capacity: capacity,
            zones: self
                .vpc
                .subnets
                .iter()
                .map(|subnet| subnet.zone.clone())
                .collect(),
            drain_seconds: network::drain_seconds(&group.attributes),
            adopted: false,
        }
    }
}
