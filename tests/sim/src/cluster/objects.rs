//! Services, Nodes and kops manifests as tests write them.

use std::collections::BTreeMap;

use elbow_core::base::Port;
use elbow_core::base::digest::Digest;
use elbow_core::base::ids::InstanceId;
use elbow_core::base::tags::Cluster;
use elbow_core::input::service;
use elbow_core::input::service::annotations::PREFIX;
use elbow_core::model::owner::Owner;
use elbow_core::model::replacement::Consent;
use serde_json::{Value, json};

use crate::CLUSTER;

/// A Service whose ports have this prefix gives its `targetPort` as a name.
pub(crate) const NAMED_TARGET: &str = "named";
pub const CERTIFICATE: &str = "arn:aws:acm:us-east-1:123456789012:certificate/one";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Service {
    pub name: String,
    pub uid: String,
    pub kind: &'static str,
    /// The protocol, the port and the node port.
    pub ports: Vec<(&'static str, Port, Port)>,
    /// Without their prefix.
    pub annotations: BTreeMap<String, String>,
    pub ranges: Vec<String>,
    /// The health check node port, under `externalTrafficPolicy: Local`.
    pub local: Option<Port>,
    /// The hostname in its status.
    pub shown: Option<String>,
    /// Every port's target port. Without one, each has its node port's number.
    pub target_port: Option<Port>,
    /// Its ports' names are this and their numbers. If it is empty, they have none.
    pub port_prefix: &'static str,
    /// The value of the label by which it selects pods.
    pub selector: usize,
    pub families: &'static [&'static str],
    /// The test expects elbow not to carry it out.
    pub refused: bool,
}

impl Service {
    pub fn classic(name: &str) -> Self {
        Self {
            name: name.into(),
            uid: format!("{:0<32.32}", Digest::of(&name).as_str()),
            kind: "LoadBalancer",
            ports: Vec::new(),
            annotations: BTreeMap::new(),
            ranges: Vec::new(),
            local: None,
            shown: None,
            target_port: None,
            port_prefix: "",
            selector: 0,
            families: &[],
            refused: false,
        }
    }

    pub fn network(name: &str) -> Self {
        Self::classic(name).with("type", "nlb")
    }

    /// One that was written for the AWS Load Balancer Controller. Where its targets are `ip`, a port's
    /// node port is its target port too.
    pub fn external(name: &str, target_type: &str) -> Self {
        Self::classic(name)
            .with("type", "external")
            .with("nlb-target-type", target_type)
    }

    /// Adds a TCP port, or gives it another node port.
    pub fn port(mut self, port: Port, node_port: Port) -> Self {
        match self
            .ports
            .iter_mut()
            .find(|old| (old.0, old.1) == ("TCP", port))
        {
            Some(old) => old.2 = node_port,
            None => self.ports.push(("TCP", port, node_port)),
        }
        self
    }

    pub fn udp(mut self, port: Port, node_port: Port) -> Self {
        self.ports.push(("UDP", port, node_port));
        self
    }

    pub fn without_port(mut self, port: Port) -> Self {
        self.ports.retain(|old| old.1 != port);
        self
    }

    pub fn with(mut self, annotation: &str, value: &str) -> Self {
        self.annotations.insert(annotation.into(), value.into());
        self
    }

    pub fn without(mut self, annotation: &str) -> Self {
        self.annotations.remove(annotation);
        self
    }

    pub fn only_from(self, ranges: &[&str]) -> Self {
        Self {
            ranges: ranges.iter().map(|&range| range.into()).collect(),
            ..self
        }
    }

    pub fn local(self, port: Port) -> Self {
        Self {
            local: Some(port),
            ..self
        }
    }

    pub fn cluster_ip(self) -> Self {
        Self {
            kind: "ClusterIP",
            ..self
        }
    }

    pub fn refused(self) -> Self {
        Self {
            refused: true,
            ..self
        }
    }

    pub(crate) fn has_node_ports(&self) -> bool {
        self.kind != "ClusterIP"
    }

    /// The name of its load balancer.
    pub fn balancer(&self) -> String {
        format!("a{:.31}", self.uid)
    }

    pub(crate) fn port_name(&self, port: Port) -> String {
        if self.port_prefix.is_empty() {
            String::new()
        } else {
            format!("{}{port}", self.port_prefix)
        }
    }

    pub(crate) fn says(&self, annotation: &str, value: &str) -> bool {
        self.annotations
            .get(annotation)
            .is_some_and(|own| own == value)
    }

    pub fn json(&self, version: u64) -> Value {
        let annotations: BTreeMap<_, _> = self
            .annotations
            .iter()
            .map(|(key, value)| {
                (
                    if key.contains('/') {
                        key.clone()
                    } else {
                        format!("{PREFIX}{key}")
                    },
                    value,
                )
            })
            .collect();
        let ports = self.ports.iter().map(|&(protocol, port, node_port)| {
            let target = match self.port_prefix {
                NAMED_TARGET => json!("web"),
                _ => json!(self.target_port.unwrap_or(node_port)),
            };
            json!({
                "name": self.port_name(port),
                "protocol": protocol,
                "port": port,
                "nodePort": node_port,
                "targetPort": target,
            })
        });
        json!({
            "metadata": {
                "namespace": "default",
                "name": self.name,
                "uid": self.uid,
                "resourceVersion": version.to_string(),
                "annotations": annotations,
                "finalizers": [service::FINALIZER],
            },
            "spec": {
                "type": self.kind,
                "ports": ports.collect::<Vec<_>>(),
                "loadBalancerSourceRanges": self.ranges,
                "externalTrafficPolicy": if self.local.is_some() { "Local" } else { "Cluster" },
                "healthCheckNodePort": self.local,
                "ipFamilies": self.families,
            },
            "status": {"loadBalancer": {"ingress": self.shown.as_ref().map(|hostname| [json!({"hostname": hostname})])}},
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub instance: InstanceId,
    pub pod_cidrs: Vec<String>,
    /// Its `pool` label.
    pub pool: &'static str,
    /// It has a termination handler's taint.
    pub leaving: bool,
    /// Orders Nodes by age.
    pub number: usize,
}

impl Node {
    /// The last letter of its zone.
    pub(crate) fn zone(&self) -> char {
        ['c', 'a', 'b'][self.number % 3]
    }

    pub(crate) fn name_of(number: usize) -> String {
        format!("node-{number}")
    }

    /// `node-N`, on the instance `i-N`. Odd ones are in the pool `odd`.
    pub fn new(number: usize) -> Self {
        Self {
            name: Self::name_of(number),
            uid: format!("node-{number}"),
            instance: format!("i-{number}").as_str().into(),
            pod_cidrs: vec![format!("100.{}.{}.0/24", 96 + number / 256, number % 256)],
            pool: if number % 2 == 1 { "odd" } else { "even" },
            leaving: false,
            number,
        }
    }

    /// Its labels are about as large as a real Node's.
    pub fn json(&self, version: u64) -> Value {
        let taint = if self.leaving {
            "aws-node-termination-handler/spot-itn"
        } else {
            "node.kubernetes.io/not-ready"
        };
        json!({
            "metadata": {
                "name": self.name,
                "uid": self.uid,
                "resourceVersion": version.to_string(),
                "creationTimestamp": format!("2026-01-01T00:00:00.{:06}Z", self.number),
                "labels": {
                    "pool": self.pool,
                    "kubernetes.io/arch": "amd64",
                    "kubernetes.io/os": "linux",
                    "kubernetes.io/hostname": self.name,
                    "node.kubernetes.io/instance-type": "m7i.xlarge",
                    "topology.kubernetes.io/region": "us-east-1",
                    "topology.kubernetes.io/zone": "us-east-1a",
                },
            },
            "spec": {
                "providerID": format!("aws:///us-east-1{}/{}", self.zone(), self.instance),
                "podCIDRs": self.pod_cidrs,
                "taints": [{"key": taint}],
            },
        })
    }
}

/// A kops manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Api {
    pub class: &'static str,
    pub kind: &'static str,
    pub certificate: bool,
    pub cross_zone: bool,
    pub ipv6: bool,
    pub extra_groups: Vec<&'static str>,
    pub access: Vec<String>,
    /// The value of the cloud label `team`.
    pub team: Option<&'static str>,
    pub zones: &'static str,
    pub consent: Consent,
    pub refused: bool,
}

impl Api {
    pub fn new(class: &'static str) -> Self {
        Self {
            class,
            kind: "Public",
            certificate: false,
            cross_zone: false,
            ipv6: false,
            extra_groups: Vec::new(),
            access: vec!["192.0.2.0/24".into(), "198.51.100.0/24".into()],
            team: None,
            zones: "ab",
            consent: Consent::default(),
            refused: false,
        }
    }

    /// The name of its load balancer.
    pub fn balancer() -> String {
        Owner::ApiServer.balancer_name(&Cluster {
            name: CLUSTER.into(),
            legacy_tag: Default::default(),
        })
    }

    pub(crate) fn json(&self, change: &str, sequence: u64) -> Value {
        let subnets = self.zones.chars().flat_map(|zone| {
            [(1, "Utility"), (2, "Private")].map(|(tier, kind)| {
                let id = format!("subnet-{tier}{zone}");
                json!({"name": id, "id": id, "type": kind, "zone": format!("us-east-1{zone}"), "ipv6CIDR": self.ipv6.then_some("/64#1")})
            })
        });
        json!({
            "type": change,
            "sequence": sequence,
            "consent": self.consent,
            "cluster": {
                "metadata": {"name": CLUSTER},
                "spec": {
                    "api": {"loadBalancer": {
                        "class": self.class,
                        "type": self.kind,
                        "sslCertificate": self.certificate.then_some(CERTIFICATE),
                        "additionalSecurityGroups": self.extra_groups,
                        "crossZoneLoadBalancing": self.cross_zone,
                    }},
                    "kubernetesApiAccess": self.access,
                    "networkCIDR": "10.0.0.0/16",
                    "cloudLabels": self.team.map(|team| json!({"team": team})),
                    "subnets": subnets.collect::<Vec<_>>(),
                },
            },
            "instanceGroups": [{"metadata": {"name": "control-plane"}, "spec": {"role": "Master", "subnets": ["subnet-2b"]}}],
        })
    }
}
