//! Reads pods and what leads to them from the API server, and writes their readiness gates.

use elbow_core::event::report::Reason;
use elbow_core::input::endpoints::{EXTERNAL_GATE, GATE};
use elbow_core::input::node::{Machine, Node};

use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::discovery::v1 as discovery;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::bindings;
use crate::cluster::Kinds;
use crate::cluster::Sightings;
use crate::cluster::{self, Error, PAGE, watch_kind};
use crate::ingresses;
use elbow_relay_core::pods::{Entry, GateWrite, Gating, NodeState, Object, Pod, Slice};

/// A page is held whole, and 30,000 pods should not take many.
const PODS_PER_PAGE: u32 = 250;

pub fn watch(client: &Client, served: Kinds) -> Vec<Sightings<Object>> {
    let mut kinds = vec![
        watch_kind(Api::all(client.clone()), PAGE, |object| {
            cluster::service(object).map(Object::User)
        }),
        watch_kind(Api::all(client.clone()), PAGE, node),
        watch_kind(Api::all(client.clone()), PAGE, |object| Ok(slice(object))),
        watch_kind(Api::all(client.clone()), PODS_PER_PAGE, |object| {
            Ok(pod(object))
        }),
    ];
    kinds.extend(served.bindings.then(|| {
        watch_kind(bindings::all(client), PAGE, |object| {
            bindings::live(object).map(Object::User)
        })
    }));
    kinds.extend(served.ingresses.then(|| {
        watch_kind(Api::all(client.clone()), PAGE, |object| {
            ingresses::live(object).map(Object::User)
        })
    }));
    kinds
}

fn node(mut object: api::Node) -> Result<Object, Error> {
    object.metadata.managed_fields = None;
    let conditions = object.status.take().and_then(|status| status.conditions);
    let ready = conditions
        .into_iter()
        .flatten()
        .find(|condition| condition.type_ == "Ready");
    let node: Node = cluster::reshape(&object)?;
    let state = NodeState {
        ready: ready
            .filter(|ready| ready.status != "Unknown")
            .map(|ready| ready.status == "True"),
        instance: match node.machine() {
            Machine::Id(id) => Some(id),
            Machine::PrivateDnsName(_) | Machine::NotEc2 => None,
        },
    };
    Ok(Object::Node(node.metadata.name, state))
}

fn slice(object: discovery::EndpointSlice) -> Object {
    let service = object.labels().get("kubernetes.io/service-name").cloned();
    let namespace = object.namespace().unwrap_or_default();
    let (service, name) = ((namespace, service.unwrap_or_default()), object.name_any());
    let port = |port: discovery::EndpointPort| {
        let number = port.port?.try_into().ok().filter(|&number| number > 0)?;
        Some((port.name.unwrap_or_default(), number))
    };
    // An entry that was written by hand, for something other than a pod, is no target.
    let entry = |endpoint: discovery::Endpoint| {
        let pod = endpoint
            .target_ref
            .filter(|target| target.kind.as_deref() == Some("Pod"))?;
        let conditions = endpoint.conditions.unwrap_or_default();
        let ready = conditions.ready.unwrap_or(true);
        Some(Entry {
            address: endpoint.addresses.first()?.parse().ok()?,
            pod: pod.uid.unwrap_or_default().as_str().into(),
            node: endpoint.node_name.map(Into::into),
            ready,
            serving: conditions.serving.unwrap_or(ready),
            terminating: conditions.terminating.unwrap_or(false),
        })
    };
    let ports = object.ports.into_iter().flatten();
    let count = object.endpoints.len();
    let entries = Vec::from_iter(object.endpoints.into_iter().filter_map(entry));
    let slice = Slice {
        ports: ports.filter_map(port).collect(),
        without_pod: count - entries.len(),
        entries,
    };
    Object::Slice(service, name, slice)
}

fn pod(object: api::Pod) -> Object {
    let conditions = object
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    let condition = |name: &str| conditions.clone().find(|condition| condition.type_ == name);
    let is_true = |name: &str| condition(name).is_some_and(|condition| condition.status == "True");
    let gates = object
        .spec
        .iter()
        .flat_map(|spec| spec.readiness_gates.iter().flatten());
    let gates = gates
        .map(|gate| &gate.condition_type)
        .filter(|&name| name == GATE || name.starts_with(EXTERNAL_GATE));
    let has_gate = gates.clone().next().is_some();
    let shut = gates.filter(|name| !is_true(name));
    let with_reason = |name: &String| {
        let reason = condition(name).map(|condition| Reason {
            code: condition.reason.clone().unwrap_or_default(),
            message: condition.message.clone().unwrap_or_default(),
        });
        (name.clone(), reason)
    };
    let gating = Gating {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        shut: shut.map(with_reason).collect(),
        ..Gating::default()
    };
    let is_waiting = !gating.shut.is_empty() && object.metadata.deletion_timestamp.is_none();
    let addresses = object
        .status
        .iter()
        .flat_map(|status| status.pod_ips.iter().flatten());
    let addresses = Vec::from_iter(addresses.filter_map(|address| address.ip.parse().ok()));
    let pod = Pod {
        both_addresses: addresses.try_into().ok(),
        containers_ready: is_true("ContainersReady"),
        has_gate,
        gating: is_waiting.then(|| gating.into()),
    };
    Object::Pod(object.uid().unwrap_or_default().as_str().into(), pod)
}

/// Sets a pod's conditions, unless another pod has its name by now.
pub async fn write(client: Client, write: &GateWrite) -> Result<(), Error> {
    let healthy = Reason::new(
        "TargetHealthy",
        "healthy in every target group that sends it clients",
    );
    let (status, reason) = write
        .shut
        .as_ref()
        .map_or(("True", &healthy), |reason| ("False", reason));
    let now = format!("{:.0}", Timestamp::now());
    let condition = |gate| json!({"type": gate, "status": status, "reason": reason.code, "message": reason.message, "lastTransitionTime": now});
    let conditions: Vec<_> = write.gates.iter().map(condition).collect();
    let patch = json!({"metadata": {"uid": write.uid}, "status": {"conditions": conditions}});
    let pods = Api::<api::Pod>::namespaced(client, &write.namespace);
    let (params, patch) = (PatchParams::default(), Patch::Strategic(patch));
    pods.patch_status(&write.name, &params, &patch).await?;
    Ok(())
}
