//! The subnets that a load balancer should be in.

use serde::Serialize;

use crate::base::ids::SubnetId;
use crate::cloud::elb::Address;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Placement {
    /// Empty means one in each zone, by their tags.
    pub subnets: Vec<Reference>,
    /// Empty, or one for each subnet: in the order above, or else in the order of the zones.
    pub addresses: Vec<Address>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Reference {
    Id(SubnetId),
    NameTag(String),
}
