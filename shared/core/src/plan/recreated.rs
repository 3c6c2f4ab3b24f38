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
use crate::model::names::Ownership;
use crate::plan::balancer::{Context, Moment, Plan, Verdict};

/// Whether a later Service of the same name has the external load balancer now.
pub fn is_succeeded(service: &Service, recorded: &[Fact<Service>], settings: &Settings) -> bool {
    let Some(own) = recorded
        .iter()
        .find(|fact| fact.object.metadata.uid == service.metadata.uid)
    else {
        return false;
    };
    recorded.iter().any(
        |Fact {
             version,
             deleted,
             object,
         }| {
            object.metadata.name == service.metadata.name
                && object.metadata.namespace == service.metadata.namespace
                && object.metadata.uid != service.metadata.uid
                && !deleted
                && object.is_external()
                && object.claim(settings.remit()) == Claim::Ours
                && (own.deleted
                    || own.object.metadata.deletion_timestamp.is_some()
                    || *version > own.version)
        },
    )
}

/// Plans for a Service that has been succeeded. Nothing external is its own any more.
pub fn plan(
    service: &Service,
    desired: &DesiredState,
    context: Context<'_>,
    moment: Moment<'_>,
) -> (Verdict, Plan) {
    let blank = ManagedState::default();
    if service.is_external() && matches!(desired, DesiredState::Ensure { .. }) {
        let text = "a later Service of the same name has taken over the load balancer";
        return (
            Verdict::Refused,
            Plan::default().saying([Message::error("", text)]),
        );
    }
    let ownership = Ownership {
        with_external: false,
        ..context.ownership
    };
    let is_taken_over = context.memory.follows(Convention::Controller);
    let memory = if is_taken_over {
        &blank
    } else {
        context.memory
    };
    desired.plan(
        Context {
            ownership,
            memory,
            ..context
        },
        moment,
    )
}
