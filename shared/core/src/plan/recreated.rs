//! External load balancers are tagged with their Service's name, and not its UID. So a Service that
//! is made again, or restored from a backup, takes over what its namesake had.
//!
//! The earlier one must then keep its hands off, above all when it is deleted.

use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::event::Fact;
use crate::input::service::{Claim, Service};
use crate::model::convention::Convention;
use crate::model::desired::DesiredState;
use crate::model::owner::name_alike;
use crate::plan::balancer::{Context, Plan, Verdict};
use crate::plan::record::BalancerRecord;
use crate::plan::state::BalancerState;

/// A Service, and what elbow has for it.
#[derive(Clone, Copy, Debug)]
pub struct Claimant<'a> {
    fact: &'a Fact<Service>,
    record: &'a BalancerRecord,
}

/// What gives a later Service its claim to an earlier one's load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Succession {
    /// An external load balancer's tags.
    ByTags,
    /// It is an heir, as `heirs` explains.
    ByNames,
}

pub fn are_namesakes(one: &Service, other: &Service) -> bool {
    let (one, other) = (&one.metadata, &other.metadata);
    (&one.namespace, &one.name) == (&other.namespace, &other.name) && one.uid != other.uid
}

impl<'a> Claimant<'a> {
    pub fn new(fact: &'a Fact<Service>, state: &'a BalancerState) -> Self {
        Self {
            fact,
            record: &state.memory,
        }
    }

    fn is_going(self) -> bool {
        self.fact.deleted || self.fact.object.metadata.deletion_timestamp.is_some()
    }

    /// Whether one of the two is the other's heir, or both are a third's.
    fn shares_names_with(self, other: Self) -> bool {
        name_alike(
            self.fact.object.naming_uid(),
            other.fact.object.naming_uid(),
        )
    }

    /// By what right this Service has the `other`'s load balancer, if it has.
    pub fn succession(self, other: Self, settings: &Settings) -> Option<Succession> {
        let way = match self.shares_names_with(other) {
            true => Succession::ByNames,
            false if settings.external.enabled => Succession::ByTags,
            false => return None,
        };
        self.succeeds(other, settings).then_some(way)
    }

    /// Whether what the two could both lay claim to is this Service's, and not the `other`'s.
    fn succeeds(self, other: Self, settings: &Settings) -> bool {
        let (service, shares_names) = (&self.fact.object, self.shares_names_with(other));
        let holds =
            |one: Self| one.record.holds_external() || (shares_names && one.record.is_engaged());
        let could_have_it = shares_names || service.is_external();
        let is_served = could_have_it && service.claim(settings.remit()) == Claim::Ours;
        // A snapshot that buries a Service says nothing of when it went.
        let is_newer =
            self.fact.version > other.fact.version && self.fact.version.resource_version > 0;

        match (self.is_going(), other.is_going()) {
            (false, true) => is_served || holds(self),
            (false, false) => is_newer && (is_served || holds(self)),
            // The cluster never has two at once, so the other is on record only until a listing.
            (true, false) => is_newer && could_have_it,
            (true, true) => holds(self) && !holds(other),
        }
    }
}

impl BalancerState {
    /// Takes from a namesake what AWS cannot tell: its target groups' names, and when it last wrote.
    pub fn inherit(&mut self, earlier: &Self) {
        self.wrote_at = self.wrote_at.max(earlier.wrote_at);

        self.memory
            .target_groups
            .extend(earlier.memory.given_up().target_groups);
    }

    pub fn give_up_external(&mut self) {
        if self.memory.holds_external() {
            (self.memory, self.spec.fingerprint) = (self.memory.given_up(), None);
        }
    }
}

impl BalancerRecord {
    /// Whether it has an external load balancer, whatever the Service asks for by now.
    fn holds_external(&self) -> bool {
        self.follows(Convention::Controller) && self.is_engaged()
    }

    /// What is left of a record once a namesake has taken over. That one takes over the target groups'
    /// names too, because nothing else leads to a group that has no listener.
    fn given_up(&self) -> Self {
        Self {
            target_groups: self
                .each()
                .flat_map(|record| record.target_groups.clone())
                .collect(),
            ..Self::default()
        }
    }
}

/// Plans for a Service that has been succeeded. Nothing external is its own any more.
pub fn plan(desired: &DesiredState, context: Context<'_>) -> (Verdict, Plan) {
    let given_up = context.memory.given_up();
    let mut context = context;
    context.ownership.with_external = false;
    let was_external = context.memory.follows(Convention::Controller);
    if was_external {
        context.memory = &given_up;
    }
    let is_external = context.subject.service().is_some_and(Service::is_external);
    if (is_external || was_external) && matches!(desired, DesiredState::Ensure { .. }) {
        let text = "a later Service of the same name has taken over the load balancer";
        return (
            Verdict::Refused,
            Plan::idle(&given_up).saying([Message::error("", text)]),
        );
    }
    let (verdict, mut plan) = desired.plan(context);
    plan.memory.settled.target_groups.extend(
        given_up
            .target_groups
            .iter()
            .filter(|_| was_external)
            .cloned(),
    );
    (verdict, plan)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Version;
    use crate::plan::testing::{Story, service};

    #[test]
    fn the_load_balancer_belongs_to_the_namesake_that_lives_on() {
        let web = service(&[("type", "external"), ("nlb-target-type", "instance")]);
        let mut story = Story::with_nodes(&[1]);
        story.settings.external.enabled = true;
        story.apply(web.clone());
        let fact = |uid: &str, resource_version, deleted| {
            let mut object = web.clone();
            object.metadata.uid = uid.into();
            Fact {
                object,
                deleted,
                version: Version {
                    epoch: 1,
                    resource_version,
                },
            }
        };
        let (built, blank) = (&story.memory, &BalancerRecord::default());
        let succeeds = |one: (&Fact<Service>, _), other: (&Fact<Service>, _)| {
            let [one, other] = [one, other].map(|(fact, record)| Claimant { fact, record });
            one.succeeds(other, &story.settings)
        };
        let later = fact("2", 5, false);
        for earlier in [fact("1", 1, false), fact("1", 3, true)] {
            assert!(succeeds((&later, blank), (&earlier, built)));
            assert!(!succeeds((&earlier, built), (&later, blank)));
        }
        let (first, second) = (fact("1", 9, true), fact("2", 8, true));
        assert!(succeeds((&second, built), (&first, blank)));
        assert!(!succeeds((&first, blank), (&second, built)));
    }
}
