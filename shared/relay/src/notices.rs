//! Turns results into Kubernetes Events, under cloud-provider-aws's reasons where it has one.

use std::collections::HashMap;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

use elbow_core::base::digest::Digest;
use elbow_core::base::ids::Uid;
use elbow_core::base::message::listed;
use elbow_core::base::message::{Message, Severity};
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::model::health::Flow;

/// The API server keeps an Event for an hour. A warning that still holds is repeated before then.
const REPEAT_AFTER: Duration = Duration::from_secs(45 * 60);

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Notice {
    pub warning: bool,
    pub reason: &'static str,
    pub text: String,
}

impl Notice {
    fn normal(reason: &'static str, text: impl Into<String>) -> Self {
        Self {
            warning: false,
            reason,
            text: text.into(),
        }
    }

    fn warning(reason: &'static str, text: impl Into<String>) -> Self {
        Self {
            warning: true,
            ..Self::normal(reason, text)
        }
    }

    pub fn started(deleting: bool) -> Self {
        if deleting {
            Self::normal("DeletingLoadBalancer", "Deleting load balancer")
        } else {
            Self::normal("EnsuringLoadBalancer", "Ensuring load balancer")
        }
    }

    pub fn unanswered() -> Self {
        let text = "elbow has not answered; check the relay's log, its bus and status queue \
                    settings, and `elbow status`";
        Self::warning("NoResult", text)
    }

    pub fn without_slices() -> Self {
        let text = "the Service has no EndpointSlice, so no pod can become a target; give it a selector, or use instance targets";
        Self::warning("LoadBalancerWarning", text)
    }

    pub fn unwritable(reason: &str) -> Self {
        let text =
            format!("elbow's relay may not write to this object, and keeps trying: {reason:.800}");
        Self::warning("WriteDenied", text)
    }

    pub fn update_denied(reason: &str) -> Self {
        let text = format!(
            "an update to this Service was denied, so elbow set its finalizer through the status. \
             Your own edits may be denied too: {reason:.800}"
        );
        Self::warning("UpdateDenied", text)
    }

    /// For a Service that has been told that it is unhealthy.
    pub fn recovery(report: &Report) -> Option<Self> {
        let health = report.health.as_ref()?;
        (health.state == Flow::Healthy)
            .then(|| Self::normal("HealthyLoadBalancer", &health.message))
    }

    /// For the Lease: no relay could say so at the time.
    pub fn relay_was_down(leader: &str, since: &str) -> Self {
        let text = format!(
            "the leader {leader} stopped at {since}, and changes in the cluster have not reached AWS since; another replica leads now"
        );
        Self::warning("RelayWasDown", text)
    }

    pub fn relay_cut_off() -> Self {
        let text = "AWS keeps refusing the relay's calls, so changes in the cluster are not reaching it; check the relay's credentials and policy";
        Self::warning("RelayCutOff", text)
    }

    fn of_drift(message: &Message) -> Self {
        match message.severity {
            Severity::Warning => Self::warning("ChangedOutsideElbow", &message.text),
            Severity::Info => Self::normal("DriftRepaired", &message.text),
            Severity::Error => Self::warning("RepairContested", &message.text),
        }
    }

    pub fn of(report: &Report, deleting: bool) -> Vec<Self> {
        let waiting = report.outcome == Outcome::Waiting;
        let of_balancer = |failed| (failed, "LoadBalancerWarning", "WaitingForLoadBalancer");
        let (failed, warned, waits) = match report.kind {
            Kind::Binding | Kind::Pods if report.is_about_binding() => {
                ("BindingFailed", "BindingWarning", "WaitingForTargets")
            }
            Kind::Ingress | Kind::Pods if report.is_about_ingress() => {
                let failed = if report.outcome == Outcome::Refused {
                    "FailedBuildModel"
                } else {
                    "FailedDeployModel"
                };
                of_balancer(failed)
            }
            Kind::Service if deleting => of_balancer("DeleteLoadBalancerFailed"),
            Kind::Service | Kind::Binding | Kind::Ingress | Kind::Pods => {
                of_balancer("SyncLoadBalancerFailed")
            }
            Kind::Route => ("FailedToCreateRoute", "RouteWarning", "WaitingForRoute"),
            Kind::Drift => return report.messages.iter().map(Self::of_drift).collect(),
            Kind::Node | Kind::Snapshot | Kind::Digest | Kind::ApiLoadBalancer => {
                return Vec::new();
            }
        };
        let headline = match (report.kind, report.outcome, &report.hostname) {
            (Kind::Service, Outcome::Ready, Some(hostname)) => Some(Self::normal(
                "EnsuredLoadBalancer",
                format!("Ensured load balancer {hostname}"),
            )),
            (Kind::Ingress, Outcome::Ready, Some(hostname)) => Some(Self::normal(
                "SuccessfullyReconciled",
                format!("Its rules are on {hostname}"),
            )),
            (Kind::Ingress, Outcome::Deleted, _) => {
                Some(Self::normal("LeftLoadBalancer", "Left its load balancer"))
            }
            (Kind::Binding, Outcome::Ready, _) => Some(Self::normal(
                "Bound",
                format!("Keeping its targets in {}", listed(&report.target_groups)),
            )),
            (Kind::Binding, Outcome::Deleted, _) => {
                Some(Self::normal("Unbound", "Left the target group"))
            }
            (Kind::Service, Outcome::Deleted, _) => {
                Some(Self::normal("DeletedLoadBalancer", "Deleted load balancer"))
            }
            _ => None,
        };
        let detail = |message: &Message| match message.severity {
            Severity::Error => Self::warning(failed, message.to_string()),
            Severity::Warning if waiting => Self::warning(waits, message.to_string()),
            Severity::Warning => Self::warning(warned, message.to_string()),
            Severity::Info => Self::normal("Note", message.to_string()),
        };
        let illness = (report.health.as_ref())
            .filter(|health| health.state == Flow::Unhealthy)
            .map(|health| Self::warning("UnhealthyLoadBalancer", &health.message));
        let step = (report.replacement.as_ref())
            .map(|step| Self::normal("ReplacingLoadBalancer", &step.message));
        headline
            .into_iter()
            .chain(step)
            .chain(illness)
            .chain(report.messages.iter().map(detail))
            .collect()
    }
}

/// What each object was last told, so that listings and sweeps do not say it all again.
#[derive(Debug, Default)]
pub struct EventCache {
    results: HashMap<Uid, (Digest, Instant)>,
    denials: HashMap<Uid, Instant>,
    /// The latest few of those that are said only once.
    said_once: HashMap<Uid, VecDeque<Digest>>,
}

impl EventCache {
    /// The warning for a denied write, unless the object has one that is still shown.
    pub fn denial(&mut self, uid: &Uid, reason: &str, now: Instant) -> Option<Notice> {
        let last = self.denials.get(uid);
        if last.is_some_and(|&time| now < time + REPEAT_AFTER) {
            return None;
        }
        self.denials.insert(uid.clone(), now);
        Some(Notice::unwritable(reason))
    }

    /// Those of the notices that are news. An `edit` makes everything news again.
    pub fn filter(
        &mut self,
        uid: &Uid,
        edit: &Digest,
        mut notices: Vec<Notice>,
        now: Instant,
    ) -> Vec<Notice> {
        let digest = Digest::of(&(edit, &notices));
        match self.results.get(uid) {
            Some((told, time)) if *told == digest && now < *time + REPEAT_AFTER => {
                return Vec::new();
            }
            Some((told, _)) if *told == digest => notices.retain(|notice| notice.warning),
            _ => {}
        }
        self.results.insert(uid.clone(), (digest, now));
        notices
    }

    /// Whether a notice that tells of one event is not a mere copy.
    pub fn is_first(&mut self, uid: &Uid, notice: &Notice) -> bool {
        const REMEMBERED: usize = 4;
        let (said, digest) = (
            self.said_once.entry(uid.clone()).or_default(),
            Digest::of(notice),
        );
        if said.contains(&digest) {
            return false;
        }
        said.push_front(digest);
        said.truncate(REMEMBERED);
        true
    }

    pub fn retain(&mut self, exists: impl Fn(&Uid) -> bool) {
        self.results.retain(|uid, _| exists(uid));
        self.denials.retain(|uid, _| exists(uid));
        self.said_once.retain(|uid, _| exists(uid));
    }
}
