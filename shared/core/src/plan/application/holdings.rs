//! What is remembered of one member's target groups, and how their targets and node rules follow that.

use std::collections::{BTreeMap, BTreeSet};

use super::applicant::Applicant;
use super::balancer::Shared;
use super::context::{Context, Pace, lent_name};
use super::target_groups::{Groups, Kept};
use crate::base::ids::GroupId;
use crate::cloud::action::Action;
use crate::cloud::network::{self, Protocol};
use crate::cloud::rules::Peer;
use crate::cloud::target::BackendPool;
use crate::model::application::{Member, Share};
use crate::model::managed::{Loss, Origin};
use crate::model::node_ingress::NodeIngress;
use crate::model::pods::{Admission, PodGroup, PodGroups};
use crate::model::targets::{Selector, Targets};
use crate::plan::balancer::{Plan, Retargeting};
use crate::plan::neighbours::Neighbours;
use crate::plan::record::BalancerRecord;
use crate::plan::routes;

/// The record of a member that keeps these groups, but for the spec that it goes by.
pub(super) fn record(
    context: Context<'_>,
    shared: &Shared,
    applicant: &Applicant<'_>,
    (serving, coming): (Option<&Member>, Option<&Member>),
    groups: &Groups<'_>,
) -> BalancerRecord {
    let (settings, memory) = (context.settings, &applicant.entry.state.memory);
    let is_live = groups
        .kept
        .iter()
        .any(|kept| context.is_in_use(&kept.group));
    let origin = memory.origin.unwrap_or(if is_live {
        Origin::Adopted
    } else {
        Origin::Created
    });
    let versions = || serving.into_iter().chain(coming);
    let way_in = shared
        .way_in
        .clone()
        .filter(|id| !id.is_pending() || context.pace == Pace::Rehearsal);
    let (of_pods, of_nodes): (Vec<_>, Vec<_>) =
        groups.kept.iter().partition(|kept| kept.group.kind.is_ip);
    let admission =
        |kept: &Kept<'_>| admission(kept, way_in.as_ref().filter(|_| settings.node_rules));
    let subnets = || {
        context
            .vpc
            .subnets
            .iter()
            .filter(|subnet| shared.subnets.contains(&subnet.id))
    };
    let (adopted, capacity) = (origin == Origin::Adopted, settings.quotas.targets_per_group);
    let drain_seconds = |all: &[&Kept<'_>]| {
        all.iter()
            .map(|kept| network::drain_seconds(&kept.group.attributes))
            .max()
            .unwrap_or(0)
    };

    let selectors = versions()
        .flat_map(|member| &member.backends)
        .filter(|backend| !backend.kind.is_ip)
        .map(|backend| &backend.selector);
    let targets = Targets {
        selector: selectors
            .chain(memory.targets.as_ref().map(|targets| &targets.selector))
            .next()
            .cloned()
            .unwrap_or(Selector::EVERY_NODE),
        pools: of_nodes
            .iter()
            .map(|kept| BackendPool::Group(kept.group.arn.clone()))
            .collect(),
        capacity,
        zone_capacity: capacity,
        zones: subnets().map(|subnet| subnet.zone.clone()).collect(),
        drain_seconds: drain_seconds(&of_nodes),
        adopted,
    };
    let earlier = |kept: &Kept<'_>| {
        memory
            .pods
            .iter()
            .flat_map(|pods| &pods.groups)
            .find(|group| group.group == kept.group.arn)
            .cloned()
    };
    // A new group gets its pods once it is known where their traffic will come from.
    let is_reachable =
        |kept: &&&Kept<'_>| way_in == shared.way_in || kept.is_used || earlier(kept).is_some();
    let pod_group = |kept: &&Kept<'_>| {
        let wanted = kept.backend.map(|backend| PodGroup {
            group: kept.group.arn.clone(),
            name: kept.group.name.clone(),
            service: Some(backend.key.service.clone()),
            port_name: Some(backend.port_name.clone()),
            port: Some(backend.group_port()),
            is_v6: backend.kind.is_v6,
            ..PodGroup::default()
        });
        Some(PodGroup {
            is_idle: kept.backend.is_none(),
            admission: admission(kept),
            former_admissions: Vec::new(),
            ..wanted.or_else(|| earlier(kept))?
        })
    };
    let (unrouted_tables, lacks_routes) =
        routes::without_pod_routes(settings, context.vpc, subnets());
    let balancer = applicant.entry.ingress.title();
    let pods = PodGroups {
        balancer: balancer.clone(),
        groups: of_pods
            .iter()
            .filter(is_reachable)
            .filter_map(pod_group)
            .collect(),
        capacity,
        zone_capacity: capacity,
        drain_seconds: drain_seconds(&of_pods),
        adopted,
        unrouted_tables,
        lacks_routes,
        guest: None,
    };

    let target_groups = BTreeSet::from_iter(groups.kept.iter().map(|kept| kept.group.name.clone()));
    let lent = versions()
        .flat_map(Member::lent_groups)
        .map(|group| lent_name(group).to_owned());
    let ingress = NodeIngress {
        balancer,
        needs: Vec::from_iter(BTreeMap::from_iter(
            of_nodes
                .iter()
                .flat_map(|kept| admission(kept).needs(kept.group.port)),
        )),
        groups: memory
            .node_ingress
            .iter()
            .filter(|_| !of_nodes.is_empty())
            .flat_map(|earlier| earlier.groups.clone())
            .collect(),
        inheritance: memory
            .node_ingress
            .as_ref()
            .and_then(|earlier| earlier.inheritance.clone()),
        folds: true,
        inherits: adopted,
        target_groups: target_groups.iter().cloned().chain(lent).collect(),
        ..NodeIngress::default()
    };
    let mut awaiting_approval = memory.awaiting_approval.clone();
    awaiting_approval.retain(|loss, _| *loss == Loss::Targets);
    BalancerRecord {
        origin: Some(origin),
        name: shared.name.clone(),
        own_group: context.own_security_group().map(|group| group.id.clone()),
        protected: settings
            .guardrails
            .protected_services
            .cover(&applicant.source.to_string())
            && serving.is_some(),
        tag_keys: versions()
            .flat_map(|member| &member.backends)
            .flat_map(|backend| backend.tags.keys().cloned())
            .collect(),
        target_groups,
        left_groups: groups.left.clone(),
        targets: Some(targets).filter(|targets| !targets.pools.is_empty()),
        pods: Some(pods).filter(|pods| !pods.groups.is_empty()),
        node_ingress: settings.node_rules.then_some(ingress),
        brake_on: memory.brake_on,
        handover_since: memory.handover_since,
        awaiting_approval,
        share: Some(Share {
            way_in,
            told: Some(shared.told(context, &applicant.source)),
            ..Share::of(context.stack.clone())
        }),
        ..BalancerRecord::default()
    }
}

fn admission(kept: &Kept<'_>, way_in: Option<&GroupId>) -> Admission {
    let source = BTreeSet::from_iter(way_in.cloned().map(Peer::Group));
    Admission {
        protocol: Protocol::Tcp,
        check_port: kept.group.health_check.port,
        traffic_from: source.clone(),
        checks_from: source,
        ..Admission::default()
    }
}

/// Has the instances and the node rules follow a `record`.
pub(super) fn follow(
    context: Context<'_>,
    applicant: &Applicant<'_>,
    record: BalancerRecord,
    groups: &Groups<'_>,
) -> Plan {
    let (memory, nodes) = (
        &applicant.entry.state.memory,
        context.nodes_for(applicant.entry),
    );
    let pools = groups
        .kept
        .iter()
        .map(|kept| {
            (
                BackendPool::Group(kept.group.arn.clone()),
                kept.group.pool(),
            )
        })
        .collect();
    let retargeting = Retargeting {
        settings: context.settings,
        pools: &pools,
        nodes,
        groups: &context.vpc.groups,
        neighbours: &Neighbours::default(),
        now: context.now,
    };
    let mut plan = retargeting.plan(&record);
    plan.memory.lead_to(plan.memory.settled.clone(), memory);
    // The rules lead to its groups by now, so those follow the nodes whatever becomes of the rest of this plan.
    if let Some(mut targets) = plan.memory.closing.targets.clone() {
        targets
            .pools
            .retain(|pool| !matches!(pool, BackendPool::Group(arn) if arn.is_pending()));
        plan.memory.opening.targets = Some(targets).filter(|targets| !targets.pools.is_empty());
    }
    let has_fewer_hosts = |ingress: &NodeIngress| {
        memory
            .node_ingress
            .as_ref()
            .is_some_and(|earlier| !earlier.groups.is_subset(&ingress.groups))
    };
    if let Some(ingress) = &mut plan.memory.opening.node_ingress {
        ingress.moving = groups.writes.all().any(Action::changes_check) || has_fewer_hosts(ingress);
    }
    plan
}

/// It has nothing left, or will have once these writes are through. One that `is_keeper` stays tied to the load balancer.
pub(super) fn end(
    shared: &Shared,
    applicant: &Applicant<'_>,
    mut record: BalancerRecord,
    is_keeper: bool,
) -> Plan {
    let mut plan = Plan::default();
    // The other controller's rules for the load balancer's own group would keep that from being deleted.
    if let (Some(ingress), None) = (&mut record.node_ingress, &shared.name) {
        (ingress.folds, ingress.sources) = (false, record.own_group.iter().cloned().collect());
    }
    let (share, leaving_since) = (
        record
            .share
            .clone()
            .filter(|_| applicant.entry.is_removal || is_keeper),
        record.leaving_since,
    );
    let origin = record.origin.filter(|_| is_keeper);
    plan.memory.lead_to(record, &applicant.entry.state.memory);
    plan.memory.opening = BalancerRecord {
        targets: None,
        pods: None,
        ..plan.memory.opening
    };
    // The names stay, so that a second look finds whatever a lagging read hid from this one.
    let target_groups = plan.memory.closing.target_groups.clone();
    plan.memory.settled = BalancerRecord {
        origin,
        share,
        leaving_since,
        target_groups,
        ..BalancerRecord::default()
    };
    plan
}
