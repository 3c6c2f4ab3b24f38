//! Tells which of EC2's events are about other people's instances.
//!
//! Those events cover the whole account. Each Node's instance has an entry in an index, so that one
//! read settles most of them, however large the cluster is.

use serde::{Deserialize, Serialize};

use crate::base::ids::{InstanceId, Uid};
use crate::base::{DAY, Millis};
use crate::cloud::target::InstanceIds;
use crate::input::node::{Machine, Node};
use crate::plan::listing::ClusterState;

/// The key that stands for every Node that does not name its instance. While there is one, any
/// instance may be a Node's.
pub const UNNAMED: &str = "unnamed";

const ENTRY_LIFE: Millis = 7 * DAY;
/// A complete snapshot leaves every Node's entry with at least this long to live.
const RENEW_WITHIN: Millis = 3 * DAY;
/// So the index is sure to be whole for this long afterwards.
const TRUSTED_FOR: Millis = 2 * DAY;

/// A Node's key in the index.
pub fn index_key(node: &Node) -> Option<String> {
    match node.machine() {
        Machine::Id(id) => Some(id.to_string()),
        Machine::PrivateDnsName(_) => Some(UNNAMED.into()),
        Machine::NotEc2 => None,
    }
}

/// The last few Nodes that have named one instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Entry(Vec<Uid>);

impl Entry {
    const NODES: usize = 4;

    pub fn names(&self, uid: &str) -> bool {
        self.0.iter().any(|own| own.as_str() == uid)
    }

    /// What to store for this Node, and until when, unless the entry will do as it is.
    pub fn renewed(
        mut self,
        node: &Node,
        expires: Option<Millis>,
        now: Millis,
    ) -> Option<(Self, Millis)> {
        let uid = &node.metadata.uid;
        let is_new = matches!(node.machine(), Machine::Id(_)) && !self.0.contains(uid);
        if is_new {
            self.0.insert(0, uid.clone());
            self.0.truncate(Self::NODES);
        }
        (is_new || expires < Some(now + RENEW_WITHIN)).then_some((self, now + ENTRY_LIFE))
    }
}

/// Whether an instance that has no entry is sure to have no Node.
pub fn is_index_whole(cluster: &ClusterState, now: Millis) -> bool {
    cluster
        .indexed_at
        .is_some_and(|time| now < time + TRUSTED_FOR)
}

/// The targets of the API server's load balancer, which need no Node.
#[derive(Debug)]
pub enum ApiTargets {
    /// There is no such load balancer.
    None,
    Known(InstanceIds),
    /// They are changing, or are not stored.
    Unknown,
}

impl ApiTargets {
    pub fn may_include(&self, instance: &InstanceId) -> bool {
        match self {
            Self::None => false,
            Self::Known(members) => members.contains(instance),
            Self::Unknown => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::known_nodes;

    #[test]
    fn the_index_is_doubted_before_any_entry_can_expire() {
        let (now, mut cluster) = (10 * DAY, ClusterState::default());
        assert!(!is_index_whole(&cluster, now));

        cluster.indexed_at = Some(now);
        let shortest = now + RENEW_WITHIN;
        let node = known_nodes(&[1]).nodes.remove(0);
        let (entry, _) = Entry::default()
            .renewed(&node, Some(shortest), now)
            .unwrap();
        assert!(entry.names(node.metadata.uid.as_str()));
        assert_eq!(entry.clone().renewed(&node, Some(shortest), now), None);
        assert!(entry.renewed(&node, Some(shortest - 1), now).is_some());
        assert!(is_index_whole(&cluster, now + DAY) && !is_index_whole(&cluster, shortest));
    }
}
