//! `ProtectedServices`: a plan that would end such a load balancer's service waits for a person.

use super::{Context, Verdict, admission, follow};
use crate::base::message::Message;
use crate::model::managed::Loss;
use crate::model::targets::Selector;
use crate::plan::balancer::Plan;
use crate::plan::blocker::Blocker;

/// Passes a plan on, or puts one in its place that only follows the nodes.
pub(super) fn guard(
    context: Context<'_>,
    selector: &Selector,
    (verdict, mut plan): (Verdict, Plan),
) -> (Verdict, Plan) {
    let Some(loss) = loss(context, verdict, &plan) else {
        return (verdict, plan);
    };
    let awaiting = &context.memory.awaiting_approval;
    let since = awaiting.get(&loss).copied().flatten();
    if context.nodes.known.approves(since) {
        // A deletion that fails is tried again. An edit may be another one by then.
        if loss == Loss::Balancer {
            plan.memory.opening.awaiting_approval.insert(loss, since);
        }
        return (verdict, plan);
    }
    let mut held = follow::plan(context, selector, None);
    for memory in held.memory.each() {
        memory.awaiting_approval.insert(loss, since);
    }
    held.waits.blockers.push(Blocker::Protection(loss));
    held.status.messages.push(loss.warning());
    if context
        .subject
        .service()
        .is_some_and(|service| service.metadata.deletion_timestamp.is_some())
    {
        held.status.messages.push(Message::info(
            "if the Service was deleted by mistake, remove its finalizers and apply it again; it then gets this load balancer back",
        ));
    }
    plan.status.messages.retain(|message| message.is_error());
    (Verdict::Refused, held.saying(plan.status.messages))
}

fn loss(context: Context<'_>, verdict: Verdict, plan: &Plan) -> Option<Loss> {
    let found = context
        .found()
        .filter(|_| context.owner.is_protected(context.settings))?;
    if verdict == Verdict::Removed {
        return Some(Loss::Balancer);
    }
    let live = admission::as_found(context, found);
    let wanted = plan.status.exposure.as_ref()?;
    (!live.listeners.is_empty() && live.listeners.is_disjoint(&wanted.listeners))
        .then_some(Loss::Listeners)
}
