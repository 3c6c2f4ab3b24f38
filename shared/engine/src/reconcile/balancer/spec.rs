//! Looks at all of a load balancer: after an edit of its object, or for the sweep.

use std::collections::BTreeMap;

use elbow_core::base::settings::Mode;
use elbow_core::base::{DAY, Millis};
use elbow_core::event::Fact;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::input::subject::{Key, Subject};
use elbow_core::plan::conclusion::{self, SpecLook};
use elbow_core::plan::triage;
use futures::future::join_all;

use super::planning::{self, Plans, Wanted};
use super::slots::{self, Booking};
use super::targets::Balancers;
use super::{Applied, Concluded, Leased, Planned, Progress, Scope, dry_run, execute, finish};
use crate::error::{Error, all_of};
use crate::reconcile::{Context, pods};
use crate::store::IfDamaged;
use crate::world::World;

/// How many keys are leased at once. Each takes several calls, and while those last, a Spot notice
/// cannot reach them.
const KEYS_AT_ONCE: usize = 50;

/// What a batch wants of one load balancer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpecRequest {
    pub cause: &'static str,
    /// Read all of it even if nothing changed, unless that has been done since this time.
    pub since: Option<Millis>,
    /// Only elbow itself has asked, and neither the cluster nor a person.
    pub sweeping: bool,
}

/// A key for which AWS has to be read.
struct Due {
    leased: Leased,
    look: SpecLook,
    sweeping: bool,
}

pub(crate) async fn reconcile(
    cx: &Context<'_, impl World>,
    requests: BTreeMap<Key, SpecRequest>,
) -> Progress {
    let mut requests: Vec<_> = requests.into_iter().collect();
    // Users' edits go before the sweep.
    requests.sort_by_key(|(_, request)| request.since.is_some());
    let mut progress = Progress::new();
    for batch in requests.chunks(KEYS_AT_ONCE) {
        let leases = join_all(
            batch
                .iter()
                .map(|(key, request)| lease(cx, key, request.cause)),
        )
        .await;
        let mut leased = Vec::new();
        for ((key, request), lease) in batch.iter().zip(leases) {
            match lease {
                Ok(lease) => leased.push((lease, *request)),
                Err(error) => progress.extend([(key.clone(), Err(error))]),
            }
        }
        let concluded = work_on(cx, leased).await;
        let with_pods = concluded
            .iter()
            .map(|one| &one.leased)
            .filter(|leased| !leased.lease.state.memory.bindings().is_empty());
        let with_pods: Vec<_> = with_pods
            .map(|leased| (leased.key.clone(), leased.cause))
            .collect();
        progress.extend(finish::release(cx, concluded).await);
        fill_with_pods(cx, with_pods, &mut progress).await;
    }
    progress
}

/// Pods that came before their target groups are registered now, and a sweep checks the others.
async fn fill_with_pods(
    cx: &Context<'_, impl World>,
    keys: Vec<(Key, &'static str)>,
    progress: &mut Progress,
) {
    let fill = async |(key, cause): &(Key, &'static str)| match key {
        Key::Service(uid) => pods::reconcile(cx, uid, cause).await,
        Key::Api => Ok(()),
    };
    for ((key, _), filled) in keys.iter().zip(join_all(keys.iter().map(fill)).await) {
        progress
            .entry(key.clone())
            .and_modify(|result| *result = all_of([&*result, &filled]));
    }
}

/// A damaged state holds what AWS cannot tell, so it is left for a person. Only a deletion, after
/// which none of that matters, goes ahead without it.
async fn lease(
    cx: &Context<'_, impl World>,
    key: &Key,
    cause: &'static str,
) -> Result<Leased, Error> {
    let mut lease = cx.store.lease_balancer(key, IfDamaged::Fail).await;
    if matches!(lease, Err(Error::Unreadable { .. }))
        && let Some(fact) = cx.store.subject(key).await?
    {
        if fact.is_removal() {
            lease = cx.store.lease_balancer(key, IfDamaged::Replace).await;
        }
        if let Err(error @ Error::Unreadable { .. }) = &lease {
            let report = Report::for_subject(&fact, cx.now(), Outcome::Failed);
            cx.runtime
                .report(vec![report.with_messages(vec![error.message()])])
                .await?;
        }
    }
    Ok(Leased {
        key: key.clone(),
        cause,
        lease: lease?,
    })
}

async fn work_on(
    cx: &Context<'_, impl World>,
    batch: Vec<(Leased, SpecRequest)>,
) -> Vec<Concluded> {
    let started = cx.now();
    // The facts are read after the leases, so that none is older than one that an earlier holder
    // acted on.
    let facts = join_all(
        batch
            .iter()
            .map(|(leased, _)| cx.store.subject(&leased.key)),
    )
    .await;
    let (mut due, mut concluded) = (Vec::new(), Vec::new());
    for ((leased, request), fact) in batch.into_iter().zip(facts) {
        match fact {
            Err(error) => concluded.push(finish::unplanned(cx, leased, None, error, started)),
            Ok(None) => concluded.push(without_object(cx, leased)),
            Ok(Some(fact)) => {
                match triage::spec_to_plan(&fact, &leased.lease.state, request.since, cx.settings) {
                    None => concluded.push(unchanged(cx, leased, &fact)),
                    Some(desired) => {
                        let look = SpecLook {
                            fact,
                            desired,
                            is_recheck: request.since.is_some(),
                        };
                        due.push(Due {
                            leased,
                            look,
                            sweeping: request.sweeping,
                        });
                    }
                }
            }
        }
    }
    // A duplicate stops here, before the Nodes are read.
    if !due.is_empty() {
        concluded.extend(plan_and_apply(cx, due, started).await);
    }
    concluded
}

/// A key that has no object would otherwise keep its empty item for ever.
fn without_object(cx: &Context<'_, impl World>, mut leased: Leased) -> Concluded {
    if !leased.lease.state.is_engaged() {
        leased.lease.expires.get_or_insert(cx.now() + DAY);
    }
    Concluded {
        leased,
        report: None,
        error: None,
    }
}

fn unchanged(cx: &Context<'_, impl World>, mut leased: Leased, fact: &Fact<Subject>) -> Concluded {
    let state = &mut leased.lease.state;
    conclusion::unchanged(state, fact, cx.settings);
    Concluded {
        report: conclusion::stamp(state, cx.now()),
        leased,
        error: None,
    }
}

async fn plan_and_apply(
    cx: &Context<'_, impl World>,
    due: Vec<Due>,
    started: Millis,
) -> Vec<Concluded> {
    let fail =
        |due: Due, error| finish::unplanned(cx, due.leased, Some(&due.look.fact), error, started);
    let read = async {
        let is_api = due.iter().all(|due| due.leased.key == Key::Api);
        let known = if is_api {
            Balancers::Api
        } else {
            Balancers::Services
        }
        .known_nodes(cx)
        .await?;
        let wanted: Vec<_> = due.iter().map(Due::wanted).collect();
        let wrote_at = wanted.iter().map(|wanted| wanted.state.wrote_at).max();
        cx.runtime.settle(wrote_at.unwrap_or(0)).await;
        let mut plans = planning::plan(cx, &wanted, &known).await?;

        let booking = match cx.settings.mode {
            Mode::Enforce => Booking::Firm,
            Mode::Observe => Booking::DryRun,
        };
        slots::ration(cx, &wanted, &mut plans, booking).await;
        Ok::<_, Error>((plans, known))
    };
    let (Plans { plans, reads }, known) = match read.await {
        Ok(read) => read,
        Err(error) => {
            return due
                .into_iter()
                .map(|due| fail(due, error.clone()))
                .collect();
        }
    };

    let (mut planned, mut concluded) = (Vec::new(), Vec::new());
    for (due, plan) in due.into_iter().zip(plans) {
        match plan {
            Ok((verdict, plan)) => {
                let scope = Scope::Spec {
                    look: due.look.into(),
                    verdict,
                };
                planned.push(Planned {
                    leased: due.leased,
                    scope,
                    plan,
                });
            }
            Err(error) => concluded.push(fail(due, error)),
        }
    }
    let rehearse = async |mut planned: Planned| {
        let (key, plan) = (&planned.leased.key, &mut planned.plan);
        let played = dry_run::play(cx, &mut reads.dry_run(cx.settings), key, plan).await;
        Applied {
            would_do: played.iter().flatten().map(ToString::to_string).collect(),
            error: played.err(),
            ..planned.into()
        }
    };
    let applied = match cx.settings.mode {
        Mode::Enforce => execute::execute(cx, planned).await,
        Mode::Observe => join_all(planned.into_iter().map(rehearse)).await,
    };
    concluded.extend(finish::conclude(cx, applied, &known, started).await);
    concluded
}

impl Due {
    fn wanted(&self) -> Wanted<'_> {
        let state = &self.leased.lease.state;
        Wanted {
            subject: &self.look.fact.object,
            desired: &self.look.desired,
            state,
            with_health: self.look.is_recheck,
            only_repairs: self.sweeping && state.spec.accepted.is_some(),
        }
    }
}
