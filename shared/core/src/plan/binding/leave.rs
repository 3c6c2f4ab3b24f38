//! The end of a binding: its targets leave the group, and its rules go. The group stays.

use super::{Context, accepted, follow, pods};
use crate::base::message::Message;
use crate::base::{MINUTE, Millis, SECOND};
use crate::cloud::network::TargetGroup;
use crate::model::binding::Standing;
use crate::model::binding::consenting;
use crate::model::managed::Loss;
use crate::plan::balancer::{Plan, Stage, Verdict};
use crate::plan::blocker::Blocker;
use crate::plan::record::BalancerRecord;

/// A binding that is renamed is deleted and made at the same moment. Its successor needs far less than this.
const PATIENCE: Millis = 2 * MINUTE;

pub(super) fn plan(context: Context<'_>) -> (Verdict, Plan) {
    let Context { memory, now, .. } = context;
    let binding = accepted(memory).unwrap_or(context.binding);
    let group = binding.parse().0.and_then(|spec| context.find(&spec).ok());
    let Some(group) = group.filter(|group| context.lacking_consent(group).is_none()) else {
        let text = "elbow has left its targets in the target group, which no longer lets the namespace write to it; deregister them by hand";
        let warning =
            (group.is_some() && memory.accepted.is_some()).then(|| Message::warning("", text));
        return (Verdict::Removed, end(context, None).saying(warning));
    };

    let since = memory
        .awaiting_approval
        .get(&Loss::Binding)
        .copied()
        .flatten();
    let is_protected = context.protected_as(binding).is_some() && !group.health.is_empty();
    if is_protected && !context.nodes.known.approves(since) {
        let (_, mut held) = follow(Context { binding, ..context });
        held.memory
            .each()
            .into_iter()
            .for_each(|memory| _ = memory.awaiting_approval.insert(Loss::Binding, since));
        held.waits.blockers.push(Blocker::Protection(Loss::Binding));
        return (Verdict::Refused, held.saying([Loss::Binding.warning()]));
    }

    let waiting_since = memory.leaving_since.unwrap_or(now);
    let is_unsettled = !context.neighbours.are_settled() && now < waiting_since + PATIENCE;
    if is_unsettled
        || context
            .neighbours
            .has_one_let_in(&consenting(&context.settings.cluster, group))
    {
        let mut plan = Plan::idle(&BalancerRecord {
            leaving_since: Some(waiting_since),
            ..memory.clone()
        });
        plan.waits.blockers.push(Blocker::Binding);
        plan.look_again(Some(
            now + (now - waiting_since).clamp(2 * SECOND, 20 * SECOND),
        ));
        return (
            Verdict::Accepted,
            plan.saying([Message::info(
                "its targets stay until elbow knows which of them another binding wants",
            )]),
        );
    }
    (Verdict::Removed, end(context, Some(group)))
}

fn end(context: Context<'_>, group: Option<&TargetGroup>) -> Plan {
    let (earlier, mut plan) = (context.memory, Plan::default());
    let last = BalancerRecord {
        node_ingress: context.settings.node_rules.then(|| context.blank_ingress()),
        ..BalancerRecord::default()
    };
    plan.memory.lead_to(last, earlier);
    plan.memory.settled = BalancerRecord::default();

    // Until its targets are out, it keeps its rules, and an attempt that fails need not wait all over again.
    plan.memory.opening = BalancerRecord {
        pods: None,
        node_ingress: earlier
            .node_ingress
            .clone()
            .or(plan.memory.closing.node_ingress.clone()),
        ..earlier.clone()
    }
    .dormant();
    let Some(group) = group else { return plan };

    if group.kind.is_ip {
        let mut pods = pods::groups(
            context,
            accepted(earlier).unwrap_or(context.binding),
            group,
            Standing::Leaving,
        );
        pods.adopted = earlier.pods.as_ref().is_some_and(|pods| pods.adopted);
        plan.memory.opening.pods = Some(pods);
        // Only the pods' writer knows which of the other controller's rules are the binding's.
        plan.memory
            .opening
            .node_ingress
            .iter_mut()
            .for_each(|ingress| ingress.dormant = false);
    }
    for port in context.ports(group) {
        let removal = context.removal(group, port, &context.own(group, port, None));
        removal
            .into_iter()
            .for_each(|removal| plan.writes.push(Stage::Backends, removal));
    }
    plan
}
