//! Why pods are no targets, or may not get their traffic, in words for the Service's owner.

use std::collections::BTreeMap;

use super::{Context, Pool};
use crate::base::limits;
use crate::base::message::{Message, listed};
use crate::input::endpoints::{GATE, PodSet};
use crate::model::binding::Standing;
use crate::model::pods::PodGroups;

/// Why a pod of the set is no target.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Objection {
    Foreign,
    ControlPlane,
    NodePort,
    Quota,
    Range,
    Unrouted,
    Leaving,
    Stale,
    Unseen,
}

impl Objection {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Foreign => {
                "the address is neither on a network interface of the cluster's instances nor inside the stack's PodCidrs"
            }
            Self::ControlPlane => {
                "the address is the control plane's, and the stack's ControlPlaneTargets is false"
            }
            Self::NodePort => {
                "the address is a node's own, and the port or its health check is outside the stack's NodePortRange"
            }
            Self::Quota => {
                "the target quotas leave no room; raise the quota and the stack's Quota parameter"
            }
            Self::Range => {
                "outside the VPC, AWS takes only addresses in 10.0.0.0/8, 100.64.0.0/10, 172.16.0.0/12 and 192.168.0.0/16; use instance targets"
            }
            Self::Unrouted => "the route tables of the load balancer's subnets have no pod routes",
            Self::Leaving => "the node is draining, or is not running",
            Self::Stale => "the relay has not sent the Service's pods since its last listing",
            Self::Unseen => "EC2 does not answer for the pod's zone at present",
        }
    }

    /// Whether it passes with nobody doing anything.
    fn is_passing(self) -> bool {
        matches!(self, Self::Leaving | Self::Stale | Self::Unseen)
    }
}

/// All that is amiss with one target group's pods.
pub(super) fn warnings(
    context: Context<'_>,
    balancer: &PodGroups,
    pool: &Pool<'_>,
) -> Vec<Message> {
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    for (target, objection) in pool
        .left_out
        .iter()
        .filter(|(_, objection)| !objection.is_passing())
    {
        by_reason.entry(*objection).or_default().push(target);
    }
    let left_out = |(objection, targets): (Objection, _)| {
        format!(
            "left out {}, because {}",
            listed(targets),
            objection.explain()
        )
    };
    let mut texts = Vec::from_iter(by_reason.into_iter().map(left_out));

    let (pod_group, name) = (pool.pod_group, &pool.pod_group.name);
    let mut fitting = context
        .set
        .targets_in(pod_group)
        .map(|(target, _)| target)
        .peekable();
    if fitting.peek().is_none()
        && balancer.standing() == Standing::Following
        && context.set.pods().next().is_some()
        && !pod_group.is_idle
    {
        let family = if pod_group.is_v6 { "IPv6" } else { "IPv4" };
        texts.push(format!("no pod can be a target of {name}, because none has both an {family} address and that port; check the Service's targetPort and ipFamilies"));
    }
    if fitting.any(|target| context.is_routed(&target)) {
        if !balancer.unrouted_tables.is_empty() {
            let [key, _] = context.settings.cluster.tag_keys();
            texts.push(format!("the load balancer's traffic follows {}, where pods have no routes; give that the tag {key}, or add it to the stack's RouteTableIds if that is set", listed(&balancer.unrouted_tables)));
        }
        if pod_group.preserves_clients {
            texts.push(format!("replies from the pods of {name} may be lost, because AWS supports UDP and preserved client addresses only for targets inside the VPC; use instance targets"));
        }
    }
    texts
        .into_iter()
        .map(|text| Message::warning("", text))
        .collect()
}

/// What is amiss whichever target groups there are.
pub(super) fn about_the_set(set: &PodSet) -> Vec<Message> {
    let mut texts = Vec::new();
    if set.omitted > 0 {
        texts.push(format!("left out {} pods, because elbow takes at most {} for a Service; split it, or use instance targets", set.omitted, limits::PODS));
    }
    if set.without_pod > 0 {
        texts.push(format!("left out {} of the Service's endpoints, because they name no Pod; to reach those, use instance targets", set.without_pod));
    }
    if set.lacks_gates {
        texts.push(format!("some pods have no readiness gate, so a rollout can stop every old pod before AWS finds a new one healthy; add {GATE} to the readinessGates of the pod template"));
    }
    texts
        .into_iter()
        .map(|text| Message::warning("", text))
        .collect()
}
