//! A binding whose targets are pods. Its plan only tells the pods' writer where to put them.

use std::collections::BTreeSet;

use super::Context;
use super::fit::Fit;
use crate::cloud::network::{self, TargetGroup};
use crate::input::binding::Binding;
use crate::model::binding::{Guest, Standing};
use crate::model::managed::Origin;
use crate::model::pods::{Admission, PodGroup, PodGroups};
use crate::plan::balancer::Plan;
use crate::plan::record::BalancerRecord;

pub(super) fn plan(context: Context<'_>, fit: &Fit<'_>, mut record: BalancerRecord) -> Plan {
    let standing = if fit.port.is_ok() {
        Standing::Following
    } else {
        Standing::Stranded
    };
    let mut pods = groups(context, fit.binding, fit.group, standing);
    pods.adopted = record.origin == Some(Origin::Adopted);
    for group in &mut pods.groups {
        group.admission.openings.clone_from(&fit.openings);
        group.port_name = fit
            .port
            .as_ref()
            .ok()
            .map(|port| port.name.clone())
            .or(group.port_name.take());
    }
    record.pods = Some(pods);

    let mut plan = Plan::default();
    plan.memory.lead_to(record, context.memory);
    plan
}

/// With no opening. A port that has only been given another number is still known by its name.
pub(super) fn groups(
    context: Context<'_>,
    binding: &Binding,
    group: &TargetGroup,
    standing: Standing,
) -> PodGroups {
    let service = &binding.spec.service_ref.name;
    let earlier = context.memory.pods.as_ref().filter(|pods| {
        pods.guest
            .as_ref()
            .is_some_and(|guest| guest.service == *service)
    });
    let pod_group = PodGroup {
        group: group.arn.clone(),
        name: group.name.clone(),
        port_name: earlier.and_then(|pods| pods.groups.first()?.port_name.clone()),
        is_v6: group.kind.is_v6,
        is_idle: group.balancers.is_empty(),
        admission: Admission {
            check_port: group.health_check.port,
            openings: BTreeSet::new(),
            ..Admission::default()
        },
        ..PodGroup::default()
    };
    let guest = Guest {
        namespace: binding.metadata.namespace.clone(),
        binding: binding.metadata.name.clone(),
        service: service.clone(),
        standing,
        protocol: group.protocol,
        is_remote: group.vpc != context.settings.vpc,
    };

    let capacity = context.settings.quotas.targets_per_group;
    PodGroups {
        balancer: context.blank_ingress().balancer,
        groups: vec![pod_group],
        capacity,
        zone_capacity: capacity,
        drain_seconds: network::drain_seconds(&group.attributes),
        guest: Some(guest),
        ..PodGroups::default()
    }
}
