//! Which instances a load balancer should have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cloud::target::BackendPool;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selector {
    /// Nodes that have all these labels. An empty value matches any.
    Nodes(BTreeMap<String, String>),
    /// Instances tagged as control plane, whatever the cluster says.
    ControlPlane,
}

/// Everything needed to keep a load balancer's targets current without reading it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Targets {
    pub selector: Selector,
    pub pools: BTreeSet<BackendPool>,
    /// How many instances the quotas leave room for, in all and in one zone.
    pub capacity: usize,
    pub zone_capacity: usize,
    /// The zones that the load balancer reaches.
    pub zones: BTreeSet<String>,
    /// How long a deregistered instance goes on serving its connections.
    pub drain_seconds: u64,
    pub adopted: bool,
}
