//! Who the members are, and what one version of each comes to.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::applicant::{Applicant, Standing};
use super::context::Context;
use crate::base::message::Message;
use crate::base::tags::INGRESS_PART;
use crate::cloud::application::DELETION_PROTECTION;
use crate::cloud::network::{TargetGroup, is_on};
use crate::input::ingress::Ingress;
use crate::model::application::{
    self, Application, Candidate, ClientLimits, Member, Source, StackId,
};
use crate::plan::record::BalancerRecord;

/// The load balancer that an Ingress has a share of, or else is to get one of.
pub fn home(ingress: &Ingress, memory: &BalancerRecord) -> StackId {
    memory
        .share
        .as_ref()
        .filter(|_| memory.is_engaged() || ingress.is_unwanted())
        .map_or_else(|| ingress.home(), |share| share.stack.clone())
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
