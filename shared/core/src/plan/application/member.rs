//! One member's own plan: its target groups, their targets and node rules, and what it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::balancer::Shared;
use super::context::{Context, Pace, lent_name};
use super::inspection;
use super::roll::{Applicant, Roll, Standing};
use super::target_groups::{self, Groups, Kept};
use crate::base::SECOND;
use crate::base::digest::Digest;
use crate::base::ids::GroupId;
use crate::base::message::{Message, listed, timestamp};
use crate::cloud::action::Action;
use crate::cloud::application::DELETION_PROTECTION;
use crate::cloud::network::{self, Protocol};
use crate::cloud::rules::Peer;
use crate::cloud::target::BackendPool;
use crate::event::report::Followed;
use crate::input::endpoints::ObjectRef;
use crate::input::ingress::Ingress;
use crate::model::application::{Member, Share};
use crate::model::managed::{Loss, Origin};
use crate::model::node_ingress::NodeIngress;
use crate::model::pods::{Admission, PodGroup, PodGroups};
use crate::model::targets::{Selector, Targets};
use crate::plan::balancer::{Plan, Retargeting, Verdict};
use crate::plan::blocker::Blocker;
use crate::plan::neighbours::Neighbours;
use crate::plan::record::BalancerRecord;
use crate::plan::routes;

const OUTDATED: &str = "its rules stay as they were last accepted, and cannot follow what has changed in its Services since; until it is accepted again, requests may not reach their pods";

/// The pods that the relay is to send for an Ingress whose record is `memory`, once it has had this plan.
pub fn followed(ingress: &Ingress, memory: &BalancerRecord, plan: &Plan) -> Option<Vec<Followed>> {
    let mut families = BTreeMap::<_, BTreeSet<_>>::new();
    for group in [memory, &plan.memory.settled]
        .into_iter()
        .flat_map(|memory| &memory.pods)
        .flat_map(|pods| &pods.groups)
    {
        families
            .entry(group.service.clone().unwrap_or_default())
            .or_default()
            .insert(group.family());
    }
    let followed = |(name, families)| Followed {
        service: ObjectRef {
            namespace: ingress.metadata.namespace.clone(),
            name,
            ..ObjectRef::default()
        },
        families,
    };
    (memory.is_engaged() || !plan.waits_on(&Blocker::Members))
        .then(|| families.into_iter().map(followed).collect())
}

/// Of all that the member learns from the others.
pub(super) fn told(context: Context<'_>, shared: &Shared, applicant: &Applicant<'_>) -> Digest {
    let hostname = context.balancer().map(|found| &found.hostname);
    Digest::of(&(
        hostname,
        &shared.way_in,
        &shared.subnets,
        &shared.messages,
        warnings(shared, applicant),
    ))
}

fn warnings(shared: &Shared, applicant: &Applicant<'_>) -> Vec<Message> {
    let all = shared
        .in_force
        .messages
        .get(&applicant.source)
        .into_iter()
        .flatten();
    all.filter(|message| !message.is_error()).cloned().collect()
}

/// `has_moved` says whether the shared plan has got as far as moving traffic.
pub(super) fn plan(
    context: Context<'_>,
    roll: &Roll<'_>,
    shared: &Shared,
    applicant: &Applicant<'_>,
    has_moved: bool,
) -> (Verdict, Plan) {
    let (entry, memory) = (applicant.entry, &applicant.entry.state.memory);
    if applicant.standing == Standing::Superseded {
        return superseded(context, applicant);
    }
    let takes_latest =
        has_moved && shared.in_force.has_latest_of(applicant) && shared.name.is_some();
    let has_left = applicant.standing == Standing::Leaving && has_moved;
    let serving = if takes_latest {
        applicant.latest.as_ref()
    } else {
        applicant.accepted.as_ref().filter(|_| !has_left)
    };
    let coming = applicant.latest.as_ref().filter(|_| !takes_latest);
    if serving.is_none()
        && coming.is_none()
        && !has_left
        && !(applicant.standing == Standing::Staying && is_only_prepared(context, memory))
    {
        return conclude(context, shared, applicant, frozen(context, roll, applicant));
    }

    let groups = target_groups::plan(context, roll, applicant, serving, coming);
    let mut record = record(context, shared, applicant, (serving, coming), &groups);
    record.accepted = if takes_latest {
        Some(Arc::new(
            entry
                .refreshed()
                .filter(|_| applicant.is_refused)
                .unwrap_or_else(|| entry.ingress.clone())
                .into(),
        ))
    } else {
        memory.accepted.clone().filter(|_| !has_left)
    };
    record.leaving_since = has_left.then(|| memory.leaving_since.unwrap_or(context.now));
    // Nothing else would come back for a load balancer that was begun for it alone.
    let is_turning_away = applicant.is_turning_away(context);
    let is_clearing = is_turning_away && shared.name.is_none() && !shared.writes.is_empty();
    let is_over = serving.is_none() && coming.is_none() && groups.kept.is_empty() && !is_clearing;
    let mut plan = if is_over {
        end(shared, applicant, record)
    } else {
        follow(context, applicant, record, &groups)
    };
    if let Some(member) = serving.or(coming) {
        inspection::describe(
            context,
            applicant,
            member,
            (&shared.in_force.application, &groups),
            &mut plan.status,
        );
    }
    plan.status.hostname = context
        .balancer()
        .filter(|_| serving.is_some())
        .map(|found| found.hostname.clone());

    let turning =
        is_turning_away.then(|| "it is leaving the load balancer that it first asked for".into());
    if let Some(waiting) =
        turning.or_else(|| waiting(context, shared, &groups, (serving, coming), has_left))
    {
        plan.waits.blockers.push(Blocker::TargetGroup);
        let since = memory
            .share
            .as_ref()
            .and_then(|share| share.waiting_since)
            .unwrap_or(context.now);
        plan.memory
            .each()
            .into_iter()
            .flat_map(|next| &mut next.share)
            .for_each(|share| share.waiting_since = Some(since));
        plan.look_again(Some(context.next_look(since)));
        plan.status.messages.push(Message::info(waiting));
    }
    let drains = groups.left.values().map(|left| {
        left.until
            .clamp(context.now + SECOND, context.now + 30 * SECOND)
    });
    plan.look_again(drains.min());
    plan.writes.append(groups.writes);
    let (verdict, plan) = conclude(context, shared, applicant, plan);
    (
        if has_left && is_over {
            Verdict::Removed
        } else {
            verdict
        },
        plan,
    )
}

/// Whether all that it has is target groups that no rule has ever named.
fn is_only_prepared(context: Context<'_>, memory: &BalancerRecord) -> bool {
    memory.is_engaged()
        && memory
            .target_groups
            .iter()
            .filter_map(|name| context.named_group(name))
            .all(|group| group.balancers.is_empty())
}

/// Why it cannot be called ready, or gone.
fn waiting(
    context: Context<'_>,
    shared: &Shared,
    groups: &Groups<'_>,
    (serving, coming): (Option<&Member>, Option<&Member>),
    has_left: bool,
) -> Option<String> {
    let unused = Vec::from_iter(
        groups
            .kept
            .iter()
            .filter(|kept| kept.backend.is_some() && !kept.is_used && !kept.is_ready)
            .map(|kept| &kept.group.name),
    );
    let is_begun = context.balancer().is_none() && shared.name.is_some();
    match groups.left.values().map(|left| left.until).max() {
        _ if context.pace == Pace::Rehearsal => None,
        Some(0) if has_left => Some("its rules are being removed".into()),
        Some(until) if has_left => Some(format!(
            "its rules are gone, and its target groups finish their requests until {}",
            timestamp(until)
        )),
        _ if is_begun && !has_left => Some("its rules wait for the new load balancer".into()),
        _ if coming.is_some()
            && unused.is_empty()
            && context
                .balancer()
                .is_some_and(|found| found.is_provisioning()) =>
        {
            Some("its rules wait for the new load balancer".into())
        }
        _ if !unused.is_empty() => Some(format!(
            "its new rules wait for {} to have targets",
            listed(unused)
        )),
        _ if groups
            .kept
            .iter()
            .any(|kept| kept.backend.is_some() && !kept.is_used)
            && serving.is_some()
            && coming.is_none() =>
        {
            Some("its rules are being put back".into())
        }
        _ if shared.is_unfinished => {
            Some("its load balancer's security groups are being changed".into())
        }
        _ => (coming.is_some() && coming != serving)
            .then(|| "its new rules wait for those of other members".into()),
    }
}

/// Adds the verdict, and all that is to be said.
fn conclude(
    context: Context<'_>,
    shared: &Shared,
    applicant: &Applicant<'_>,
    mut plan: Plan,
) -> (Verdict, Plan) {
    let memory = &applicant.entry.state.memory;
    plan.status.messages.extend(
        [
            applicant.messages.clone(),
            warnings(shared, applicant),
            shared.messages.clone(),
        ]
        .concat(),
    );
    let last = applicant
        .entry
        .state
        .spec
        .report
        .as_ref()
        .and_then(|report| report.hostname.as_ref());
    if let Some((old, new)) = last
        .zip(plan.status.hostname.as_ref())
        .filter(|(old, new)| old != new)
    {
        plan.status.messages.push(Message::warning(
            "",
            format!(
                "{old} was gone, so it was made again as {new}; update whatever names the old one"
            ),
        ));
    }
    match applicant.standing {
        Standing::AwaitingApproval => {
            let since = memory
                .awaiting_approval
                .get(&Loss::Rules)
                .copied()
                .flatten();
            plan.memory
                .each()
                .into_iter()
                .for_each(|next| _ = next.awaiting_approval.insert(Loss::Rules, since));
            plan.waits.blockers.push(Blocker::Protection(Loss::Rules));
            (Verdict::Refused, plan.saying([Loss::Rules.warning()]))
        }
        Standing::Locked => {
            let text = format!(
                "it is the last on a load balancer that has deletion protection; to let that go, set {DELETION_PROTECTION}=false in load-balancer-attributes"
            );
            (Verdict::Refused, plan.saying([Message::error("", text)]))
        }
        Standing::Staying if applicant.is_refused && !applicant.is_turning_away(context) => {
            let is_outdated = applicant.latest.is_none()
                && applicant.entry.refreshed().is_some_and(|refreshed| {
                    refreshed.member().ok().map(|(member, _)| member) != applicant.accepted
                });
            let note = applicant.accepted.as_ref().map(|_| match is_outdated {
    true => Message::warning("", OUTDATED),
    false => Message::info("its rules stay as they were last accepted, and their targets still follow the cluster"),
});
            let rejected = memory
                .share
                .as_ref()
                .and_then(|share| share.rejected.clone())
                .filter(|(_, message)| applicant.messages.contains(message));
            plan.memory
                .each()
                .into_iter()
                .flat_map(|next| &mut next.share)
                .for_each(|share| share.rejected.clone_from(&rejected));
            (Verdict::Refused, plan.saying(note))
        }
        Standing::Staying | Standing::Leaving | Standing::Superseded => {
            // An approval holds until the removal is through, however often that has to be tried.
            let approved = memory
                .awaiting_approval
                .get(&Loss::Rules)
                .copied()
                .filter(|_| {
                    plan.memory.settled.accepted.is_some()
                        && (applicant.entry.is_removal
                            || (applicant.edit().is_some()
                                && plan.memory.settled.accepted == memory.accepted))
                });
            plan.memory.each().into_iter().for_each(|next| {
                next.awaiting_approval
                    .extend(approved.map(|since| (Loss::Rules, since)))
            });
            if applicant.standing == Standing::Leaving
                && plan.memory.settled.leaving_since.is_none()
            {
                plan.waits.blockers.push(Blocker::TargetGroup);
                plan.look_again(Some(context.now + SECOND));
            }
            (Verdict::Accepted, plan)
        }
    }
}

/// No version of it can be followed. Whatever it has in AWS stays as it is.
fn frozen(context: Context<'_>, roll: &Roll<'_>, applicant: &Applicant<'_>) -> Plan {
    let mut plan = Plan::idle(&applicant.entry.state.memory);
    let is_its_own = |group: &&_| {
        roll.owner_of(context, group)
            .is_some_and(|owner| owner.source == applicant.source)
    };
    if context
        .own_target_groups()
        .filter(is_its_own)
        .any(|group| context.is_in_use(group))
        && !applicant.entry.state.memory.follows_targets()
    {
        plan.waits.blockers.push(Blocker::Members);
        plan.status.messages.push(Message::warning("", "its rules and targets stay as they were found, and do not follow the cluster until this is put right"));
    }
    plan
}

fn superseded(context: Context<'_>, applicant: &Applicant<'_>) -> (Verdict, Plan) {
    // Its node rules stay for as long as its successor has declared none. See `undeclared.rs`.
    let record = BalancerRecord {
        share: Some(Share::of(context.stack.clone())),
        ..BalancerRecord::default()
    };
    if applicant.entry.is_removal {
        return (Verdict::Removed, Plan::idle(&record));
    }
    (
        Verdict::Refused,
        Plan::idle(&record).saying([Message::error(
            "",
            "a later Ingress of the same name has taken over its rules",
        )]),
    )
}

/// The record of a member that keeps these groups, but for the spec that it goes by.
fn record(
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
            told: Some(told(context, shared, applicant)),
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
fn follow(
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

/// It has nothing left, or will have once these writes are through.
fn end(shared: &Shared, applicant: &Applicant<'_>, mut record: BalancerRecord) -> Plan {
    let mut plan = Plan::default();
    // The other controller's rules for the load balancer's own group would keep that from being deleted.
    if let (Some(ingress), None) = (&mut record.node_ingress, &shared.name) {
        (ingress.folds, ingress.sources) = (false, record.own_group.iter().cloned().collect());
    }
    let (share, leaving_since) = (
        record.share.clone().filter(|_| applicant.entry.is_removal),
        record.leaving_since,
    );
    plan.memory.lead_to(record, &applicant.entry.state.memory);
    plan.memory.opening = BalancerRecord {
        targets: None,
        pods: None,
        ..plan.memory.opening
    };
    // The names stay, so that a second look finds whatever a lagging read hid from this one.
    let target_groups = plan.memory.closing.target_groups.clone();
    plan.memory.settled = BalancerRecord {
        share,
        leaving_since,
        target_groups,
        ..BalancerRecord::default()
    };
    plan
}
