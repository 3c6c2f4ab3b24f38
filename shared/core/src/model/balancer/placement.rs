//! The subnets that a load balancer should be in.

use std::net::Ipv6Addr;

use ipnet::Ipv6Net;
use serde::Serialize;

use crate::base::ids::SubnetId;
use crate::cloud::elb::Address;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Placement {
    /// Empty means one in each zone, by their tags.
    pub subnets: Vec<Reference>,
    /// Empty, or one for each subnet: in the order above, or else in that of discovery.
    pub addresses: Vec<Address>,
    /// Each of these, and of the next, belongs to the subnet whose range holds it.
    pub ipv6_addresses: Vec<Ipv6Addr>,
    pub source_nat_prefixes: Vec<Ipv6Net>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Reference {
    Id(SubnetId),
    /// Several subnets may have one name. Each mention of it takes another.
    NameTag(String),
}
