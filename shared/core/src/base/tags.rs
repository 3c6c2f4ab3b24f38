//! Tags: which ones show ownership, and which ones users may set.

use std::collections::BTreeMap;
use std::str::FromStr;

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
/// The same two for an Ingress. Its stack is its group's name, or else its own.
pub const INGRESS_STACK: &str = "ingress.k8s.aws/stack";
pub const INGRESS_PART: &str = "ingress.k8s.aws/resource";
/// Marks what has second names, because a load balancer that it replaced had the first.
pub const SECOND_NAMES: &str = "elbow/names";

/// With a cluster's name, this is the tag by which a target group's owner lets that cluster fill it.
pub const CONSENT_PREFIX: &str = "elbow/cluster/";

/// AWS's limit for one resource.
pub(crate) const MOST_TAGS: usize = 50;
/// Ownership needs up to three.
pub(crate) const MOST_USER_TAGS: usize = MOST_TAGS - 3;

/// The cluster, as AWS tags name it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cluster {
    pub name: String,
    pub legacy_tag: LegacyTag,
}

/// When new resources also get the `KubernetesCluster` tag, which is the one that kops goes by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub enum LegacyTag {
    /// If the cluster's instances have it.
    #[default]
    Auto,
    Always,
    Never,
}

impl FromStr for LegacyTag {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "true" => Ok(Self::Always),
            "false" => Ok(Self::Never),
            _ => Err(()),
        }
    }
}

impl Cluster {
    /// The keys that can mark a resource as this cluster's.
    pub fn tag_keys(&self) -> [String; 2] {
        let current = format!("{CLUSTER_PREFIX}{}", self.name);
        [current, LEGACY_CLUSTER.into()]
    }

    pub fn is_on(&self, tags: &Tags) -> bool {
        let [current, legacy] = self.tag_keys();
        tags.contains_key(&current) || tags.get(&legacy) == Some(&self.name)
    }

    /// The tag that marks a new resource as this cluster's.
    pub fn tags(&self) -> Tags {
        let [current, _] = self.tag_keys();
        [(current, "owned".into())].into()
    }

    /// The key of the tag that lists the namespaces whose bindings may fill a target group.
    pub fn consent_key(&self) -> String {
        format!("{CONSENT_PREFIX}{}", self.name)
    }

    /// The tag without which `kops delete cluster` leaves a resource behind.
    pub fn kops_tag(&self) -> (String, String) {
        (LEGACY_CLUSTER.into(), self.name.clone())
    }

    /// Adds that to the tags of a new resource, if this cluster uses it and there is room.
    pub(crate) fn with_kops_tag<'a>(
        &self,
        mut tags: Tags,
        instances: impl Iterator<Item = &'a Tags>,
    ) -> Tags {
        if tags.len() < MOST_TAGS && self.uses_kops_tag(instances) {
            tags.extend([self.kops_tag()]);
        }
        tags
    }

    /// Whether new resources get [`Self::kops_tag`], given the tags of each of the cluster's instances.
    pub fn uses_kops_tag<'a>(&self, mut instances: impl Iterator<Item = &'a Tags>) -> bool {
        match self.legacy_tag {
            LegacyTag::Auto => instances.any(|tags| tags.get(LEGACY_CLUSTER) == Some(&self.name)),
            LegacyTag::Always => true,
            LegacyTag::Never => false,
        }
    }
}

/// Whether these are the tags that the AWS Load Balancer Controller gives a part of one load balancer.
pub(crate) fn is_of_one_balancer(tags: &Tags) -> bool {
    tags.contains_key(EXTERNAL_PART) || tags.contains_key(INGRESS_PART)
}

/// Why a user may not set this tag, if there is a reason.
pub(crate) fn objection(key: &str, value: &str) -> Option<String> {
    let legal = |c: char| c.is_alphanumeric() || " _.:/=+-@".contains(c);
    let lower = key.to_ascii_lowercase();
    let shows_ownership = lower.starts_with(CLUSTER_PREFIX)
        || [
            SERVICE_NAME,
            LEGACY_CLUSTER,
            EXTERNAL_CLUSTER,
            EXTERNAL_STACK,
            EXTERNAL_PART,
            INGRESS_STACK,
            INGRESS_PART,
            SECOND_NAMES,
        ]
        .iter()
        .any(|own| own.eq_ignore_ascii_case(key));
    let reason = if shows_ownership {
        "records who owns a resource, so only elbow sets it; remove it"
    } else if lower.starts_with(CONSENT_PREFIX) {
        "lets TargetGroupBindings fill a target group, so nothing in the cluster may set it; remove it"
    } else if lower.starts_with("aws:") {
        "uses the prefix aws:, which AWS reserves; rename it"
    } else if !(1..=128).contains(&key.chars().count()) || value.chars().count() > 256 {
        "must have a key of 1 to 128 characters and a value of at most 256"
    } else if !key.chars().chain(value.chars()).all(legal) {
        "may hold only letters, digits, spaces and _.:/=+-@"
    } else {
        return None;
    };
    let (key, value) = (quoted(key), quoted(value));
    Some(format!("the tag {key}={value} {reason}"))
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
            legacy_tag: LegacyTag::Auto,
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
