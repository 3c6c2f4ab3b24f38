//! Classic load balancers.

mod change;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use crate::base::Port;
use crate::base::ids::{GroupId, SubnetId};
use crate::base::tags::Tags;
use crate::cloud::elb::Scheme;
use crate::cloud::target::{InstanceIds, PoolHealth, PoolState};

pub use self::change::Change;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub name: String,
    pub hostname: String,
    pub vpc: String,
    pub scheme: Scheme,
    pub subnets: Vec<SubnetId>,
    pub groups: Vec<GroupId>,
    pub listeners: BTreeMap<Port, Listener>,
    /// By load balancer port.
    pub listener_policies: BTreeMap<Port, BTreeSet<String>>,
    /// By instance port. They outlive the listener that led there.
    pub backend_policies: BTreeMap<Port, BTreeSet<String>>,
    /// Every policy that is defined, attached or not.
    pub policies: BTreeSet<String>,
    /// Those of them that are about cookies.
    pub stickiness_policies: BTreeSet<String>,
    pub health_check: HealthCheck,
    pub members: InstanceIds,
    /// It takes a call of its own, which only a sweep makes.
    pub health: Option<PoolHealth>,
    pub attributes: Attributes,
    pub tags: Tags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Protocol {
    Tcp,
    Ssl,
    Http,
    Https,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Ssl => "SSL",
            Self::Http => "HTTP",
            Self::Https => "HTTPS",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        [Self::Tcp, Self::Ssl, Self::Http, Self::Https]
            .into_iter()
            .find(|known| known.as_str().eq_ignore_ascii_case(text))
    }

    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::Https)
    }

    pub fn is_encrypted(self) -> bool {
        matches!(self, Self::Ssl | Self::Https)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Listener {
    pub port: Port,
    pub protocol: Protocol,
    pub instance_port: Port,
    pub instance_protocol: Protocol,
    pub certificate: Option<String>,
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (front, back) = (self.protocol.as_str(), self.instance_protocol.as_str());
        write!(f, "{front}:{} -> {back}:{}", self.port, self.instance_port)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HealthCheck {
    /// Such as `TCP:30080` or `HTTP:32000/healthz`, with the protocol in upper case.
    pub target: String,
    pub interval: u32,
    pub timeout: u32,
    pub healthy: u32,
    pub unhealthy: u32,
}

impl HealthCheck {
    pub fn protocol_and_port(&self) -> Option<(&str, Port)> {
        let (protocol, rest) = self.target.split_once(':')?;
        Some((protocol, rest.split('/').next()?.parse().ok()?))
    }
}

/// A setting that is switched off has no details, so those that AWS retains never cause a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Attributes {
    pub cross_zone: bool,
    pub idle_timeout: u32,
    pub draining: Option<Draining>,
    pub access_log: Option<AccessLog>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Draining {
    pub timeout: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AccessLog {
    pub bucket: String,
    pub prefix: String,
    pub interval: u32,
}

impl Attributes {
    pub const DRAINING_TIMEOUT: u32 = 300;
    pub const LOG_INTERVAL: u32 = 60;

    pub fn drain_seconds(&self) -> u64 {
        self.draining
            .as_ref()
            .map_or(0, |draining| draining.timeout.into())
    }
}

/// What AWS gives a new load balancer.
impl Default for Attributes {
    fn default() -> Self {
        Self {
            cross_zone: false,
            idle_timeout: 60,
            draining: None,
            access_log: None,
        }
    }
}

/// The two kinds of policy that elbow makes, under the names that cloud-provider-aws gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Policy {
    ProxyProtocol,
    /// Refers to one of AWS's predefined policies.
    Negotiation(String),
}

impl Policy {
    pub(crate) const NEGOTIATION_PREFIX: &str = "k8s-SSLNegotiationPolicy-";

    pub fn name(&self) -> String {
        match self {
            Self::ProxyProtocol => "k8s-proxyprotocol-enabled".into(),
            Self::Negotiation(policy) => format!("{}{policy}", Self::NEGOTIATION_PREFIX),
        }
    }
}

impl Observed {
    pub fn pool(&self) -> PoolState {
        PoolState {
            members: self.members.clone(),
            health: self.health.clone(),
        }
    }
}
