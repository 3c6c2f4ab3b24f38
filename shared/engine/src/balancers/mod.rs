//! Takes a batch of load balancers through the loop together, so that they share their reads of AWS
//! and their turns at the node rules.

mod execute;
mod finish;
mod planning;
mod preview;
mod state;
mod triage;

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::Fact;
use elbow_core::model::desired::DesiredState;
use elbow_core::plan::balancer::{Plan, Verdict};
use futures::future::join_all;

pub use self::preview::Preview;
pub(crate) use self::state::{Cleanup, State, States};
pub use self::state::{Key, Subject};
use crate::apply::Run;
use crate::store::{BALANCERS, IfDamaged, Lease};
use crate::world::World;
use crate::{Engine, Error};

/// How many keys are leased at once. A full look takes several calls for each, and while it lasts,
/// a Spot notice cannot reach them.
const FULL_KEYS: usize = 50;
const TARGET_KEYS: usize = 250;

/// What a batch wants of one load balancer.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ask {
    pub cause: &'static str,
    /// Whether the spec is of interest too, and a result is owed. If not, only targets can change.
    pub full: bool,
    /// Read all of it even if nothing changed, unless that has been done since this time.
    pub since: Option<Millis>,
    /// Only elbow itself has asked, and neither the cluster nor a person.
    pub sweeping: bool,
    /// Instances whose state EC2 says has changed, and whether they may have started.
    pub instances: InstanceIds,
    pub started: bool,
    /// Nothing is leaving, and nothing has waited before.
    pub can_wait: bool,
}

/// How far each key got.
pub(crate) type Progress = BTreeMap<Key, Result<(), Error>>;

/// What a key turns out to need.
#[derive(Debug)]
enum Work {
    /// Its fingerprints hold.
    Nothing,
    Targets,
    Full(Box<DesiredState>),
}

/// One leased key on its way through the loop.
#[derive(Debug)]
struct Job {
    key: Key,
    ask: Ask,
    lease: Lease<State>,
    fact: Option<Fact<Subject>>,
    work: Work,
    verdict: Option<Verdict>,
    plan: Option<Plan>,
    /// What observe mode would have done.
    planned: Vec<String>,
    run: Run,
    /// The spec to go back to if AWS rejects this one.
    formerly_accepted: Option<Subject>,
    /// Once this is set, the job takes no further step.
    error: Option<Error>,
    /// Trouble with the node rules, which does not keep a node from leaving.
    rules_error: Option<Error>,
}

impl Job {
    fn fail(&mut self, result: Result<(), Error>) {
        self.error = self.error.take().or(result.err());
    }
}

impl<W: World> Engine<'_, W> {
    pub(crate) async fn reconcile(&self, asks: BTreeMap<Key, Ask>) -> Progress {
        let size = if asks.values().any(|ask| ask.full) { FULL_KEYS } else { TARGET_KEYS };
        let mut asks: Vec<_> = asks.into_iter().collect();
        asks.sort_by_key(|(_, ask)| ask.since.is_some()); // Users' edits go before the sweep.
        let mut progress = Progress::new();
        for asks in asks.chunks(size) {
            let leases = join_all(asks.iter().map(|(key, ask)| self.lease_balancer(key, ask))).await;
            let mut jobs = Vec::new();
            for ((key, ask), lease) in asks.iter().cloned().zip(leases) {
                match lease {
                    Ok(lease) => jobs.push(Job {
                        run: Run::new(&key, ask.cause),
                        key,
                        ask,
                        lease,
                        fact: None,
                        work: Work::Nothing,
                        verdict: None,
                        plan: None,
                        planned: Vec::new(),
                        formerly_accepted: None,
                        error: None,
                        rules_error: None,
                    }),
                    Err(error) => progress.extend([(key, Err(error))]),
                }
            }
            if !jobs.is_empty() {
                progress.extend(self.work_on(jobs).await);
            }
        }
        progress
    }

    /// A damaged state holds what AWS cannot tell, so it is left for a person. Only a deletion,
    /// after which none of that matters, goes ahead without it.
    async fn lease_balancer(&self, key: &Key, ask: &Ask) -> Result<Lease<State>, Error> {
        let acquire = async |if_damaged| self.acquire(BALANCERS, &key.to_string(), 0, if_damaged).await;
        let mut lease = acquire(IfDamaged::Fail).await;
        if ask.full
            && matches!(lease, Err(Error::Unreadable { .. }))
            && let Some(fact) = self.subject(key).await?
        {
            if fact.deleted || fact.object.is_unwanted() {
                lease = acquire(IfDamaged::Replace).await;
            }
            if let Err(error @ Error::Unreadable { .. }) = &lease {
                self.report(vec![fact.object.failure(fact.version, error.message(), self.now())]).await?;
            }
        }
        lease
    }

    async fn work_on(&self, mut jobs: Vec<Job>) -> Progress {
        let started = self.now();
        let roster = async {
            let (roster, members) = self.triage(&mut jobs).await?;
            self.plan_jobs(&mut jobs, &roster, &members).await?;
            if self.settings.mode == Mode::Enforce {
                self.execute(&mut jobs).await;
            }
            Ok::<_, Error>(roster)
        };
        let roster = roster.await.unwrap_or_else(|error| {
            let affected = jobs.iter_mut().filter(|job| !job.ask.full || !matches!(job.work, Work::Nothing));
            affected.for_each(|job| job.fail(Err(error.clone())));
            Default::default()
        });
        self.finish(jobs, &roster, started).await
    }
}
