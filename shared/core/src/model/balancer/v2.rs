//! A network load balancer as it should be. AWS calls this generation of load balancers v2.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::base::Port;
use crate::base::settings::Settings;
use crate::cloud::network::{
    Attributes, Front, HealthCheck, PRESERVE_CLIENT_IP, Protocol, TargetKind,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct V2Spec {
    /// The target groups. Each has a key, by which listeners refer to it.
    pub groups: Vec<Backend>,
    pub listeners: Vec<V2Listener>,
    pub dual_stack: bool,
    pub security_groups: GroupUse,
    /// Cross-zone balancing and access logs.
    pub attributes: Attributes,
    /// Any others, which cloud-provider-aws would have ignored. They override the above.
    pub extra_attributes: Attributes,
    /// For the listeners that have no attribute for it.
    pub idle_seconds: Option<u32>,
    /// Each of these three is absent unless it is asked for, and then one that was set by hand stays.
    pub source_nat: Option<bool>,
    pub exempts_private_link: Option<bool>,
    pub capacity: Option<u32>,
}

/// Whether it has security groups. AWS settles that for good when it makes the load balancer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum GroupUse {
    Wanted,
    /// A new one gets none, and a live one keeps what it has.
    #[default]
    Unneeded,
    Forbidden,
}

impl GroupUse {
    pub fn wanted_if(is_wanted: bool) -> Self {
        if is_wanted {
            Self::Wanted
        } else {
            Self::Unneeded
        }
    }
}

impl V2Spec {
    pub fn group(&self, key: GroupKey) -> Option<&Backend> {
        self.groups.iter().find(|group| group.key == key)
    }

    /// Each listener, with the target group that it forwards to.
    pub fn paths(&self) -> impl Iterator<Item = (&V2Listener, &Backend)> {
        self.listeners
            .iter()
            .filter_map(|listener| Some((listener, self.group(listener.default)?)))
    }

    pub fn has_udp(&self) -> bool {
        self.groups.iter().any(|group| group.protocol.has_udp())
    }

    pub fn has_listener_attributes(&self) -> bool {
        let mut listeners = self.listeners.iter();
        self.idle_seconds.is_some() || listeners.any(|listener| !listener.attributes.is_empty())
    }

    /// Drops the other target groups, and the listeners that forward to them.
    pub fn retain_groups(&mut self, is_kept: impl Fn(&Backend) -> bool) {
        self.groups.retain(is_kept);
        let has_group = |key| self.groups.iter().any(|group| group.key == key);
        self.listeners
            .retain(|listener| has_group(listener.default));
    }

    /// Whether the nodes' rules can enforce source ranges, for IPv4 clients at least.
    pub fn nodes_tell_clients_apart(&self, settings: &Settings) -> bool {
        // Pods of many Services have the same port, so a rule for one lets clients in to all.
        let hides_clients =
            |group: &Backend| group.kind.is_ip || group.hides_clients(&group.attributes);
        settings.node_rules && !self.groups.iter().any(hides_clients)
    }
}

/// Tells one load balancer's target groups apart: the port of the Service whose traffic it gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GroupKey(pub Port);

impl fmt::Display for GroupKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct V2Listener {
    pub port: Port,
    pub front: Front,
    /// Offered by SNI, besides the default certificate.
    pub extra_certificates: BTreeSet<String>,
    /// The target group that it forwards to.
    pub default: GroupKey,
    pub attributes: Attributes,
}

impl V2Listener {
    pub fn certificates(&self) -> impl Iterator<Item = &String> {
        let default = self.front.certificate.iter();
        default.chain(&self.extra_certificates)
    }
}

/// A target group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Backend {
    pub key: GroupKey,
    pub kind: TargetKind,
    pub protocol: Protocol,
    pub port: Port,
    pub health_check: HealthCheck,
    pub proxy_protocol: bool,
    pub attributes: Attributes,
    /// The name by which EndpointSlices know the Service's port, if its targets can be pods.
    pub port_name: Option<String>,
    /// kube-proxy replaces each client's address, so preserving it as far as the node gains nothing.
    pub is_masqueraded: bool,
    /// The targets answer in both address families, so a group that serves may keep its own.
    pub takes_either_family: bool,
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
