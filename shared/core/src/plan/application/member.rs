//! One member's own plan: its target groups, their targets and node rules, and what it is told.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::applicant::{Applicant, Standing};
use super::balancer::Shared;
use super::context::{Context, Pace};
use super::roll::Roll;
use super::target_groups::{self, Groups};
use super::{holdings, inspection};
use crate::base::message::{Message, listed, timestamp};
use crate::base::settings::Mode;
use crate::base::{MINUTE, SECOND};
use crate::cloud::application::DELETION_PROTECTION;
use crate::event::report::Followed;
use crate::input::endpoints::ObjectRef;
use crate::input::ingress::Ingress;
use crate::model::application::{Member, Share};
use crate::model::managed::Loss;
use crate::plan::balancer::{Plan, Verdict};
use crate::plan::blocker::Blocker;
use crate::plan::record::BalancerRecord;

const OUTDATED: &str = "its rules stay as they were last accepted, and do not follow all its Services; until its edit is in force, requests may not reach their pods";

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

/// `has_moved` says whether the shared plan has got as far as moving traffic.
pub(super) fn plan(
    context: Context<'_>,
    roll: &Roll<'_>,
    shared: &Shared,
    applicant: &Applicant<'_>,
    has_moved: bool,
) -> (Verdict, Plan) {
    let memory = &applicant.entry.state.memory;
    if applicant.standing == Standing::Superseded {
        return superseded(context, roll, applicant);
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
    let is_keeper = keeps_unused_balancer(context, roll, applicant);
    let has_nothing_live =
        is_keeper || (applicant.standing == Standing::Staying && is_only_prepared(context, memory));
    if serving.is_none() && coming.is_none() && !has_left && !has_nothing_live {
        return conclude(context, shared, applicant, frozen(context, roll, applicant));
    }

    let groups = target_groups::plan(context, roll, applicant, serving, coming);
    let mut record = holdings::record(context, shared, applicant, (serving, coming), &groups);
    record.accepted = if takes_latest {
        Some(Arc::new(applicant.version.clone().into_owned().into()))
    } else {
        memory.accepted.clone().filter(|_| !has_left)
    };
    record.leaving_since = has_left.then(|| memory.leaving_since.unwrap_or(context.now));
    // Nothing else would come back for a load balancer that was begun for it alone.
    let is_turning_away = applicant.is_turning_away(context);
    let is_clearing = is_turning_away && shared.name.is_none() && !shared.writes.is_empty();
    let is_over = serving.is_none() && coming.is_none() && groups.kept.is_empty() && !is_clearing;
    let mut plan = if is_over {
        holdings::end(shared, applicant, record, is_keeper)
    } else {
        holdings::follow(context, applicant, record, &groups)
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
        let lags =
            |accepted: &Ingress| accepted.with_services_of(applicant.entry.ingress).is_some();
        if !applicant.is_refused
            && context.now >= since + MINUTE
            && coming.is_some()
            && applicant.entry.accepted().is_some_and(lags)
        {
            plan.status.messages.push(Message::warning("", OUTDATED));
        }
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

/// Whether a load balancer that serves nobody stays for its sake. If it turns to another, it has to take this one away.
fn keeps_unused_balancer(context: Context<'_>, roll: &Roll<'_>, applicant: &Applicant<'_>) -> bool {
    context.balancer().is_some()
        && applicant.standing == Standing::Staying
        && !applicant.is_turning_away(context)
        && !roll.members().any(Applicant::may_serve)
        && !has_groups_in_use(context, roll, applicant)
}

fn has_groups_in_use(context: Context<'_>, roll: &Roll<'_>, applicant: &Applicant<'_>) -> bool {
    let mut in_use = context
        .own_target_groups()
        .filter(|group| context.is_in_use(group));
    in_use.any(|group| {
        roll.owner_of(context, group)
            .is_some_and(|owner| owner.source == applicant.source)
    })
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
            .then(|| "its new rules wait for the security groups to be ready".into()),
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
            shared.warnings_for(&applicant.source),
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
            for next in plan
                .memory
                .each()
                .into_iter()
                .filter(|next| next.share.is_some() || !applicant.rejected.is_empty())
            {
                let share = next
                    .share
                    .get_or_insert_with(|| Share::of(context.stack.clone()));
                share.rejected.clone_from(&applicant.rejected);
            }
            (Verdict::Refused, plan.saying(meanwhile(context, applicant)))
        }
        Standing::Staying | Standing::Leaving | Standing::Superseded => {
            // An approval holds until the removal is through, however often that has to be tried.
            let approved = memory
                .awaiting_approval
                .get(&Loss::Rules)
                .copied()
                .filter(|_| {
                    let accepted = &plan.memory.settled.accepted;
                    (applicant.entry.is_removal && accepted.is_some())
                        || (applicant.edit().is_some() && *accepted == memory.accepted)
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

/// What a refused member goes by.
fn meanwhile(context: Context<'_>, applicant: &Applicant<'_>) -> Vec<Message> {
    let (version, member) = match (
        &applicant.latest,
        &applicant.accepted,
        applicant.entry.accepted(),
    ) {
        (Some(fallback), ..) => (&*applicant.version, fallback),
        (None, Some(member), Some(version)) => (version, member),
        (None, ..) => return Vec::new(),
    };
    let rules = if version.lags_behind(applicant.entry.ingress) {
        Message::warning("", OUTDATED)
    } else {
        Message::info(
            "its rules stay as they were last accepted, and their targets still follow the cluster",
        )
    };
    let clients = |clients| {
        Message::info(format!(
            "until an edit is accepted, only these may connect: {}",
            listed(clients)
        ))
    };
    let dead_ends = version.dead_ends.iter().map(|(service, port)| {
        Message::warning("", format!("port {port} of the Service {service} is not where it was, so it gets no requests, and a path that has no other Service answers 503"))
    });
    [rules]
        .into_iter()
        .chain(dead_ends)
        .chain(
            member
                .clients
                .as_ref()
                .filter(|_| context.settings.mode == Mode::Enforce)
                .map(clients),
        )
        .collect()
}

/// No version of it can be followed. Whatever it has in AWS stays as it is.
fn frozen(context: Context<'_>, roll: &Roll<'_>, applicant: &Applicant<'_>) -> Plan {
    let memory = &applicant.entry.state.memory;
    let mut plan = Plan::idle(memory);
    if has_groups_in_use(context, roll, applicant) && !memory.follows_targets() {
        plan.waits.blockers.push(Blocker::Members);
        plan.status.messages.push(Message::warning("", "its rules and targets stay as they were found, and do not follow the cluster until this is put right"));
    }
    plan
}

fn superseded(context: Context<'_>, roll: &Roll<'_>, applicant: &Applicant<'_>) -> (Verdict, Plan) {
    let memory = &applicant.entry.state.memory;
    let takes_over = |one: &Applicant<'_>| {
        one.source == applicant.source && (one.latest.is_some() || one.accepted.is_some())
    };
    if memory.is_engaged() && !roll.members().any(takes_over) {
        let mut plan = Plan::idle(memory).saying([Message::info(
            "it keeps its targets until the later Ingress of the same name is accepted",
        )]);
        plan.waits.blockers.push(Blocker::Members);
        return (Verdict::Accepted, plan);
    }

    // Its node rules stay for as long as its successor has declared none. See `undeclared.rs`. Only their names lead
    // that one to the target groups which no rule names.
    let record = BalancerRecord {
        share: Some(Share::of(context.stack.clone())),
        target_groups: memory.target_groups.clone(),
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
