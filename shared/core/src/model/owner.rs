//! The names and tags by which a load balancer and its parts are known to be elbow's.

use serde::Serialize;

use crate::base::digest::sha256_hex;
use crate::base::ids::Uid;
use crate::base::settings::Settings;
use crate::base::tags::{Cluster, SERVICE_NAME, Tags};
use crate::cloud::ec2::SecurityGroup;
use crate::cloud::network::Protocol;
use crate::model::balancer::Backend;
use crate::model::kops::{ETCD_CILIUM_PORT, KOPS_CONTROLLER_PORT, short_name};

/// A Classic load balancer's own security group has this and the load balancer's name.
pub(crate) const CLASSIC_GROUP_PREFIX: &str = "k8s-elb-";
pub(crate) const NLB_GROUP_DESCRIPTION: &str = "[k8s] Managed SecurityGroup for LoadBalancer";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Owner {
    /// Named and tagged as cloud-provider-aws does it.
    Service {
        namespace: String,
        name: String,
        uid: Uid,
    },
    /// Named and tagged as kops does it.
    ApiServer,
}

/// The name of the load balancer of the Service with this UID.
pub fn service_balancer_name(uid: &Uid) -> String {
    let digits = uid.as_str().chars().filter(|&c| c != '-');
    "a".chars().chain(digits).take(32).collect()
}

/// The name and description of a load balancer's own security group.
pub(crate) struct GroupName {
    pub name: String,
    pub description: String,
}

/// `k8s-<namespace>-<name>-`, with eight letters and digits of each.
fn stem(namespace: &str, name: &str) -> String {
    let letters = |text: &str| text.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    format!("k8s-{:.8}-{:.8}-", letters(namespace), letters(name))
}

/// The [`stem`], and ten digits of the hash of `identity`.
pub(super) fn hashed_name(namespace: &str, name: &str, identity: &str) -> String {
    stem(namespace, name) + &sha256_hex(identity, 10)
}

impl Owner {
    pub fn balancer_name(&self, cluster: &Cluster) -> String {
        match self {
            Self::Service { uid, .. } => service_balancer_name(uid),
            Self::ApiServer => short_name("api", &cluster.name),
        }
    }

    /// The API server's load balancer is known by its `Name` tag, so it can have any name.
    pub fn is_known_by_tag(&self) -> bool {
        *self == Self::ApiServer
    }

    /// Whether the tags of a load balancer with this name are worth reading.
    pub fn may_own(&self, cluster: &Cluster, name: &str) -> bool {
        self.is_known_by_tag() || name == self.balancer_name(cluster)
    }

    /// Whether a load balancer in the VPC, of which [`Self::may_own`] holds, is this owner's.
    pub fn owns(&self, cluster: &Cluster, tags: &Tags) -> bool {
        let named = || tags.get("Name") == Some(&format!("api.{}", cluster.name));
        self.owns_part(cluster, tags) && (*self != Self::ApiServer || named())
    }

    /// Whether a target group or listener, found by its name or its load balancer, is this owner's.
    pub fn owns_part(&self, cluster: &Cluster, tags: &Tags) -> bool {
        cluster.is_on(tags) && tags.get(SERVICE_NAME) == self.service_name().as_ref()
    }

    /// Whether it is one of the stack's `ProtectedServices`.
    pub fn is_protected(&self, settings: &Settings) -> bool {
        let protected = &settings.guardrails.protected_services;
        self.service_name()
            .is_some_and(|name| protected.cover(&name))
    }

    /// `namespace/name`.
    pub(crate) fn service_name(&self) -> Option<String> {
        match self {
            Self::Service {
                namespace, name, ..
            } => Some(format!("{namespace}/{name}")),
            Self::ApiServer => None,
        }
    }

    /// How the hashed names of a Service's resources begin.
    pub(super) fn stem(&self) -> Option<String> {
        match self {
            Self::Service {
                namespace, name, ..
            } => Some(stem(namespace, name)),
            Self::ApiServer => None,
        }
    }

    /// The ownership tags of a new security group, whose `Name` kops sets to `name`.
    pub(crate) fn group_tags(&self, cluster: &Cluster, name: &str) -> Tags {
        let mut tags = cluster.tags();
        if *self == Self::ApiServer {
            tags.extend([cluster.kops_tag(), ("Name".into(), name.into())]);
        }
        tags
    }

    /// The ownership tags of a new target group.
    pub(crate) fn part_tags(&self, cluster: &Cluster, name: &str) -> Tags {
        let mut tags = self.group_tags(cluster, name);
        if let Some(service) = self.service_name() {
            tags.insert(SERVICE_NAME.into(), service);
        }
        tags
    }

    /// The ownership tags of a new load balancer or listener.
    pub(crate) fn balancer_tags(&self, cluster: &Cluster) -> Tags {
        self.part_tags(cluster, &format!("api.{}", cluster.name))
    }

    /// The name of a new target group. It holds what AWS cannot edit, so that a replacement gets
    /// another name, and the UID, so that a recreated Service never shares a group.
    pub(crate) fn target_group_name(&self, cluster: &Cluster, backend: &Backend) -> String {
        match self {
            Self::Service {
                namespace,
                name,
                uid,
            } => {
                let (key, protocol, port) = (backend.key, backend.protocol, backend.port);
                hashed_name(namespace, name, &format!("{uid} {key} {protocol} {port}"))
            }
            Self::ApiServer => {
                let prefix = match (backend.port, backend.protocol) {
                    (KOPS_CONTROLLER_PORT, _) => "kops-controller",
                    (ETCD_CILIUM_PORT, _) => "etcd-cilium",
                    (_, Protocol::Tls) => "tls",
                    _ => "tcp",
                };
                short_name(prefix, &cluster.name)
            }
        }
    }

    pub(crate) fn group_name(&self, settings: &Settings, network: bool) -> GroupName {
        let (name, description) = match self {
            Self::Service {
                namespace,
                name,
                uid,
            } if network => {
                let identity = format!("{}{name}{namespace}{uid}", settings.upstream_cluster_name);
                let name = hashed_name(namespace, name, &identity);
                (name, NLB_GROUP_DESCRIPTION.into())
            }
            Self::Service {
                namespace, name, ..
            } => {
                let balancer = self.balancer_name(&settings.cluster);
                (
                    format!("{CLASSIC_GROUP_PREFIX}{balancer}"),
                    format!("Security group for Kubernetes ELB {balancer} ({namespace}/{name})"),
                )
            }
            Self::ApiServer => (
                format!("api-elb.{}", settings.cluster.name),
                "Security group for api ELB".into(),
            ),
        };
        GroupName { name, description }
    }

    /// Whether a group on this owner's NLB looks as if cloud-provider-aws made it for that NLB.
    /// The hash in its name depends on a flag of that program, which users may not have told elbow.
    pub(crate) fn had_group_made(&self, group: &SecurityGroup) -> bool {
        let has_stem = |stem: String| group.name.starts_with(&stem);
        group.description == NLB_GROUP_DESCRIPTION && self.stem().is_some_and(has_stem)
    }
}

/// Whether two UIDs give a Service's load balancer the same name.
pub fn name_alike(one: &Uid, other: &Uid) -> bool {
    service_balancer_name(one) == service_balancer_name(other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_of_cloud_provider_aws() {
        let settings = Settings::read(|name| match name {
            "ELBOW_CLUSTER_NAME" => Some("prod".into()),
            "ELBOW_VPC_ID" => Some("vpc-1".into()),
            _ => None,
        })
        .unwrap();
        let owner = Owner::Service {
            namespace: "ingress-nginx".into(),
            name: "web-front".into(),
            uid: "0f8b6c1e-2d3a-4b5c-8d7e-9a0b1c2d3e4f".into(),
        };
        assert_eq!(
            owner.balancer_name(&settings.cluster),
            "a0f8b6c1e2d3a4b5c8d7e9a0b1c2d3e4"
        );
        let group = |network| owner.group_name(&settings, network).name;
        assert_eq!(group(false), "k8s-elb-a0f8b6c1e2d3a4b5c8d7e9a0b1c2d3e4");
        assert_eq!(group(true), "k8s-ingressn-webfront-5642f27eeb");
    }
}
