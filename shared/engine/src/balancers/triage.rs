//! Decides, from DynamoDB alone, how much of AWS each key has to look at.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::settings::Mode;
use elbow_core::event::Fact;
use elbow_core::input::kops::Manifest;
use elbow_core::input::service::{Claim, Service};
use elbow_core::model::desired::DesiredState;
use elbow_core::model::targets::Selector;
use elbow_core::plan::nodes::KnownNodes;
use futures::future::join_all;
use futures::try_join;

use super::{Ask, Cleanup, Job, Key, Progress, State, Subject, Work};
use crate::store::{API, MemberSets, Slot};
use crate::world::World;
use crate::{Engine, Error, SECOND};

/// A node that joins this soon after the last change of targets waits as long for others.
const BURST: Millis = SECOND;

/// Tells whether a load balancer's targets may be out of date.
pub(super) struct TargetCheck<'a> {
    roster: &'a KnownNodes,
    members: &'a MemberSets,
    /// Most load balancers have the same selector, and a digest reads every Node.
    digests: BTreeMap<Selector, Digest>,
}

impl<'a> TargetCheck<'a> {
    pub fn new(roster: &'a KnownNodes, members: &'a MemberSets) -> Self {
        Self { roster, members, digests: BTreeMap::new() }
    }

    pub fn digest(&mut self, selector: &Selector) -> Digest {
        self.digests.entry(selector.clone()).or_insert_with(|| self.roster.digest(selector)).clone()
    }

    fn is_due(&mut self, state: &State, ask: &Ask) -> bool {
        let Some(targets) = &state.memory.targets else { return false };
        let Some(members) = state.members.as_ref().and_then(|digest| self.members.get(digest)) else {
            return true;
        };
        let concerns = |instance| {
            // A draining instance is no member, but keeps its node rules until it is gone.
            members.contains(instance)
                || (self.roster.draining.contains(instance) && self.roster.may_include(instance))
                || (ask.started
                    && (targets.selector == Selector::ControlPlane || self.roster.may_include(instance)))
        };
        state.rules_pending
            || !members.is_disjoint(&self.roster.draining)
            || ask.instances.iter().any(concerns)
            || state.roster != Some(self.digest(&targets.selector))
    }
}

impl<W: World> Engine<'_, W> {
    /// Updates the targets of every Service's load balancer, or else of the API server's. Only
    /// those that may be out of date are leased.
    pub(crate) async fn reconcile_targets(&self, api: bool, ask: &Ask) -> Result<Progress, Error> {
        if self.settings.mode == Mode::Observe {
            return Ok(Progress::new());
        }
        let mut states = self.balancer_states().await?.slots;
        states.retain(|key, slot| {
            (*key == Key::Api) == api && (slot.state.memory.targets.is_some() || slot.is_leased(self.now()))
        });
        if states.is_empty() {
            return Ok(Progress::new());
        }
        let is_hot =
            |slot: &Slot<State>| slot.is_leased(self.now()) || self.now() < slot.state.retargeted_at + BURST;
        if ask.can_wait && states.values().all(is_hot) {
            return Err(Error::NotYet {
                reason: "nodes are joining in a burst, and are registered together".into(),
                until: Some(self.now() + BURST),
            });
        }
        let (roster, members) = try_join!(
            self.roster_for(api),
            self.member_sets(states.values().filter_map(|slot| slot.state.members.as_ref()))
        )?;
        let mut check = TargetCheck::new(&roster, &members);
        // Whoever holds a lease may have read the Nodes before this batch recorded its own.
        states.retain(|_, slot| slot.is_leased(self.now()) || check.is_due(&slot.state, ask));
        Ok(self.reconcile(states.into_keys().map(|key| (key, ask.clone())).collect()).await)
    }

    /// The API server's load balancer depends on nothing that the cluster says.
    async fn roster_for(&self, api: bool) -> Result<KnownNodes, Error> {
        if api { Ok(KnownNodes::default().with_notices(self.notices().await?)) } else { self.roster().await }
    }

    /// Reads the facts. This comes after the leases, so that none can be older than one that an
    /// earlier holder acted on.
    pub(super) async fn triage(&self, jobs: &mut [Job]) -> Result<(KnownNodes, MemberSets), Error> {
        join_all(jobs.iter_mut().filter(|job| job.ask.full).map(async |job| {
            let fact = self.subject(&job.key).await;
            job.fact = fact.as_ref().ok().cloned().flatten();
            job.fail(fact.map(drop));
            let state = &job.lease.state;
            let checked = job
                .ask
                .since
                .is_none_or(|since| state.checked_at > since || state.cleanup == Some(Cleanup::Verified));
            let wish = job.fact.as_ref().and_then(|fact| self.wish(fact, state));
            if let Some(wish) =
                wish.filter(|wish| !checked || state.fingerprint != Some(wish.digest(self.settings)))
            {
                job.work = Work::Full(wish.into());
            }
        }))
        .await;
        // A duplicate stops here, before the Nodes are read.
        if jobs.iter().all(|job| job.ask.full && matches!(job.work, Work::Nothing)) {
            return Ok(Default::default());
        }
        let stored =
            jobs.iter().filter(|job| !job.ask.full).filter_map(|job| job.lease.state.members.as_ref());
        let (roster, members) =
            try_join!(self.roster_for(jobs.iter().all(|job| job.key == Key::Api)), self.member_sets(stored))?;
        let mut check = TargetCheck::new(&roster, &members);
        for job in jobs.iter_mut().filter(|job| !job.ask.full && check.is_due(&job.lease.state, &job.ask)) {
            job.work = Work::Targets;
        }
        Ok((roster, members))
    }

    pub(crate) async fn subject(&self, key: &Key) -> Result<Option<Fact<Subject>>, Error> {
        Ok(match key {
            Key::Api => self.fact::<Manifest>(API).await?.map(Subject::fact),
            Key::Service(uid) => self.fact::<Service>(uid.as_str()).await?.map(Subject::fact),
        })
    }

    /// Nothing, if the object is no business of elbow's.
    pub(super) fn wish(&self, fact: &Fact<Subject>, state: &State) -> Option<DesiredState> {
        if let Subject::Service(service) = &fact.object
            && !state.is_engaged()
        {
            match service.claim(self.settings.load_balancer_class.as_deref()) {
                Claim::Elsewhere(_) if !fact.deleted => return None,
                Claim::Unwanted
                    if !service.is_load_balancer()
                        && !service.has_finalizer()
                        && state.fingerprint.is_none()
                        && state.cleanup != Some(Cleanup::Done) =>
                {
                    return None;
                }
                _ => {}
            }
        }
        let mut wish = fact.object.wish(fact.deleted, state.accepted.as_ref(), self.settings);
        let rejection = state.rejected.as_ref().filter(|(digest, _)| *digest == wish.digest(self.settings));
        if let (DesiredState::Ensure { latest, fallback, .. }, Some((_, message))) = (&mut wish, rejection) {
            fallback.take_if(|fallback| latest.as_ref().is_ok_and(|(latest, _)| *latest == **fallback));
            *latest = Err(vec![message.clone()]);
        }
        Some(wish)
    }
}
