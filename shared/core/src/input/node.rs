//! A Kubernetes Node, trimmed to the fields that elbow reads.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::ids::{InstanceId, Uid, looks_like};
use crate::base::{is_default, nullable};
use crate::input::values::boolean;
use crate::model::targets::Selector;

const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// kubeadm and kops put one of these on each Node of the control plane.
pub(crate) const CONTROL_PLANE_LABELS: [&str; 2] = [
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
];
/// Taints with which autoscalers and termination handlers announce that a node is about to go.
const LEAVING_TAINTS: [&str; 5] = [
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub metadata: Metadata,
    #[serde(default, deserialize_with = "nullable")]
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub uid: Uid,
    pub resource_version: String,
    #[serde(skip_serializing_if = "is_default")]
    pub creation_timestamp: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deletion_timestamp: Option<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(
        rename = "providerID",
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub provider_id: String,
    #[serde(
        rename = "podCIDR",
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub pod_cidr: String,
    #[serde(
        rename = "podCIDRs",
        deserialize_with = "nullable",
        skip_serializing_if = "is_default"
    )]
    pub pod_cidrs: Vec<String>,
    #[serde(deserialize_with = "nullable", skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
}

impl Taint {
    fn says_leaving(&self) -> bool {
        LEAVING_TAINTS.contains(&self.key.as_str())
    }
}

/// How a Node names its machine.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Machine<'a> {
    Id(InstanceId),
    PrivateDnsName(&'a str),
    /// Fargate, or not on AWS at all.
    NotEc2,
}

/// Whether a Node should take load balancer traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Eligibility {
    Yes,
    /// The exclusion label is a false boolean, which cloud-provider-aws honours only since 1.34.
    /// Such a node is not added, and stays on a load balancer that was adopted with it.
    IfAdopted,
    No,
}

impl Node {
    /// Drops the taints that elbow does not read. Readiness and cordons come and go as taints.
    pub fn trimmed(mut self) -> Self {
        self.spec.taints.retain(Taint::says_leaving);
        self
    }

    pub fn machine(&self) -> Machine<'_> {
        let (provider, name) = (self.spec.provider_id.as_str(), self.metadata.name.as_str());
        let id = |text: Option<&str>| {
            text.filter(|id| looks_like("i-", id))
                .map(|id| Machine::Id(id.into()))
        };
        if provider.is_empty() {
            id(name.split('.').next()).unwrap_or(Machine::PrivateDnsName(name))
        } else if provider.starts_with("aws://") || !provider.contains("://") {
            id(provider.trim_end_matches('/').rsplit('/').next()).unwrap_or(Machine::NotEc2)
        } else {
            Machine::NotEc2
        }
    }

    /// The zone in a provider id of the form `aws:///ZONE/INSTANCE`.
    pub fn zone(&self) -> Option<&str> {
        let provider = self.spec.provider_id.trim_end_matches('/');
        provider.rsplit('/').nth(1).filter(|zone| !zone.is_empty())
    }

    /// Readiness and cordons play no part: trouble in the control plane can change them on every
    /// Node at once while the pods are fine. Health checks decide instead.
    pub fn eligibility(&self, selector: &Selector) -> Eligibility {
        let own = &self.metadata.labels;
        match own.get(EXCLUSION_LABEL) {
            _ if self.is_leaving() || !selector.selects(own) => Eligibility::No,
            None => Eligibility::Yes,
            Some(value) if boolean(value) == Some(false) => Eligibility::IfAdopted,
            Some(_) => Eligibility::No,
        }
    }

    /// Whether something has announced that the node is about to go.
    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
            || self.spec.taints.iter().any(Taint::says_leaving)
    }

    pub fn is_control_plane(&self) -> bool {
        let has = |&label: &&str| self.metadata.labels.contains_key(label);
        CONTROL_PLANE_LABELS.iter().any(has)
    }

    pub fn pod_cidrs(&self) -> &[String] {
        match &self.spec {
            spec if spec.pod_cidrs.is_empty() && !spec.pod_cidr.is_empty() => {
                std::slice::from_ref(&spec.pod_cidr)
            }
            spec => &spec.pod_cidrs,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{from_value, json};

    #[test]
    fn a_machine_is_found_by_provider_id_then_by_name() {
        let id = Machine::Id("i-0abc".into());
        for (name, provider, expected) in [
            ("any", "aws:///us-east-1a/i-0abc", &id),
            ("any", "i-0abc", &id),
            ("i-0abc.ec2.internal", "", &id),
            (
                "ip-10-0-0-1.ec2.internal",
                "",
                &Machine::PrivateDnsName("ip-10-0-0-1.ec2.internal"),
            ),
            (
                "any",
                "aws:///us-east-1a/1f/fargate-ip-10-0-0-1",
                &Machine::NotEc2,
            ),
            ("i-0abc", "kind://docker/i-0abc", &Machine::NotEc2),
        ] {
            let node: Node =
                from_value(json!({"metadata": {"name": name}, "spec": {"providerID": provider}}))
                    .unwrap();
            assert_eq!(&node.machine(), expected, "{name} {provider}");
        }
    }

    #[test]
    fn only_signs_of_leaving_exclude_a_node() {
        let eligibility = |labels, taint: &str| {
            let node = json!({"metadata": {"labels": labels}, "spec": {"unschedulable": true, "taints": [{"key": taint}]}});
            from_value::<Node>(node)
                .unwrap()
                .eligibility(&Selector::Nodes(BTreeMap::new()))
        };
        assert_eq!(
            eligibility(json!({}), "node.kubernetes.io/not-ready"),
            Eligibility::Yes
        );
        assert_eq!(
            eligibility(json!({}), "aws-node-termination-handler/spot-itn"),
            Eligibility::No
        );
        assert_eq!(
            eligibility(json!({EXCLUSION_LABEL: "handler"}), "x"),
            Eligibility::No
        );
        assert_eq!(
            eligibility(json!({EXCLUSION_LABEL: "False"}), "x"),
            Eligibility::IfAdopted
        );
    }
}
