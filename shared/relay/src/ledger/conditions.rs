//! The conditions that the relay keeps on a Service or a binding.

use std::collections::BTreeMap;

use elbow_core::base::message::Severity;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::model::health::Flow;

/// Whether AWS matches the latest spec, and whether traffic flows.
pub const APPLIED: &str = "LoadBalancerApplied";
pub const HEALTHY: &str = "LoadBalancerHealthy";
pub const CONDITIONS: [&str; 2] = [APPLIED, HEALTHY];

const NOT_KNOWN: &str = "NotKnownYet";

/// By their types.
pub type Conditions = BTreeMap<&'static str, Condition>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    /// Absent if it is not known.
    pub status: Option<bool>,
    pub reason: String,
    pub message: String,
    /// Kubernetes does not give every kind of object a generation.
    pub observed_generation: Option<i64>,
}

/// Those that a result has something to say about, or has outdated.
pub(super) fn of(report: &Report, shows_health: bool, generation: Option<i64>) -> Conditions {
    let condition = |(status, reason, message): (_, &str, String)| Condition {
        status,
        reason: reason.into(),
        message,
        observed_generation: generation,
    };
    // A load balancer that has been made again has no reading yet.
    let is_outdated = report.outcome == Outcome::Ready && shows_health;
    let unread =
        || is_outdated.then(|| (None, NOT_KNOWN, "its health has not been read yet".into()));
    let known = [
        (APPLIED, applied(report)),
        (HEALTHY, healthy(report).or_else(unread)),
    ]
    .into_iter();
    known
        .filter_map(|(kind, said)| Some((kind, condition(said?))))
        .collect()
}

fn applied(report: &Report) -> Option<(Option<bool>, &'static str, String)> {
    let gravest = report
        .messages
        .first()
        .filter(|message| message.severity != Severity::Info);
    let step = report.replacement.as_ref().map(|step| step.message.clone());
    let why = gravest
        .map(|message| format!("{:.1000}", message.to_string()))
        .or(step);
    let why = why.unwrap_or_else(|| "elbow is at work on the latest version".into());

    Some(match report.outcome {
        Outcome::Ready if report.is_about_binding() => {
            (Some(true), "Applied", "elbow keeps its targets".into())
        }
        Outcome::Ready => (Some(true), "Applied", "AWS matches the Service".into()),
        Outcome::Refused => (Some(false), "Refused", why),
        Outcome::Failed => (Some(false), "Failed", why),
        Outcome::Waiting => (None, "Waiting", why),
        Outcome::Planned => (None, "Observing", "the stack is in observe mode".into()),
        Outcome::Deleted | Outcome::Ignored => return None,
    })
}

fn healthy(report: &Report) -> Option<(Option<bool>, &'static str, String)> {
    let health = report.health.as_ref()?;
    let (status, reason) = match health.state {
        Flow::Healthy => (Some(true), "TargetsHealthy"),
        Flow::Unhealthy => (Some(false), "NoHealthyTarget"),
        Flow::Unknown => (None, NOT_KNOWN),
    };
    Some((status, reason, health.message.clone()))
}
