//! The `Cluster Digest` event: a listing that says only that nothing has been missed.
//!
//! Objects are shared out among buckets by their UIDs, and each bucket has a digest of its objects'
//! versions. So a change that is on its way casts doubt on one bucket, and not on the whole cluster.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Version;
use super::component::Component;
use crate::base::digest::Digest;
use crate::base::ids::Uid;
use crate::base::{Millis, is_default};

pub const BUCKETS: u8 = 64;

/// Which of the [`BUCKETS`], from 0.
pub type Bucket = u8;

pub fn bucket_of(uid: &Uid) -> Bucket {
    Digest::of(uid).first_byte() % BUCKETS
}

/// One digest for each bucket, in order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Buckets(Vec<Digest>);

impl Buckets {
    /// Of the Services and Nodes that exist, in any order.
    pub fn of<'a>(objects: impl IntoIterator<Item = (&'a Uid, Version)>) -> Self {
        let mut buckets = vec![BTreeSet::new(); BUCKETS.into()];
        for (uid, version) in objects {
            if let Some(bucket) = buckets.get_mut(usize::from(bucket_of(uid))) {
                bucket.insert((uid, version.epoch, version.resource_version));
            }
        }
        Self(buckets.iter().map(Digest::of).collect())
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn differing(&self, other: &Self) -> Vec<Bucket> {
        let differs =
            |&bucket: &Bucket| self.0.get(usize::from(bucket)) != other.0.get(usize::from(bucket));
        (0..BUCKETS).filter(differs).collect()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClusterDigest {
    /// That of the last full listing, which goes on.
    pub epoch: Millis,
    /// Counts the digests of one epoch.
    pub sequence: u64,
    pub buckets: Buckets,
    /// The buckets take in the TargetGroupBindings.
    #[serde(default, rename = "hasBindings", skip_serializing_if = "is_default")]
    pub has_bindings: bool,
    /// And the Ingresses.
    #[serde(default, rename = "hasIngresses", skip_serializing_if = "is_default")]
    pub has_ingresses: bool,
    /// The Nodes that the relay has last heard to lack a route.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unrouted: Vec<Uid>,
    /// The Services and bindings that it has last heard to be refused, waiting or failed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: Vec<Uid>,
    /// For each of those, the sequence number of the last set of pods that the stack has answered.
    #[serde(default, rename = "podSets", skip_serializing_if = "is_default")]
    pub pod_sets: BTreeMap<Uid, u64>,
    #[serde(default, skip_serializing_if = "is_default", skip_deserializing)]
    pub relay: Option<Component>,
}

impl ClusterDigest {
    /// Whether the table lacks a set of pods that it once had, as after a restore from a backup.
    pub fn has_newer_pods(&self, stored: &BTreeMap<Uid, Version>) -> bool {
        self.pod_sets.iter().any(|(uid, &resource_version)| {
            let answered = Version {
                epoch: self.epoch,
                resource_version,
            };
            stored.get(uid) < Some(&answered)
        })
    }

    pub fn version(&self) -> Version {
        Version {
            epoch: self.epoch,
            resource_version: self.sequence,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn buckets(objects: &[(&str, u64)]) -> Buckets {
        let uids: Vec<Uid> = objects.iter().map(|&(uid, _)| uid.into()).collect();
        let version = |&(_, resource_version): &(_, u64)| Version {
            epoch: 1,
            resource_version,
        };
        Buckets::of(uids.iter().zip(objects.iter().map(version)))
    }

    #[test]
    fn an_edit_or_a_loss_shows_in_its_own_bucket_alone() {
        let (known, own) = (buckets(&[("a", 1), ("b", 2)]), [bucket_of(&"b".into())]);
        assert_eq!(known, buckets(&[("b", 2), ("a", 1)]));
        assert_eq!(known.differing(&buckets(&[("a", 1), ("b", 3)])), own);
        assert_eq!(known.differing(&buckets(&[("a", 1)])), own);
    }

    /// A relay and a stack of different releases must agree on this.
    #[test]
    fn the_form_of_a_bucket_is_fixed() {
        let bucket = usize::from(bucket_of(&"a".into()));
        assert_eq!(bucket, 44);
        assert_eq!(buckets(&[("a", 7)]).0[bucket], Digest::of(&[("a", 1, 7)]));
    }
}
