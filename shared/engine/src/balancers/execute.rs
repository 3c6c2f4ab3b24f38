//! Carries out a batch of plans phase by phase, saving what each write needs remembered before it.

use elbow_core::model::managed::ManagedState;
use elbow_core::plan::balancer::{Phase, Plan, Verdict};
use futures::future::join_all;

use super::{Job, Work};
use crate::world::World;
use crate::{Engine, Error};

impl Job {
    fn is_active(&self) -> bool {
        self.plan.is_some() && self.error.is_none()
    }
}

impl<W: World> Engine<'_, W> {
    pub(super) async fn execute(&self, jobs: &mut [Job]) {
        join_all(jobs.iter_mut().map(async |job| {
            let prepared = self.prepare(job).await;
            job.fail(prepared);
        }))
        .await;
        // A full look checks the rules even if they should be right. That is how they are repaired.
        self.node_rules(jobs, |job| job.lease.state.rules_pending || matches!(job.work, Work::Full(_))).await;
        join_all(jobs.iter_mut().filter(|job| job.is_active()).map(async |job| {
            let switched = self.advance(job, Phase::Switch, |plan| &plan.closing).await;
            job.fail(switched);
        }))
        .await;
        self.node_rules(jobs, |job| job.lease.state.rules_pending && job.rules_error.is_none()).await;
        join_all(jobs.iter_mut().filter(|job| job.is_active() && job.rules_error.is_none()).map(
            async |job| {
                let retired = self.advance(job, Phase::Retire, |plan| &plan.settled).await;
                job.fail(retired);
            },
        ))
        .await;
    }

    async fn prepare(&self, job: &mut Job) -> Result<(), Error> {
        let Some(plan) = &job.plan else { return Ok(()) };
        let state = &mut job.lease.state;
        if let (Work::Full(_), Some(fact)) = (&job.work, &job.fact) {
            state.fingerprint = None;
            if job.verdict != Some(Verdict::Removed) {
                state.cleanup = None;
                job.lease.expires = None;
            }
            // A live load balancer that has had part of this spec must not go back to an older one.
            if job.verdict == Some(Verdict::Accepted) && plan.hostname.is_some() {
                job.formerly_accepted = state.accepted.replace(fact.object.clone());
            }
        }
        state.rules_pending |= plan.opening.access != state.memory.access;
        let unchanged = plan.stages.is_empty() && plan.opening == state.memory;
        (state.memory, state.roster) = (plan.opening.clone(), None);
        if unchanged {
            return Ok(());
        }
        if !plan.stages.is_empty() {
            state.members = None;
        }
        self.save(&mut job.lease).await?;
        for stage in plan.phase(Phase::Prepare) {
            self.run_stages(&job.run, [stage].into_iter()).await?;
            // The id of a new group is on record before any rule mentions it.
            let resolved = plan.opening.resolved(&job.run.births.borrow());
            if resolved != job.lease.state.memory {
                job.lease.state.memory = resolved;
                self.save(&mut job.lease).await?;
            }
        }
        Ok(())
    }

    /// Runs a phase, and goes on to the memory that follows it.
    async fn advance(
        &self,
        job: &mut Job,
        phase: Phase,
        next: fn(&Plan) -> &ManagedState,
    ) -> Result<(), Error> {
        let Some(plan) = &job.plan else { return Ok(()) };
        let ran = self.run_stages(&job.run, plan.phase(phase)).await;
        let (state, next) = (&mut job.lease.state, next(plan).resolved(&job.run.births.borrow()));
        if ran.is_err() {
            // Traffic may be on the old pools or the new, so until this is through, both follow the nodes.
            let exists = plan.hostname.is_some() || job.run.hostname.borrow().is_some();
            if let Some(mut targets) = next.targets.filter(|_| exists) {
                targets.pools.extend(state.memory.targets.take().into_iter().flat_map(|old| old.pools));
                state.memory.targets = Some(targets);
            }
            return ran;
        }
        let closes = phase == Phase::Switch && next.access != state.memory.access;
        state.memory = next;
        if closes {
            // The writer reads every load balancer's access from the table.
            state.rules_pending = true;
            self.save(&mut job.lease).await?;
        }
        Ok(())
    }

    /// One turn of the node rules' writer serves every job that is `due`.
    async fn node_rules(&self, jobs: &mut [Job], due: fn(&Job) -> bool) {
        let mut jobs: Vec<_> = jobs.iter_mut().filter(|job| job.is_active() && due(job)).collect();
        jobs.retain_mut(|job| {
            job.lease.state.rules_pending &= job.lease.state.memory.access.is_some();
            job.lease.state.memory.access.is_some()
        });
        let Some(first) = jobs.first() else { return };
        let outcome = self.sync_node_rules(first.ask.cause).await;
        for job in jobs {
            let name = job.lease.state.memory.access.as_ref().map(|access| &access.balancer);
            let error = outcome.as_ref().map_or_else(Some, |troubles| troubles.get(name?)).cloned();
            job.lease.state.rules_pending = error.is_some();
            match job.work {
                Work::Full(_)
                    if job.verdict != Some(Verdict::Refused) || !matches!(error, Some(Error::Blocked(_))) =>
                {
                    job.error = error
                }
                _ => job.rules_error = error,
            }
        }
    }
}
