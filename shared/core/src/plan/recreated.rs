//! External load balancers are tagged with their Service's name, and not its UID. So a Service that
//! is made again, or restored from a backup, takes over what its namesake had.
//!
//! The earlier one must then keep its hands off, above all when it is deleted.

use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::event::Fact;
use crate::input::service::{Claim, Service};
use crate::model::convention::Convention;
use crate::model::desired::DesiredState;
use crate::model::managed::ManagedState;
use crate::plan::balancer::{Context, Moment, Plan, Verdict};

/// Whether a later Service of the same name has the external load balancer now.
pub fn is_succeeded(service: &Service, recorded: &[Fact<Service>], settings: &Settings) -> bool {
    let uid = &service.metadata.uid;
    let is_own = |fact: &&Fact<Service>| fact.object.metadata.uid == *uid;
    let Some(own) = recorded.iter().find(is_own) else {
        return false;
    };
    let is_going = own.deleted || own.object.metadata.deletion_timestamp.is_some();
    recorded.iter().any(|fact| {
        let other = &fact.object;
        other.metadata.name == service.metadata.name
            && other.metadata.namespace == service.metadata.namespace
            && other.metadata.uid != *uid
            && !fact.deleted
            && other.is_external()
            && other.claim(settings.remit()) == Claim::Ours
            && (is_going || fact.version > own.version)
    })
}

/// Plans for a Service that has been succeeded. Nothing external is its own any more.
pub fn plan(
    service: &Service,
    desired: &DesiredState,
    context: Context<'_>,
    moment: Moment<'_>,
) -> (Verdict, Plan) {
    if service.is_external() && matches!(desired, DesiredState::Ensure { .. }) {
        let text = "a later Service of the same name has taken over the load balancer";
        let plan = Plan::default().saying([Message::error("", text)]);
        return (Verdict::Refused, plan);
    }
    let blank = ManagedState::default();
    let mut context = context;
    context.ownership.with_external = false;
    if context.memory.follows(Convention::Controller) {
        context.memory = &blank;
    }
    desired.plan(context, moment)
}
