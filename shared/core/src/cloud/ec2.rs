//! What EC2 says about the cluster's VPC.

use std::collections::BTreeMap;

use ipnet::IpNet;

use crate::base::Millis;
use crate::base::ids::{GroupId, InstanceId, InterfaceId, SubnetId, TableId};
use crate::base::tags::Tags;
use crate::cloud::rules::{Direction, PrefixListSizes, Rules};

/// The surroundings of a load balancer.
#[derive(Clone, Debug, Default)]
pub struct Vpc {
    pub subnets: Vec<Subnet>,
    pub route_tables: Vec<RouteTable>,
    pub groups: Groups,
    /// Read only if some Service names one.
    pub prefix_lists: PrefixListSizes,
}

impl Vpc {
    /// The table that traffic from a subnet follows.
    pub fn table_of(&self, subnet: &Subnet) -> Option<&RouteTable> {
        let tables = || self.route_tables.iter();
        let explicit = tables().find(|table| table.subnets.contains(&subnet.id));
        explicit.or_else(|| tables().find(|table| table.main))
    }

    /// Its own ranges, if its route tables have been read.
    pub fn ranges(&self) -> impl Iterator<Item = IpNet> {
        let routes = self.route_tables.iter().flat_map(|table| &table.routes);
        routes
            .filter(|(_, route)| **route == Route::Local)
            .map(|(&range, _)| range)
    }
}

pub type Groups = BTreeMap<GroupId, SecurityGroup>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecurityGroup {
    pub id: GroupId,
    pub name: String,
    pub description: String,
    pub tags: Tags,
    pub ingress: Rules,
    pub egress: Rules,
}

impl SecurityGroup {
    pub fn rules(&self, direction: Direction) -> &Rules {
        match direction {
            Direction::Ingress => &self.ingress,
            Direction::Egress => &self.egress,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subnet {
    pub id: SubnetId,
    pub zone: String,
    /// Absent from an IPv6-only subnet.
    pub cidr: Option<IpNet>,
    pub has_ipv6: bool,
    pub ipv6_cidr: Option<IpNet>,
    pub free_addresses: u32,
    pub tags: Tags,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RouteTable {
    pub id: TableId,
    /// The main table serves every subnet that no table lists.
    pub main: bool,
    pub subnets: Vec<SubnetId>,
    pub routes: BTreeMap<IpNet, Route>,
    /// Its default route leads to a VPC endpoint, which is how a firewall is put in the way.
    pub inspected: bool,
    pub tags: Tags,
}

/// Where a route leads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    /// The VPC's own range.
    Local,
    InternetGateway,
    Instance(InstanceId),
    /// The target has stopped or is gone. A stopped instance is still named.
    Blackhole(Option<InstanceId>),
    /// Learnt from a gateway. It cannot be edited, and has a quota of its own.
    Propagated,
    /// A peering, a NAT gateway or the like.
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum InstanceState {
    #[default]
    Pending,
    Running,
    /// Stopping, stopped or shutting down.
    Halted,
    Terminated,
}

impl InstanceState {
    /// Takes EC2's name for a state.
    pub fn parse(name: &str) -> Self {
        match name {
            "pending" => Self::Pending,
            "running" => Self::Running,
            "terminated" => Self::Terminated,
            _ => Self::Halted,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Instance {
    pub id: InstanceId,
    pub state: InstanceState,
    /// When it was last started.
    pub started_at: Millis,
    pub zone: String,
    pub private_dns_name: String,
    pub groups: Vec<GroupId>,
    pub checks_source: bool,
    /// The primary interface of an instance that has several, which routes must then name.
    pub interface: Option<InterfaceId>,
    pub tags: Tags,
}

/// The tags that kops puts on instances that run an API server.
const CONTROL_PLANE_TAGS: [&str; 3] = [
    "k8s.io/role/master",
    "k8s.io/role/control-plane",
    "k8s.io/role/apiserver",
];

impl Instance {
    pub fn is_control_plane(&self) -> bool {
        let has_tag = |key: &str| self.tags.contains_key(key);
        CONTROL_PLANE_TAGS.into_iter().any(has_tag)
    }

    pub fn is_running(&self) -> bool {
        self.state == InstanceState::Running
    }
}

/// The instances that are in the VPC and have the cluster's tag. No other is ever used.
pub type Instances = BTreeMap<InstanceId, Instance>;
