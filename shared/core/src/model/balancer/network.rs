//! A network load balancer as it should be.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::settings::Settings;
use crate::base::{Port, is_default};
use crate::cloud::network::{
    Attributes, Front, HealthCheck, PRESERVE_CLIENT_IP, Protocol, TargetKind,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NetworkSpec {
    pub listeners: Vec<NetworkListener>,
    pub dual_stack: bool,
    /// Whether a new load balancer gets security groups. One made without can never have any.
    pub wants_groups: bool,
    /// Cross-zone balancing and access logs.
    pub attributes: Attributes,
    /// Any others, which cloud-provider-aws would have ignored. They override the above.
    pub extra_attributes: Attributes,
}

impl NetworkSpec {
    /// Whether the nodes' rules can enforce source ranges, for IPv4 clients at least.
    pub fn nodes_tell_clients_apart(&self, settings: &Settings) -> bool {
        let hides_clients = |NetworkListener { backend, .. }: &NetworkListener| {
            // Pods of many Services have the same port, so a rule for one lets clients in to all.
            backend.kind.is_ip || backend.hides_clients(&backend.attributes)
        };
        settings.node_rules && !self.listeners.iter().any(hides_clients)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NetworkListener {
    pub port: Port,
    pub front: Front,
    /// Offered by SNI, besides the default certificate.
    pub extra_certificates: BTreeSet<String>,
    pub backend: Backend,
}

/// A listener's target group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Backend {
    pub protocol: Protocol,
    pub port: Port,
    pub health_check: HealthCheck,
    pub proxy_protocol: bool,
    pub attributes: Attributes,
    #[serde(skip_serializing_if = "is_default")]
    pub kind: TargetKind,
    /// For pods: the name by which EndpointSlices know the Service's port.
    #[serde(skip_serializing_if = "is_default")]
    pub port_name: String,
    /// kube-proxy replaces each client's address, so preserving it as far as the node gains nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub is_masqueraded: bool,
}

impl Backend {
    /// Whether clients arrive from the load balancer's addresses, if the group has these attributes.
    pub fn hides_clients(&self, attributes: &Attributes) -> bool {
        let by_default = self.kind.is_ip && !self.protocol.has_udp();
        attributes
            .get(PRESERVE_CLIENT_IP)
            .map_or(by_default, |value| value == "false")
    }
}
