//! Security group rules, one for each kind of traffic and peer.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::base::Port;
use crate::base::ids::GroupId;
use crate::base::pending::{Assignment, HasIds};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Traffic {
    All,
    Tcp(Port),
    Udp(Port),
    /// A type and a code, where -1 is any.
    Icmp(i32, i32),
    Icmpv6(i32, i32),
    /// A port range, or a protocol that elbow never asks for.
    Other(String, i32, i32),
}

impl Traffic {
    /// "Fragmentation needed", on which path MTU discovery depends.
    pub const PATH_MTU: Self = Self::Icmp(3, 4);
    /// "Packet too big", its IPv6 counterpart.
    pub const PATH_MTU_V6: Self = Self::Icmpv6(2, 0);

    /// From EC2's protocol, first port and last port.
    pub fn from_wire(protocol: &str, from: Option<i32>, to: Option<i32>) -> Self {
        let (from, to) = (from.unwrap_or(-1), to.unwrap_or(-1));
        let port = Port::try_from(from).ok().filter(|_| from == to);
        match (protocol.to_ascii_lowercase().as_str(), port) {
            ("-1", _) => Self::All,
            ("tcp" | "6", Some(port)) => Self::Tcp(port),
            ("udp" | "17", Some(port)) => Self::Udp(port),
            ("icmp" | "1", _) => Self::Icmp(from, to),
            ("icmpv6" | "58", _) => Self::Icmpv6(from, to),
            _ => Self::Other(protocol.into(), from, to),
        }
    }

    /// The ports from `first` to `last`, of `tcp` or `udp`.
    pub fn range(protocol: &str, first: Port, last: Port) -> Self {
        Self::from_wire(protocol, Some(first.into()), Some(last.into()))
    }

    /// The reverse of [`Self::range`].
    pub fn as_range(&self) -> Option<(&str, Port, Port)> {
        let (protocol @ ("tcp" | "udp"), Some((first, last))) = self.to_wire() else {
            return None;
        };
        Some((protocol, first.try_into().ok()?, last.try_into().ok()?))
    }

    pub fn to_wire(&self) -> (&str, Option<(i32, i32)>) {
        match *self {
            Self::All => ("-1", None),
            Self::Tcp(port) => ("tcp", Some((port.into(), port.into()))),
            Self::Udp(port) => ("udp", Some((port.into(), port.into()))),
            Self::Icmp(kind, code) => ("icmp", Some((kind, code))),
            Self::Icmpv6(kind, code) => ("icmpv6", Some((kind, code))),
            Self::Other(ref protocol, from, to) => (protocol, Some((from, to))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Peer {
    /// With its host bits clear, as EC2 stores it.
    Cidr(IpNet),
    Group(GroupId),
    PrefixList(String),
}

impl Peer {
    pub fn anywhere_v4() -> Self {
        Self::Cidr(IpNet::V4(Default::default()))
    }

    pub fn anywhere_v6() -> Self {
        Self::Cidr(IpNet::V6(Default::default()))
    }

    pub fn is_v6(&self) -> bool {
        matches!(self, Self::Cidr(IpNet::V6(_)))
    }

    pub fn is_prefix_list(&self) -> bool {
        matches!(self, Self::PrefixList(_))
    }

    /// Whether every address of `other` is sure to be one of these.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Cidr(outer), Self::Cidr(inner)) => outer.contains(inner),
            _ => self == other || (*self == Self::anywhere_v4() && other.is_prefix_list()),
        }
    }
}

/// The clients that are in both sets.
pub fn common_clients(one: &BTreeSet<Peer>, other: &BTreeSet<Peer>) -> BTreeSet<Peer> {
    let mut common = BTreeSet::new();
    for peer in one {
        if other.iter().any(|outer| outer.covers(peer)) {
            common.insert(peer.clone());
        } else {
            common.extend(other.iter().filter(|inner| peer.covers(inner)).cloned());
        }
    }
    common
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Ingress,
    Egress,
}

/// What makes a rule unique to EC2. Its description is no part of that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    pub traffic: Traffic,
    pub peer: Peer,
}

/// Rules with their descriptions, which are empty if absent.
pub type Rules = BTreeMap<Rule, String>;

impl Rule {
    pub fn new(traffic: Traffic, peer: &Peer) -> Self {
        Self {
            traffic,
            peer: peer.clone(),
        }
    }

    pub fn path_mtu(peer: &Peer) -> Self {
        if peer.is_v6() {
            Self::new(Traffic::PATH_MTU_V6, peer)
        } else {
            Self::new(Traffic::PATH_MTU, peer)
        }
    }

    /// A prefix list gets none, because that would take its whole size from the quota again.
    pub fn path_mtu_for(peer: &Peer) -> Option<Self> {
        (!peer.is_prefix_list()).then(|| Self::path_mtu(peer))
    }

    /// Whether it lets this traffic through.
    pub fn admits(&self, traffic: &Traffic) -> bool {
        let (protocol, ports) = traffic.to_wire();
        match (&self.traffic, ports) {
            (Traffic::All, _) => true,
            (Traffic::Other(own, from, to), Some((first, last))) => {
                own == protocol && *from <= first && last <= *to
            }
            (own, _) => own == traffic,
        }
    }

    /// Whether it lets through all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.peer == other.peer && self.admits(&other.traffic)
    }

    pub fn source_group(&self) -> Option<&GroupId> {
        match &self.peer {
            Peer::Group(group) => Some(group),
            Peer::Cidr(_) | Peer::PrefixList(_) => None,
        }
    }
}

impl HasIds for Peer {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Group(group) => group.visit_ids(visit),
            Self::Cidr(_) | Self::PrefixList(_) => {}
        }
    }
}

impl HasIds for Rule {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        self.peer.visit_ids(visit);
    }
}

impl HasIds for Rules {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        for (mut rule, description) in std::mem::take(self) {
            rule.visit_ids(visit);
            self.insert(rule, description);
        }
    }
}

/// A managed prefix list. A rule that names it counts as many rules as it could ever hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PrefixList {
    pub most_entries: usize,
    pub is_v6: bool,
}

/// By id.
pub type PrefixListSizes = BTreeMap<String, PrefixList>;

/// How much of a group's quota these rules use. IPv4 and IPv6 are counted apart, and a reference
/// to a group counts as both. A prefix list that is not among `lists` counts as one rule.
pub fn quota_used_with<'a>(
    rules: impl IntoIterator<Item = &'a Rule>,
    lists: &PrefixListSizes,
) -> usize {
    let (v4, v6) = rules
        .into_iter()
        .fold((0, 0), |(v4, v6), rule| match &rule.peer {
            Peer::Cidr(IpNet::V4(_)) => (v4 + 1, v6),
            Peer::Cidr(IpNet::V6(_)) => (v4, v6 + 1),
            Peer::Group(_) => (v4 + 1, v6 + 1),
            Peer::PrefixList(id) => match lists.get(id) {
                Some(list) if list.is_v6 => (v4, v6 + list.most_entries),
                list => (v4 + list.map_or(1, |list| list.most_entries), v6),
            },
        });
    usize::max(v4, v6)
}

/// The same, where the sizes of prefix lists have not been read.
pub fn quota_used<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> usize {
    quota_used_with(rules, &PrefixListSizes::new())
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.traffic {
            Traffic::All => write!(f, "all"),
            Traffic::Tcp(port) => write!(f, "tcp {port}"),
            Traffic::Udp(port) => write!(f, "udp {port}"),
            Traffic::Icmp(kind, code) => write!(f, "icmp {kind}/{code}"),
            Traffic::Icmpv6(kind, code) => write!(f, "icmpv6 {kind}/{code}"),
            Traffic::Other(protocol, from, to) => write!(f, "{protocol} {from}-{to}"),
        }?;
        write!(f, " {}", self.peer)
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cidr(net) => net.fmt(f),
            Self::Group(group) => group.fmt(f),
            Self::PrefixList(list) => list.fmt(f),
        }
    }
}
