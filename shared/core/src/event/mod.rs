//! The events that elbow exchanges.

pub mod component;
pub mod digest;
mod parse;
pub mod report;
pub mod request;
pub mod trail;

use serde::{Deserialize, Serialize};

use self::component::Component;
use self::digest::ClusterDigest;
pub use self::request::ReconcileRequest;
pub use crate::base::function::Function;
use crate::base::ids::{InstanceId, Uid};
use crate::base::message::printable;
use crate::base::{MINUTE, Millis, is_default};
use crate::cloud::ec2::InstanceState;
use crate::cloud::hook::Hook;
use crate::event::request::{Purpose, ROUTES, SNAPSHOT};
use crate::event::trail::ApiCall;
use crate::input::binding::Binding;
use crate::input::endpoints::PodSet;
use crate::input::ingress::Ingress;
use crate::input::kops::Manifest;
use crate::input::node::Node;
use crate::input::service::Service;
use crate::input::subject::{Key, Subject};

/// A `source` and a `detail-type`.
pub type Topic = (&'static str, &'static str);

pub const SERVICE_CHANGED: Topic = ("elbow.relay", "Service Changed");
pub const BINDING_CHANGED: Topic = ("elbow.relay", "Target Group Binding Changed");
pub const INGRESS_CHANGED: Topic = ("elbow.relay", "Ingress Changed");
pub const NODE_CHANGED: Topic = ("elbow.relay", "Node Changed");
pub const ROUTE_NEEDED: Topic = ("elbow.relay", "Route Needed");
pub const PODS_CHANGED: Topic = ("elbow.relay", "Pod Targets Changed");
pub const CLUSTER_SNAPSHOT: Topic = ("elbow.relay", "Cluster Snapshot");
pub const CLUSTER_DIGEST: Topic = ("elbow.relay", "Cluster Digest");
pub const RELAY_HEARTBEAT: Topic = ("elbow.relay", "Relay Heartbeat");
pub const API_CHANGED: Topic = ("elbow.admin", "API Load Balancer Changed");
pub const REMOVAL_APPROVED: Topic = ("elbow.admin", "Removal Approved");
pub const RECONCILE_REQUESTED: Topic = ("elbow", "Reconcile Requested");
pub const WATCH_REQUESTED: Topic = ("elbow", "Watch Requested");
pub const RECONCILE_RESULT: Topic = ("elbow", "Reconcile Result");
pub const INSTANCE_STATE: Topic = ("aws.ec2", "EC2 Instance State-change Notification");
pub const SPOT_WARNING: Topic = ("aws.ec2", "EC2 Spot Instance Interruption Warning");
pub const TERMINATE_HOOK: Topic = ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action");
pub const EC2_CALL: Topic = ("aws.ec2", "AWS API Call via CloudTrail");
pub const ELB_CALL: Topic = ("aws.elasticloadbalancing", EC2_CALL.1);
pub const SCHEDULE: Topic = ("aws.events", "Scheduled Event");

/// How many of these details, from the first on, go in one call of PutEvents. At least one does.
pub fn one_call<'a>(details: impl IntoIterator<Item = &'a str>) -> usize {
    const ENTRIES: usize = 10;
    // Older documents give 256 KB as the limit for all entries together.
    const BYTES: usize = 200_000;
    let (mut count, mut bytes) = (0, 0);
    for detail in details.into_iter().take(ENTRIES) {
        bytes += detail.len();
        if count > 0 && bytes > BYTES {
            break;
        }
        count += 1;
    }
    count
}

/// Orders the facts about one object. An etcd restore moves `resource_version` backwards, but the
/// relay's next listing has a higher `epoch`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub epoch: Millis,
    pub resource_version: u64,
}

/// The latest that is known about an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fact<T> {
    pub version: Version,
    /// A tombstone keeps the object's last state.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deleted: bool,
    pub object: T,
}

impl<T> Fact<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Fact<U> {
        Fact {
            version: self.version,
            deleted: self.deleted,
            object: convert(self.object),
        }
    }

    /// A deletion can carry the version of the object's last edit, and then it wins.
    pub fn supersedes(&self, stored: &Self) -> bool {
        (self.version, self.deleted) > (stored.version, stored.deleted)
    }
}

impl Fact<Subject> {
    /// Whether it asks for the end of a load balancer.
    pub fn is_removal(&self) -> bool {
        self.deleted || self.object.is_unwanted()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

/// A Kubernetes watch event, and the listing that it belongs to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch<T> {
    #[serde(rename = "type")]
    pub change: Change,
    pub object: T,
    #[serde(default)]
    pub epoch: Millis,
}

/// The detail of `Pod Targets Changed`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PodsChange {
    pub epoch: Millis,
    /// Orders the sets of one Service within an epoch.
    pub sequence: u64,
    #[serde(flatten)]
    pub set: PodSet,
}

/// One part of the list of everything that the relay found in one listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub epoch: Millis,
    #[serde(default = "one")]
    pub part: u32,
    #[serde(default = "one")]
    pub parts: u32,
    pub services: Vec<Listed>,
    pub nodes: Vec<Listed>,
    /// Absent if the relay does not list those, which says nothing of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bindings: Option<Vec<Listed>>,
    /// The same.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ingresses: Option<Vec<Listed>>,
}

/// The detail of `Cluster Snapshot`.
#[derive(Clone, Debug, Serialize)]
pub struct SnapshotDetail<'a> {
    #[serde(flatten)]
    pub snapshot: Snapshot,
    pub relay: &'a Component,
}

fn one() -> u32 {
    1
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    pub uid: Uid,
    pub resource_version: String,
}

/// The detail of `API Load Balancer Changed`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ApiChange {
    #[serde(rename = "type")]
    pub change: Change,
    #[serde(flatten)]
    pub manifest: Manifest,
    /// The sender's clock, which orders events that share an envelope's whole second.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: u64,
}

/// The detail of `Removal Approved`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Approval {
    /// Whose holds it releases. Without one, it releases all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Event {
    Service(Box<Fact<Service>>),
    Binding(Box<Fact<Binding>>),
    Ingress(Box<Fact<Ingress>>),
    Node(Box<Fact<Node>>),
    Route(Box<Fact<Node>>),
    Pods(Box<Fact<PodSet>>),
    Snapshot(Snapshot),
    Digest(ClusterDigest),
    Api(Box<Fact<Manifest>>),
    Heartbeat,
    Approval(Approval),
    Reconcile(ReconcileRequest),
    /// `state` is only a hint: the one that counts is the one EC2 describes.
    InstanceState {
        instance: InstanceId,
        state: InstanceState,
        time: Millis,
    },
    SpotWarning(InstanceId),
    TerminateHook(Hook),
    Call(Box<ApiCall>),
    Schedule,
    /// With the time for which it was scheduled.
    Watch(Millis),
}

/// An event, and when it was sent. A queue can deliver it days later.
#[derive(Clone, Debug)]
pub struct Envelope {
    pub event: Event,
    /// Never in the future. An event that states no time counts as just sent.
    pub sent_at: Millis,
    /// What the relay says of itself in a snapshot or a digest.
    pub relay: Option<Component>,
    /// Whom the command line has named as its user.
    pub by: Option<String>,
}

impl Envelope {
    /// Whose act has led to it, for the history.
    pub fn who(&self) -> &str {
        let kind_of_sender = match &self.event {
            Event::Service(_)
            | Event::Binding(_)
            | Event::Ingress(_)
            | Event::Node(_)
            | Event::Route(_)
            | Event::Pods(_)
            | Event::Snapshot(_)
            | Event::Digest(_)
            | Event::Heartbeat => "the cluster",
            Event::Api(_) | Event::Approval(_) => "an operator",
            Event::InstanceState { .. } | Event::SpotWarning(_) | Event::TerminateHook(_) => "AWS",
            Event::Call(call) => &call.caller.name,
            Event::Reconcile(request) => request.repair().map_or("elbow", |repair| &repair.caller),
            Event::Schedule | Event::Watch(_) => "elbow",
        };
        self.by.as_deref().unwrap_or(kind_of_sender)
    }

    /// Whether it has been a dead letter, so that the cluster may have moved on since.
    pub fn is_old(&self, now: Millis) -> bool {
        self.sent_at + 15 * MINUTE < now
    }
}

/// A message that no retry can make sense of.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

impl Event {
    /// The functions that take this event.
    pub fn functions(&self) -> &[Function] {
        use Function::{ApiLoadBalancer, InstanceLaunched, RouteNeeded, ServiceChanged, Sweep};
        match self {
            Self::Service(_) | Self::Binding(_) => &[ServiceChanged],
            Self::Ingress(_) => &[Function::IngressChanged],
            Self::Node(_) | Self::Pods(_) => &[InstanceLaunched],
            Self::Route(_) => &[RouteNeeded],
            Self::Api(_) => &[ApiLoadBalancer],
            Self::Snapshot(_)
            | Self::Digest(_)
            | Self::Heartbeat
            | Self::Approval(_)
            | Self::Call(_)
            | Self::Schedule
            | Self::Watch(_) => &[Sweep],
            Self::Reconcile(request) => std::slice::from_ref(&request.function),
            Self::InstanceState { .. } => &[InstanceLaunched, RouteNeeded, ApiLoadBalancer],
            Self::SpotWarning(_) | Self::TerminateHook(_) => &[InstanceLaunched, ApiLoadBalancer],
        }
    }

    /// The instance that it is about, if it is from EC2 or Auto Scaling.
    pub fn instance(&self) -> Option<&InstanceId> {
        match self {
            Self::InstanceState { instance, .. }
            | Self::SpotWarning(instance)
            | Self::TerminateHook(Hook { instance, .. }) => Some(instance),
            _ => None,
        }
    }

    /// Whether it is a Spot or scale-in notice.
    pub fn is_notice(&self) -> bool {
        matches!(self, Self::SpotWarning(_) | Self::TerminateHook(_))
    }

    /// The object that it is about, if it is about one.
    pub fn about(&self) -> Option<String> {
        match self {
            Self::Service(fact) => Some(fact.object.qualified_name()),
            Self::Binding(fact) => Some(fact.object.title()),
            Self::Ingress(fact) => Some(fact.object.title()),
            Self::Node(fact) | Self::Route(fact) => Some(fact.object.metadata.name.clone()),
            Self::InstanceState { instance, .. }
            | Self::SpotWarning(instance)
            | Self::TerminateHook(Hook { instance, .. }) => Some(instance.to_string()),
            Self::Pods(fact) => Some(fact.object.name()),
            Self::Call(call) => Some(printable(&call.to_string())),
            Self::Snapshot(_)
            | Self::Digest(_)
            | Self::Heartbeat
            | Self::Api(_)
            | Self::Approval(_)
            | Self::Reconcile(_)
            | Self::Schedule
            | Self::Watch(_) => None,
        }
    }

    /// The load balancers and bindings at which it asks for a full look.
    pub fn subjects(&self) -> Vec<Key> {
        match self {
            Self::Service(fact) => vec![Key::Service(fact.object.metadata.uid.clone())],
            Self::Binding(fact) => vec![Key::Binding(fact.object.metadata.uid.clone())],
            Self::Ingress(fact) => vec![Key::Ingress(fact.object.metadata.uid.clone())],
            Self::Api(_) => vec![Key::Api],
            Self::Reconcile(request) => request.subjects(),
            _ => Vec::new(),
        }
    }

    /// The keys that it has worked on, as `elbow status` and the log of writes name them.
    pub fn keys(&self) -> Vec<String> {
        match self {
            Self::Service(_) | Self::Binding(_) | Self::Ingress(_) | Self::Api(_) => {
                self.subjects().iter().map(Key::to_string).collect()
            }
            Self::Pods(fact) => vec![fact.object.key().to_string()],
            Self::Reconcile(request) => request.keys(),
            Self::Node(fact) => vec![format!("node/{}", fact.object.metadata.uid)],
            Self::Route(_) => vec![ROUTES.into()],
            Self::InstanceState { instance, .. } => vec![format!("instance/{instance}")],
            Self::SpotWarning(instance) | Self::TerminateHook(Hook { instance, .. }) => {
                vec![format!("draining/{instance}")]
            }
            Self::Snapshot(_) | Self::Digest(_) | Self::Approval(_) => vec![SNAPSHOT.into()],
            Self::Heartbeat | Self::Call(_) | Self::Schedule | Self::Watch(_) => {
                vec!["sweep".into()]
            }
        }
    }

    /// Why something is being written, for the log.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Service(_) => SERVICE_CHANGED.1,
            Self::Binding(_) => BINDING_CHANGED.1,
            Self::Ingress(_) => INGRESS_CHANGED.1,
            Self::Node(_) => NODE_CHANGED.1,
            Self::Route(_) => ROUTE_NEEDED.1,
            Self::Pods(_) => PODS_CHANGED.1,
            Self::Snapshot(_) => CLUSTER_SNAPSHOT.1,
            Self::Digest(_) => CLUSTER_DIGEST.1,
            Self::Api(_) => API_CHANGED.1,
            Self::Heartbeat => RELAY_HEARTBEAT.1,
            Self::Approval(_) => REMOVAL_APPROVED.1,
            Self::Reconcile(request) => match request.purpose {
                Some(Purpose::Repair(_)) => "Repair Requested",
                Some(Purpose::Sync(_)) => "Sync Requested",
                None => RECONCILE_REQUESTED.1,
            },
            Self::Call(_) => EC2_CALL.1,
            Self::Watch(_) => WATCH_REQUESTED.1,
            Self::InstanceState { .. } => INSTANCE_STATE.1,
            Self::SpotWarning(_) => SPOT_WARNING.1,
            Self::TerminateHook(_) => TERMINATE_HOOK.1,
            Self::Schedule => SCHEDULE.1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::one_call;

    #[test]
    fn a_call_takes_ten_events_unless_they_are_large() {
        let (large, huge) = ("x".repeat(90_000), "x".repeat(250_000));
        assert_eq!(one_call(["small"; 30]), 10);
        assert_eq!(one_call([large.as_str(); 3]), 2);
        assert_eq!(one_call([huge.as_str(), "small"]), 1);
    }
}
