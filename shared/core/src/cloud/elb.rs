//! What Classic and network load balancers have in common.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::Ipv6Net;
use serde::{Deserialize, Serialize};

/// A network load balancer's fixed addresses in one subnet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Address {
    /// The allocation id of an Elastic IP.
    pub allocation: Option<String>,
    pub private: Option<Ipv4Addr>,
    pub ipv6: Option<Ipv6Addr>,
    /// Where its traffic to IPv6 targets comes from, while source NAT is on.
    pub source_nat_prefix: Option<Ipv6Net>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scheme {
    Internal,
    #[default]
    InternetFacing,
}

impl Scheme {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Internal => "internal",
            Self::InternetFacing => "internet-facing",
        }
    }
}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The class of a load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Classic,
    Network,
}

impl Kind {
    pub fn other(self) -> Self {
        match self {
            Self::Classic => Self::Network,
            Self::Network => Self::Classic,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Classic => "Classic",
            Self::Network => "network",
        })
    }
}
