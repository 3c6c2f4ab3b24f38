//! Tags: which ones show ownership, and which ones users may set.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::base::message::quoted;

pub type Tags = BTreeMap<String, String>;

/// Holds `namespace/name` on a Service's load balancer, target groups and listeners.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
pub(crate) const CLUSTER_PREFIX: &str = "kubernetes.io/cluster/";
pub(crate) const LEGACY_CLUSTER: &str = "KubernetesCluster";

/// The AWS Load Balancer Controller's: the cluster, `namespace/name`, and which part it is.
pub const EXTERNAL_CLUSTER: &str = "elbv2.k8s.aws/cluster";
pub const EXTERNAL_STACK: &str = "service.k8s.aws/stack";
pub const EXTERNAL_PART: &str = "service.k8s.aws/resource";
/// Marks what has second names, because a load balancer that it replaced had the first.
pub const SECOND_NAMES: &str = "elbow/names";

/// A resource takes 50 tags, of which ownership needs up to three.
pub(crate) const MOST_USER_TAGS: usize = 47;

/// The cluster, as AWS tags name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cluster {
    pub name: String,
    /// Whether new resources also get the `KubernetesCluster` tag.
    pub legacy_tag: bool,
}

impl Cluster {
    /// The keys that can mark a resource as this cluster's.
    pub fn tag_keys(&self) -> [String; 2] {
        [
            format!("{CLUSTER_PREFIX}{}", self.name),
            LEGACY_CLUSTER.into(),
        ]
    }

    pub fn is_on(&self, tags: &Tags) -> bool {
        let [current, legacy] = self.tag_keys();
        tags.contains_key(&current) || tags.get(&legacy) == Some(&self.name)
    }

    /// The tags that mark a new resource as this cluster's.
    pub fn tags(&self) -> Tags {
        let [current, legacy] = self.tag_keys();
        let legacy = self.legacy_tag.then(|| (legacy, self.name.clone()));
        [(current, "owned".into())]
            .into_iter()
            .chain(legacy)
            .collect()
    }
}

/// Why a user may not set this tag, if there is a reason.
pub(crate) fn objection(key: &str, value: &str) -> Option<String> {
    let legal = |text: &str| {
        text.chars()
            .all(|c| c.is_alphanumeric() || " _.:/=+-@".contains(c))
    };
    let lower = key.to_ascii_lowercase();
    let shows_ownership = lower.starts_with(CLUSTER_PREFIX)
        || [
            SERVICE_NAME,
            LEGACY_CLUSTER,
            EXTERNAL_CLUSTER,
            EXTERNAL_STACK,
            EXTERNAL_PART,
            SECOND_NAMES,
        ]
        .iter()
        .any(|own| own.eq_ignore_ascii_case(key));
    let reason = if shows_ownership {
        "records who owns a resource, so only elbow sets it; remove it"
    } else if lower.starts_with("aws:") {
        "uses the prefix aws:, which AWS reserves; rename it"
    } else if !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256 {
        "must have a key of 1 to 128 characters and a value of at most 256"
    } else if !legal(key) || !legal(value) {
        "may hold only letters, digits, spaces and _.:/=+-@"
    } else {
        return None;
    };
    Some(format!(
        "the tag {}={} {reason}",
        quoted(key),
        quoted(value)
    ))
}

/// Escapes the wildcards of an EC2 filter value.
pub fn literal_filter(value: &str) -> String {
    value
        .replace('\\', r"\\")
        .replace('*', r"\*")
        .replace('?', r"\?")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_legacy_tag_counts_only_with_this_clusters_name() {
        let cluster = Cluster {
            name: "prod".into(),
            legacy_tag: false,
        };
        let tagged = |key: &str, value: &str| cluster.is_on(&[(key.into(), value.into())].into());
        assert!(tagged("kubernetes.io/cluster/prod", "shared"));
        assert!(tagged("KubernetesCluster", "prod"));
        assert!(!tagged("KubernetesCluster", "test"));
        assert!(!tagged("kubernetes.io/cluster/production", "owned"));
    }

    #[test]
    fn wildcards_stay_text() {
        assert_eq!(literal_filter(r"a*b?\"), r"a\*b\?\\");
    }
}
