//! Network load balancers.

mod attributes;
mod change;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::ids::{Arn, GroupId, SubnetId};
use crate::base::tags::Tags;
use crate::cloud::elb::{Address, Scheme};
use crate::cloud::http::Version;
use crate::cloud::rules::Traffic;
use crate::cloud::target::{InstanceIds, PoolHealth, PoolState};

pub use self::attributes::{
    Attributes, CLOSE_DEREGISTERED, CLOSE_UNHEALTHY, CROSS_ZONE, IDLE_TIMEOUT, LOG_BUCKET,
    LOG_ENABLED, LOG_PREFIX, PRESERVE_CLIENT_IP, PROXY_PROTOCOL,
};
pub(crate) use self::attributes::{
    DEREGISTRATION_DELAY, USUAL_IDLE_SECONDS, drain_seconds, is_on, standard_attributes,
};
pub use self::change::Change;
pub(crate) use self::change::listener_name;

/// AWS does not raise this quota.
pub const MOST_LISTENERS: usize = 50;

/// That of a new listener: TLS 1.2 or later.
pub const MODERN_TLS: &str = "ELBSecurityPolicy-TLS13-1-2-2021-06";

/// What a listener shows to clients. All but the protocol is for TLS.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Front {
    pub protocol: Protocol,
    pub certificate: Option<String>,
    pub policy: Option<String>,
    pub alpn: Option<String>,
}

/// What a target group holds. AWS cannot change that. The default is instances, by IPv4.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct TargetKind {
    pub is_ip: bool,
    pub is_v6: bool,
}

impl TargetKind {
    pub fn target_type(self) -> &'static str {
        if self.is_ip { "ip" } else { "instance" }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    #[default]
    Tcp,
    Tls,
    Udp,
    TcpUdp,
    Http,
    Https,
    /// One that elbow never asks for, found on something made by hand.
    Other,
}

impl Protocol {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Tls => "TLS",
            Self::Udp => "UDP",
            Self::TcpUdp => "TCP_UDP",
            Self::Http => "HTTP",
            Self::Https => "HTTPS",
            Self::Other => "OTHER",
        }
    }

    pub fn parse(text: &str) -> Self {
        let known = [
            Self::Tcp,
            Self::Tls,
            Self::Udp,
            Self::TcpUdp,
            Self::Http,
            Self::Https,
        ];
        known
            .into_iter()
            .find(|known| known.as_str().eq_ignore_ascii_case(text))
            .unwrap_or(Self::Other)
    }

    pub fn has_udp(self) -> bool {
        matches!(self, Self::Udp | Self::TcpUdp)
    }

    /// Whether a listener has attributes. One for TLS has a fixed idle timeout.
    pub fn has_attributes(self) -> bool {
        matches!(self, Self::Tcp | Self::TcpUdp)
    }

    /// What a security group must admit for this protocol on `port`.
    pub fn traffic(self, port: Port) -> impl Iterator<Item = Traffic> {
        let tcp = (self != Self::Udp).then_some(Traffic::Tcp(port));
        tcp.into_iter()
            .chain(self.has_udp().then_some(Traffic::Udp(port)))
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub enum Probe {
    #[default]
    Tcp,
    /// With its path.
    Http(String),
    Https(String),
}

impl Probe {
    pub fn protocol(&self) -> &'static str {
        match self {
            Self::Tcp => "TCP",
            Self::Http(_) => "HTTP",
            Self::Https(_) => "HTTPS",
        }
    }

    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Tcp => None,
            Self::Http(path) | Self::Https(path) => Some(path),
        }
    }
}

/// In a spec, an absent number is left to AWS: it is neither sent nor compared.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct HealthCheck {
    pub probe: Probe,
    /// Absent means the port that traffic goes to.
    pub port: Option<Port>,
    pub interval: Option<u32>,
    pub timeout: Option<u32>,
    pub healthy: u32,
    pub unhealthy: u32,
    pub success_codes: Option<String>,
}

/// Where a load balancer is, and with which addresses.
///
/// AWS does not say whether a call that leaves a part of this out resets it, so each sends the whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addressing {
    pub subnets: BTreeMap<SubnetId, Address>,
    pub dual_stack: bool,
    /// It has IPv6 prefixes to send from. A dual-stack load balancer needs those for UDP.
    pub source_nat: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub arn: Arn,
    pub name: String,
    pub hostname: String,
    pub vpc: String,
    pub scheme: Scheme,
    /// Such as `provisioning` or `active`.
    pub state: String,
    /// AWS could not provision it, and says why.
    pub failure: Option<String>,
    pub addressing: Addressing,
    pub groups: Vec<GroupId>,
    /// Clients that come by PrivateLink need not pass its security groups.
    pub exempts_private_link: bool,
    /// The capacity units that it has reserved, if those have been read.
    pub capacity: u32,
    pub listeners: Vec<ObservedListener>,
    pub attributes: Attributes,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ObservedListener {
    pub arn: Arn,
    pub port: Port,
    pub front: Front,
    pub extra_certificates: BTreeSet<String>,
    /// Absent if it forwards to several, by weight.
    pub target_group: Option<Arn>,
    /// Empty unless they have been read.
    pub attributes: Attributes,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TargetGroup {
    pub arn: Arn,
    pub name: String,
    pub vpc: String,
    pub kind: TargetKind,
    /// Set if it holds neither instances nor addresses: `lambda` or `alb`.
    pub other_type: Option<String>,
    pub protocol: Protocol,
    pub version: Version,
    pub port: Port,
    pub health_check: HealthCheck,
    /// The load balancers that forward to it.
    pub balancers: Vec<Arn>,
    /// Without those that are draining.
    pub members: InstanceIds,
    pub health: PoolHealth,
    pub attributes: Attributes,
    pub tags: Tags,
}

impl TargetGroup {
    pub fn pool(&self) -> PoolState {
        PoolState {
            members: self.members.clone(),
            health: Some(self.health.clone()),
        }
    }
}
