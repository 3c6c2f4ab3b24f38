//! The index of the resources that elbow keeps, so that a call about any other costs one read.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::digest::sha256_hex;
use crate::base::settings::Settings;
use crate::cloud::resource::ResourceId;

use crate::model::owner::Owner;
use crate::plan::record::BalancerRecord;

/// Short hashes, so that thousands fit in a small item. A chance match only costs a closer look.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct KeptResources(BTreeSet<String>);

fn hash(resource: &ResourceId) -> String {
    sha256_hex(&resource.to_string(), 8)
}

impl KeptResources {
    pub fn may_have(&self, resource: &ResourceId) -> bool {
        self.0.contains(&hash(resource))
    }

    pub fn with<'a>(mut self, resources: impl IntoIterator<Item = &'a ResourceId>) -> Self {
        self.0.extend(resources.into_iter().map(hash));
        self
    }
}

impl BalancerRecord {
    /// What nobody else has any business changing.
    pub(super) fn own_resources(&self, settings: &Settings) -> BTreeSet<ResourceId> {
        if let Some(group) = &self.bound_group {
            return [ResourceId::TargetGroup(group.clone())].into();
        }

        let mut own = BTreeSet::new();
        for record in self.each().filter(|record| record.count() > 0) {
            let owner = record
                .accepted
                .as_ref()
                .and_then(|accepted| accepted.owner());
            let fixed_name = |owner| {
                record
                    .ownership(settings, owner)
                    .names(record.naming)
                    .fixed_balancer()
            };
            let declared = record
                .node_ingress
                .as_ref()
                .map(|ingress| ingress.balancer.clone());
            let name = record
                .name
                .clone()
                .or(owner.as_ref().map(fixed_name))
                .or(declared);
            own.extend(name.map(ResourceId::Balancer));
            own.extend(
                record
                    .target_groups
                    .iter()
                    .cloned()
                    .map(ResourceId::TargetGroup),
            );

            // kops and people have rules of their own in the API server's group.
            let group = record
                .own_group
                .clone()
                .filter(|_| owner != Some(Owner::ApiServer));
            own.extend(group.map(ResourceId::SecurityGroup));
        }
        own
    }
}

/// Its own resources, and the security groups in which it has some of the rules. Its pods have more of those.
pub fn resources_of(record: &BalancerRecord, settings: &Settings) -> BTreeSet<ResourceId> {
    let mut all = record.own_resources(settings);

    let of_nodes = record
        .node_ingresses()
        .into_iter()
        .flat_map(|ingress| &ingress.groups);
    let granted = record
        .each()
        .flat_map(|record| &record.grants)
        .map(|grant| &grant.group);
    all.extend(
        of_nodes
            .chain(granted)
            .cloned()
            .map(ResourceId::SecurityGroup),
    );
    all
}
