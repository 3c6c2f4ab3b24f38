//! Reads what a batch needs from AWS, and has a plan made for each key.

use std::collections::BTreeMap;

use elbow_core::base::settings::{self, Mode};
use elbow_core::cloud::ec2::{Groups, Instances};
use elbow_core::cloud::target::{BackendPool, InstanceIds};
use elbow_core::cloud::{classic, network};
use elbow_core::model::balancer::{Class, LoadBalancer};
use elbow_core::model::desired::DesiredState;
use elbow_core::model::managed::ManagedState;
use elbow_core::model::owner::Owner;
use elbow_core::plan::balancer::{self, Context, Plan, Verdict};
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use futures::future::{join_all, try_join_all};
use futures::try_join;

use super::preview::Rehearsal;
use super::{Job, State, Subject, Work};
use crate::observe::Interest;
use crate::store::MemberSets;
use crate::world::World;
use crate::{Engine, Error};

pub(super) struct Request<'a> {
    pub owner: Owner,
    pub wish: &'a DesiredState,
    pub memory: &'a ManagedState,
    /// It has been built before, and nobody has asked for it now.
    pub only_repairs: bool,
}

/// The plans for some requests, and what was read for them that others can use.
#[derive(Default)]
pub(super) struct Planned {
    pub plans: Vec<Result<(Verdict, Plan), Error>>,
    pub instances: Instances,
    pub groups: Groups,
    pub classic: Vec<classic::Observed>,
    pub target_groups: Vec<network::TargetGroup>,
}

impl Request<'_> {
    fn interest(&self, settings: &settings::Settings) -> Interest<'_> {
        let has_extras = |desired: &LoadBalancer| matches!(&desired.class, Class::Network(spec) if spec.listeners.iter().any(|listener| !listener.extra_certificates.is_empty()));
        Interest {
            owner: &self.owner,
            target_groups: &self.wish.target_group_names(&self.owner, settings) | &self.memory.target_groups,
            details: matches!(self.wish, DesiredState::Ensure { .. }),
            certificates: !self.memory.certificates.is_empty()
                || matches!(self.wish, DesiredState::Ensure { latest: Ok((desired, _)), .. } if has_extras(desired)),
        }
    }
}

/// The plan for a wrong spec that can have nothing in AWS. Refusing it costs no call.
pub(super) fn refuse_outright(subject: &Subject, wish: &DesiredState, state: &State) -> Option<Plan> {
    let DesiredState::Ensure { latest: Err(messages), fallback: None, .. } = wish else { return None };
    let may_be_live =
        state.is_engaged() || matches!(subject, Subject::Service(service) if service.has_ingress());
    (!may_be_live).then(|| Plan { messages: messages.clone(), ..Plan::idle(&state.memory) })
}

impl<W: World> Engine<'_, W> {
    pub(super) async fn plan(&self, requests: &[Request<'_>], roster: &KnownNodes) -> Result<Planned, Error> {
        if requests.is_empty() {
            return Ok(Planned::default());
        }
        let interests: Vec<_> = requests.iter().map(|request| request.interest(self.settings)).collect();
        let discovering = requests.iter().any(|request| {
            request.owner != Owner::ApiServer && matches!(request.wish, DesiredState::Ensure { .. })
        });
        let balancers = async {
            let listing = self.listing().await?;
            Ok((self.observe(&listing, &interests).await?, listing))
        };
        let ((observed, listing), vpc, instances) =
            try_join!(balancers, self.vpc(discovering), self.instances())?;
        let registered = observed.iter().flatten().flat_map(|observed| {
            let classic = observed.classic.iter().filter(|found| self.settings.cluster.is_on(&found.tags));
            let in_groups = observed.target_groups.iter().flat_map(|group| &group.members);
            classic.flat_map(|found| &found.members).chain(in_groups)
        });
        let untagged = self.untagged(registered, &instances).await?;
        let fleet = ResolvedNodes::new(roster, &instances).with_untagged(&untagged);
        let plans = requests.iter().zip(observed).map(|(request, observed)| {
            let Request { owner, wish, memory, only_repairs } = request;
            let (verdict, mut plan) = wish.plan(Context {
                settings: self.settings,
                owner,
                memory,
                observed: &observed?,
                vpc: &vpc,
                fleet: &fleet,
            });
            if *only_repairs && !fleet.has_instances() {
                plan = plan.without_rebuilding(memory);
            }
            Ok((verdict, plan))
        });
        Ok(Planned {
            plans: plans.collect(),
            groups: vpc.groups,
            instances,
            classic: listing.classic,
            target_groups: listing.target_groups,
        })
    }

    pub(super) async fn plan_jobs(
        &self,
        jobs: &mut [Job],
        roster: &KnownNodes,
        members: &MemberSets,
    ) -> Result<(), Error> {
        let (mut full, mut targets) = (Vec::new(), Vec::new());
        for job in jobs {
            match (&job.work, &job.fact) {
                (Work::Full(wish), Some(fact)) => match refuse_outright(&fact.object, wish, &job.lease.state)
                {
                    Some(plan) => (job.verdict, job.plan) = (Some(Verdict::Refused), Some(plan)),
                    None => full.push(job),
                },
                (Work::Targets, _) => targets.push(job),
                _ => {}
            }
        }
        let stored = |job: &Job| job.lease.state.members.as_ref().and_then(|digest| members.get(digest));
        let readers = full.iter().chain(targets.iter().filter(|job| stored(job).is_none()));
        self.settle(readers.map(|job| job.lease.state.wrote_at).max().unwrap_or(0)).await;

        let requests = full.iter().filter_map(|job| match (&job.work, &job.fact) {
            (Work::Full(wish), Some(fact)) => Some(Request {
                owner: fact.object.owner(),
                wish,
                memory: &job.lease.state.memory,
                only_repairs: job.ask.sweeping && job.lease.state.accepted.is_some(),
            }),
            _ => None,
        });
        let mut planned = self.plan(&requests.collect::<Vec<_>>(), roster).await?;
        let have_read = !full.is_empty();
        for (job, plan) in full.into_iter().zip(std::mem::take(&mut planned.plans)) {
            match plan {
                Ok((verdict, plan)) => {
                    if self.settings.mode == Mode::Observe {
                        let actions = Rehearsal::new(self.settings, &planned).play(&plan);
                        job.planned = actions.iter().map(ToString::to_string).collect();
                    }
                    (job.verdict, job.plan) = (Some(verdict), Some(plan));
                }
                Err(error) => job.error = Some(error),
            }
        }
        if targets.is_empty() {
            return Ok(());
        }

        let is_classic = |job: &Job| {
            job.lease
                .state
                .memory
                .targets
                .iter()
                .flat_map(|targets| &targets.pools)
                .any(|pool| matches!(pool, BackendPool::Classic(_)))
        };
        if !have_read {
            planned.instances = self.instances().await?;
            if planned.instances.values().any(|instance| instance.groups.len() > 1)
                && targets.iter().any(|job| job.lease.state.memory.access.is_some())
            {
                planned.groups = self.groups().await?;
            }
            if targets.iter().any(|job| stored(job).is_none() && is_classic(job)) {
                planned.classic = self.classic_balancers().await?;
            }
        }
        let pools =
            targets.iter().map(|job| self.pools(&job.lease.state.memory, stored(job), &planned.classic));
        let pools = join_all(pools).await;
        let registered = pools.iter().flatten().flat_map(BTreeMap::values).flatten();
        let untagged = self.untagged(registered, &planned.instances).await?;
        if planned.groups.is_empty() && untagged.values().any(|instance| instance.groups.len() > 1) {
            planned.groups = self.groups().await?;
        }
        let fleet = ResolvedNodes::new(roster, &planned.instances).with_untagged(&untagged);
        for (job, current) in targets.into_iter().zip(pools) {
            let memory = &job.lease.state.memory;
            match current {
                Ok(current) => {
                    job.plan =
                        Some(balancer::retarget(self.settings, memory, &current, &fleet, &planned.groups))
                }
                Err(error) => job.error = Some(error),
            }
        }
        Ok(())
    }

    /// The members of each pool: as `stored`, or else as AWS has them. A pool that is gone is left
    /// out, and to the sweep.
    async fn pools(
        &self,
        memory: &ManagedState,
        stored: Option<&InstanceIds>,
        classic: &[classic::Observed],
    ) -> Result<BTreeMap<BackendPool, InstanceIds>, Error> {
        let pools = memory.targets.iter().flat_map(|targets| &targets.pools).map(async |pool| {
            let members = match (stored, pool) {
                (Some(members), _) => Some(members.clone()),
                (None, BackendPool::Classic(name)) => {
                    classic.iter().find(|found| found.name == *name).map(|found| found.members.clone())
                }
                (None, BackendPool::Group(arn)) => self.members_of(arn).await?,
            };
            Ok::<_, Error>(members.map(|members| (pool.clone(), members)))
        });
        Ok(try_join_all(pools).await?.into_iter().flatten().collect())
    }
}
