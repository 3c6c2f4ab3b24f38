//! Which instances a load balancer should have.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cloud::target::BackendPool;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Selector {
    /// Nodes that have all these labels. An empty value matches any.
    Nodes(BTreeMap<String, String>),
    /// Nodes that meet all these.
    Matching(Vec<Requirement>),
    /// Instances tagged as control plane, whatever the cluster says.
    ControlPlane,
}

/// One term of a Kubernetes label selector.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Requirement {
    pub key: String,
    /// Empty means any.
    pub values: BTreeSet<String>,
    pub is_negated: bool,
}

impl Selector {
    pub const EVERY_NODE: Self = Self::Nodes(BTreeMap::new());

    /// Whether a Node with these labels is one of them.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        match self {
            Self::Nodes(wanted) => wanted.iter().all(|(key, wanted)| {
                labels
                    .get(key)
                    .is_some_and(|value| wanted.is_empty() || value == wanted)
            }),
            Self::Matching(terms) => terms.iter().all(
                |Requirement {
                     key,
                     values,
                     is_negated,
                 }| {
                    labels
                        .get(key)
                        .is_some_and(|value| values.is_empty() || values.contains(value))
                        != *is_negated
                },
            ),
            Self::ControlPlane => false,
        }
    }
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
