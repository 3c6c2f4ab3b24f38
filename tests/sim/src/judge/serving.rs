//! No write takes the last healthy target from a listener, unless that target has to go.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use elbow_core::base::{Millis, Port};
use elbow_core::cloud::action::Action;
use elbow_core::cloud::network;
use elbow_core::cloud::target::{Health, Target};

use super::Judge;
use super::paths::Change;
use crate::aws::{Account, Balancer, Path, Paths};
use crate::cluster::Targets;
use crate::{MINUTE, SECOND};

/// As the manual has it: how long a target that is no longer selected waits for a successor.
const HANDOVER: Millis = 15 * MINUTE;
/// An invocation can write this long after it has read that a target is healthy.
const READ_TO_WRITE: Millis = 95 * SECOND;

/// What the cluster has behind each Service's name.
#[derive(Clone, Debug, Default)]
pub(crate) struct Offer {
    pub node_ports: BTreeMap<Port, String>,
    pub pods: BTreeMap<IpAddr, String>,
    /// The hostnames in the Services' statuses.
    pub shown: BTreeSet<String>,
}

impl Judge {
    pub fn is_watching_traffic(&self) -> bool {
        self.offer.is_some() && !self.in_use.is_empty() && !self.asleep
    }

    pub fn take_offer(&mut self, offer: Offer) {
        self.in_use.extend(offer.shown.iter().cloned());
        self.offer = Some(offer);
    }

    /// A pod has ended, or has not been ready.
    pub fn doubt_pod(&mut self, address: IpAddr) {
        self.steady_pods.remove(&address);
        self.doubted_pods.insert(address);
    }

    /// An approval ends the wait for successors.
    pub fn excuse_handovers(&mut self) {
        self.deselected_at = Some(0);
    }

    /// elbow knows the cluster as it is, and no target is waiting for a successor.
    pub fn clear_doubts(&mut self) {
        self.doubted_instances.clear();
        self.doubted_pods.clear();
        (self.deselected_at, self.has_blind_relay) = (None, false);
    }

    /// The paths that end at a healthy target which is really the Service's.
    pub fn serving<'a>(
        &self,
        balancer: Balancer<'_>,
        paths: &'a Paths,
        now: Millis,
    ) -> Vec<&'a Path> {
        let (Some(offer), owner) = (&self.offer, balancer.owner()) else {
            return Vec::new();
        };
        let mut serving = Vec::new();
        for leg in balancer.legs() {
            let health = balancer.aws.health(&leg.pool, now).unwrap_or_default();
            let is_its_own = |path: &Path| match path.target {
                Target::Instance(_) | Target::NodePort(..) => {
                    owner == Some("api")
                        || offer.node_ports.get(&leg.port).map(String::as_str) == owner
                }
                Target::Ip { address, .. } => offer.pods.get(&address).map(String::as_str) == owner,
            };
            let own = paths
                .keys()
                .filter(|path| path.traffic == leg.front && is_its_own(path));
            serving.extend(own.filter(|path| health.get(&path.target) == Some(&Health::Healthy)));
        }
        serving
    }

    /// elbow may yet act on a reading in which a target was healthy that no longer is.
    pub fn note_disturbance(&mut self, before: &Account, after: &Account) {
        self.note_change_of_health(before, after, Ordering::Less);
    }

    pub(super) fn note_change_of_health(
        &mut self,
        before: &Account,
        after: &Account,
        direction: Ordering,
    ) {
        for old in before.balancers() {
            let hostname = old.found.hostname();
            let healthy = |balancer: Balancer<'_>| {
                let pools = balancer.legs().into_iter().flat_map(|leg| {
                    balancer
                        .aws
                        .health(&leg.pool, after.now)
                        .unwrap_or_default()
                });
                pools
                    .filter(|(_, health)| *health == Health::Healthy)
                    .count()
            };
            let is_disturbed = after.balancer_at(hostname).is_some_and(|new| {
                healthy(new).cmp(&healthy(old)) == direction
                    || (direction.is_lt() && new.paths().len() < old.paths().len())
            });
            if is_disturbed {
                self.disturbed_at.insert(hostname.into(), after.now);
            }
        }
    }

    pub(super) fn review_service(&self, change: &Change<'_>) -> Result<(), String> {
        let ((old, earlier), (new, paths)) = (change.before, change.after);
        let (hostname, now) = (new.found.hostname(), new.aws.now);
        let changes_checks = matches!(change.action, Action::Network(_) | Action::Classic { .. });
        let is_disturbed = self
            .disturbed_at
            .get(hostname)
            .is_some_and(|&time| now < time + READ_TO_WRITE);
        if (earlier == paths && !changes_checks) || is_disturbed {
            return Ok(());
        }
        let left = self.serving(new, paths, now);
        let is_cut_off = |path: &&Path| {
            left.iter()
                .all(|other| (other.client, &other.traffic) != (path.client, &path.traffic))
        };
        let mut lost = self
            .serving(old, earlier, now)
            .into_iter()
            .filter(is_cut_off);
        match lost.find(|path| {
            change.is_wanted(path)
                && !self.may_leave(&path.target, now)
                && !is_unavoidable(change, path)
        }) {
            Some(path) => Err(format!("{hostname} lost its last healthy target: {path:?}")),
            None => Ok(()),
        }
    }

    fn may_leave(&self, target: &Target, now: Millis) -> bool {
        let has_waited = self
            .deselected_at
            .is_some_and(|since| since + HANDOVER <= now);
        has_waited
            || match target {
                Target::Instance(id) | Target::NodePort(id, _) => {
                    self.doubted_instances.contains(id)
                }
                Target::Ip { address, .. } => {
                    self.doubted_pods.contains(address)
                        || (self.has_blind_relay && !self.steady_pods.contains_key(address))
                }
            }
    }
}

/// Whether the edit itself asks for a gap: for other protocols, other zones or other checks, or for a move
/// to a target group that cannot be tested first.
fn is_unavoidable(change: &Change<'_>, path: &Path) -> bool {
    let (window, (balancer, _)) = (change.window, change.after);
    let moves_listener = matches!(
        change.action,
        Action::Network(network::Change::ModifyListener { .. })
    );
    let can_test = balancer
        .found
        .groups()
        .first()
        .is_some_and(|group| group.as_str() != "sg-user");
    let is_reshaped = window.varies(|promise| promise.protocols.clone())
        || (change.has_moved(path)
            && !window.varies(|promise| matches!(promise.targets, Targets::Pods(_))));
    let changes_checks = matches!(change.action, Action::Network(_) | Action::Classic { .. })
        && window.varies(|promise| promise.checks.clone());
    // A UDP port can be checked at a TCP one, which a later edit may have given up.
    let borrows_check =
        change.action.changes_check() && window.varies(|promise| promise.ports.clone());
    change.is_swap(path)
        || changes_checks
        || borrows_check
        || (moves_listener && (is_reshaped || !can_test))
}
