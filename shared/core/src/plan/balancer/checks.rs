//! Refuses a plan that would leave a load balancer with a health check that no node can pass.

use super::builder::PlanBuilder;
use super::inspection;
use crate::cloud::observed::Found;
use crate::model::balancer::{CheckOf, Class, LoadBalancer, SpecField};

/// Judges the load balancer `as_built`. One that has such a check already is only reported: a
/// network load balancer then sends traffic to every node, and so may well be serving.
pub(super) fn judge(builder: &mut PlanBuilder<'_>, as_built: &Class, found: Option<Found<'_>>) {
    let (desired, accepted) = (builder.desired, builder.accepted);
    let live = found.map(|found| inspection::class(builder.context, found));
    let fails = |spec: &LoadBalancer, class, check: CheckOf| {
        spec.backends.failing_checks(class).contains_key(&check)
    };
    for (check, text) in desired.backends.failing_checks(as_built) {
        let is_old = match live
            .as_ref()
            .filter(|live| desired.backends.has_check(live, check))
        {
            // The accepted spec knows the ports that an edit has just changed.
            Some(live) => accepted
                .into_iter()
                .chain([desired])
                .any(|spec| fails(spec, live, check)),
            // What was deleted by hand comes back as it was.
            None => accepted.is_some_and(|spec| fails(spec, &spec.class, check)),
        };
        if !is_old {
            builder.refuse(SpecField::HealthCheck, text);
            continue;
        }
        let (finding, fix) = text.rsplit_once("; ").unwrap_or((&text, ""));
        builder.keeps_old_default(format!("has no healthy target: {finding}"), fix);
        builder.warn(SpecField::HealthCheck, text);
    }
}
