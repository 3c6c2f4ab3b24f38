//! A load balancer that elbow has made or adopted, but that the stack no longer serves.

use super::{Context, Plan, Verdict};
use crate::base::message::Message;
use crate::cloud::observed::Found;
use crate::model::desired::DesiredState;

/// The AWS Load Balancer Controller may be back. So elbow writes nothing, and takes away no rule.
pub(super) fn hands_off(desired: &DesiredState, context: Context<'_>) -> Option<(Verdict, Plan)> {
    if context
        .memory
        .naming
        .convention(context.owner)
        .is_served(context.settings)
    {
        return None;
    }
    if let DesiredState::Remove { .. } = desired {
        let text = "elbow has not deleted the load balancer, because the stack's ExternalServices \
                    is false; if no other controller does, delete it by hand";
        let plan = Plan::default().saying([Message::warning("", text)]);
        return Some((Verdict::Removed, plan));
    }
    let text = "elbow no longer keeps this load balancer, because the stack's ExternalServices is \
                false; turn that on again, or run `elbow forget` once another controller has the \
                Service";
    let mut memory = context.memory.clone();
    (memory.targets, memory.pods) = (None, None);
    let mut plan = Plan::idle(&memory.dormant()).at(context.found().map(Found::hostname));
    plan.status.inspection = desired.inspect(context);
    Some((Verdict::Refused, plan.saying([Message::error("", text)])))
}
