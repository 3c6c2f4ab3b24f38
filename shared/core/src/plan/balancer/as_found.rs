//! Works out from a live load balancer alone what it takes to keep it serving.
//!
//! That is all there is to go by when its object has never been accepted for it: at an adoption whose
//! spec is refused, or for the old load balancer of a replacement after the table is lost.

use std::collections::{BTreeMap, BTreeSet};

use super::security_groups::shared_source;
use super::{Context, classic, v2};
use crate::cloud::network::{self, ObservedListener, TargetGroup};
use crate::cloud::observed::Found;
use crate::cloud::rules::{Peer, Rule, Traffic};
use crate::cloud::target::{BackendPool, PoolState};
use crate::model::managed::Origin;
use crate::model::node_ingress::{NodeIngress, Purpose, described};
use crate::model::pods::{Admission, PodGroup, PodGroups};
use crate::model::targets::{Selector, Targets};
use crate::plan::record::BalancerRecord;
use crate::plan::routes;

/// Has the `memory` describe the load balancer as it is now. Returns the pools that hold nodes.
pub(super) fn take_on(
    context: Context<'_>,
    found: Found<'_>,
    selector: &Selector,
    memory: &mut BalancerRecord,
) -> BTreeMap<BackendPool, PoolState> {
    let targets = targets(context, found, selector);
    memory
        .target_groups
        .extend(groups(context, found).map(|group| group.name.clone()));
    memory.pods = pods(context, found, &targets);
    let has_only_pods = memory.pods.is_some() && targets.pools.is_empty();
    memory.targets = (!has_only_pods).then_some(targets);
    let declared = memory.node_ingress.as_ref();
    if declared.is_none_or(|ingress| ingress.dormant)
        && context.settings.node_rules
        && context.behaviour().declares_node_rules
    {
        memory.node_ingress = Some(node_ingress(context, found).after(declared));
    }
    pools(context, found)
}

/// Its own target groups.
pub(super) fn groups<'a>(
    context: Context<'a>,
    found: Found<'a>,
) -> impl Iterator<Item = &'a TargetGroup> {
    context.observed.target_groups.iter().filter(move |group| {
        found
            .v2()
            .is_some_and(|found| group.balancers.contains(&found.arn))
            && context.ownership.of_part(&group.tags)
    })
}

fn pools(context: Context<'_>, found: Found<'_>) -> BTreeMap<BackendPool, PoolState> {
    let classic = found
        .classic()
        .map(|found| (BackendPool::Classic(found.name.clone()), found.pool()));
    let of_nodes = groups(context, found).filter(|group| !group.kind.is_ip);
    let groups = of_nodes.map(|group| (BackendPool::Group(group.arn.clone()), group.pool()));
    groups.chain(classic).collect()
}

/// It goes on with the selector that it has had, if it has had one.
pub(super) fn targets(context: Context<'_>, found: Found<'_>, selector: &Selector) -> Targets {
    let ((capacity, zone_capacity), drain_seconds) = match found {
        Found::Classic(found) => (
            classic::capacity(context.settings),
            found.attributes.drain_seconds(),
        ),
        Found::V2(live) => {
            let drains =
                groups(context, found).map(|group| network::drain_seconds(&group.attributes));
            let count = groups(context, found).count();
            (
                v2::capacity(context.settings, count, &live.attributes),
                drains.max().unwrap_or(0),
            )
        }
    };
    let earlier = context.memory.targets.as_ref();
    Targets {
        selector: earlier
            .map_or(selector, |targets| &targets.selector)
            .clone(),
        pools: pools(context, found).into_keys().collect(),
        capacity,
        zone_capacity,
        zones: context
            .subnets_of(found)
            .map(|subnet| subnet.zone.clone())
            .collect(),
        drain_seconds,
        adopted: context.memory.origin != Some(Origin::Created),
    }
}

/// Each listener that forwards to pods gets those of the Service's port with its number.
pub(super) fn pods(context: Context<'_>, found: Found<'_>, limits: &Targets) -> Option<PodGroups> {
    let service = context.subject.service()?;
    let source = BTreeSet::from_iter(shared_source(context, found));
    let bind = |listener: &ObservedListener| {
        let group = groups(context, found)
            .find(|group| group.kind.is_ip && listener.target_group.as_ref() == Some(&group.arn))?;
        let mut earlier = context.memory.pods.iter().flat_map(|pods| &pods.groups);
        let blank = PodGroup {
            group: group.arn.clone(),
            name: group.name.clone(),
            port: Some(group.port),
            is_v6: group.kind.is_v6,
            preserves_clients: network::is_on(&group.attributes, network::PRESERVE_CLIENT_IP),
            admission: Admission {
                openings: BTreeSet::new(),
                protocol: group.protocol,
                check_port: group.health_check.port,
                traffic_from: source.clone(),
                checks_from: source.clone(),
            },
            ..PodGroup::default()
        };
        let pod_group = earlier
            .find(|pod_group| pod_group.group == group.arn)
            .cloned()
            .unwrap_or(blank);
        Some(PodGroup {
            port_name: service.port_name(listener.port).or(pod_group.port_name),
            is_idle: false,
            ..pod_group
        })
    };
    let groups = Vec::from_iter(found.v2()?.listeners.iter().filter_map(bind));
    let (unrouted_tables, lacks_routes) =
        routes::without_pod_routes(context.settings, context.vpc, context.subnets_of(found));
    (!groups.is_empty()).then(|| PodGroups {
        guest: None,
        unrouted_tables,
        lacks_routes,
        balancer: found.name().into(),
        groups,
        capacity: limits.capacity,
        zone_capacity: limits.zone_capacity,
        drain_seconds: limits.drain_seconds,
        adopted: limits.adopted,
    })
}

/// The node rules that it has now, so that new node groups get the same.
fn node_ingress(context: Context<'_>, found: Found<'_>) -> NodeIngress {
    let mut needs = BTreeMap::new();
    let all = context.vpc.groups.values();
    let node_groups = all.filter(|group| context.settings.cluster.is_on(&group.tags));
    let classic = found.classic();
    // A Classic and a network load balancer of one Service have the same name.
    let could_be_its = |rule: &Rule| {
        rule.source_group()
            .map_or(classic.is_none(), |source| found.groups().contains(source))
    };
    for (rule, description) in node_groups.flat_map(|group| &group.ingress) {
        let from_its_group = |source| classic.is_some_and(|found| found.groups.contains(source));
        match (described(rule, description), &rule.peer) {
            (Some((balancer, purpose)), peer) if balancer == found.name() && could_be_its(rule) => {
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
    let source = shared_source(context, found);
    if let Some(source) = &source {
        for group in groups(context, found).filter(|group| !group.kind.is_ip) {
            let check = group.health_check.port.map(Traffic::Tcp);
            let traffic = group.protocol.traffic(group.port).chain(check);
            needs.extend(traffic.map(|traffic| (Rule::new(traffic, source), Purpose::Client)));
        }
    }
    // `moving` keeps every rule: without a spec, none can be called dead.
    NodeIngress {
        balancer: found.name().into(),
        needs: needs.into_iter().collect(),
        moving: true,
        folds: source.is_some(),
        inherits: source.is_some(),
        ..NodeIngress::default()
    }
}
