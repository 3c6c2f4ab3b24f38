//! What one object asks of the load balancer that it shares.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::ids::Uid;
use crate::base::tags::Tags;
use crate::cloud::elb::Scheme;
use crate::cloud::http::Reply;
use crate::cloud::http::Version;
use crate::cloud::http::{Conditions, Handling};
use crate::cloud::network::{Attributes, HealthCheck, Protocol, TargetKind};
use crate::cloud::rules::Peer;
use crate::model::balancer::Reference;
use crate::model::targets::Selector;

/// The object that a member comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Member {
    pub source: Source,
    /// A lower one has its routes tried first. One above zero lets narrower routes of others go before it.
    pub order: i32,
    pub options: Options,
    pub attributes: Attributes,
    pub tags: Tags,
    /// Its routes are only on these. Each is HTTP or HTTPS.
    pub ports: BTreeMap<Port, Protocol>,
    pub listener_attributes: BTreeMap<Port, Attributes>,
    /// If there is none, those for its `hosts` are found.
    pub certificates: Vec<String>,
    pub hosts: BTreeSet<String>,
    pub tls_policy: Option<String>,
    pub clients: Option<BTreeSet<Peer>>,
    pub routes: Vec<Route>,
    pub default: Option<Handling<Destination>>,
    pub backends: Vec<Backend>,
    /// Where in the object each is set.
    #[serde(skip)]
    pub fields: BTreeMap<Aspect, String>,
}

/// What holds for the whole load balancer. The members that set one have to agree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Options {
    /// For a new load balancer. One that exists is never renamed.
    pub name: Option<String>,
    pub scheme: Option<Scheme>,
    /// In AWS's words.
    pub address_type: Option<&'static str>,
    pub subnets: Option<Subnets>,
    /// By id or by `Name` tag, in place of its own.
    pub security_groups: Option<Vec<String>>,
    /// Whether elbow lets such groups through to the targets.
    pub opens_targets: Option<bool>,
    /// Its ARN, or else none at all. If this is absent, a live one stays.
    pub web_acl: Option<Option<String>>,
    /// Every HTTP listener only redirects to this port.
    pub https_redirect: Option<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Subnets {
    Named(Vec<Reference>),
    /// Those that have each of these tags, with one of its values.
    Tagged(BTreeMap<String, Vec<String>>),
}

/// A part of a member about which it can be at odds with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Aspect {
    Name,
    Scheme,
    AddressType,
    Subnets,
    SecurityGroups,
    TargetRules,
    WebAcl,
    HttpsRedirect,
    Attributes,
    Tags,
    Ports,
    ListenerAttributes,
    Certificates,
    TlsPolicy,
    Clients,
    Routes,
    Default,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Route {
    #[serde(skip)]
    pub field: String,
    pub conditions: Conditions,
    /// The same, cut to the size of AWS's rules.
    pub pieces: Vec<Conditions>,
    pub handling: Handling<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Destination {
    Own(BackendKey),
    /// A target group that was made elsewhere, by its name or its ARN. Its owner has to consent.
    Lent(String),
}

/// Tells one load balancer's target groups apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct BackendKey {
    pub source: Source,
    pub service: String,
    /// As it is written: a number or a name.
    pub port: String,
}

/// A target group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Backend {
    pub key: BackendKey,
    pub service_uid: Uid,
    /// The name by which EndpointSlices know the Service's port.
    pub port_name: String,
    pub kind: TargetKind,
    pub protocol: Protocol,
    pub version: Version,
    /// Absent if each pod says which port it has by that name.
    pub port: Option<Port>,
    pub health_check: HealthCheck,
    pub selector: Selector,
    pub attributes: Attributes,
    pub tags: Tags,
}

impl Backend {
    /// AWS wants one, though each target is registered with its own.
    pub fn group_port(&self) -> Port {
        self.port.unwrap_or(1)
    }
}

impl Options {
    pub fn is_dual_stack(&self) -> bool {
        self.address_type.is_some_and(|kind| kind != "ipv4")
    }

    /// Whether elbow writes the rules that let the load balancer reach its targets.
    pub fn opens_targets(&self) -> bool {
        self.security_groups.is_none() || self.opens_targets == Some(true)
    }

    /// These, and of the `others` what these leave open.
    pub(super) fn or(self, others: &Self) -> Self {
        let others = others.clone();
        Self {
            name: self.name.or(others.name),
            scheme: self.scheme.or(others.scheme),
            address_type: self.address_type.or(others.address_type),
            subnets: self.subnets.or(others.subnets),
            security_groups: self.security_groups.or(others.security_groups),
            opens_targets: self.opens_targets.or(others.opens_targets),
            web_acl: self.web_acl.or(others.web_acl),
            https_redirect: self.https_redirect.or(others.https_redirect),
        }
    }
}

impl Member {
    pub(crate) fn field(&self, aspect: Aspect) -> &str {
        self.fields.get(&aspect).map_or("", String::as_str)
    }

    pub(crate) fn https_ports(&self) -> impl Iterator<Item = Port> {
        let https = self
            .ports
            .iter()
            .filter(|(_, protocol)| **protocol == Protocol::Https);
        https.map(|(&port, _)| port)
    }

    pub(super) fn shared_port(&self, other: &Self) -> Option<Port> {
        self.ports
            .keys()
            .copied()
            .find(|port| other.ports.contains_key(port))
    }

    /// What it does with a request, by each of its routes and then by default.
    pub(crate) fn handlings(&self) -> impl Iterator<Item = &Handling<Destination>> {
        self.routes
            .iter()
            .map(|route| &route.handling)
            .chain(&self.default)
    }

    /// Whether it does more with a request than to send it on to HTTPS.
    pub(super) fn has_content(&self) -> bool {
        let is_upgrade = |reply: &Reply<_>| matches!(reply, Reply::Redirect(to) if to.to_https == Some(true) && to.host.is_none() && to.path.is_none());
        !self.handlings().all(|handling| is_upgrade(&handling.reply))
    }

    /// The target groups that it names, and that were made elsewhere.
    pub(crate) fn lent_groups(&self) -> impl Iterator<Item = &str> {
        self.handlings()
            .flat_map(|handling| handling.reply.groups())
            .filter_map(|destination| match destination {
                Destination::Lent(group) => Some(group.as_str()),
                Destination::Own(_) => None,
            })
    }

    /// Where its rules go among the others'.
    pub(super) fn rank(&self) -> (i32, String) {
        (self.order, self.source.to_string())
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Own(key) => write!(f, "Service {}:{}", key.service, key.port),
            Self::Lent(group) => write!(f, "target group {group}"),
        }
    }
}
