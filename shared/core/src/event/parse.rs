//! Takes an event out of its EventBridge envelope, and checks whatever becomes a key, name or tag.

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::BINDING_CHANGED;
use super::INGRESS_CHANGED;
use super::component::Component;
use super::digest::{BUCKETS, ClusterDigest};
use super::trail::ApiCall;
use super::{
    API_CHANGED, ApiChange, CLUSTER_DIGEST, CLUSTER_SNAPSHOT, Change, Envelope, Event, Fact,
    INSTANCE_STATE, Malformed, NODE_CHANGED, PODS_CHANGED, PodsChange, RECONCILE_REQUESTED,
    REMOVAL_APPROVED, ROUTE_NEEDED, SCHEDULE, SERVICE_CHANGED, SPOT_WARNING, Snapshot,
    TERMINATE_HOOK, Version, Watch,
};
use super::{EC2_CALL, ELB_CALL, RELAY_HEARTBEAT, WATCH_REQUESTED};
use crate::base::ids::{InstanceId, Uid, is_plain, looks_like};
use crate::base::message::{printable, quoted};
use crate::base::{Millis, limits};
use crate::cloud::ec2::InstanceState;
use crate::cloud::hook::Hook;
use crate::input::binding::Binding;
use crate::input::endpoints::PodSet;
use crate::input::ingress::Ingress;
use crate::input::kops::Manifest;
use crate::input::kops::slips;
use crate::input::node::Node;
use crate::input::service::Service;

#[derive(Deserialize)]
struct RawEnvelope {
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

impl Envelope {
    /// Reads an EventBridge envelope. serde_json bounds the nesting, at 128 levels.
    pub fn parse(body: &str, now: Millis) -> Result<Self, Malformed> {
        let (size, most) = (body.len(), limits::EVENT_BYTES);
        ensure(size <= most, || {
            format!("the event has {size} bytes, and the limit is {most}")
        })?;
        let RawEnvelope {
            source,
            detail_type,
            time,
            detail,
        } = serde_json::from_str(body)
            .map_err(|error| Malformed(format!("not an EventBridge event: {}", brief(&error))))?;
        let time = time.map(|time| Millis::try_from(time.as_millisecond()).unwrap_or(0));
        let relay = detail
            .get("relay")
            .filter(|relay| limits::size(relay) <= 1024);
        let relay = relay.and_then(|relay| Component::deserialize(relay).ok());
        // The cluster is not believed about who it is.
        let by = detail.get("by").filter(|_| source != SERVICE_CHANGED.0);
        let by = by
            .and_then(Value::as_str)
            .map(|by| printable(&format!("{by:.256}")));
        let event = Event::of_topic((&source, &detail_type), detail, time, now)?;
        Ok(Self {
            event,
            relay,
            by,
            sent_at: time.map_or(now, |time| time.min(now)),
        })
    }
}

impl Event {
    /// Reads an EventBridge envelope, and keeps only the event.
    pub fn parse(body: &str, now: Millis) -> Result<Self, Malformed> {
        Envelope::parse(body, now).map(|envelope| envelope.event)
    }

    fn of_topic(
        topic: (&str, &str),
        detail: Value,
        time: Option<Millis>,
        now: Millis,
    ) -> Result<Self, Malformed> {
        let sent_at = time.map_or(now, |time| time.min(now));

        Ok(match topic {
            SERVICE_CHANGED => Self::Service(service(decode(detail)?, now)?.into()),
            BINDING_CHANGED => Self::Binding(binding(decode(detail)?, now)?.into()),
            INGRESS_CHANGED => Self::Ingress(ingress(decode(detail)?, now)?.into()),
            NODE_CHANGED => Self::Node(node(decode(detail)?, now)?.into()),
            ROUTE_NEEDED => Self::Route(node(decode(detail)?, now)?.into()),
            PODS_CHANGED => Self::Pods(pods(decode(detail)?, now)?.into()),
            CLUSTER_SNAPSHOT => Self::Snapshot(snapshot(decode(detail)?, now)?),
            CLUSTER_DIGEST => Self::Digest(digest(decode(detail)?, now)?),
            API_CHANGED => Self::Api(api(detail, time, now)?.into()),
            RELAY_HEARTBEAT => Self::Heartbeat,
            REMOVAL_APPROVED => Self::Approval(decode::<Option<_>>(detail)?.unwrap_or_default()),
            RECONCILE_REQUESTED => Self::Reconcile(decode(detail)?),
            INSTANCE_STATE => {
                let InstanceDetail { instance, state } = decode(detail)?;
                let (instance, time) = (checked(instance)?, time.unwrap_or(0));
                Self::InstanceState {
                    instance,
                    state: InstanceState::parse(&state),
                    time,
                }
            }
            SPOT_WARNING => Self::SpotWarning(checked(decode::<InstanceDetail>(detail)?.instance)?),
            TERMINATE_HOOK => {
                let hook: Hook = decode(detail)?;
                Self::TerminateHook(Hook {
                    instance: checked(hook.instance)?,
                    ..hook
                })
            }
            EC2_CALL | ELB_CALL => Self::Call(ApiCall::read(&detail, sent_at).into()),
            SCHEDULE => Self::Schedule,
            WATCH_REQUESTED => Self::Watch(sent_at),
            (source, kind) => {
                let (source, kind) = (quoted(source), quoted(kind));
                return Err(Malformed(format!(
                    "elbow takes no event with source {source} and detail-type {kind}; see \
                     docs/events.md"
                )));
            }
        })
    }
}

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), Malformed> {
    if holds {
        Ok(())
    } else {
        Err(Malformed(otherwise()))
    }
}

/// serde quotes the offending value, which can be of any length.
fn brief(error: &impl fmt::Display) -> String {
    printable(&error.to_string().chars().take(400).collect::<String>())
}

fn decode<T: DeserializeOwned>(detail: Value) -> Result<T, Malformed> {
    serde_path_to_error::deserialize(detail)
        .map_err(|error| Malformed(format!("detail: {}", brief(&error))))
}

fn checked(instance: InstanceId) -> Result<InstanceId, Malformed> {
    let id = instance.as_str();
    ensure(looks_like("i-", id), || {
        format!("detail: {} is not an instance id", quoted(id))
    })?;
    Ok(instance)
}

/// Checks the parts of an object's metadata that become keys, names and tags.
fn version(
    epoch: Millis,
    uid: &Uid,
    resource_version: &str,
    now: Millis,
) -> Result<Version, Malformed> {
    check_epoch(epoch, now)?;
    let fix = "send the object as the API server returns it";
    ensure(
        is_plain(uid.as_str(), 64) && !uid.as_str().starts_with('-'),
        || format!("metadata.uid {} is not a UID; {fix}", quoted(uid.as_str())),
    )?;
    let resource_version = resource_version.parse().map_err(|_| {
        Malformed(format!(
            "metadata.resourceVersion {} is not a number; {fix}",
            quoted(resource_version)
        ))
    })?;
    Ok(Version {
        epoch,
        resource_version,
    })
}

fn check_epoch(epoch: Millis, now: Millis) -> Result<(), Malformed> {
    ensure(epoch <= now.saturating_add(limits::EPOCH_LEAD), || {
        format!(
            "the epoch or time {epoch} is over an hour ahead of the clock, {now}; correct the \
             sender's clock"
        )
    })
}

fn check_name(field: &str, name: &str) -> Result<(), Malformed> {
    ensure(
        name.len() <= 253 && name.split('.').all(|label| is_plain(label, 253)),
        || format!("metadata.{field} {} is not a Kubernetes name", quoted(name)),
    )
}

fn fact<T: Serialize>(version: Version, change: Change, object: T) -> Result<Fact<T>, Malformed> {
    let (size, most) = (limits::size(&object), limits::OBJECT_BYTES);
    ensure(size <= most, || {
        format!("the fields that elbow reads have {size} bytes, and the limit is {most}")
    })?;
    Ok(Fact {
        version,
        deleted: change == Change::Deleted,
        object,
    })
}

fn service(watch: Watch<Service>, now: Millis) -> Result<Fact<Service>, Malformed> {
    let metadata = &watch.object.metadata;
    check_name("name", &metadata.name)?;
    check_name("namespace", &metadata.namespace)?;
    let version = version(watch.epoch, &metadata.uid, &metadata.resource_version, now)?;
    fact(version, watch.change, watch.object.trimmed())
}

fn binding(watch: Watch<Binding>, now: Millis) -> Result<Fact<Binding>, Malformed> {
    let metadata = &watch.object.metadata;
    check_name("name", &metadata.name)?;
    check_name("namespace", &metadata.namespace)?;
    let version = version(watch.epoch, &metadata.uid, &metadata.resource_version, now)?;
    fact(version, watch.change, watch.object.trimmed())
}

fn ingress(watch: Watch<Ingress>, now: Millis) -> Result<Fact<Ingress>, Malformed> {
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

fn pods(change: PodsChange, now: Millis) -> Result<Fact<PodSet>, Malformed> {
    let (epoch, sequence, set) = (change.epoch, change.sequence, change.set);
    for object in [set.user()]
        .into_iter()
        .chain(set.ingress.is_none().then_some(&set.service))
    {
        check_name("name", &object.name)?;
        check_name("namespace", &object.namespace)?;
    }
    let version = version(epoch, &set.user().uid, &sequence.to_string(), now)?;
    let (count, size) = (set.pods().count(), limits::size(&set));
    let (pods, bytes) = (limits::PODS, limits::POD_SET_BYTES);
    ensure(count <= pods && size <= bytes, || {
        format!("the set has {count} pods in {size} bytes, and the limits are {pods} and {bytes}")
    })?;
    for instance in set.pods().filter_map(|pod| pod.instance.clone()) {
        checked(instance)?;
    }
    let mut ports = set.subsets.iter().flat_map(|subset| subset.ports.values());
    ensure(ports.all(|&port| port > 0), || {
        "subsets: 0 is not a port; use 1 to 65535".into()
    })?;
    Ok(Fact {
        version,
        deleted: false,
        object: set,
    })
}

fn snapshot(snapshot: Snapshot, now: Millis) -> Result<Snapshot, Malformed> {
    check_epoch(snapshot.epoch, now)?;
    let (part, parts, most) = (snapshot.part, snapshot.parts, limits::SNAPSHOT_PARTS);
    ensure((1..=parts).contains(&part) && parts <= most, || {
        format!("part {part} of {parts}: parts count from 1, and there are at most {most}")
    })?;
    let listed = snapshot
        .services
        .iter()
        .chain(&snapshot.nodes)
        .chain(snapshot.bindings.iter().flatten())
        .chain(snapshot.ingresses.iter().flatten());
    let most = limits::SNAPSHOT_PART;
    ensure(listed.clone().count() <= most, || {
        format!("a part names at most {most} objects; send more parts")
    })?;
    for listed in listed {
        version(snapshot.epoch, &listed.uid, &listed.resource_version, now)?;
    }
    Ok(snapshot)
}

fn digest(digest: ClusterDigest, now: Millis) -> Result<ClusterDigest, Malformed> {
    check_epoch(digest.epoch, now)?;
    let buckets = digest.buckets.count();
    ensure(buckets == usize::from(BUCKETS), || {
        format!("buckets has {buckets} digests; send {BUCKETS}")
    })?;
    for (field, uids) in [
        ("unrouted", &digest.unrouted),
        ("unsettled", &digest.unsettled),
    ] {
        let (count, most) = (uids.len(), limits::DIGEST_OBJECTS);
        ensure(count <= most, || {
            format!("{field} names {count} objects; send at most {most}")
        })?;
    }
    Ok(digest)
}

fn api(detail: Value, time: Option<Millis>, now: Millis) -> Result<Fact<Manifest>, Malformed> {
    let cluster = detail.get("cluster").unwrap_or(&Value::Null);
    if let Some(slip) = slips::misplaced_types(cluster).first() {
        return Err(Malformed(format!("detail: cluster.{slip}")));
    }
    let detail: ApiChange = decode(detail)?;
    let epoch = time
        .ok_or_else(|| Malformed("the envelope has no time, which orders these events".into()))?;
    check_epoch(epoch, now)?;
    let version = Version {
        epoch,
        resource_version: detail.sequence,
    };
    fact(version, detail.change, detail.manifest)
}
