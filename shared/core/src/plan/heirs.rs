//! A protected Service that is made again gets its load balancer back.
//!
//! That load balancer is named after the first Service's UID. So the new Service, its *heir*, goes by that UID
//! in every name, and takes over its predecessor's record. `recreated` settles which of the two
//! owns the load balancer, as it does for external ones.

use crate::base::ids::Uid;
use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::event::report::Outcome;
use crate::input::service::Service;
use crate::model::convention::Convention;
use crate::model::desired::DesiredState;
use crate::model::owner::name_alike;
use crate::plan::balancer::{Plan, Verdict};
use crate::plan::orphans::is_service_balancer;
use crate::plan::record::BalancerRecord;
use crate::plan::state::BalancerState;

/// Whether a Service that is not on record yet could have a predecessor. An heir stays one when its protection ends.
pub fn may_inherit(service: &Service, settings: &Settings) -> bool {
    let shows_another =
        shown_uid(service).is_some_and(|shown| !name_alike(&shown, &service.metadata.uid));
    (service.owner().is_protected(settings) || shows_another) && !service.is_external()
}

/// The UID to name such a Service's load balancer after, given the earlier Services of its name.
pub fn predecessor<'a>(
    service: &Service,
    namesakes: impl IntoIterator<Item = (&'a Service, &'a BalancerRecord)>,
    settings: &Settings,
) -> Option<Uid> {
    let namesakes = Vec::from_iter(namesakes);
    let is_left_to_it = |(_, record): &&(&Service, &BalancerRecord)| {
        record.count() > 0
            && !record.follows(Convention::Controller)
            && fits(service, record, settings)
    };

    let uid = match shown_uid(service) {
        // It has been served before, and the table has forgotten that.
        Some(shown) => {
            let mut known = namesakes.iter().map(|(earlier, _)| earlier.naming_uid());
            known
                .find(|uid| name_alike(uid, &shown))
                .cloned()
                .unwrap_or(shown)
        }
        None if service.has_ingress() || service.is_unwanted() => return None,
        None => namesakes.iter().find(is_left_to_it)?.0.naming_uid().clone(),
    };
    (!name_alike(&uid, &service.metadata.uid)).then_some(uid)
}

/// One that asks for another class or scheme is meant to have another load balancer. One that is refused
/// may only have a slip in it.
fn fits(service: &Service, record: &BalancerRecord, settings: &Settings) -> bool {
    let identity = |service: &Service| {
        let (spec, _) = service.desired(settings).ok()?;
        Some((spec.class.kind(), spec.scheme))
    };
    let had = record
        .accepted
        .as_deref()
        .and_then(|accepted| identity(accepted.service()?));
    identity(service)
        .zip(had)
        .is_none_or(|(wanted, had)| wanted == had)
}

/// As much of a UID as the hostname in a Service's status gives away.
fn shown_uid(service: &Service) -> Option<Uid> {
    let name = service
        .hostname()?
        .trim_start_matches("internal-")
        .split('-')
        .next()?;
    name.get(1..)
        .filter(|_| is_service_balancer(name))
        .map(Uid::from)
}

impl BalancerState {
    /// Takes on all that is known of a predecessor's load balancer. Nothing of it is to go any more.
    pub fn succeed(&mut self, earlier: &Self) {
        if earlier.is_engaged() && !self.is_engaged() {
            self.memory = earlier.memory.clone();
            self.memory
                .change_each(&mut |record| record.awaiting_approval.clear());
            (self.wrote_at, self.rules_pending) = (self.wrote_at.max(earlier.wrote_at), true);
            (self.spec.fingerprint, self.has_heir) = (None, false);
        }
    }

    pub fn bequeath(&mut self) {
        let mut report = self.spec.report.take();
        if let Some(report) = &mut report {
            (report.outcome, report.hostname, report.replacement) = (Outcome::Ignored, None, None);
            report.messages = vec![Message::info(TAKEN_OVER)];
        }
        *self = Self {
            has_heir: true,
            ..Self::default()
        };
        self.spec.report = report;
    }
}

const TAKEN_OVER: &str = "a later Service of the same name has taken over the load balancer";

/// Plans for a Service that has an heir. It keeps its record until the heir has taken that, and touches nothing.
pub fn plan(desired: &DesiredState, record: &BalancerRecord) -> (Verdict, Plan) {
    let plan = Plan::idle(record);
    match desired {
        DesiredState::Remove { .. } if !record.is_engaged() => {
            (Verdict::Removed, plan.saying([Message::info(TAKEN_OVER)]))
        }
        DesiredState::Remove { .. } | DesiredState::Ensure { .. } => (
            Verdict::Refused,
            plan.saying([Message::error("", TAKEN_OVER)]),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::input::service::Ingress;
    use crate::plan::testing::{Story, service};

    fn reborn(annotations: &[(&str, &str)]) -> Service {
        let mut service = service(annotations);
        service.metadata.uid = "2".into();
        service
    }

    #[test]
    fn a_service_inherits_only_a_load_balancer_that_it_could_have() {
        let (old, story) = (service(&[]), Story::serving(service(&[])));
        let inherits =
            |new: Service| predecessor(&new, [(&old, &story.memory)], &story.settings).is_some();

        assert!(inherits(reborn(&[])));
        assert!(inherits(reborn(&[("healthcheck-interval", "soon")])));
        assert!(!inherits(reborn(&[("type", "nlb")])));
        assert!(!inherits(reborn(&[("internal", "true")])));
    }

    #[test]
    fn after_a_lost_table_the_hostname_tells_whose_names_it_has() {
        let (digits, settings) = (
            "0123456789abcdef0123456789abcde",
            Story::with_nodes(&[]).settings,
        );
        let mut heir = reborn(&[]);
        let hostname = Some(format!("internal-a{digits}-17.r.elb.amazonaws.com"));
        heir.status.load_balancer.ingress = vec![Ingress { hostname }];
        assert_eq!(predecessor(&heir, [], &settings), Some(digits.into()));

        heir.metadata.uid = "01234567-89ab-cdef-0123-456789abcdef".into();
        assert_eq!(predecessor(&heir, [], &settings), None);
    }
}
