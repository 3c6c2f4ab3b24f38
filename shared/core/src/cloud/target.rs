//! What a load balancer sends traffic to.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::ids::{Arn, CreatedIds, InstanceId, short_arn};

pub type InstanceIds = BTreeSet<InstanceId>;

/// Something that instances are registered with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BackendPool {
    Classic(String),
    Group(Arn),
}

impl BackendPool {
    pub(crate) fn resolved(mut self, births: &CreatedIds) -> Self {
        if let Self::Group(arn) = &mut self {
            births.resolve(arn);
        }
        self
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
