//! Who the members are, which versions each could have, and which of those go into the rules now.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::context::{Context, Entry};
use crate::base::digest::Digest;
use crate::base::message::Message;
use crate::base::tags::INGRESS_PART;
use crate::cloud::application::DELETION_PROTECTION;
use crate::cloud::network::{TargetGroup, is_on};
use crate::input::ingress::Ingress;
use crate::model::application::{
    self, Application, Candidate, ClientLimits, Member, Source, StackId,
};
use crate::model::managed::Loss;
use crate::plan::record::BalancerRecord;

/// The load balancer that an Ingress has a share of, or else is to get one of.
pub fn home(ingress: &Ingress, memory: &BalancerRecord) -> StackId {
    memory
        .share
        .as_ref()
        .filter(|_| memory.is_engaged() || ingress.is_unwanted())
        .map_or_else(|| ingress.home(), |share| share.stack.clone())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Staying,
    /// It is to leave, but waits for `elbow approve`.
    AwaitingApproval,
    /// It is the last, and the load balancer has deletion protection.
    Locked,
    Leaving,
    /// A later Ingress has its name, and with that all that it had.
    Superseded,
}

pub(super) struct Applicant<'a> {
    pub entry: &'a Entry<'a>,
    pub source: Source,
    pub standing: Standing,
    /// Absent if that is refused, or is not being looked at.
    pub latest: Option<Member>,
    pub accepted: Option<Member>,
    pub is_refused: bool,
    /// What it goes by if it is refused: the accepted version, with its Services as they are now.
    fallback: Option<Member>,
    pub messages: Vec<Message>,
}

/// One load balancer, as it follows from one version of each member.
#[derive(Default)]
pub(super) struct Lineup {
    pub application: Application,
    pub members: BTreeMap<Source, Member>,
    pub messages: BTreeMap<Source, Vec<Message>>,
}

pub(super) struct Roll<'a> {
    /// The oldest first.
    pub applicants: Vec<Applicant<'a>>,
    pub limits: ClientLimits,
}

/// Whether it is protected, and no approval covers the loss of its rules.
fn needs_approval(context: Context<'_>, entry: &Entry<'_>) -> bool {
    let since = entry
        .state
        .memory
        .awaiting_approval
        .get(&Loss::Rules)
        .copied()
        .flatten();
    let is_protected = context
        .settings
        .guardrails
        .protected_services
        .cover(&entry.ingress.source().to_string());
    is_protected && context.balancer().is_some() && !context.nodes_for(entry).known.approves(since)
}

impl<'a> Applicant<'a> {
    fn new(context: Context<'a>, entry: &'a Entry<'a>) -> Self {
        let source = entry.ingress.source();
        let is_successor = |other: &Entry<'_>| {
            other.ingress.source() == source
                && !other.is_removal
                && (entry.is_removal || (other.version, other.uid()) > (entry.version, entry.uid()))
        };
        let accepted = entry
            .accepted()
            .and_then(|accepted| accepted.member().ok())
            .map(|(member, _)| member);
        let standing = match entry.look {
            _ if context.entries.iter().any(is_successor) => Standing::Superseded,
            _ if !entry.is_removal => Standing::Staying,
            // Until it has been looked at, it keeps what it has.
            None if accepted.is_some() => Standing::Staying,
            None => Standing::Leaving,
            Some(_) => {
                let may_serve = (accepted.is_some() || entry.ingress.hostname().is_some())
                    && !entry.state.has_left();
                if may_serve && needs_approval(context, entry) {
                    Standing::AwaitingApproval
                } else {
                    Standing::Leaving
                }
            }
        };
        let mut applicant = Self {
            entry,
            source,
            standing,
            latest: None,
            accepted,
            is_refused: false,
            fallback: None,
            messages: Vec::new(),
        };
        if standing == Standing::Staying && entry.look.is_some() {
            applicant.read_latest(context);
        }
        applicant
    }

    fn read_latest(&mut self, context: Context<'_>) {
        let is_held = |new: &Member| {
            let loses_all = |old: &Member| {
                !old.backends.is_empty()
                    && (new.backends.is_empty()
                        || old.ports.keys().all(|port| !new.ports.contains_key(port)))
            };
            self.accepted.as_ref().is_some_and(loses_all) && needs_approval(context, self.entry)
        };
        let (fallback, latest) = (
            self.entry
                .refreshed()
                .and_then(|refreshed| refreshed.member().ok()),
            self.entry.ingress.member(),
        );
        let is_latest_held = latest.as_ref().is_ok_and(|(latest, _)| is_held(latest));
        self.fallback = fallback
            .map(|(member, _)| member)
            .filter(|member| !is_held(member));
        match latest {
            Ok(_) if is_latest_held => return self.standing = Standing::AwaitingApproval,
            Ok((latest, warnings)) => (self.latest, self.messages) = (Some(latest), warnings),
            Err(errors) => self.refuse(errors),
        }
        let rejected = self
            .entry
            .state
            .memory
            .share
            .as_ref()
            .and_then(|share| share.rejected.as_ref());
        let is_tried_again = self.entry.look.is_some_and(|look| look.is_recheck);
        if let Some((digest, message)) = rejected.filter(|_| !is_tried_again)
            && *digest == self.digest()
        {
            // It may be the fallback that AWS has rejected.
            self.fallback = None;
            self.refuse([message.clone()]);
        }
    }

    pub fn digest(&self) -> Digest {
        self.entry.ingress.substance()
    }

    pub fn refuse(&mut self, errors: impl IntoIterator<Item = Message>) {
        self.messages.extend(errors);
        (self.latest, self.is_refused) = (self.fallback.take(), true);
    }

    pub fn is_member(&self) -> bool {
        !matches!(self.standing, Standing::Leaving | Standing::Superseded)
    }

    fn may_serve(&self) -> bool {
        self.accepted.is_some() || self.entry.ingress.hostname().is_some()
    }

    /// Whether it has turned to another load balancer before this one has served it.
    pub fn is_turning_away(&self, context: Context<'_>) -> bool {
        self.standing == Standing::Staying
            && self.accepted.is_none()
            && self.entry.ingress.home() != *context.stack
    }

    /// Its latest version, if that asks for something new.
    pub fn edit(&self) -> Option<&Member> {
        self.latest
            .as_ref()
            .filter(|&latest| Some(latest) != self.accepted.as_ref())
    }

    /// Whether it asks for deletion protection to be off. An Ingress that is being deleted can still be annotated.
    fn lifts_protection(&self) -> bool {
        self.entry
            .ingress
            .attributes()
            .get(DELETION_PROTECTION)
            .is_some_and(|value| value == "false")
    }
}

impl Lineup {
    pub fn has_latest_of(&self, applicant: &Applicant<'_>) -> bool {
        applicant.latest.is_some()
            && self.members.get(&applicant.source) == applicant.latest.as_ref()
    }
}

impl<'a> Roll<'a> {
    /// `limits` gives those that hold for these members.
    pub fn call(
        context: Context<'a>,
        limits: impl FnOnce(BTreeSet<Source>) -> ClientLimits,
    ) -> Self {
        let mut applicants = Vec::from_iter(
            context
                .entries
                .iter()
                .map(|entry| Applicant::new(context, entry)),
        );
        applicants.sort_by_key(|one| {
            (
                one.entry.ingress.metadata.creation_timestamp.clone(),
                one.source.clone(),
            )
        });
        let is_locked = context
            .balancer()
            .is_some_and(|found| is_on(&found.attributes, DELETION_PROTECTION));
        let is_due =
            |one: &Applicant<'_>| one.standing == Standing::Leaving && one.entry.look.is_some();
        if is_locked
            && !applicants.iter().any(|one| {
                (one.is_member() && one.may_serve()) || (is_due(one) && one.lifts_protection())
            })
        {
            applicants
                .iter_mut()
                .filter(|one| is_due(one))
                .for_each(|one| one.standing = Standing::Locked);
        }

        Self {
            limits: limits(
                applicants
                    .iter()
                    .filter(|one| one.is_member())
                    .map(|one| one.source.clone())
                    .collect(),
            ),
            applicants,
        }
    }

    pub fn members(&self) -> impl Iterator<Item = &Applicant<'a>> {
        self.applicants.iter().filter(|one| one.is_member())
    }

    /// Whether a member has no version in force, and so may have rules of which nothing is known.
    pub fn is_unserved(&self, in_force: &Lineup, source: &Source) -> bool {
        !in_force.members.contains_key(source) && self.members().any(|one| one.source == *source)
    }

    pub fn refuse(&mut self, source: &Source, error: Message) {
        for applicant in self
            .applicants
            .iter_mut()
            .filter(|one| one.source == *source)
        {
            applicant.refuse([error.clone()]);
        }
    }

    /// With the latest version of each member that `may_change`.
    pub fn lineup(
        &self,
        context: Context<'_>,
        may_change: impl Fn(&Applicant<'_>, &Member) -> bool,
    ) -> Lineup {
        let candidates = self.members().map(|one| Candidate {
            latest: one.latest.as_ref().filter(|latest| may_change(one, latest)),
            accepted: one.accepted.as_ref(),
        });
        let merged = application::merge(
            &Vec::from_iter(candidates),
            &self.limits,
            context.settings.quotas.application,
        );
        Lineup {
            members: merged
                .members
                .iter()
                .map(|&member| (member.source.clone(), member.clone()))
                .collect(),
            application: merged.application,
            messages: merged.messages,
        }
    }

    /// The member that a target group of this load balancer was made for.
    pub fn owner_of(&self, context: Context<'_>, group: &TargetGroup) -> Option<&Applicant<'a>> {
        let part = group.tags.get(INGRESS_PART)?;
        let candidates = self.applicants.iter().filter(|one| {
            one.standing != Standing::Superseded && part.starts_with(&one.entry.part_prefix())
        });
        let wants_it = |one: &Applicant<'_>| {
            let mut backends = one
                .latest
                .iter()
                .chain(&one.accepted)
                .flat_map(|member| &member.backends);
            backends.any(|backend| {
                context
                    .group_of(backend)
                    .is_some_and(|own| own.arn == group.arn)
            })
        };
        let candidates = Vec::from_iter(candidates);
        if let [only] = candidates.as_slice() {
            return Some(only);
        }
        candidates.into_iter().max_by_key(|one| {
            (
                wants_it(one),
                one.entry.state.memory.target_groups.contains(&group.name),
                one.source.name.len(),
                one.entry.version,
            )
        })
    }
}

/// An edit that turns out not to fit, and why.
pub(super) type Refusal = (Source, Message);
