//! No write lets in a client that a load balancer's own spec does not, or closes a way that every recent
//! spec has.

use elbow_core::cloud::action::Action;
use elbow_core::cloud::classic;
use elbow_core::cloud::target::Target;

use super::{Judge, Window};
use crate::aws::{Account, Balancer, Path, Paths};
use crate::cluster::{Promise, Targets};

/// That one edit of a history's needs: three ranges, for each of four ports and for path MTU discovery.
const MOST_NEW_RULES: usize = 15;

/// One load balancer, across one write.
pub(super) struct Change<'a> {
    pub action: &'a Action,
    pub window: &'a Window<'a>,
    pub before: (Balancer<'a>, &'a Paths),
    pub after: (Balancer<'a>, &'a Paths),
}

impl Change<'_> {
    /// Whether every recent spec lets this client send this traffic.
    pub fn is_wanted(&self, path: &Path) -> bool {
        let serves = |promise: &&Promise| {
            promise.ports.contains_key(&path.traffic) && promise.admits(path.client)
        };
        !self.window.may_go && self.window.promises.iter().all(serves)
    }

    /// Whether the port on the targets has changed for this traffic.
    pub fn has_moved(&self, path: &Path) -> bool {
        self.window
            .varies(|promise| promise.ports.get(&path.traffic).copied())
    }

    /// In a group that has no room for both, a range is narrowed by revoking the wider one first.
    fn narrows_in_a_full_group(&self) -> bool {
        let (Action::Revoke { group, .. }, aws) = (self.action, self.before.0.aws) else {
            return false;
        };
        aws.groups[group].ingress.len() + MOST_NEW_RULES > aws.limits.rules
            && self.before.0.found.groups().is_empty()
            && self.window.varies(|promise| promise.clients.clone())
    }

    /// Whether the check goes to a node port that has been given up, and so fails already.
    fn has_dead_check(&self, path: &Path) -> bool {
        let (balancer, _) = self.before;
        let mut checks = balancer
            .legs()
            .into_iter()
            .filter(|leg| leg.front == path.traffic)
            .filter_map(|leg| leg.check);
        checks.any(|port| balancer.aws.is_given_up(port))
    }

    /// A Classic listener can only be deleted and made again.
    pub fn is_swap(&self, path: &Path) -> bool {
        let deletes = matches!(
            self.action,
            Action::Classic {
                change: classic::Change::DeleteListeners(_),
                ..
            }
        );
        deletes && (self.has_moved(path) || self.window.varies(|promise| promise.protocols.clone()))
    }
}

impl Judge {
    pub(super) fn review_balancers(
        &self,
        action: &Action,
        before: &Account,
        after: &Account,
    ) -> Result<(), String> {
        for old in before
            .balancers()
            .filter(|old| after.balancer_at(old.found.hostname()).is_none())
        {
            self.review_deletion(old)?;
        }
        for new in after.balancers() {
            let Some(window) = self.specs.window(new) else {
                continue;
            };
            let (hostname, old) = (
                new.found.hostname(),
                before.balancer_at(new.found.hostname()),
            );
            let (earlier, paths) = (old.map(Balancer::paths).unwrap_or_default(), new.paths());
            let mut opened = paths.keys().filter(|path| !earlier.contains_key(path));
            // After a lost table, a load balancer serves on as it was found, for the clients that it had.
            let is_new = |path: &Path| {
                self.offer.is_none() || earlier.keys().all(|old| old.client != path.client)
            };
            if let Some(path) = opened.find(|path| !window.admits(path.client) && is_new(path)) {
                return Err(format!("{hostname} is open wider than was asked: {path:?}"));
            }
            let is_in_use = self.offer.is_none() || self.in_use.contains(hostname);
            let Some(old) = old.filter(|_| is_in_use) else {
                continue;
            };
            let change = Change {
                action,
                window: &window,
                before: (old, &earlier),
                after: (new, &paths),
            };
            if change.narrows_in_a_full_group() {
                continue;
            }
            let mut closed = earlier.iter().filter(|&(path, &(_, checked))| {
                checked && !paths.get(path).is_some_and(|way| way.1)
            });
            if let Some((path, _)) = closed.find(|(path, _)| self.must_stay(path, &change)) {
                return Err(format!(
                    "{hostname} lost a path that every recent spec has: {path:?}"
                ));
            }
            self.review_service(&change)?;
        }
        Ok(())
    }

    /// A load balancer goes with its object, or once clients have been given another.
    fn review_deletion(&self, old: Balancer<'_>) -> Result<(), String> {
        let hostname = old.found.hostname();
        let Some(window) = self.specs.window(old) else {
            return Ok(());
        };
        let is_replaced = match &self.offer {
            Some(offer) if old.owner() != Some("api") => !offer.shown.contains(hostname),
            _ => old.aws.balancers().any(|other| {
                other.owner() == old.owner()
                    && other.found.hostname() != hostname
                    && window.promises.iter().any(|promise| {
                        !promise.fits(old.identity()) || other.identity() == old.identity()
                    })
            }),
        };
        if (window.may_go || is_replaced) && !self.held.contains(hostname) {
            Ok(())
        } else {
            Err(format!("{hostname} is wanted, and was deleted"))
        }
    }

    fn must_stay(&self, path: &Path, change: &Change<'_>) -> bool {
        let is_selected = |promise: &&Promise| match path.target {
            Target::Instance(ref id) | Target::NodePort(ref id, _) => self
                .steady
                .get(id)
                .is_some_and(|pool| promise.selects(pool)),
            Target::Ip { address, port, .. } => {
                let is_its_own = self
                    .offer
                    .as_ref()
                    .and_then(|offer| offer.pods.get(&address))
                    .map(String::as_str)
                    == change.after.0.owner();
                is_its_own
                    && self.steady_pods.get(&address) == Some(&Some(port))
                    && matches!(promise.targets, Targets::Pods(_))
                    && promise.ports.get(&path.traffic) == Some(&port)
            }
        };
        let promises = &change.window.promises;
        // A node port leads nowhere once it has been given up, though only a history's checks show that.
        let is_given_up = change.has_moved(path)
            && (self.offer.is_some() || promises.iter().any(|promise| promise.refused));
        change.is_wanted(path)
            && promises.iter().all(is_selected)
            && !change.is_swap(path)
            && !is_given_up
            && !change.has_dead_check(path)
    }
}
