//! An instance that serves leaves a load balancer only once another target is healthy.
//!
//! Registering a target takes a moment, but AWS sends it nothing until it has passed its checks. And
//! under `externalTrafficPolicy: Local`, the Nodes that remain may have none of the pods.

use std::collections::BTreeMap;

use super::{Caution, Membership, where_to_look};
use crate::base::ids::InstanceId;
use crate::base::message::{Message, listed};
use crate::base::{MINUTE, Millis, SECOND};
use crate::cloud::ec2::Instance;
use crate::cloud::target::{Health, PoolState, Target};
use crate::model::targets::{Selector, Targets};
use crate::plan::blocker::Blocker;
use crate::plan::nodes::{RemovalGuard, ResolvedNodes};

/// How long a target that is no longer selected waits for a successor. AWS needs up to five minutes to
/// find a new one healthy. After this time, people are taken to mean that there be none.
pub const HANDOVER: Millis = 15 * MINUTE;

impl<'a> ResolvedNodes<'a> {
    /// Adds to the members those that some pool cannot do without yet.
    pub(super) fn hand_over(
        &self,
        membership: &mut Membership<'a>,
        targets: &Targets,
        pools: &[&PoolState],
        caution: Caution,
    ) {
        let Caution {
            handover_since: since,
            now,
            ..
        } = caution;
        // A Node that is about to go sets its own limit: it is needed until its pods have moved.
        let has_time = |id: &InstanceId| now < since + HANDOVER || self.is_announced(id);
        let may_stay = |id: &InstanceId| has_time(id) && !self.is_released(id, targets);
        let (mut kept, mut is_unread, mut is_near) = (BTreeMap::new(), false, false);
        for pool in pools {
            let leaving = pool.members.difference(&membership.members);
            let leaving = leaving
                .filter(|id| may_stay(id))
                .filter_map(|id| self.in_service(id));
            let mut leaving = Vec::from_iter(leaving);
            if leaving.is_empty() {
                continue;
            }
            if let Some(health) = &pool.health {
                let health_of = |id: &InstanceId| health.get(&Target::Instance(id.clone()));
                let staying = membership
                    .members
                    .iter()
                    .filter(|id| self.in_service(id).is_some());
                let staying = Vec::from_iter(staying.map(health_of));
                if staying.contains(&Some(&Health::Healthy)) {
                    continue;
                }
                leaving.retain(|host| health_of(&host.id).is_some_and(Health::may_serve));
                is_near |= staying
                    .iter()
                    .any(|health| !matches!(health, Some(Health::Unhealthy { .. })));
            }
            is_unread |= pool.health.is_none();
            kept.extend(leaving.into_iter().map(|host| (&host.id, host)));
        }
        if kept.is_empty() {
            return;
        }
        membership.handover_since = Some(since);
        let pause = (now.saturating_sub(since) / 2).clamp(2 * SECOND, 30 * SECOND);
        membership.look_again_at = (is_near || is_unread).then_some(now + pause);
        membership.wait_for(if is_unread {
            Blocker::Health
        } else {
            Blocker::Successor
        });
        let message = explain(
            membership,
            targets,
            listed(kept.keys()),
            is_near || is_unread,
        );
        membership.messages.push(message);
        membership.keep_within(kept.into_values().collect(), targets.capacity, pools);
    }

    fn in_service(&self, id: &InstanceId) -> Option<&'a Instance> {
        let instance = self.instances.get(id).or(self.untagged.get(id))?;
        self.known.can_serve(instance).then_some(instance)
    }

    /// Whether its Node is gone, and a person has just approved of such removals.
    fn is_released(&self, id: &InstanceId, targets: &Targets) -> bool {
        self.known.removals == RemovalGuard::Approved
            && targets.selector != Selector::ControlPlane
            && self.matched.iter().all(|(_, own)| own.as_ref() != Some(id))
    }

    /// Whether an autoscaler or a termination handler has marked the instance's Node.
    fn is_announced(&self, id: &InstanceId) -> bool {
        let mut nodes = self.matched.iter();
        nodes.any(|(node, own)| own.as_ref() == Some(id) && node.is_leaving())
    }
}

impl<'a> Membership<'a> {
    /// Where the quota has no room for all, one old target stays, and a new one waits for its place.
    fn keep_within(&mut self, mut kept: Vec<&'a Instance>, capacity: usize, pools: &[&PoolState]) {
        let room = capacity.saturating_sub(self.members.len());
        kept.truncate(room.max(1));
        if room == 0 {
            let is_new = |id: &&InstanceId| pools.iter().all(|pool| !pool.members.contains(*id));
            let newest = self.members.iter().rfind(is_new).cloned();
            self.members.retain(|id| Some(id) != newest.as_ref());
        }
        self.members.extend(kept.iter().map(|host| host.id.clone()));
        self.hosts.extend(kept);
    }
}

fn explain(membership: &Membership<'_>, targets: &Targets, kept: String, is_near: bool) -> Message {
    if is_near {
        return Message::info(format!("kept {kept} until another target is healthy"));
    }
    let advice = if targets.selector != Selector::ControlPlane && membership.members.is_empty() {
        where_to_look(&targets.selector)
    } else {
        "`elbow status --live` says why".into()
    };
    let minutes = HANDOVER / MINUTE;
    let text = format!(
        "kept {kept}, because no other target is healthy; {advice}. Unless its Node is about to \
         end, a target is kept like this for only {minutes} minutes"
    );
    Message::warning("", text)
}
