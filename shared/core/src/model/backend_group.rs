//! The security group that network load balancers share, so that the nodes need admit only that.
//!
//! It has no inbound rule. It is named and tagged as the AWS Load Balancer Controller does it, so
//! that a cluster has one whichever of the two made it.

use crate::base::digest::sha256_hex;
use crate::base::settings::Settings;
use crate::base::tags::{EXTERNAL_CLUSTER, Tags};
use crate::cloud::action::Action;
use crate::cloud::ec2::SecurityGroup;

pub const DESCRIPTION: &str = "[k8s] Shared Backend SecurityGroup for LoadBalancer";

pub fn name(settings: &Settings) -> String {
    let cluster = settings.external_cluster();
    let letters = cluster.replace(|c: char| !c.is_ascii_alphanumeric(), "");
    format!("k8s-traffic-{letters:.232}-{}", sha256_hex(cluster, 10))
}

pub fn tags(settings: &Settings) -> Tags {
    Tags::from([
        (EXTERNAL_CLUSTER.into(), settings.external_cluster().into()),
        ("elbv2.k8s.aws/resource".into(), "backend-sg".into()),
    ])
}

pub fn is(group: &SecurityGroup, settings: &Settings) -> bool {
    tags(settings)
        .iter()
        .all(|(key, value)| group.tags.get(key) == Some(value))
}

pub fn is_made_by(action: &Action, settings: &Settings) -> bool {
    matches!(action, Action::CreateGroup { name: new, .. } if *new == name(settings))
}
