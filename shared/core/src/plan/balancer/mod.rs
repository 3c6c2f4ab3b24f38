//! Plans one load balancer: the writes that lead from what AWS has to what an object asks for.

#[cfg(test)]
mod addressing_tests;
mod admission;
mod admitted;
mod adoption;
#[cfg(test)]
mod adoption_tests;
mod api_rules;
mod as_found;
mod builder;
mod checks;
mod classic;
#[cfg(test)]
mod default_class_tests;
mod defaults;
#[cfg(test)]
mod defaults_tests;
mod disturbance;
mod ensure;
mod existing;
#[cfg(test)]
mod external_tests;
mod follow;
mod hazards;
mod identity;
mod inspection;
mod node_ingress;
#[cfg(test)]
mod obstacle_tests;
#[cfg(test)]
mod option_tests;
mod outcome;
mod protection;
mod references;
mod remove;
mod replace;
mod restrictions;
mod security_groups;
#[cfg(test)]
mod serving_tests;
mod stages;
pub mod subnets;
mod unserved;
mod v2;

use std::borrow::Cow;
use std::collections::BTreeSet;

use crate::base::Millis;
use crate::base::digest::Digest;
use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::cloud::ec2::{Subnet, Vpc};
use crate::cloud::observed::{Found, ObservedBalancers};
use crate::cloud::rules::{Peer, Rule};
use crate::input::subject::Subject;
use crate::model::balancer::{Class, LoadBalancer, SpecField, V2Spec};
use crate::model::convention::Behaviour;
use crate::model::desired::DesiredState;
use crate::model::names::{Names, Naming, Ownership};
use crate::model::owner::Owner;
use crate::model::targets::Selector;
use crate::plan::nodes::ResolvedNodes;
use crate::plan::record::BalancerRecord;

pub use self::follow::Retargeting;
pub use self::identity::Search;
pub use self::outcome::{Consent, Plan, Status};
pub use self::stages::{Phase, Stage, Writes};

/// Everything that a plan depends on, besides the desired state itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    /// The latest version of the object.
    pub subject: &'a Subject,
    pub owner: &'a Owner,
    /// Tells the owner's resources from all others.
    pub ownership: Ownership<'a>,
    pub memory: &'a BalancerRecord,
    pub observed: &'a ObservedBalancers,
    pub vpc: &'a Vpc,
    pub nodes: &'a ResolvedNodes<'a>,
    pub now: Millis,
}

impl<'a> Context<'a> {
    /// That of the load balancer that is remembered.
    fn behaviour(self) -> &'static Behaviour {
        self.memory.naming.convention(self.owner).behaviour()
    }

    fn names(self) -> Names<'a> {
        self.ownership.names(self.memory.naming)
    }

    /// The name that the load balancer has, or is to have.
    fn balancer_name(self) -> String {
        let remembered = self.memory.name.clone();
        remembered.unwrap_or_else(|| self.names().fixed_balancer())
    }

    /// The ingress rules of every security group, with their descriptions.
    fn all_ingress(self) -> impl Iterator<Item = (&'a Rule, &'a String)> {
        self.vpc.groups.values().flat_map(|group| &group.ingress)
    }

    /// The ingress rules of one security group, if it exists.
    fn ingress_of(self, id: &GroupId) -> impl Iterator<Item = &'a Rule> + use<'a> {
        let group = self.vpc.groups.get(id);
        group.into_iter().flat_map(|group| group.ingress.keys())
    }

    fn subnets_of(self, found: Found<'a>) -> impl Iterator<Item = &'a Subnet> {
        let (all, attached) = (self.vpc.subnets.iter(), found.subnets());
        all.filter(move |subnet| attached.contains(&&subnet.id))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    /// The plan only keeps what is there in service.
    Refused,
    Removed,
}

impl DesiredState {
    /// Differs between two desired states that could lead to different plans or messages.
    pub fn digest(&self, settings: &Settings) -> Digest {
        match self {
            Self::Ensure {
                latest: Ok(latest), ..
            } => Digest::of(&(latest, settings)),
            Self::Ensure { .. } => Digest::of(&(self, settings)),
            Self::Remove { .. } => Digest::of(settings),
        }
    }

    /// Changes with the Classic listeners that it asks for, and with any edit to `ssl-cert`.
    pub fn listeners_digest(&self) -> Option<Digest> {
        let spec = self.latest()?;
        let Class::Classic(classic) = &spec.class else {
            return None;
        };
        let certificates = spec.sources.get(&SpecField::Certificates);
        Some(Digest::of(&(&classic.listeners, certificates)))
    }

    /// Whether its listeners have certificates besides the default one, which take a call to read.
    pub fn has_extra_certificates(&self) -> bool {
        let spec = self.latest().and_then(|spec| spec.class.v2());
        let mut listeners = spec.into_iter().flat_map(|spec| &spec.listeners);
        listeners.any(|listener| !listener.extra_certificates.is_empty())
    }

    /// Whether any of its specs describes a network load balancer of which this is true.
    pub fn asks_for(&self, wish: impl Fn(&V2Spec) -> bool) -> bool {
        self.specs().filter_map(|spec| spec.class.v2()).any(wish)
    }

    /// Whether it names a prefix list whose size has to be read.
    pub fn has_prefix_lists(&self) -> bool {
        let names_one = |spec: &LoadBalancer| {
            let firewall = &spec.firewall;
            firewall.control_plane.is_none() && firewall.clients.iter().any(Peer::is_prefix_list)
        };
        matches!(self, Self::Ensure { .. }) && self.specs().any(names_one)
    }

    /// The target groups that it could come to use, by name.
    pub fn target_group_names(&self, owner: &Owner, settings: &Settings) -> BTreeSet<String> {
        let mut names = BTreeSet::new();
        for spec in self.specs() {
            for naming in Naming::both(spec.convention) {
                let maker = Names {
                    settings,
                    owner,
                    naming,
                };
                let groups = spec.class.v2().into_iter().flat_map(|spec| &spec.groups);
                names.extend(groups.flat_map(|group| maker.target_groups(group)));
            }
        }
        names
    }

    /// Nothing, if that is refused or is to be removed.
    fn latest(&self) -> Option<&LoadBalancer> {
        match self {
            Self::Ensure {
                latest: Ok((spec, _)),
                ..
            } => Some(spec),
            Self::Ensure { .. } | Self::Remove { .. } => None,
        }
    }

    /// The specs that it could be planned from, the latest first.
    fn specs(&self) -> impl Iterator<Item = &LoadBalancer> {
        let earlier = match self {
            Self::Ensure { fallback, .. } => fallback,
            Self::Remove { last } => last,
        };
        self.latest().into_iter().chain(earlier.as_deref())
    }

    /// Whether a replacement could be under way or begin, so that health has to be read.
    pub fn may_replace(&self, memory: &BalancerRecord) -> bool {
        memory.other.is_some() || self.specs().any(|spec| spec.consent.replace)
    }

    /// Whether instances may have to stay until others are healthy, so that health has to be read.
    pub fn may_hand_over(&self, memory: &BalancerRecord) -> bool {
        let selector = memory.targets.as_ref().map(|targets| &targets.selector);
        memory.handover_since.is_some() || selector.is_some_and(|old| old != self.selector())
    }

    /// The same wish, refused for a reason that the spec itself does not show.
    pub fn refused(mut self, reasons: Vec<Message>) -> Self {
        if let Self::Ensure { latest, .. } = &mut self {
            *latest = Err(reasons);
        }
        self
    }

    pub fn plan(&self, context: Context<'_>) -> (Verdict, Plan) {
        let desired = &*self.with_renewal(context);
        replace::plan(desired, context).unwrap_or_else(|| desired.plan_one(context))
    }

    /// Sets [`LoadBalancer::renews`] if this very edit allows a replacement. Consent that was there
    /// all along must not count, or an upgrade or an adoption alone would move a hostname.
    fn with_renewal(&self, context: Context<'_>) -> Cow<'_, Self> {
        let mut desired = Cow::Borrowed(self);
        let Self::Ensure {
            latest: Ok((spec, _)),
            fallback,
            ..
        } = self
        else {
            return desired;
        };
        // With no earlier spec to compare, only a command that a person has just typed is news.
        let is_news = match fallback {
            Some(accepted) => !accepted.consent.replace,
            None => spec.convention.behaviour().is_replaced_by_command,
        };
        if spec.consent.replace
            && is_news
            && context.memory.other.is_none()
            && let Self::Ensure {
                latest: Ok((spec, _)),
                ..
            } = desired.to_mut()
        {
            spec.renews = true;
        }
        desired
    }

    /// Plans as if the owner could have only one load balancer.
    fn plan_one(&self, context: Context<'_>) -> (Verdict, Plan) {
        let (verdict, mut plan) =
            identity::with_names(self, context, |context| self.plan_named(context));
        match verdict {
            Verdict::Accepted => plan.accept(context.subject),
            Verdict::Refused => {}
            Verdict::Removed => plan.memory.settled.accepted = None,
        }
        (verdict, plan)
    }

    fn selector(&self) -> &Selector {
        static EVERY_NODE: Selector = Selector::EVERY_NODE;
        match self {
            Self::Ensure { selector, .. } => selector,
            Self::Remove { .. } => &EVERY_NODE,
        }
    }

    fn plan_named(&self, context: Context<'_>) -> (Verdict, Plan) {
        if let Some(planned) = unserved::hands_off(self, context) {
            return planned;
        }
        let (verdict, mut plan) = protection::guard(context, self.selector(), self.decide(context));
        if verdict != Verdict::Removed {
            plan = admission::report(context, plan);
            plan.status.inspection = self.inspect(context);
        }
        plan.status.harmless = disturbance::harmless(context, &plan);
        plan.status.is_gone = matches!(self, Self::Ensure { .. }) && context.is_gone();
        (verdict, plan)
    }

    fn decide(&self, context: Context<'_>) -> (Verdict, Plan) {
        let (latest, fallback, selector) = match self {
            Self::Ensure {
                latest,
                fallback,
                selector,
            } => (latest, fallback, selector),
            Self::Remove { last } => {
                return (Verdict::Removed, remove::plan(context, last.as_deref()));
            }
        };
        let fallback = fallback.as_deref();
        let refusal = match latest {
            Ok((desired, warnings)) => match plan_spec(context, desired, fallback) {
                Ok(plan) => return (Verdict::Accepted, plan.saying(warnings.clone())),
                Err(errors) => [errors, warnings.clone()].concat(),
            },
            Err(messages) => messages.clone(),
        };
        let selector = fallback.map_or(selector, |fallback| &fallback.selector);
        let kept = fallback.and_then(|fallback| plan_fallback(context, fallback));
        let plan = kept.unwrap_or_else(|| {
            follow::plan(context, selector, clients_to_narrow_to(context).as_ref())
        });
        let is_live = plan.status.hostname.is_some();
        let note = is_live.then(|| stays_as_it_was(&plan.memory.settled));
        (Verdict::Refused, plan.saying(note).saying(refusal))
    }
}

/// The source ranges of a Service's latest version, if they can take effect without the rest of it.
fn clients_to_narrow_to(context: Context<'_>) -> Option<BTreeSet<Peer>> {
    let clients = context.subject.service()?.named_clients()?;
    let can_apply = !clients.contains(&Peer::anywhere_v4())
        && !clients.iter().any(Peer::is_prefix_list)
        && !admission::adds_forbidden_client(context, &clients);
    can_apply.then_some(clients)
}

/// What becomes of a live load balancer whose spec is refused.
fn stays_as_it_was(memory: &BalancerRecord) -> Message {
    if !memory.follows_targets() {
        let text = "the load balancer stays as it was, and its targets do not follow the cluster \
                    until this is put right";
        return Message::warning("", text);
    }
    let targets = if memory.targets.is_some() {
        "nodes"
    } else {
        "pods"
    };
    let rest = memory.narrowed_to.as_ref().map_or("", |_| "otherwise, ");
    let text = format!("{rest}the load balancer stays as it was, and still follows the {targets}");
    Message::info(text)
}

fn plan_spec(
    context: Context<'_>,
    spec: &LoadBalancer,
    accepted: Option<&LoadBalancer>,
) -> Result<Plan, Vec<Message>> {
    let spec = &references::resolve(context, spec)?;
    let accepted = accepted.and_then(|accepted| references::resolve(context, accepted).ok());
    let accepted = accepted.as_deref();
    let settled = restrictions::settle(context, spec, accepted)?;
    let plan = settled.approve(ensure::plan(context, &settled.spec, accepted)?)?;
    Ok(admission::admit(context, plan, accepted)?.saying(settled.warnings))
}

/// Keeps the last accepted spec in force, for no more clients than refused edits have left it.
fn plan_fallback(context: Context<'_>, fallback: &LoadBalancer) -> Option<Plan> {
    let mut spec = fallback.clone();
    if let Some(clients) = &context.memory.narrowed_to {
        spec.firewall.narrow(clients);
    }
    let mut plan = plan_spec(context, &spec, Some(&spec)).ok()?;
    let clients = &spec.firewall.clients;
    if spec.firewall.control_plane.is_none() && spec.firewall.is_restricted(true) {
        for memory in plan.memory.each() {
            memory.narrowed_to = Some(clients.clone());
        }
        plan.status.messages.push(if clients.is_empty() {
            Message::warning(
                "",
                "nobody can connect until an edit is accepted, because the old and new source \
                 ranges have no client in common; fix the error, or undo the edit",
            )
        } else {
            Message::info(format!(
                "until an edit is accepted, only these may connect: {}",
                listed(clients)
            ))
        });
    }
    Some(plan)
}
