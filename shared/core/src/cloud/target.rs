//! What a load balancer sends traffic to.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ids::{Arn, InstanceId, short_arn};
use crate::base::pending::{Assignment, HasIds};

pub type InstanceIds = BTreeSet<InstanceId>;

/// Something that instances are registered with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendPool {
    Classic(String),
    Group(Arn),
}

impl HasIds for BackendPool {
    fn visit_ids(&mut self, visit: &mut dyn FnMut(&mut Assignment)) {
        match self {
            Self::Group(arn) => arn.visit_ids(visit),
            Self::Classic(_) => {}
        }
    }
}

impl fmt::Display for BackendPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Classic(name) => name.fmt(f),
            Self::Group(arn) => short_arn(arn).fmt(f),
        }
    }
}
