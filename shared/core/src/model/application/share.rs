//! What is remembered of one member's place on its load balancer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::StackId;
use crate::base::digest::Digest;
use crate::base::ids::GroupId;
use crate::base::{Millis, is_default};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    pub stack: StackId,
    /// The security group by which its targets admit the load balancer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub way_in: Option<GroupId>,
    /// The versions that AWS would not take. Until they are tried again, they must not hold up the other members.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rejected: BTreeMap<Digest, Rejection>,
    /// Of all that its last look learnt from the other members. When that changes, it needs another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub told: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waiting_since: Option<Millis>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    /// In AWS's words.
    pub reason: String,
    pub at: Millis,
}

impl Share {
    pub fn of(stack: StackId) -> Self {
        Self {
            stack,
            way_in: None,
            rejected: BTreeMap::new(),
            told: None,
            waiting_since: None,
        }
    }
}
