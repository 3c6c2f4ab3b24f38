//! A network load balancer as it should be.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::Port;
use crate::base::settings::Settings;
use crate::cloud::network::{Attributes, Front, HealthCheck, PRESERVE_CLIENT_IP, Protocol};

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
        let hides_clients = |listener: &NetworkListener| {
            listener
                .backend
                .attributes
                .get(PRESERVE_CLIENT_IP)
                .is_some_and(|value| value == "false")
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
}
