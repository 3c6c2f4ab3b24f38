//! Finds an owner's load balancers among those that were read.

use super::Context;
use crate::base::message::{self, Message};
use crate::cloud::observed::Found;
use crate::model::managed::Origin;
use crate::model::names::Part;

/// kops replaces a network load balancer by making another with a higher revision.
pub(super) fn revision(found: Found<'_>) -> u64 {
    let tag = found.tags().get("kops.k8s.io/revision");
    tag.and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<'a> Context<'a> {
    /// The owner's load balancers, the newest first.
    pub(super) fn existing(self) -> Vec<Found<'a>> {
        let is_owned = |found: &Found<'_>| {
            self.ownership
                .of_balancer(found.name(), found.vpc(), found.tags())
        };
        let mut owned: Vec<_> = self.observed.all().filter(is_owned).collect();
        owned.sort_by_key(|&found| std::cmp::Reverse(revision(found)));
        owned
    }

    /// The one of them that counts.
    pub(super) fn found(self) -> Option<Found<'a>> {
        self.existing().first().copied()
    }

    /// Whether AWS lacks a load balancer that elbow has seen there. A creation that has failed is no such one.
    pub(super) fn is_gone(self) -> bool {
        let record = self.memory;
        let was_there = record.accepted.is_some()
            || (record.count() > 0 && record.origin != Some(Origin::Created));
        was_there && self.found().is_none() && self.name_conflict().is_none()
    }

    /// Whether the name that it has had is now that of another Service's load balancer.
    pub(super) fn has_passed_name_on(self) -> bool {
        let name = self.balancer_name();
        self.observed
            .all()
            .any(|found| found.name() == name && self.ownership.is_for_another(found.tags()))
    }

    /// Why the owner cannot have a load balancer, if someone else's has its name.
    pub(super) fn name_conflict(self) -> Option<Message> {
        let name = self.balancer_name();
        let is_taken =
            self.found().is_none() && self.observed.all().any(|found| found.name() == name);
        let vpc = &self.settings.vpc;
        let tags = message::pairs(&self.names().tags(Part::Balancer));
        let text = format!(
            "a load balancer named {name} exists, but is not in {vpc} with the tags {tags}, so \
             elbow leaves it alone; if it is this cluster's, tag it"
        );
        is_taken.then(|| Message::error("", text))
    }
}
