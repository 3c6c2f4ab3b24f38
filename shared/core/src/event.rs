//! The events that elbow exchanges, in their EventBridge envelopes.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api_server::Manifest;
use crate::ids::{InstanceId, Uid, is_plain, looks_like};
use crate::message::{printable, quoted};
use crate::node::Node;
use crate::service::Service;
use crate::{Millis, is_default, limits};

/// A `source` and a `detail-type`.
pub type Topic = (&'static str, &'static str);

pub const SERVICE_CHANGED: Topic = ("elbow.relay", "Service Changed");
pub const NODE_CHANGED: Topic = ("elbow.relay", "Node Changed");
pub const ROUTE_NEEDED: Topic = ("elbow.relay", "Route Needed");
pub const CLUSTER_SNAPSHOT: Topic = ("elbow.relay", "Cluster Snapshot");
pub const API_CHANGED: Topic = ("elbow.admin", "API Load Balancer Changed");
pub const REMOVAL_APPROVED: Topic = ("elbow.admin", "Removal Approved");
pub const RECONCILE_REQUESTED: Topic = ("elbow", "Reconcile Requested");
pub const RECONCILE_RESULT: Topic = ("elbow", "Reconcile Result");
pub const INSTANCE_STATE: Topic = ("aws.ec2", "EC2 Instance State-change Notification");
pub const SPOT_WARNING: Topic = ("aws.ec2", "EC2 Spot Instance Interruption Warning");
pub const TERMINATE_HOOK: Topic = ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action");
pub const SCHEDULE: Topic = ("aws.events", "Scheduled Event");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Function {
    ServiceChanged,
    InstanceLaunched,
    RouteNeeded,
    ApiLoadBalancer,
    Sweep,
}

impl Function {
    pub const ALL: [Self; 5] =
        [Self::ServiceChanged, Self::InstanceLaunched, Self::RouteNeeded, Self::ApiLoadBalancer, Self::Sweep];
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::ServiceChanged => "service-changed",
            Self::InstanceLaunched => "instance-launched",
            Self::RouteNeeded => "route-needed",
            Self::ApiLoadBalancer => "api-load-balancer",
            Self::Sweep => "sweep",
        })
    }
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
    /// A deletion can carry the version of the object's last edit, and then it wins.
    pub fn supersedes(&self, stored: &Self) -> bool {
        (self.version, self.deleted) > (stored.version, stored.deleted)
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

/// The sweep's request that another function look at what it is responsible for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nudge {
    pub function: Function,
    #[serde(default, skip_serializing_if = "is_default")]
    pub services: Vec<Uid>,
    /// Read AWS even if nothing changed, unless that has been done since this time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Millis>,
}

/// Auto Scaling is waiting to end an instance.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Hook {
    #[serde(rename = "EC2InstanceId")]
    pub instance: InstanceId,
    #[serde(rename = "AutoScalingGroupName")]
    pub group: String,
    #[serde(rename = "LifecycleHookName")]
    pub name: String,
    #[serde(rename = "LifecycleActionToken")]
    pub token: String,
}

#[derive(Clone, Debug)]
pub enum Event {
    Service(Box<Fact<Service>>),
    Node(Box<Fact<Node>>),
    Route(Box<Fact<Node>>),
    Snapshot(Snapshot),
    Api(Box<Fact<Manifest>>),
    Approval,
    Nudge(Nudge),
    /// `running` is only a hint: the state that counts is the one EC2 describes.
    InstanceState {
        instance: InstanceId,
        running: bool,
        time: Millis,
    },
    SpotWarning(InstanceId),
    TerminateHook(Hook),
    Schedule,
}

/// A message that no retry can make sense of.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

#[derive(Deserialize)]
struct Envelope {
    source: String,
    #[serde(rename = "detail-type")]
    detail_type: String,
    time: Option<jiff::Timestamp>,
    #[serde(default)]
    detail: Value,
}

#[derive(Deserialize)]
struct InstanceDetail {
    #[serde(rename = "instance-id")]
    instance: InstanceId,
    #[serde(default)]
    state: String,
}

impl Event {
    /// Reads an EventBridge envelope. serde_json bounds the nesting, at 128 levels.
    pub fn parse(body: &str, now: Millis) -> Result<Self, Malformed> {
        ensure(body.len() <= limits::EVENT_BYTES, || {
            format!("the event has {} bytes, and the limit is {}", body.len(), limits::EVENT_BYTES)
        })?;
        let Envelope { source, detail_type, time, detail } = serde_json::from_str(body)
            .map_err(|error| Malformed(format!("not an EventBridge event: {}", brief(&error))))?;
        let time = time.map(|time| Millis::try_from(time.as_millisecond()).unwrap_or(0));
        Ok(match (source.as_str(), detail_type.as_str()) {
            SERVICE_CHANGED => Self::Service(service(decode(detail)?, now)?.into()),
            NODE_CHANGED => Self::Node(node(decode(detail)?, now)?.into()),
            ROUTE_NEEDED => Self::Route(node(decode(detail)?, now)?.into()),
            CLUSTER_SNAPSHOT => Self::Snapshot(snapshot(decode(detail)?, now)?),
            API_CHANGED => Self::Api(api(decode(detail)?, time, now)?.into()),
            REMOVAL_APPROVED => Self::Approval,
            RECONCILE_REQUESTED => Self::Nudge(decode(detail)?),
            INSTANCE_STATE => {
                let InstanceDetail { instance, state } = decode(detail)?;
                let (instance, time) = (checked(instance)?, time.unwrap_or(0));
                Self::InstanceState { instance, running: state == "running", time }
            }
            SPOT_WARNING => Self::SpotWarning(checked(decode::<InstanceDetail>(detail)?.instance)?),
            TERMINATE_HOOK => {
                let hook: Hook = decode(detail)?;
                Self::TerminateHook(Hook { instance: checked(hook.instance)?, ..hook })
            }
            SCHEDULE => Self::Schedule,
            (source, kind) => {
                let (source, kind) = (quoted(source), quoted(kind));
                return Err(Malformed(format!(
                    "elbow takes no event with source {source} and detail-type {kind}; see docs/events.md"
                )));
            }
        })
    }

    /// The functions that take this event.
    pub fn functions(&self) -> &[Function] {
        use Function::{ApiLoadBalancer, InstanceLaunched, RouteNeeded, ServiceChanged, Sweep};
        match self {
            Self::Service(_) => &[ServiceChanged],
            Self::Node(_) => &[InstanceLaunched],
            Self::Route(_) => &[RouteNeeded],
            Self::Api(_) => &[ApiLoadBalancer],
            Self::Snapshot(_) | Self::Approval | Self::Schedule => &[Sweep],
            Self::Nudge(nudge) => std::slice::from_ref(&nudge.function),
            Self::InstanceState { .. } => &[InstanceLaunched, RouteNeeded, ApiLoadBalancer],
            Self::SpotWarning(_) | Self::TerminateHook(_) => &[InstanceLaunched, ApiLoadBalancer],
        }
    }

    /// Why something is being written, for the log.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Service(_) => SERVICE_CHANGED.1,
            Self::Node(_) => NODE_CHANGED.1,
            Self::Route(_) => ROUTE_NEEDED.1,
            Self::Snapshot(_) => CLUSTER_SNAPSHOT.1,
            Self::Api(_) => API_CHANGED.1,
            Self::Approval => REMOVAL_APPROVED.1,
            Self::Nudge(_) => RECONCILE_REQUESTED.1,
            Self::InstanceState { .. } => INSTANCE_STATE.1,
            Self::SpotWarning(_) => SPOT_WARNING.1,
            Self::TerminateHook(_) => TERMINATE_HOOK.1,
            Self::Schedule => SCHEDULE.1,
        }
    }
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Malformed> {
    if holds { Ok(()) } else { Err(Malformed(otherwise())) }
}

/// serde quotes the offending value, which can be of any length.
fn brief(error: &impl fmt::Display) -> String {
    printable(&error.to_string().chars().take(400).collect::<String>())
}

fn decode<T: DeserializeOwned>(detail: Value) -> Result<T, Malformed> {
    serde_path_to_error::deserialize(detail).map_err(|error| Malformed(format!("detail: {}", brief(&error))))
}

fn checked(instance: InstanceId) -> Result<InstanceId, Malformed> {
    ensure(looks_like("i-", instance.as_str()), || {
        format!("detail: {} is not an instance id", quoted(instance.as_str()))
    })?;
    Ok(instance)
}

/// Checks the parts of an object's metadata that become keys, names and tags.
fn version(epoch: Millis, uid: &Uid, resource_version: &str, now: Millis) -> Result<Version, Malformed> {
    check_epoch(epoch, now)?;
    let fix = "send the object as the API server returns it";
    ensure(is_plain(uid.as_str(), 64) && !uid.as_str().starts_with('-'), || {
        format!("metadata.uid {} is not a UID; {fix}", quoted(uid.as_str()))
    })?;
    let resource_version = resource_version.parse().map_err(|_| {
        Malformed(format!("metadata.resourceVersion {} is not a number; {fix}", quoted(resource_version)))
    })?;
    Ok(Version { epoch, resource_version })
}

fn check_epoch(epoch: Millis, now: Millis) -> Result<(), Malformed> {
    ensure(epoch <= now.saturating_add(limits::EPOCH_LEAD), || {
        format!(
            "the epoch or time {epoch} is over an hour ahead of the clock, {now}; correct the sender's clock"
        )
    })
}

fn check_name(field: &str, name: &str) -> Result<(), Malformed> {
    ensure(name.len() <= 253 && name.split('.').all(|label| is_plain(label, 253)), || {
        format!("metadata.{field} {} is not a Kubernetes name", quoted(name))
    })
}

fn fact<T: Serialize>(version: Version, change: Change, object: T) -> Result<Fact<T>, Malformed> {
    let size = limits::size(&object);
    ensure(size <= limits::OBJECT_BYTES, || {
        format!("the fields that elbow reads have {size} bytes, and the limit is {}", limits::OBJECT_BYTES)
    })?;
    Ok(Fact { version, deleted: change == Change::Deleted, object })
}

fn service(watch: Watch<Service>, now: Millis) -> Result<Fact<Service>, Malformed> {
    let metadata = &watch.object.metadata;
    check_name("name", &metadata.name)?;
    check_name("namespace", &metadata.namespace)?;
    let version = version(watch.epoch, &metadata.uid, &metadata.resource_version, now)?;
    fact(version, watch.change, watch.object.trimmed())
}

fn node(watch: Watch<Node>, now: Millis) -> Result<Fact<Node>, Malformed> {
    let metadata = &watch.object.metadata;
    check_name("name", &metadata.name)?;
    let version = version(watch.epoch, &metadata.uid, &metadata.resource_version, now)?;
    fact(version, watch.change, watch.object.trimmed())
}

fn snapshot(snapshot: Snapshot, now: Millis) -> Result<Snapshot, Malformed> {
    let Snapshot { epoch, part, parts, services, nodes } = &snapshot;
    check_epoch(*epoch, now)?;
    ensure((1..=*parts).contains(part) && *parts <= limits::SNAPSHOT_PARTS, || {
        format!(
            "part {part} of {parts}: parts count from 1, and there are at most {}",
            limits::SNAPSHOT_PARTS
        )
    })?;
    ensure(services.len() + nodes.len() <= limits::SNAPSHOT_PART, || {
        format!("a part names at most {} objects; send more parts", limits::SNAPSHOT_PART)
    })?;
    for listed in services.iter().chain(nodes) {
        version(*epoch, &listed.uid, &listed.resource_version, now)?;
    }
    Ok(snapshot)
}

fn api(detail: ApiChange, time: Option<Millis>, now: Millis) -> Result<Fact<Manifest>, Malformed> {
    let epoch =
        time.ok_or_else(|| Malformed("the envelope has no time, which orders these events".into()))?;
    check_epoch(epoch, now)?;
    fact(Version { epoch, resource_version: detail.sequence }, detail.change, detail.manifest)
}
