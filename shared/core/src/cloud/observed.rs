//! Load balancers of both classes, as they were read from AWS.

use crate::cloud::{classic, network};

/// What AWS has that may belong to one owner. Tags are always filled in; the other details are
/// read only for what the tags show to be the owner's.
#[derive(Clone, Debug, Default)]
pub struct ObservedBalancers {
    pub classic: Vec<classic::Observed>,
    pub network: Vec<network::Observed>,
    pub target_groups: Vec<network::TargetGroup>,
}
