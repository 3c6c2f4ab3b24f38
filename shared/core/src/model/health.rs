//! What a load balancer is like, and whether traffic flows through it. This is only ever shown: no
//! plan depends on it, and it never enters a fingerprint.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::{Millis, Port, is_default};
use crate::cloud::elb::Scheme;
use crate::cloud::rules::Peer;
use crate::cloud::target::BackendPool;
use crate::model::balancer::{Backend, Class, ClassicSpec, V2Listener};

/// The most source ranges, and the most certificates, that are kept for showing.
const MOST_SHOWN: usize = 20;

/// A load balancer, as a person would describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Layout {
    /// `Classic` or `Network`.
    pub class: String,
    pub scheme: String,
    /// The first ranges, prefix lists and security groups that decide who connects.
    pub clients: Vec<String>,
    pub certificates: Vec<String>,
    pub listeners: Vec<ListenerLayout>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerLayout {
    pub port: Port,
    pub protocol: String,
    /// Such as `TCP:30080`.
    pub backend: String,
    #[serde(skip_serializing_if = "is_default")]
    pub proxy_protocol: bool,
    /// Such as `HTTP:32000/healthz`.
    pub check: String,
}

impl Layout {
    /// The class of a TargetGroupBinding, whose one listener stands for its target group.
    pub const BINDING: &str = "Binding";
    /// That of an Ingress, which has a listener here for each of its target groups.
    pub const APPLICATION: &str = "Application";

    /// An Ingress that only redirects has none.
    pub fn may_have_targets(&self) -> bool {
        self.class != Self::APPLICATION || !self.listeners.is_empty()
    }

    pub fn of(class: &Class, scheme: Scheme, clients: &BTreeSet<Peer>) -> Self {
        let (name, listeners) = match class {
            Class::Classic(spec) => ("Classic", classic_listeners(spec)),
            Class::Network(spec) => ("Network", spec.paths().map(network_listener).collect()),
        };
        Self {
            class: name.into(),
            scheme: scheme.to_string(),
            clients: first_of(clients),
            certificates: first_of(class.certificates()),
            listeners,
        }
    }
}

pub(crate) fn first_of(all: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    let mut all = all.into_iter();
    let shown = all.by_ref().take(MOST_SHOWN);
    let mut first: Vec<_> = shown.map(|item| item.to_string()).collect();
    let more = all.count();
    first.extend((more > 0).then(|| format!("{more} more")));
    first
}

fn classic_listeners(spec: &ClassicSpec) -> Vec<ListenerLayout> {
    let listeners = spec.listeners.iter().map(|listener| ListenerLayout {
        port: listener.port,
        protocol: listener.protocol.as_str().into(),
        backend: format!(
            "{}:{}",
            listener.instance_protocol.as_str(),
            listener.instance_port
        ),
        proxy_protocol: spec.proxy_ports.contains(&listener.instance_port),
        check: format!("{:.60}", spec.health_check.target),
    });
    listeners.collect()
}

fn network_listener(
    (V2Listener { port, front, .. }, backend): (&V2Listener, &Backend),
) -> ListenerLayout {
    // A pod's port can differ from the next one's.
    let target_port = if backend.kind.is_ip {
        "pods".into()
    } else {
        backend.port.to_string()
    };
    let (probe, check_port) = (&backend.health_check.probe, backend.health_check.port);
    let check_port = check_port.map_or(target_port.clone(), |port| port.to_string());
    let path = probe.path().unwrap_or_default();
    ListenerLayout {
        port: *port,
        protocol: front.protocol.to_string(),
        backend: format!("{}:{target_port}", backend.protocol),
        proxy_protocol: backend.proxy_protocol,
        check: format!("{}:{check_port}{path:.50}", probe.protocol()),
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Flow {
    /// Every listener has a healthy target.
    Healthy,
    /// One has had none for longer than its check can explain.
    Unhealthy,
    /// One has none, but may only be starting; or AWS does not say.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What results say of a load balancer's health.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthSummary {
    pub state: Flow,
    /// The targets of the listener that has the fewest healthy ones.
    pub healthy: usize,
    pub registered: usize,
    pub checked_at: Millis,
    /// It changes only when the state or its likely cause does.
    pub message: String,
}

/// What AWS's health checks said, the last time that they were read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Checkup {
    #[serde(flatten)]
    pub summary: HealthSummary,
    /// A network load balancer's state, in AWS's word.
    #[serde(skip_serializing_if = "is_default")]
    pub provisioning: Option<String>,
    pub listeners: Vec<ListenerHealth>,
    /// The targets that are not healthy, gathered by what is wrong with them.
    #[serde(skip_serializing_if = "is_default")]
    pub ailments: Vec<Ailment>,
    /// AWS does not have the load balancer any more.
    #[serde(skip_serializing_if = "is_default")]
    pub is_gone: bool,
    /// It is of a binding's targets, whose listeners elbow does not know.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_of_binding: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ListenerHealth {
    pub port: Port,
    /// For an Ingress, whose listeners lead to many: the Service and the port that this is about.
    #[serde(skip_serializing_if = "is_default")]
    pub backend: Option<String>,
    pub healthy: usize,
    pub registered: usize,
    /// Since when it is known to have had no healthy target.
    #[serde(skip_serializing_if = "is_default")]
    pub down_since: Option<Millis>,
    /// It has been seen with a healthy target, so a lack of them is no slow start.
    #[serde(skip_serializing_if = "is_default")]
    pub has_served: bool,
    /// Where to ask about it again. Absent if the load balancer has been changed since it was read.
    #[serde(skip_serializing_if = "is_default")]
    pub pool: Option<BackendPool>,
    /// How long its check takes to call a sound target healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub warm_up: Millis,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ailment {
    /// The first of them.
    pub targets: Vec<String>,
    /// AWS's words.
    pub reason: String,
    pub likely_cause: String,
    /// They have no pod of a Service whose traffic policy is `Local`, while other nodes do.
    #[serde(skip_serializing_if = "is_default")]
    pub expected: bool,
}

impl Ailment {
    pub fn new(
        targets: &BTreeSet<String>,
        reason: String,
        likely_cause: String,
        expected: bool,
    ) -> Self {
        Self {
            targets: first_of(targets),
            reason,
            likely_cause,
            expected,
        }
    }
}
