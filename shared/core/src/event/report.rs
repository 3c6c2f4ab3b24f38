//! The `Reconcile Result` event.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::digest::Bucket;
use super::request::Affected;
use super::{Fact, Version};
use crate::base::ids::Uid;
use crate::base::message::Message;
use crate::base::message::Severity;
use crate::base::{Millis, is_default, limits};
use crate::input::binding::NAME_PREFIX;
use crate::input::endpoints::ObjectRef;
use crate::input::ingress;
use crate::input::node::Node;
use crate::input::subject::{API, Key, Subject};
use crate::model::health::HealthSummary;
use crate::model::pods::Family;
use crate::model::replacement;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Service,
    /// A TargetGroupBinding.
    Binding,
    Ingress,
    /// A Node's place among the load balancers' targets.
    Node,
    /// A Node's routes.
    Route,
    Snapshot,
    ApiLoadBalancer,
    /// The pods of a Service or a binding. It only ever answers `Pod Targets Changed`.
    Pods,
    /// It only ever answers `Cluster Digest`.
    Digest,
    /// Someone else has changed a Service's load balancer or a Node's route. It answers no event.
    Drift,
}

/// Pods that the relay is to send, for as long as results ask for them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Followed {
    pub service: ObjectRef,
    pub families: BTreeSet<Family>,
}

impl Followed {
    /// The pods of the Service that a result is about, if any are needed.
    pub fn own_pods(report: &Report, families: BTreeSet<Family>) -> Option<Self> {
        let (namespace, name) = report.name.split_once('/')?;
        let service = ObjectRef {
            uid: report.uid.clone(),
            namespace: namespace.into(),
            name: name.into(),
        };
        (!families.is_empty()).then_some(Self { service, families })
    }
}

/// What stands between some pods and their readiness.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gate {
    /// Absent once they are healthy in every target group that has them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shut: Option<Reason>,
    pub pods: Vec<Uid>,
}

/// The reason and the message of a pod's condition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Reason {
    pub code: String,
    pub message: String,
}

impl Reason {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self {
            code: code.into(),
            message: message.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// AWS matches the object.
    Ready,
    /// Nothing of the object is left in AWS.
    Deleted,
    /// The object asks for something that cannot be done. Trying again would not help.
    Refused,
    /// Not yet. elbow will go on by itself.
    Waiting,
    /// AWS rejected a call. elbow will try again.
    Failed,
    /// The object is no business of elbow's.
    Ignored,
    /// Observe mode: `actions` holds what enforcing would do.
    Planned,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Deleted => "deleted",
            Self::Refused => "refused",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
            Self::Ignored => "ignored",
            Self::Planned => "planned",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub kind: Kind,
    pub uid: Uid,
    /// `namespace/name` for a Service.
    pub name: String,
    /// The version of the object that this answers.
    pub epoch: Millis,
    pub resource_version: String,
    /// Orders the results for one version, which can arrive in any order.
    pub time: Millis,
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub routes: Vec<String>,
    #[serde(default)]
    pub messages: Vec<Message>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub actions: Vec<String>,
    /// At this time the table lacked what only a listing of the cluster can give it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub listing_wanted_at: Option<Millis>,
    /// Whether traffic flows, once that has been read. `ready` says nothing of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<HealthSummary>,
    /// Set while one load balancer is being replaced by another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replacement: Option<replacement::Summary>,
    /// The pods that its load balancers hold. Absent if this result knows nothing of that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follows: Option<Vec<Followed>>,
    /// For a set of pods: some targets stay until others are healthy, so the set is wanted again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_handing_over: bool,
    /// The set has terminating pods, and none of them is a target any more. So their end is no news.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminating_are_out: bool,
    /// For the pods of the set that wait for a readiness gate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gates: Vec<Gate>,
    /// The names of the target groups that hold those pods, and of their binding. For a binding: its target
    /// group, if elbow may fill that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_groups: Vec<String>,
    /// For a snapshot: the listings that follow it may be digests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub takes_digests: bool,
    /// For a digest: the buckets in which the table has something else.
    #[serde(default, skip_serializing_if = "is_default")]
    pub differing: Vec<Bucket>,
}

impl Report {
    pub fn new(
        kind: Kind,
        uid: &Uid,
        name: &str,
        version: Version,
        time: Millis,
        outcome: Outcome,
    ) -> Self {
        Self {
            kind,
            uid: uid.clone(),
            name: name.into(),
            epoch: version.epoch,
            resource_version: version.resource_version.to_string(),
            time,
            outcome,
            hostname: None,
            routes: Vec::new(),
            messages: Vec::new(),
            actions: Vec::new(),
            listing_wanted_at: None,
            health: None,
            replacement: None,
            follows: None,
            is_handing_over: false,
            terminating_are_out: false,
            gates: Vec::new(),
            target_groups: Vec::new(),
            takes_digests: false,
            differing: Vec::new(),
        }
    }

    /// A result for the load balancer of this key.
    pub fn for_key(
        key: &Key,
        name: &str,
        version: Version,
        time: Millis,
        outcome: Outcome,
    ) -> Self {
        match key {
            Key::Api => {
                let uid = Uid::from(API);
                Self::new(Kind::ApiLoadBalancer, &uid, name, version, time, outcome)
            }
            Key::Service(uid) => Self::new(Kind::Service, uid, name, version, time, outcome),
            Key::Binding(uid) => Self::new(Kind::Binding, uid, name, version, time, outcome),
            Key::Ingress(uid) => Self::new(Kind::Ingress, uid, name, version, time, outcome),
        }
    }

    /// A result that answers this version of a Service or a manifest.
    pub fn for_subject(fact: &Fact<Subject>, time: Millis, outcome: Outcome) -> Self {
        let (key, name) = (fact.object.key(), fact.object.name());
        Self::for_key(&key, &name, fact.version, time, outcome)
    }

    pub fn for_node(kind: Kind, fact: &Fact<Node>, time: Millis, outcome: Outcome) -> Self {
        let (uid, name) = (&fact.object.metadata.uid, &fact.object.metadata.name);
        Self::new(kind, uid, name, fact.version, time, outcome)
    }

    pub fn for_snapshot(epoch: Millis, time: Millis, outcome: Outcome) -> Self {
        let version = Version {
            epoch,
            resource_version: 0,
        };
        let uid = Uid::default();
        Self::new(Kind::Snapshot, &uid, "snapshot", version, time, outcome)
    }

    pub fn for_digest(version: Version, time: Millis, outcome: Outcome) -> Self {
        let uid = Uid::default();
        Self::new(Kind::Digest, &uid, "digest", version, time, outcome)
    }

    pub fn of_drift(affected: &Affected, time: Millis, message: Message) -> Self {
        let outcome = match message.severity {
            Severity::Info => Outcome::Ready,
            Severity::Warning | Severity::Error => Outcome::Waiting,
        };
        let (uid, name) = (&affected.uid, &affected.name);
        Self::new(Kind::Drift, uid, name, Version::default(), time, outcome)
            .with_messages(vec![message])
    }

    /// DNS records follow a Service's status, so a half-built load balancer is not shown there. One that
    /// has taken over from another is, even while a further edit waits for that other to go.
    pub fn is_fit_to_announce(&self) -> bool {
        let has_taken_over = |summary: &replacement::Summary| summary.progress.has_clients();
        matches!(self.outcome, Outcome::Ready | Outcome::Refused)
            || (self.outcome == Outcome::Waiting
                && self.replacement.as_ref().is_some_and(has_taken_over))
    }

    pub fn is_about_binding(&self) -> bool {
        self.name
            .strip_prefix(NAME_PREFIX)
            .is_some_and(|rest| rest.contains('/'))
    }

    pub fn is_about_ingress(&self) -> bool {
        self.name
            .strip_prefix(ingress::NAME_PREFIX)
            .is_some_and(|rest| rest.contains('/'))
    }

    pub fn answers(&self, version: Version) -> bool {
        (self.epoch, self.resource_version.parse()) == (version.epoch, Ok(version.resource_version))
    }

    /// Sets the messages, the gravest first, and no more than fit in an event.
    pub fn with_messages(mut self, mut messages: Vec<Message>) -> Self {
        messages.sort();
        messages.dedup();
        if limits::fitting(&messages, limits::MESSAGES) < messages.len() {
            let kept = limits::fitting(&messages, limits::MESSAGES - 1);
            let more = messages.split_off(kept).len();
            messages.push(Message::info(format!(
                "{more} more messages are left out; `elbow check` lists them"
            )));
        }
        self.messages = messages;
        self
    }

    /// Sets the first of the planned actions, as many as fit in an event.
    pub fn with_actions(mut self, mut actions: Vec<String>) -> Self {
        actions.truncate(limits::fitting(&actions, limits::ACTIONS));
        self.actions = actions;
        self
    }
}
