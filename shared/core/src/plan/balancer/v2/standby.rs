//! A listener moves to a new target group only once that can take over.
//!
//! AWS checks a group's targets only while a listener leads to it. So the new group first gets a *test
//! listener*, on a port that the load balancer's security group does not admit.

use crate::base::message::Message;
use crate::base::{MINUTE, Millis, SECOND};
use crate::cloud::network::{Protocol, TargetGroup};
use crate::cloud::target::{Health, Target};
use crate::model::balancer::{Backend, GroupKey};
use crate::plan::balancer::builder::PlanBuilder;
use crate::plan::blocker::Blocker;
use crate::plan::record::LeftGroup;

const POLL: Millis = 10 * SECOND;

/// How long a group is kept once its listener has left it. AWS has been seen to send it new connections
/// for 75 seconds.
const LINGER: Millis = 5 * MINUTE;

/// Why a target group gets no clients from a listener.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standby {
    /// It waits for any target. Pods have a writer of their own, so the plan that makes a group cannot fill it, and
    /// AWS may take no Node in their place, or in another address family.
    Targets,
    /// It waits for a healthy target, behind a test listener.
    Health,
    /// Its listener has only just moved on. It keeps its targets and their rules for a while.
    Left,
}

/// Nothing, if the listener is to leave the `old` group now. The next group comes with its name, and
/// with what AWS has of it. `can_test` says whether a test listener would be out of clients' reach.
pub(super) fn decide(
    builder: &mut PlanBuilder<'_>,
    old: &TargetGroup,
    (next, name, found): (&Backend, &str, Option<&TargetGroup>),
    can_test: bool,
) -> Option<Standby> {
    let has = |group: Option<&TargetGroup>, wanted: fn(&Health) -> bool| {
        group.is_some_and(|group| group.health.values().any(wanted))
    };
    let is_healthy = |health: &Health| *health == Health::Healthy;
    let is_registered = |health: &Health| *health != Health::Draining;
    // An instance that has a notice leaves in this very plan, so it cannot be the one to take over.
    let nodes = builder.context.nodes;
    let stays = |target: &Target| match target {
        Target::Instance(id) | Target::NodePort(id, _) => nodes
            .instances
            .get(id)
            .is_some_and(|host| nodes.known.can_serve(host)),
        Target::Ip { .. } => true,
    };
    let will_have = |wanted: fn(&Health) -> bool| {
        found.is_some_and(|group| {
            group
                .health
                .iter()
                .any(|(target, health)| stays(target) && wanted(health))
        })
    };
    // Pods that are yet to come may answer only in the old family, so that group is kept even while empty.
    let is_optional =
        next.takes_either_family && old.kind.is_ip && next.kind.is_ip && next.kind != old.kind;
    let is_worth_keeping =
        (is_optional || has(Some(old), Health::may_serve)) && still_serves(builder, old, next);
    let (standby, lack) = if can_test && is_worth_keeping {
        (!will_have(is_healthy)).then_some((Standby::Health, "a healthy target"))?
    } else {
        let is_empty = (next.kind.is_ip || next.kind != old.kind) && !will_have(is_registered);
        (is_empty && has(Some(old), is_registered) && is_its_own(builder, old))
            .then_some((Standby::Targets, "a target"))?
    };
    let text = format!(
        "port {} stays on the target group {} until {name} has {lack}",
        next.key, old.name
    );
    let is_tested = found.is_some_and(|group| !group.balancers.is_empty());
    let is_failing = is_tested && has(found, is_registered) && !has(found, Health::may_serve);
    builder.findings.0.push(Message::warning("", text));
    builder.plan.waits.blockers.push(Blocker::TargetGroup);
    // Targets that have failed their checks may take long to recover, and the sweep sees to those.
    builder
        .plan
        .look_again((!is_failing).then_some(builder.context.now + POLL));
    Some(standby)
}

/// Whether a group that is not the `next` one stays for the connections that it may still be getting.
/// `is_serving` says that the listener leaves it in this very plan.
pub(super) fn lingers(
    builder: &mut PlanBuilder<'_>,
    old: &TargetGroup,
    next: &Backend,
    is_serving: bool,
) -> bool {
    let (now, GroupKey(port)) = (builder.context.now, next.key);
    let left = if is_serving && old.health.values().any(Health::may_serve) {
        Some(LeftGroup {
            port,
            until: now + LINGER,
        })
    } else {
        builder.context.memory.left_groups.get(&old.name).copied()
    };
    let Some(left) = left
        .filter(|left| left.port == port && now < left.until && still_serves(builder, old, next))
    else {
        return false;
    };
    builder.memory.left_groups.insert(old.name.clone(), left);
    builder.plan.look_again(Some(left.until));
    true
}

/// A node port that the Service has given up leads nowhere, or to another Service.
fn is_its_own(builder: &PlanBuilder<'_>, old: &TargetGroup) -> bool {
    let service = builder.context.subject.service();
    old.kind.is_ip || service.is_some_and(|service| service.has_node_port(old.port))
}

/// Whether the old group is still a way to what the edit asks for. Its health check cannot tell that
/// the pods have gone from TCP to UDP, or from plain text to TLS.
pub(super) fn still_serves(builder: &PlanBuilder<'_>, old: &TargetGroup, next: &Backend) -> bool {
    let protocols = [old.protocol, next.protocol];
    let overlap = protocols.contains(&Protocol::TcpUdp) && !protocols.contains(&Protocol::Tls);
    let is_same_port = old.kind.is_ip || next.kind.is_ip || old.port == next.port;
    (old.protocol == next.protocol || overlap) && is_same_port && is_its_own(builder, old)
}
