//! Which pods a Service's target groups hold, and what follows from that for node rules and
//! readiness gates.

mod gates;
mod guest;
mod ingress;
mod objections;
mod settled;
mod state;
#[cfg(test)]
mod tests;
pub mod whereabouts;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

pub use self::guest::{Doubts, Shares};
use self::objections::Objection;
pub use self::settled::{Demand, Inputs, Settled};
pub use self::state::{PodState, PodsMemory};
use self::whereabouts::{Place, Whereabouts};
use crate::base::ids::Arn;
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::base::{KUBE_PROXY_PORT, Millis};
use crate::cloud::action::{Action, PodTargets, Step};
use crate::cloud::ec2::Groups;
use crate::cloud::target::{Health, PoolHealth, Target};
use crate::event::report::Gate;
use crate::input::endpoints::PodSet;
use crate::model::binding::Standing;
use crate::model::managed::Loss;
use crate::model::pods::{PodGroup, PodGroups};
use crate::plan::neighbours::Neighbours;
use crate::plan::nodes::KnownNodes;

/// The zone of a target that is outside the VPC, and that every zone reaches.
const ANY_ZONE: &str = "all";

/// AWS states no limit. This is the most that other controllers send.
const PODS_PER_CALL: usize = 200;

/// Everything that the plan for one Service's pods depends on.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub set: &'a PodSet,
    /// The cluster has been listed since the set was sent, so the set may be out of date.
    pub is_stale: bool,
    pub is_protected: bool,
    pub balancers: &'a [PodGroups],
    /// Without the groups that are gone.
    pub health: &'a BTreeMap<Arn, PoolHealth>,
    /// That is only what [`Shares::presumed`] gives.
    pub is_presumed: bool,
    pub whereabouts: &'a Whereabouts,
    /// Needed only if some interface has several.
    pub groups: &'a Groups,
    /// Its Nodes are needed only to tell the control plane's, if those are barred.
    pub known: &'a KnownNodes,
    pub memory: &'a PodsMemory,
    /// Needed only in a target group that someone else owns, and if there are [`Doubts`].
    pub neighbours: &'a Neighbours,
    pub now: Millis,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub memory: PodsMemory,
    pub gates: Vec<Gate>,
    pub messages: Vec<Message>,
    /// An address or a target group was not found, and may only be too new for AWS to show.
    pub may_be_stale: bool,
    /// Some running pod is to be no target.
    pub leaves_some_out: bool,
    /// The last targets of a protected load balancer wait for an approval.
    pub is_held: bool,
    /// Some targets stay only until others, which are registered, are healthy.
    pub is_handing_over: bool,
    /// The set has terminating pods, and none of them stays a target.
    pub terminating_are_out: bool,
    /// Targets that stay though the set lacks them. A notice takes one out only if its place is known.
    pub strays: BTreeSet<IpAddr>,
    /// What it takes out of a target group that other bindings share, with the group's name. One of them may come
    /// to want such a pod while that call is under way, and find it still there.
    pub given_up: Option<(String, BTreeSet<SocketAddr>)>,
}

/// One target group, as it is and as it is to be.
#[derive(Debug)]
struct Pool<'a> {
    pod_group: &'a PodGroup,
    /// With those that are draining.
    found: BTreeMap<SocketAddr, &'a Health>,
    /// How many other targets take up its quota. They are other people's, and no part of `found`.
    others: usize,
    wanted: BTreeSet<SocketAddr>,
    left_out: BTreeMap<SocketAddr, Objection>,
    is_handing_over: bool,
}

impl Pool<'_> {
    fn registered(&self) -> BTreeSet<SocketAddr> {
        let found = self.found.iter();
        let present = found.filter(|(_, health)| ***health != Health::Draining);
        present.map(|(&target, _)| target).collect()
    }

    fn is_healthy(&self, target: &SocketAddr) -> bool {
        self.found.get(target) == Some(&&Health::Healthy)
    }
}

pub fn plan(context: Context<'_>) -> Plan {
    let mut plan = Plan::default();
    plan.memory.inherited = context.inherited();
    let mut gates = gates::Gates::default();
    let in_set = BTreeSet::from_iter(context.set.pods().map(|pod| pod.address));
    let leavers = BTreeSet::from_iter(
        context
            .set
            .pods()
            .filter(|pod| pod.terminating)
            .map(|pod| pod.address),
    );
    let (mut is_whole, mut keeps_leaver) = (!context.balancers.is_empty(), false);
    for balancer in context.balancers {
        let mut pools = Vec::new();
        for pod_group in &balancer.groups {
            if let Some(pool) = context.pool(balancer, pod_group, &plan.memory.inherited) {
                pools.push(pool);
                continue;
            }
            let remedy = if balancer.guest.is_some() {
                "elbow goes on once there is one of that name"
            } else {
                "the next sweep makes it again"
            };
            let text = format!(
                "no pod is registered with the target group {}, because AWS does not show it; if it is gone, {remedy}",
                pod_group.name
            );
            plan.messages.push(Message::warning("", text));
            (plan.may_be_stale, is_whole) = (true, false);
        }
        plan.is_held |=
            balancer.standing() != Standing::Leaving && context.keep_last_targets(&mut pools);
        for pool in &pools {
            plan.steps.extend(context.step(pool, balancer));
            if balancer.guest.is_some() {
                plan.memory.shares = context.shares_after(pool);
                plan.given_up = context.given_up(pool);
            }
            plan.messages
                .extend(objections::warnings(context, balancer, pool));
            plan.may_be_stale |= pool.left_out.values().any(|&why| why == Objection::Foreign);
            plan.leaves_some_out |= !pool.left_out.is_empty();
            gates.examine(context.set, pool);
            plan.memory.filled.extend(context.filling(pool));
            plan.is_handing_over |= pool.is_handing_over;
            keeps_leaver |= pool
                .wanted
                .iter()
                .any(|target| leavers.contains(&target.ip()));
            let addresses = pool.wanted.iter().map(SocketAddr::ip);
            plan.strays
                .extend(addresses.filter(|address| !in_set.contains(address)));
            let host = |target: &SocketAddr| context.place(target.ip())?.instance;
            let may_return = pool
                .left_out
                .keys()
                .filter_map(host)
                .filter(|host| !context.known.can_serve(host));
            let hosts = pool.wanted.iter().filter_map(host).chain(may_return);
            plan.memory.hosts.extend(hosts.map(|host| host.id.clone()));
        }
        if context.whereabouts.is_partial {
            plan.memory
                .hosts
                .extend(context.memory.hosts.iter().cloned());
        }
        let (ingress, about_rules) = ingress::needs(
            context,
            balancer,
            &pools,
            &mut plan.memory.reaches_api_server,
        );
        plan.memory.ingresses.push(ingress);
        plan.messages.extend(about_rules);
    }
    plan.gates = gates.conclude(context.set, is_whole);
    plan.terminating_are_out = is_whole && !leavers.is_empty() && !keeps_leaver;
    plan.messages
        .extend(plan.is_held.then(|| Loss::Targets.warning()));
    let now = context.known.start_of_hold(context.now);
    let held_since = context.memory.held_since.unwrap_or(now);
    plan.memory.held_since = plan.is_held.then_some(held_since);
    if !plan.memory.inherited.is_empty() {
        let text = format!(
            "kept {}, because they were targets before elbow came, though {}",
            listed(&plan.memory.inherited),
            Objection::Foreign.explain()
        );
        plan.messages.push(Message::warning("", text));
    }
    if !context.balancers.is_empty() {
        plan.messages.extend(objections::about_the_set(context.set));
    }
    plan
}

fn addresses(health: &PoolHealth) -> impl Iterator<Item = (SocketAddr, &Health)> {
    health.iter().filter_map(|(target, health)| match *target {
        Target::Ip { address, port, .. } => Some((SocketAddr::new(address, port), health)),
        Target::Instance(_) | Target::NodePort(..) => None,
    })
}

impl<'a> Context<'a> {
    fn place(self, address: IpAddr) -> Option<Place<'a>> {
        self.whereabouts.place(address, self.settings)
    }

    fn is_routed(self, target: &SocketAddr) -> bool {
        self.settings.is_routed(target.ip())
    }

    /// Adoption loses no target: one that cannot be placed stays for as long as it is in the set.
    fn inherited(self) -> BTreeSet<IpAddr> {
        let is_adopting = self.memory.ingresses.is_empty()
            && self
                .balancers
                .iter()
                .any(|balancer| balancer.adopted && balancer.guest.is_none());
        let found = self.health.values().flat_map(addresses);
        let registered = found.filter(|(_, health)| is_adopting && **health != Health::Draining);
        let earlier: BTreeSet<_> = registered
            .map(|(target, _)| target.ip())
            .chain(self.memory.inherited.iter().copied())
            .collect();
        let addresses = self.set.pods().map(|pod| pod.address);
        addresses
            .filter(|&address| earlier.contains(&address) && self.place(address).is_none())
            .collect()
    }

    fn pool(
        self,
        balancer: &PodGroups,
        pod_group: &'a PodGroup,
        inherited: &BTreeSet<IpAddr>,
    ) -> Option<Pool<'a>> {
        let mut found = BTreeMap::from_iter(addresses(self.health.get(&pod_group.group)?));
        let others = balancer.guest.as_ref().map_or(0, |_| {
            self.leave_out_others(pod_group, balancer.standing(), &mut found)
        });
        let mut pool = Pool {
            pod_group,
            found,
            others,
            wanted: BTreeSet::new(),
            left_out: BTreeMap::new(),
            is_handing_over: false,
        };
        if balancer.standing() == Standing::Leaving {
            return Some(pool);
        }

        let capacity = balancer.capacity.saturating_sub(others);
        let is_stale = self.is_stale || !self.set.tells_of(pod_group);
        let registered = pool.registered();
        let mut running = Vec::from_iter(
            self.set
                .targets_in(pod_group)
                .filter(|(_, pod)| !pod.terminating),
        );
        // Where there is no room for all, those that are registered keep their places.
        running.sort_by_key(|(target, _)| !registered.contains(target));
        // A pod that is healthy there shows that the load balancer has some other way to the routed ones.
        let is_reached = |target: &SocketAddr| self.is_routed(target) && pool.is_healthy(target);
        let lacks_routes = balancer.lacks_routes && !registered.iter().any(is_reached);
        // A routed pod serves every zone, and so counts in each.
        let (mut by_zone, mut everywhere) = (BTreeMap::<Option<&str>, usize>::new(), 0);
        for &(target, _) in &running {
            let (place, is_registered) = (self.place(target.ip()), registered.contains(&target));
            let host = place.as_ref().and_then(|place| place.instance);
            let zone = host.map(|host| host.zone.as_str());
            let is_routed = self.is_routed(&target);
            let neighbours = if is_routed {
                by_zone.values().max()
            } else {
                by_zone.get(&zone)
            };
            let is_full = pool.wanted.len() >= capacity
                || neighbours.unwrap_or(&0) + everywhere >= balancer.zone_capacity;
            let is_unseen = self.whereabouts.is_partial && host.is_none();
            let objection = match place {
                _ if is_unseen
                    && self
                        .whereabouts
                        .claim(target.ip())
                        .is_some_and(|id| self.known.draining.contains(id)) =>
                {
                    Some(Objection::Leaving)
                }
                _ if is_unseen => (!is_registered).then_some(Objection::Unseen),
                None if is_registered && inherited.contains(&target.ip()) => None,
                None => Some(Objection::Foreign),
                Some(place) if self.is_leaving(&place) => Some(Objection::Leaving),
                Some(_) if is_registered => None,
                Some(place) if !place.is_the_clusters => Some(Objection::Foreign),
                Some(_) if is_stale => Some(Objection::Stale),
                Some(_) if is_routed && !whereabouts::is_private(target.ip()) => {
                    Some(Objection::Range)
                }
                Some(_) if is_routed && lacks_routes => Some(Objection::Unrouted),
                Some(place) => self
                    .out_of_bounds(&place, target, pod_group)
                    .or(is_full.then_some(Objection::Quota)),
            };
            match objection {
                Some(objection) => pool.left_out.extend([(target, objection)]),
                None => {
                    pool.wanted.insert(target);
                    *if is_routed {
                        &mut everywhere
                    } else {
                        by_zone.entry(zone).or_default()
                    } += 1;
                }
            }
        }

        self.hand_over(&mut pool, capacity);
        if is_stale {
            let is_dead = |target: &SocketAddr| {
                balancer.standing() == Standing::Stranded
                    && pool
                        .found
                        .get(target)
                        .is_some_and(|health| !health.may_serve())
            };
            let kept = Vec::from_iter(
                registered
                    .into_iter()
                    .filter(|target| !self.must_leave(target) && !is_dead(target)),
            );
            pool.wanted.extend(kept);
        }
        Some(pool)
    }

    /// What an Ingress's rules wait for: that a group has been given its Service's pods, and whether there are any.
    fn filling(self, pool: &Pool<'_>) -> Option<(Arn, bool)> {
        let (service, has_targets) = (pool.pod_group.service.as_ref()?, !pool.wanted.is_empty());
        let is_known = !self.is_stale && self.set.services.contains_key(service);
        (is_known && (has_targets || pool.left_out.is_empty()))
            .then(|| (pool.pod_group.group.clone(), has_targets))
    }

    /// While none of the wanted targets is healthy, any other stays whose pod is still in the set: it is
    /// shutting down, is no longer selected, or is to be reached on another port.
    fn hand_over(self, pool: &mut Pool<'_>, capacity: usize) {
        if pool.wanted.iter().any(|target| pool.is_healthy(target)) {
            return;
        }
        let has_successor = !pool.wanted.is_empty();
        let in_set = BTreeSet::from_iter(self.set.pods().map(|pod| pod.address));
        let mut kept = &pool.registered() - &pool.wanted;
        kept.retain(|target| {
            // With no healthy target at all, AWS tries them all, so a last one stays even if it fails.
            let is_of_use = !has_successor
                || pool
                    .found
                    .get(target)
                    .is_some_and(|health| health.may_serve());
            let is_placed = self.place(target.ip()).map_or(
                self.whereabouts.is_partial && !pool.left_out.contains_key(target),
                |place| !self.is_leaving(&place),
            );
            in_set.contains(&target.ip()) && is_placed && is_of_use
        });
        pool.is_handing_over = has_successor && !kept.is_empty();
        let room = capacity.saturating_sub(pool.wanted.len());
        let mut kept = Vec::from_iter(kept);
        kept.sort_by_key(|target| !pool.is_healthy(target));
        pool.wanted.extend(kept.into_iter().take(room.max(1)));
    }

    fn must_leave(self, target: &SocketAddr) -> bool {
        self.place(target.ip())
            .is_some_and(|place| self.is_leaving(&place))
    }

    fn is_leaving(self, place: &Place<'_>) -> bool {
        place
            .instance
            .is_some_and(|instance| !self.known.can_serve(instance))
    }

    fn out_of_bounds(
        self,
        place: &Place<'_>,
        target: SocketAddr,
        pod_group: &PodGroup,
    ) -> Option<Objection> {
        let guardrails = &self.settings.guardrails;
        let is_control_plane = |instance| self.known.is_control_plane(instance);
        if guardrails.bars_control_plane && place.instance.is_some_and(is_control_plane) {
            return Some(Objection::ControlPlane);
        }
        let range = guardrails.node_ports.filter(|_| place.is_node)?;
        let check_port = pod_group.admission.check_port;
        let check = check_port.filter(|&port| port != KUBE_PROXY_PORT);
        let is_inside =
            range.contains(target.port()) && check.is_none_or(|port| range.contains(port));
        (!is_inside).then_some(Objection::NodePort)
    }

    /// `ProtectedServices`. Says whether it has kept any.
    fn keep_last_targets(self, pools: &mut [Pool<'_>]) -> bool {
        if !self.is_protected || self.known.approves(self.memory.held_since) {
            return false;
        }
        let mut has_kept = false;
        for pool in pools.iter_mut().filter(|pool| pool.wanted.is_empty()) {
            // A target that fails its checks is no longer running.
            let is_serving =
                |target: &SocketAddr| pool.is_healthy(target) && !self.must_leave(target);
            pool.wanted = pool.registered().into_iter().filter(is_serving).collect();
            has_kept |= !pool.wanted.is_empty();
        }
        has_kept
    }

    fn step(self, pool: &Pool<'_>, balancer: &PodGroups) -> Option<Step> {
        let capacity = balancer.capacity.saturating_sub(pool.others);
        let is_remote = balancer.guest.as_ref().is_some_and(|guest| guest.is_remote);
        let registered = pool.registered();
        let remove = &registered - &pool.wanted;
        // The targets that stay for a handover may leave no room for all their successors.
        let room = capacity.saturating_sub(registered.len() - remove.len());
        let add: BTreeSet<_> = pool
            .wanted
            .difference(&registered)
            .take(room)
            .copied()
            .collect();
        let health = self.health.get(&pool.pod_group.group);
        let read = BTreeMap::from_iter(health.into_iter().flat_map(PoolHealth::keys).filter_map(
            |target| match target {
                Target::Ip {
                    address,
                    port,
                    zone,
                } => Some((SocketAddr::new(*address, *port), zone.as_deref()?)),
                Target::Instance(_) | Target::NodePort(..) => None,
            },
        ));
        let calls = |targets: &BTreeSet<SocketAddr>,
                     zones: &BTreeMap<_, &str>,
                     action: fn(PodTargets) -> Action| {
            let with_zone = |&target: &SocketAddr| {
                let zone = zones
                    .get(&target)
                    .copied()
                    .or((is_remote || self.is_routed(&target)).then_some(ANY_ZONE));
                (target, zone.map(Into::into))
            };
            let call = |pods: &[SocketAddr]| {
                action(PodTargets {
                    group: pool.pod_group.group.clone(),
                    pods: pods.iter().map(with_zone).collect(),
                })
            };
            Vec::from_iter(targets.iter().copied())
                .chunks(PODS_PER_CALL)
                .map(call)
                .collect()
        };
        (!add.is_empty() || !remove.is_empty()).then(|| Step::Retarget {
            full: registered.len() + add.len() > capacity,
            add: calls(&add, &BTreeMap::new(), Action::RegisterPods),
            remove: calls(&remove, &read, Action::DeregisterPods),
        })
    }
}
