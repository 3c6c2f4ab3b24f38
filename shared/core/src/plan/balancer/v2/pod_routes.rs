//! Whether a load balancer can reach routed pods. Its traffic follows the route tables of its subnets.

use std::collections::BTreeSet;

use crate::base::ids::TableId;
use crate::base::message::listed;
use crate::cloud::network::{Observed, TargetGroup};
use crate::cloud::observed::Found;
use crate::cloud::target::Target;
use crate::model::balancer::SpecField;
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::routes;

/// Refuses to take a live load balancer into subnets from which it could not reach the pods in its
/// `groups`. `unrouted` are the tables without pod routes that it would follow.
pub(super) fn refuse_move(
    builder: &mut PlanBuilder<'_>,
    found: &Observed,
    groups: &[&TargetGroup],
    unrouted: &BTreeSet<TableId>,
) {
    let context = builder.context;
    let mut targets = groups.iter().flat_map(|group| &group.health);
    let serves_routed_pods = targets.any(|(target, health)| {
        matches!(target, Target::Ip { address, .. } if context.settings.is_routed(*address))
            && health.may_serve()
    });
    let (followed, _) = routes::without_pod_routes(
        context.settings,
        context.vpc,
        context.subnets_of(Found::V2(found)),
    );
    let joining = unrouted - &followed;
    if serves_routed_pods && !joining.is_empty() {
        let text = format!(
            "from these subnets the traffic would follow {}, where pods have no routes; give each \
             such table the cluster's tag or list it in RouteTableIds, or name other subnets",
            listed(joining)
        );
        builder.refuse(SpecField::Subnets, text);
    }
}
