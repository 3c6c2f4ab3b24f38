//! Which instances a load balancer sends traffic to.

mod handover;

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Millis;
use crate::base::ids::InstanceId;
use crate::base::message::{Message, listed, pairs, quoted};
use crate::base::settings::Settings;
use crate::cloud::action::{Action, Step};
use crate::cloud::ec2::Instance;
use crate::cloud::target::{BackendPool, InstanceIds, PoolState};
use crate::input::node::{Eligibility, Node};
use crate::model::managed::Loss;
use crate::model::targets::{Selector, Targets};
use crate::plan::blocker::Blocker;
use crate::plan::nodes::{RemovalGuard, ResolvedNodes};
use crate::plan::record::BalancerRecord;

pub use self::handover::HANDOVER;

/// AWS states no limit. This is the most that other controllers send.
const INSTANCES_PER_CALL: usize = 200;

/// The instances that a load balancer should have.
#[derive(Clone, Debug, Default)]
pub struct Membership<'a> {
    pub members: InstanceIds,
    /// The instances whose security groups must admit the load balancer. Draining ones are among
    /// them, so that their open connections survive.
    pub hosts: Vec<&'a Instance>,
    pub messages: Vec<Message>,
    pub waiting_on: Vec<Blocker>,
    /// Since when some members have stayed only because no other is healthy.
    handover_since: Option<Millis>,
    /// When another is likely to be.
    pub look_again_at: Option<Millis>,
}

/// What holds a change of targets back.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caution {
    /// The last plan held a mass removal.
    was_held: bool,
    keeps_last_target: bool,
    bars_control_plane: bool,
    /// A person has approved the loss of its last targets, so those go without waiting for a successor.
    is_approved: bool,
    /// Since when a removal has waited for a successor, if it has to now.
    handover_since: Millis,
    now: Millis,
}

impl Caution {
    pub fn new(
        settings: &Settings,
        nodes: &ResolvedNodes<'_>,
        memory: &BalancerRecord,
        protected: bool,
        now: Millis,
    ) -> Self {
        let is_loss_approved = nodes.known.approves(held_since(memory));

        Self {
            was_held: memory.brake_on,
            keeps_last_target: protected && !is_loss_approved,
            bars_control_plane: settings.guardrails.bars_control_plane,
            is_approved: is_loss_approved,
            handover_since: memory.handover_since.unwrap_or(now),
            now,
        }
    }
}

/// Since when a load balancer's last targets have waited for an approval.
fn held_since(memory: &BalancerRecord) -> Option<Millis> {
    *memory.awaiting_approval.get(&Loss::Targets)?
}

impl Membership<'_> {
    /// Puts what it holds back into the `next` memory, with the time that an `earlier` one has.
    pub(crate) fn note_waits(&self, next: &mut BalancerRecord, earlier: &BalancerRecord) {
        (next.brake_on, next.handover_since) = (self.is_braked(), self.handover_since);
        next.awaiting_approval.remove(&Loss::Targets);
        // While the brake keeps the targets, this hold only rests. One approval then ends both.
        let rests = self.is_braked() && earlier.awaiting_approval.contains_key(&Loss::Targets);
        let hold = Blocker::Protection(Loss::Targets);
        if rests || self.waiting_on.contains(&hold) {
            next.awaiting_approval
                .insert(Loss::Targets, held_since(earlier));
        }
    }

    /// Whether a mass removal waits for `elbow approve`.
    fn is_braked(&self) -> bool {
        self.waiting_on.contains(&Blocker::Approval)
    }

    fn wait_for(&mut self, blocker: Blocker) {
        self.waiting_on.push(blocker);
    }

    fn warn(&mut self, text: impl Into<String>) {
        self.messages.push(Message::warning("", text));
    }
}

/// For a load balancer that no Node is eligible for.
fn where_to_look(selector: &Selector) -> String {
    let advice = "check the Nodes' exclusion labels and taints";
    match selector {
        Selector::Nodes(labels) if !labels.is_empty() => format!(
            "{advice}, and target-node-labels, {}",
            quoted(&pairs(labels))
        ),
        Selector::Matching(terms) if !terms.is_empty() => {
            format!("{advice}, and spec.nodeSelector")
        }
        _ => advice.into(),
    }
}

/// The targets of one load balancer.
#[derive(Debug)]
pub struct TargetPlan<'a> {
    pub membership: Membership<'a>,
    /// The calls for each pool that differs.
    pub steps: BTreeMap<BackendPool, Step>,
}

/// Plans the targets of a load balancer whose `pools` have these members now.
///
/// `left` are the pools that traffic is leaving. Their members would otherwise seem new.
pub fn plan<'a>(
    nodes: &ResolvedNodes<'a>,
    targets: &Targets,
    pools: &BTreeMap<BackendPool, PoolState>,
    left: &[PoolState],
    caution: Caution,
) -> TargetPlan<'a> {
    let all = Vec::from_iter(pools.values().chain(left));
    let membership = nodes.membership(targets, &all, caution);
    let step = |(pool, current): (&BackendPool, &PoolState)| {
        let step = nodes.retarget(pool, targets, &current.members, &membership.members)?;
        Some((pool.clone(), step))
    };
    TargetPlan {
        steps: pools.iter().filter_map(step).collect(),
        membership,
    }
}

impl<'a> ResolvedNodes<'a> {
    /// Decides the members of a load balancer that now has these pools.
    fn membership(
        &self,
        targets: &Targets,
        pools: &[&PoolState],
        caution: Caution,
    ) -> Membership<'a> {
        let current = &pools.iter().flat_map(|pool| pool.members.clone()).collect();
        let mut membership = match &targets.selector {
            Selector::ControlPlane => self.control_plane(current),
            selector => self.nodes_for(selector, targets.adopted, current, caution),
        };
        self.admit(&mut membership, targets, current);
        if caution.keeps_last_target {
            self.keep_last_targets(&mut membership, current);
        }
        if !caution.is_approved {
            self.hand_over(&mut membership, targets, pools, caution);
        }
        let mut untagged = membership.members.clone();
        untagged.retain(|id| self.untagged.contains_key(id));
        if !untagged.is_empty() {
            membership.warn(format!(
                "kept targets that have lost the cluster's tag: {}; tag them again, or no other \
                 load balancer can have them",
                listed(&untagged),
            ));
        }
        for instance in untagged {
            let name = instance.to_string();
            membership.wait_for(Blocker::InstanceUnknown { name });
        }
        if targets.selector != Selector::ControlPlane && membership.members.is_empty() {
            self.explain_emptiness(&mut membership, &targets.selector);
        }
        membership
    }

    /// Keeps the targets that can serve, if it would otherwise be left with none.
    fn keep_last_targets(&self, membership: &mut Membership<'a>, current: &InstanceIds) {
        let serving = |ids: &InstanceIds| -> Vec<&'a Instance> {
            let instances = ids.iter().filter_map(|id| self.instances.get(id));
            instances
                .filter(|instance| self.known.can_serve(instance))
                .collect()
        };
        let last = serving(current);
        if !last.is_empty() && serving(&membership.members).is_empty() {
            let ids = last.iter().map(|instance| instance.id.clone());
            membership.members.extend(ids);
            membership.hosts.extend(last);
            membership.wait_for(Blocker::Protection(Loss::Targets));
            membership.messages.push(Loss::Targets.warning());
        }
    }

    fn explain_emptiness(&self, membership: &mut Membership<'_>, selector: &Selector) {
        if !self.known.is_whole() {
            membership.wait_for(Blocker::Listing);
            membership.warn(
                "the load balancer has no targets yet, and waits for the relay to list the \
                 cluster's Nodes",
            );
            return;
        }
        let advice = where_to_look(selector);
        membership.warn(format!("the load balancer has no targets; {advice}"));
    }

    fn control_plane(&self, current: &InstanceIds) -> Membership<'a> {
        let has_role = |instance: &&Instance| instance.is_control_plane();
        let mut membership = Membership::default();
        let mut hosts: Vec<_> = self.instances.values().filter(has_role).collect();
        // With no instance to take their place, a lost role tag would leave the API server unreachable.
        if !hosts.iter().any(|host| host.is_running()) {
            let roleless = current.iter().filter_map(|id| self.instances.get(id));
            let roleless: Vec<_> = roleless.filter(|host| host.is_running()).collect();
            if !roleless.is_empty() {
                let ids = listed(roleless.iter().map(|host| &host.id));
                let text = format!(
                    "kept {ids}, though no instance is tagged k8s.io/role/control-plane; tag them \
                     again"
                );
                membership.warn(text);
            }
            hosts.extend(roleless);
        }
        hosts.extend(current.iter().filter_map(|id| self.untagged.get(id)));
        membership.hosts = hosts;
        membership
    }

    /// An instance without the cluster's tag counts only while it is registered.
    fn host(&self, id: &InstanceId, current: &InstanceIds) -> Option<&'a Instance> {
        let untagged = || self.untagged.get(id).filter(|_| current.contains(id));
        self.instance(Some(id)).or_else(untagged)
    }

    fn wait_for_unusable(
        &self,
        membership: &mut Membership<'a>,
        unusable: &[(&Node, Option<&InstanceId>)],
        current: &InstanceIds,
    ) {
        let mut names = BTreeSet::new();
        for (node, id) in unusable {
            let name = node.metadata.name.clone();
            names.insert(name.clone());
            membership.wait_for(match id.and_then(|id| self.host(id, current)) {
                Some(instance) => Blocker::InstanceNotRunning(instance.id.clone()),
                None => Blocker::InstanceUnknown { name },
            });
        }
        if !names.is_empty() {
            let text = format!(
                "left out Nodes whose instance is not running, not in the VPC or not tagged for \
                 the cluster: {}",
                listed(names),
            );
            membership.warn(text);
        }
    }

    fn nodes_for(
        &self,
        selector: &Selector,
        adopted: bool,
        current: &InstanceIds,
        caution: Caution,
    ) -> Membership<'a> {
        let is_barred = |instance: &Instance| {
            caution.bars_control_plane
                && self.is_control_plane(instance)
                && !current.contains(&instance.id)
        };
        let host = |id: &InstanceId| self.host(id, current);
        let mut membership = Membership::default();
        let (mut hosts, mut excluded, mut unusable) =
            (BTreeMap::new(), BTreeSet::new(), Vec::new());
        for (node, id) in &self.matched {
            let eligible = match node.eligibility(selector) {
                Eligibility::Yes => true,
                Eligibility::IfAdopted => {
                    adopted && id.as_ref().is_some_and(|id| current.contains(id))
                }
                Eligibility::No => false,
            };
            match id.as_ref().and_then(host) {
                _ if !eligible => excluded.extend(id),
                Some(instance) if is_barred(instance) => {}
                Some(instance) => {
                    hosts.insert(&instance.id, instance);
                    unusable.extend((!instance.is_running()).then_some((*node, id.as_ref())));
                }
                None => unusable.push((*node, id.as_ref())),
            }
        }
        self.wait_for_unusable(&mut membership, &unusable, current);

        // What is left is registered, and neither wanted nor known to be unfit.
        let unfit = |id| match self.instances.get(id) {
            Some(instance) => !self.known.can_serve(instance),
            None => self.known.draining.contains(id),
        };
        let strays: Vec<_> = current
            .iter()
            .filter(|&id| !hosts.contains_key(id) && !excluded.contains(id) && !unfit(id))
            .collect();
        // An instance that neither EC2 nor the cluster lists is simply gone.
        let claimed: BTreeSet<_> = unusable.iter().filter_map(|(_, id)| *id).collect();
        let is_alive = |id: &InstanceId| host(id).is_some() || claimed.contains(id);
        let alive = strays
            .iter()
            .filter(|id| is_alive(id) && self.is_sure_of(id))
            .count();
        if self.brakes(alive, current.len(), caution.was_held) {
            membership.wait_for(Blocker::Approval);
            membership.warn(format!(
                "kept {alive} of {} targets, because too many lost their Nodes; run `elbow \
                 approve` to remove them",
                current.len(),
            ));
        }
        for id in strays {
            let has_ended = self.known.removals != RemovalGuard::Locked && host(id).is_none();
            if membership.is_braked() || !(self.is_sure_of(id) || has_ended) {
                membership.members.insert(id.clone());
                hosts.extend(host(id).map(|instance| (&instance.id, instance)));
            }
        }
        membership.hosts = hosts.into_values().collect();
        membership
    }

    /// Makes members of the hosts that can serve, as far as the quotas allow.
    fn admit(&self, membership: &mut Membership<'a>, targets: &Targets, current: &InstanceIds) {
        let hosts = membership.hosts.iter();
        let serving = hosts.filter(|host| self.known.can_serve(host));
        let (present, new): (Vec<&Instance>, Vec<&Instance>) =
            serving.partition(|host| current.contains(&host.id));
        let (mut by_zone, mut turned_away) = (BTreeMap::<&str, usize>::new(), 0);
        for host in present.into_iter().chain(new) {
            let in_zone = by_zone.entry(&host.zone).or_default();
            let fits =
                membership.members.len() < targets.capacity && *in_zone < targets.zone_capacity;
            if fits || current.contains(&host.id) {
                membership.members.insert(host.id.clone());
                *in_zone += 1;
            } else {
                turned_away += 1;
            }
        }
        if turned_away > 0 {
            membership.warn(format!(
                "left out {turned_away} instances, because the target quotas leave room for \
                 {} in all and {} in a zone; narrow target-node-labels, or raise the quota \
                 and the stack's Quota parameter",
                targets.capacity,
                targets.zone_capacity.min(targets.capacity),
            ));
        }
        by_zone.retain(|&zone, _| !targets.zones.contains(zone));
        if !by_zone.is_empty() {
            membership.warn(format!(
                "targets in {} get no traffic, because the load balancer has no subnet there; \
                 add or tag one",
                listed(by_zone.into_keys()),
            ));
        }
    }

    /// The calls that take `pool` from `current` to `members`, if it differs.
    pub fn retarget(
        &self,
        pool: &BackendPool,
        targets: &Targets,
        current: &InstanceIds,
        members: &InstanceIds,
    ) -> Option<Step> {
        // A member that EC2 knows nothing of is never added to another pool.
        let usable = |id: &&InstanceId| {
            self.instances.get(*id).is_some_and(Instance::is_running)
                || self.untagged.contains_key(*id)
        };
        let missing = members.difference(current);
        let add: Vec<_> = missing.filter(usable).cloned().collect();
        let remove: Vec<_> = current.difference(members).cloned().collect();
        let calls = |ids: &[InstanceId], action: fn(BackendPool, InstanceIds) -> Action| {
            ids.chunks(INSTANCES_PER_CALL)
                .map(|ids| action(pool.clone(), ids.iter().cloned().collect()))
                .collect()
        };
        let deregister = |pool, instances| Action::Deregister { pool, instances };
        (!add.is_empty() || !remove.is_empty()).then(|| Step::Retarget {
            full: current.len() + add.len() > targets.capacity,
            add: calls(&add, |pool, instances| Action::Register { pool, instances }),
            remove: calls(&remove, deregister),
        })
    }
}

#[cfg(test)]
mod tests {
    use snapbox::{assert_data_eq, str};

    use crate::plan::testing::{Story, known_nodes, service};

    #[test]
    fn a_node_joins_before_a_draining_one_leaves() {
        let mut story = Story::with_nodes(&[1, 2]);
        story.known = known_nodes(&[1]);
        story.apply(service(&[]));
        story.known = known_nodes(&[1, 2]).with_notices([("i-1".into(), 0)].into());
        assert_data_eq!(
            story.apply(service(&[])),
            str![[r#"
register with a1: i-2
deregister from a1: i-1

"#]]
        );
    }

    #[test]
    fn a_mass_removal_waits_for_approval() {
        let mut story = Story::with_nodes(&[1, 2, 3, 4, 5]);
        story.apply(service(&[]));
        story.known = known_nodes(&[1]);
        assert_data_eq!(
            story.apply(service(&[])),
            str![[r#"
Warning: kept 4 of 5 targets, because too many lost their Nodes; run `elbow approve` to remove them

"#]]
        );
        story.known.removals = super::RemovalGuard::Approved;
        assert_data_eq!(
            story.apply(service(&[])),
            str![[r#"
deregister from a1: i-2, i-3, i-4, i-5

"#]]
        );
    }
}
