//! A Kubernetes Service, trimmed to the fields that elbow reads, and the load balancer it asks for.

mod access_log;
pub mod annotations;
mod attributes;
mod classic;
mod clients;
mod default_class;
mod desired;
mod external;
mod fallback;
mod health;
mod network;
mod ports;
mod reader;
pub mod unknown_keys;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::external::Remit;
use crate::base::ids::Uid;
use crate::base::message::{Checked, Message, printable, quoted};
use crate::base::settings::Settings;
use crate::base::{Port, is_default, limits, nullable};
use crate::input::values;
use crate::model::balancer::{LoadBalancer, SpecField};
use crate::model::desired::DesiredState;
use crate::model::owner::Owner;

pub use self::default_class::Past;

/// Keeps a Service from disappearing before its load balancer has.
pub const FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The AWS Load Balancer Controller's finalizer, and its `loadBalancerClass`.
pub const EXTERNAL_FINALIZER: &str = "service.k8s.aws/resources";
pub const EXTERNAL_CLASS: &str = "service.k8s.aws/nlb";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Service {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: Spec,
    #[serde(
        default,
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub status: Status,
    /// What was dropped for being over a limit. Such a Service is refused, but can still be deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub over_limit: Option<Message>,
    /// Why the API server will not let the relay write to it, in the API server's words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unwritable: Option<String>,
    /// The UID that its load balancer is named after, if that is an earlier Service's. The stack sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub predecessor: Option<Uid>,
    /// Those of its node ports that only stand in for ones which Kubernetes has yet to assign.
    #[serde(skip)]
    pub unassigned_ports: BTreeSet<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    #[serde(deserialize_with = "nullable")]
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub finalizers: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    #[serde(rename = "type", deserialize_with = "nullable")]
    pub kind: String,
    #[serde(skip_serializing_if = "is_default")]
    pub load_balancer_class: Option<String>,
    #[serde(deserialize_with = "nullable")]
    pub ports: Vec<ServicePort>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub external_traffic_policy: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub health_check_node_port: Port,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub load_balancer_source_ranges: Vec<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub session_affinity: String,
    #[serde(
        rename = "loadBalancerIP",
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub load_balancer_ip: String,
    /// Kept only where it can matter.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub ip_families: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub protocol: String,
    pub port: Port,
    /// Zero if it has none.
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub node_port: Port,
    /// Kept only where pods are the targets.
    #[serde(skip_serializing_if = "is_default")]
    pub target_port: Option<TargetPort>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a port number or a name")]
pub enum TargetPort {
    Number(Port),
    Name(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(deserialize_with = "nullable")]
    pub load_balancer: LoadBalancerStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancerStatus {
    #[serde(deserialize_with = "nullable")]
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ingress {
    #[serde(default, skip_serializing_if = "is_default")]
    pub hostname: Option<String>,
}

/// Whose business a Service's load balancer is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Claim {
    Ours,
    /// Another controller's, for this reason. A load balancer that elbow already has for it stays:
    /// one wrong setting must not be able to delete them all.
    Elsewhere(Message),
    /// It is being deleted, or is not of type `LoadBalancer`.
    Unwanted,
}

impl Metadata {
    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|own| own == finalizer)
    }
}

impl Service {
    /// Drops what elbow does not read, and whatever is over a limit.
    pub fn trimmed(mut self) -> Self {
        // The stack may give a Service without a class the external one.
        let is_external = self.is_external();
        let may_be_external = is_external || self.takes_default_class();
        let has_pod_targets = may_be_external && self.asks_for_pods();
        let Self {
            metadata,
            spec,
            status,
            over_limit,
            unwritable,
            predecessor,
            ..
        } = &mut self;
        *predecessor = None;
        *unwritable = unwritable
            .as_ref()
            .map(|reason| reason.chars().take(600).collect());
        metadata.annotations.retain(|key, _| {
            unknown_keys::concerns_us(key)
                || (may_be_external && key.starts_with(external::ACTIONS))
        });
        if !may_be_external && spec.ip_families != ["IPv6"]
            || !is_external && spec.ip_families == ["IPv4"]
        {
            spec.ip_families.clear();
        }
        for port in &mut spec.ports {
            port.target_port.take_if(|_| !has_pod_targets);
        }
        metadata.finalizers = [FINALIZER, EXTERNAL_FINALIZER]
            .into_iter()
            .filter(|finalizer| metadata.has_finalizer(finalizer))
            .map(Into::into)
            .collect();
        status.load_balancer.ingress.truncate(2);
        // The API server takes these at any length. So long a value is wrong, and stays so when cut.
        let ranges = &mut spec.load_balancer_source_ranges;
        for text in ranges.iter_mut().chain([&mut spec.load_balancer_ip]) {
            *text = text.trim().chars().take(50).collect();
        }
        let mut over = |field: &str, size: usize, limit: usize, unit: &str| {
            if size > limit {
                let text =
                    format!("there are {size} {unit}, and elbow takes at most {limit}; use fewer");
                *over_limit = Some(Message::error(field, text));
            }
            size > limit
        };
        if over("spec.ports", spec.ports.len(), limits::PORTS, "ports") {
            spec.ports.clear();
        }
        let field = clients::RANGES_FIELD;
        if over(field, ranges.len(), limits::SOURCE_RANGES, "ranges") {
            ranges.clear();
        }
        let bytes = limits::size(&metadata.annotations);
        let unit = "bytes of load balancer annotations";
        let most = limits::ANNOTATION_BYTES;
        if over("metadata.annotations", bytes, most, unit) {
            let class = annotations::TYPE.key();
            metadata
                .annotations
                .retain(|key, value| *key == class && value.len() < 64);
        }
        self
    }

    /// `namespace/name`.
    pub fn qualified_name(&self) -> String {
        format!("{}/{}", self.metadata.namespace, self.metadata.name)
    }

    /// The UID that goes into its load balancer's names.
    pub fn naming_uid(&self) -> &Uid {
        self.predecessor.as_ref().unwrap_or(&self.metadata.uid)
    }

    pub fn owner(&self) -> Owner {
        Owner::Service {
            namespace: self.metadata.namespace.clone(),
            name: self.metadata.name.clone(),
            uid: self.naming_uid().clone(),
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.metadata.has_finalizer(FINALIZER)
    }

    /// Whether the AWS Load Balancer Controller has taken it on, and has not been seen off since.
    pub fn has_external_finalizer(&self) -> bool {
        self.metadata.has_finalizer(EXTERNAL_FINALIZER)
    }

    /// Whether it lets an edit have a new load balancer.
    pub fn allows_replacement(&self) -> bool {
        self.keyword(&annotations::REPLACE)
            .and_then(|text| values::boolean(&text))
            .unwrap_or(false)
    }

    /// The hostname that its status shows.
    pub fn hostname(&self) -> Option<&str> {
        let first = self.status.load_balancer.ingress.first()?;
        first.hostname.as_deref()
    }

    fn annotation(&self, annotation: &annotations::Annotation) -> Option<&String> {
        self.metadata.annotations.get(&annotation.key())
    }

    /// The value of an annotation that is a keyword.
    fn keyword(&self, annotation: &annotations::Annotation) -> Option<String> {
        Some(self.annotation(annotation)?.trim().to_ascii_lowercase())
    }

    /// Whether it was written for the AWS Load Balancer Controller.
    pub fn is_external(&self) -> bool {
        match &self.spec.load_balancer_class {
            Some(class) => class == EXTERNAL_CLASS,
            None => matches!(
                self.keyword(&annotations::TYPE).as_deref(),
                Some("external" | "nlb-ip")
            ),
        }
    }

    pub fn names_scheme(&self) -> bool {
        let keys = [&annotations::SCHEME, &annotations::INTERNAL];
        keys.iter().any(|key| self.annotation(key).is_some())
    }

    pub fn has_pod_targets(&self) -> bool {
        self.is_external() && self.asks_for_pods()
    }

    fn asks_for_pods(&self) -> bool {
        let is = |annotation, word| self.keyword(annotation).as_deref() == Some(word);
        is(&annotations::TYPE, "nlb-ip") || is(&annotations::TARGET_TYPE, "ip")
    }

    fn has_family(&self, wanted: &str) -> bool {
        self.spec.ip_families.iter().any(|family| family == wanted)
    }

    pub fn is_load_balancer(&self) -> bool {
        self.spec.kind == "LoadBalancer"
    }

    /// The name of the port that has this number, if there is such a port.
    pub fn port_name(&self, number: Port) -> Option<String> {
        let port = self.spec.ports.iter().find(|port| port.port == number)?;
        Some(port.name.clone())
    }

    /// Whether another cluster may have targets in its target groups.
    pub fn may_share_targets(&self) -> bool {
        let says_so = self
            .keyword(&annotations::MULTI_CLUSTER)
            .is_some_and(|text| values::boolean(&text) != Some(false));
        self.is_external() && (says_so || self.over_limit.is_some())
    }

    pub fn has_node_port(&self, number: Port) -> bool {
        self.spec.ports.iter().any(|port| port.node_port == number)
    }

    /// Whether some controller has given it a load balancer.
    pub fn has_ingress(&self) -> bool {
        !self.status.load_balancer.ingress.is_empty()
    }

    /// Whether it is being deleted, or is not of type `LoadBalancer`.
    pub fn is_unwanted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || !self.is_load_balancer()
    }

    pub fn claim(&self, Remit { class, external }: Remit<'_>) -> Claim {
        let kind = self.keyword(&annotations::TYPE);
        let elsewhere = |field: String, value| {
            let value = quoted(value);
            let text = format!("{value} leaves this Service to another controller");
            Claim::Elsewhere(Message::error(field, text))
        };
        match (self.spec.load_balancer_class.as_deref(), kind.as_deref()) {
            _ if self.is_unwanted() => Claim::Unwanted,
            _ if external && self.is_external() => Claim::Ours,
            (Some(other), _) if Some(other) != class => {
                elsewhere("spec.loadBalancerClass".into(), other)
            }
            (_, Some(kind @ ("external" | "nlb-ip"))) => elsewhere(annotations::TYPE.field(), kind),
            _ => Claim::Ours,
        }
    }

    /// The load balancer that this Service would get if it were new, without regard to what is in AWS.
    pub fn desired(&self, settings: &Settings) -> Checked<LoadBalancer> {
        let (desired, warnings) = self.parse(settings)?;
        let failing = desired
            .backends
            .failing_checks(&desired.class)
            .into_values();
        let failing =
            failing.map(|text| Message::error(desired.field(SpecField::HealthCheck), text));
        let messages = [
            desired.tolerated_errors.clone(),
            Vec::from_iter(BTreeSet::from_iter(failing)),
            warnings,
            desired.obstacles(&desired.class),
        ]
        .concat();
        if messages.iter().any(Message::is_error) {
            Err(messages)
        } else {
            Ok((desired, messages))
        }
    }

    /// Leaves tolerated errors and obstacles to the planner, which knows what is live.
    fn parse(&self, settings: &Settings) -> Checked<LoadBalancer> {
        // Without its finalizer, a Service could go while the relay is away and leave a load balancer.
        let unprotected = self.write_trouble().filter(|_| !self.has_finalizer());
        match self.over_limit.clone().or(unprotected) {
            Some(message) => Err(vec![message]),
            None => desired::parse(self, settings),
        }
    }

    /// What to tell its owner if the relay cannot write to it.
    pub fn write_trouble(&self) -> Option<Message> {
        let reason = printable(self.unwritable.as_ref()?);
        let text = format!(
            "the relay cannot write this Service's finalizer or status ({reason}); let it patch \
             services/status"
        );
        Some(Message::error("", text))
    }

    /// What it asks for, given the last version of it that was `accepted`.
    pub fn desired_state(
        &self,
        deleted: bool,
        accepted: Option<&Self>,
        settings: &Settings,
    ) -> DesiredState {
        let latest = match self.claim(settings.remit()) {
            Claim::Ours if !deleted => self.parse(settings),
            Claim::Elsewhere(mut reason) if !deleted => {
                reason.text += ", but elbow has a load balancer for it. Undo that; or move DNS to \
                                a new Service, and delete this one";
                Err(vec![reason])
            }
            _ => {
                let last = accepted.unwrap_or(self).parse(settings).ok();
                return DesiredState::Remove {
                    last: last.map(|(last, _)| last.into()),
                };
            }
        };
        DesiredState::Ensure {
            latest,
            fallback: accepted
                .and_then(|accepted| self.fallback(accepted, settings))
                .map(Box::new),
            selector: desired::selector(self),
        }
    }
}
