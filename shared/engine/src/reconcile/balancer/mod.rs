//! Takes a batch of load balancers through the loop together, so that they share their reads of AWS
//! and their turns at the node rules.
//!
//! There are two ways in. [`spec`] looks at all of a load balancer, and [`targets`] only at its
//! members. Either takes each key through the same steps: [`Leased`], [`Planned`], [`Applied`] and
//! [`Concluded`]. A key that needs nothing, or whose reads fail, goes straight to the last.

mod bindings;
pub(crate) mod dry_run;
mod due;
mod execute;
mod finish;
mod ingresses;
pub(crate) mod planning;
mod reads;
mod recreated;
pub(crate) mod slots;
pub(crate) mod spec;
mod stacks;
pub(crate) mod targets;

use std::collections::BTreeMap;
use std::sync::Arc;

use elbow_core::event::report::Report;
use elbow_core::input::subject::{Key, Subject};
use elbow_core::plan::balancer::{Plan, Verdict};
use elbow_core::plan::conclusion::SpecLook;

use crate::cloud::Run;
use crate::error::Error;
use crate::runtime::Named;
use crate::store::BalancerLease;

/// How far each key got.
pub(crate) type Progress = BTreeMap<Key, Result<(), Error>>;

/// A key that no other invocation can change.
#[derive(Debug)]
struct Leased {
    key: Key,
    /// The kind of event that brought it here, for the log.
    cause: &'static str,
    /// No traffic depends on its work yet, so that can be put off for the sake of a drain.
    can_wait: bool,
    lease: BalancerLease,
}

/// What a plan can change.
#[derive(Debug)]
enum Scope {
    Spec {
        look: Box<SpecLook>,
        verdict: Verdict,
    },
    Targets,
}

#[derive(Debug)]
struct Planned {
    leased: Leased,
    scope: Scope,
    plan: Plan,
}

/// A plan, and what has come of it.
#[derive(Debug)]
struct Applied {
    leased: Leased,
    scope: Scope,
    plan: Plan,
    run: Run,
    /// What stopped it short.
    error: Option<Error>,
    /// Trouble with the node rules, which does not keep a node from leaving.
    rules_error: Option<Error>,
    /// For each load balancer, the spec to go back to if AWS rejects this one.
    formerly_accepted: Vec<Option<Arc<Subject>>>,
    /// In observe mode, what enforcing would have done.
    would_do: Vec<String>,
}

/// A key whose state is final, and only has to be stored.
#[derive(Debug)]
struct Concluded {
    leased: Leased,
    report: Option<Report>,
    error: Option<Error>,
}

impl From<Planned> for Applied {
    fn from(planned: Planned) -> Self {
        let (leased, state) = (&planned.leased, &planned.leased.lease.state);
        let name = match &planned.scope {
            Scope::Spec { look, .. } => Some(look.fact.object.name()),
            Scope::Targets => state.spec.report.as_ref().map(|report| report.name.clone()),
        };
        let about = Vec::from_iter(name.map(|name| Named::new(&leased.key, name)));

        Self {
            run: Run::for_balancer(&leased.key, leased.cause, state).on_behalf_of(about),
            leased: planned.leased,
            scope: planned.scope,
            plan: planned.plan,
            error: None,
            rules_error: None,
            formerly_accepted: Vec::new(),
            would_do: Vec::new(),
        }
    }
}
