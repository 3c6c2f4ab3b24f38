//! A Classic load balancer as it should be.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::base::Port;
use crate::cloud::classic::{Attributes, HealthCheck, Listener};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ClassicSpec {
    pub listeners: Vec<Listener>,
    /// The instance ports that are sent the PROXY header.
    pub proxy_ports: BTreeSet<Port>,
    /// The predefined negotiation policy of every listener that has a certificate, if one is named.
    pub tls_policy: Option<String>,
    pub health_check: HealthCheck,
    pub attributes: Attributes,
    /// Nothing says whether to drain connections, so a live load balancer may go on without.
    pub drains_by_default: bool,
}
