//! Decides, from the table alone, how much of AWS a load balancer has to look at.

use std::collections::BTreeMap;

use crate::base::digest::Digest;
use crate::base::message::Message;
use crate::base::settings::Settings;
use crate::base::{Millis, SECOND};
use crate::cloud::target::InstanceIds;
use crate::event::Event;
use crate::event::Fact;
use crate::event::request::Purpose;
use crate::input::service::{Claim, Service};
use crate::input::subject::Intent;
use crate::input::subject::Subject;
use crate::model::desired::DesiredState;
use crate::model::targets::Selector;
use crate::plan::application;
use crate::plan::balancer::Plan;
use crate::plan::binding;
use crate::plan::nodes::KnownNodes;
use crate::plan::state::{BalancerState, Cleanup};

/// A node that joins this soon after the last change of targets waits as long for others.
pub const BURST: Millis = SECOND;

/// Why a load balancer is looked at. Each allows all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Occasion {
    /// Someone else has just changed it.
    Repair,
    /// Only elbow itself has asked.
    Sweep,
    /// The cluster has, or a person.
    Demand,
}

impl Occasion {
    pub fn of(event: &Event) -> Self {
        let Event::Reconcile(request) = event else {
            return Self::Demand;
        };
        match request.purpose {
            Some(Purpose::Repair(_)) => Self::Repair,
            None => Self::Sweep,
            Some(Purpose::Sync(_)) => Self::Demand,
        }
    }
}

/// Sets of members, by the digests that load balancers' states hold.
pub type MemberSets = BTreeMap<Digest, InstanceIds>;

/// What an object asks for, or nothing if it is no business of elbow's.
pub fn intent(fact: &Fact<Subject>, state: &BalancerState, settings: &Settings) -> Option<Intent> {
    if !state.is_engaged() && is_no_concern(fact, state, settings) {
        return None;
    }
    let accepted = state.memory.accepted.as_deref();
    let mut intent = fact.object.intent(fact.deleted, accepted, settings);
    if let Intent::Balancer(_, desired) = &mut intent
        && let Some(message) = rejection(fact, state, desired)
        && let DesiredState::Ensure {
            latest, fallback, ..
        } = &mut **desired
    {
        if let Ok((rejected, _)) = latest {
            fallback.take_if(|fallback| *rejected == **fallback);
        }
        *latest = Err(vec![message.clone()]);
    }
    Some(intent)
}

impl Intent {
    /// Differs between two that could lead to different plans or messages.
    pub fn digest(&self, settings: &Settings) -> Digest {
        match self {
            Self::Balancer(_, desired) => desired.digest(settings),
            Self::Binding {
                is_removal: true, ..
            }
            | Self::Ingress {
                is_removal: true, ..
            } => Digest::of(settings),
            Self::Ingress { ingress, .. } => {
                Digest::of(&(ingress.substance(), settings, settings.quotas.application))
            }
            Self::Binding { binding, .. } => Digest::of(&(
                &binding.spec,
                &binding.service_ports,
                &binding.defect,
                binding.is_generated(),
                settings,
            )),
        }
    }

    /// Whether a refusal of it rests on what is in AWS, and so can lapse without any edit.
    pub(crate) fn may_come_right(&self) -> bool {
        self.of_balancer()
            .is_none_or(|desired| matches!(desired, DesiredState::Ensure { latest: Ok(_), .. }))
    }
}

/// What AWS said of these very Classic listeners, if it has rejected them.
fn rejection<'a>(
    fact: &Fact<Subject>,
    state: &'a BalancerState,
    desired: &DesiredState,
) -> Option<&'a Message> {
    let (digest, message) = state.spec.rejected.as_ref()?;
    // A stored digest may have been made another way. The last result then shows what it was of.
    let answers_it = state.spec.report.as_ref().is_some_and(|report| {
        report.resource_version.parse() == Ok(fact.version.resource_version)
            && report.messages.contains(message)
    });
    let listeners = desired.listeners_digest()?;
    (listeners == *digest || answers_it).then_some(message)
}

fn is_no_concern(fact: &Fact<Subject>, state: &BalancerState, settings: &Settings) -> bool {
    let service = match &fact.object {
        Subject::Service(service) => service,
        Subject::Api(_) => return false,
        Subject::Ingress(ingress) => {
            return ingress.is_never_served() || (fact.deleted && !settings.ingresses);
        }
        Subject::Binding(binding) => {
            return binding.is_generated() || (fact.deleted && !settings.bindings);
        }
    };
    match service.claim(settings.remit()) {
        Claim::Ours => false,
        Claim::Elsewhere(_) => !fact.deleted,
        Claim::Unwanted => {
            let may_have_had_one = service.is_load_balancer()
                || service.has_finalizer()
                || state.spec.fingerprint.is_some()
                || state.spec.cleanup == Some(Cleanup::Done);
            !may_have_had_one
        }
    }
}

pub fn reason_to_ignore(fact: &Fact<Subject>, settings: &Settings) -> Option<Message> {
    let Subject::Service(service) = &fact.object else {
        return None;
    };
    let Claim::Elsewhere(reason) = service.claim(settings.remit()) else {
        return None;
    };
    Some(Message {
        field: reason.field,
        ..Message::info(reason.text)
    })
}

/// What to plan for, unless AWS is known to match the object already. With `since`, that counts
/// only if AWS has been read after that time.
pub fn spec_to_plan(
    fact: &Fact<Subject>,
    state: &BalancerState,
    since: Option<Millis>,
    settings: &Settings,
) -> Option<Intent> {
    let desired = intent(fact, state, settings)?;
    let is_fresh = since.is_none_or(|since| state.spec.checked_at > since || state.is_finished());
    let matches = state.spec.fingerprint == Some(desired.digest(settings));
    (!(is_fresh && matches)).then_some(desired)
}

/// Whether it asks for a load balancer whose hostname nobody has been given yet.
pub fn is_first_creation(fact: &Fact<Subject>, state: &BalancerState) -> bool {
    // A binding or an Ingress may be for a load balancer that serves already.
    let is_shown =
        fact.object.service().is_some_and(Service::has_ingress) || fact.object.owner().is_none();
    let has_served = state.memory.accepted.is_some() && state.spec.checked_at > 0;
    !fact.is_removal() && !is_shown && !has_served
}

/// The plan for a wrong spec that can have nothing in AWS. Refusing it costs no call.
pub fn refuse_outright(
    subject: &Subject,
    intent: &Intent,
    state: &BalancerState,
    settings: &Settings,
) -> Option<Plan> {
    let Some(desired) = intent.of_balancer() else {
        let unserved = if subject.ingress().is_some() {
            application::unserved
        } else {
            binding::unserved
        };
        return (!subject.key().is_served(settings)).then(|| unserved(&state.memory));
    };
    let DesiredState::Ensure {
        latest: Err(messages),
        fallback: None,
        ..
    } = desired
    else {
        return None;
    };
    // An external Service has whatever an earlier one of its name has left.
    let may_have_one = |service: &Service| service.has_ingress() || service.is_external();
    let may_be_live = state.is_engaged() || subject.service().is_some_and(may_have_one);
    (!may_be_live).then(|| Plan::idle(&state.memory).saying(messages.clone()))
}

/// What EC2's events say has changed.
#[derive(Clone, Debug, Default)]
pub struct InstanceChanges {
    pub instances: InstanceIds,
    /// Whether any of them has started.
    pub started: bool,
}

/// Tells whether load balancers' targets may be out of date.
pub struct TargetCheck<'a> {
    pub(crate) nodes: &'a KnownNodes,
    /// Most load balancers have the same selector, and a digest reads every Node.
    digests: BTreeMap<Selector, Digest>,
}

impl<'a> TargetCheck<'a> {
    pub fn new(nodes: &'a KnownNodes) -> Self {
        Self {
            nodes,
            digests: BTreeMap::new(),
        }
    }

    pub fn digest(&mut self, selector: &Selector) -> Digest {
        self.digests
            .entry(selector.clone())
            .or_insert_with(|| self.nodes.digest(selector))
            .clone()
    }

    pub fn is_due(
        &mut self,
        state: &BalancerState,
        sets: &MemberSets,
        changes: &InstanceChanges,
    ) -> bool {
        // The members of two load balancers are not stored, so they are read each time.
        if state.memory.other.is_some() {
            return state.memory.follows_nodes();
        }
        let Some(targets) = &state.memory.targets else {
            return false;
        };
        let digest = state.targets.members.as_ref();
        let Some(members) = digest.and_then(|digest| sets.get(digest)) else {
            return true;
        };
        let nodes = self.nodes;
        let concerns = |instance| {
            // A draining instance is no member, but keeps its node rules until it is gone.
            let is_draining = nodes.draining.contains(instance) && nodes.may_include(instance);
            let may_join =
                || targets.selector == Selector::ControlPlane || nodes.may_include(instance);
            members.contains(instance) || is_draining || (changes.started && may_join())
        };
        state.rules_pending
            || !members.is_disjoint(&nodes.draining)
            || changes.instances.iter().any(concerns)
            || state.targets.nodes != Some(self.digest(&targets.selector))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::{known_nodes, service, settings};

    fn fact(annotations: &[(&str, &str)]) -> Fact<Subject> {
        Fact {
            version: Default::default(),
            deleted: false,
            object: service(annotations).into(),
        }
    }

    #[test]
    fn aws_is_read_again_only_for_an_edit_or_a_sweep() {
        let (settings, mut state) = (settings(), BalancerState::default());
        let first = spec_to_plan(&fact(&[]), &state, None, &settings).unwrap();
        (state.spec.fingerprint, state.spec.checked_at) = (Some(first.digest(&settings)), 10);

        let is_read = |fact, since| spec_to_plan(&fact, &state, since, &settings).is_some();
        assert!(!is_read(fact(&[]), None) && !is_read(fact(&[]), Some(9)));
        assert!(is_read(fact(&[]), Some(11)) && is_read(fact(&[("proxy-protocol", "*")]), None));
    }

    #[test]
    fn another_controllers_service_is_not_read_at_all() {
        let external = fact(&[("type", "external")]);
        assert!(intent(&external, &BalancerState::default(), &settings()).is_none());
        let reason = reason_to_ignore(&external, &settings()).unwrap();
        assert!(reason.text.contains("another controller"));
    }

    #[test]
    fn targets_are_due_for_a_members_event_and_not_for_a_strangers() {
        let (nodes, targets) = (known_nodes(&[1, 2]), crate::plan::testing::targets());
        let members: InstanceIds = ["i-1".into(), "i-2".into()].into();
        let mut state = BalancerState::default();
        state.targets.members = Some(Digest::of(&members));
        state.targets.nodes = Some(nodes.digest(&targets.selector));
        state.memory.targets = Some(targets);

        let sets = [(Digest::of(&members), members)].into();
        let is_due = |id: &str| {
            let changes = InstanceChanges {
                instances: [id.into()].into(),
                started: true,
            };
            TargetCheck::new(&nodes).is_due(&state, &sets, &changes)
        };
        assert!(is_due("i-1") && !is_due("i-9"));
    }
}
