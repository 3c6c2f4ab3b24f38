//! Looks at all of a load balancer: after an edit of its object, or for the sweep.

use std::collections::BTreeMap;

use elbow_core::base::settings::Mode;
use elbow_core::base::{DAY, Millis};
use elbow_core::event::Fact;
use elbow_core::input::subject::{Key, Subject};
use elbow_core::plan::application::{Asked, Pace};
use elbow_core::plan::conclusion::SpecLook;
use elbow_core::plan::pods::Demand;
use elbow_core::plan::triage::Occasion;
use elbow_core::plan::{conclusion, triage};
use futures::future::join_all;

use super::due::{Due, lease};
use super::planning::{Plans, View};
use super::slots::Booking;
use super::stacks::Stacks;
use super::targets::{self, Balancers};
use super::{
    Applied, Concluded, Leased, Planned, Progress, Scope, dry_run, execute, finish, planning,
    recreated, slots,
};
use crate::error::{Error, all_of};
use crate::reconcile::pods::{self, PodsRequest};
use crate::reconcile::{Context, drain};
use crate::world::World;

/// What a batch wants of one load balancer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SpecRequest {
    pub cause: &'static str,
    /// Read all of it even if nothing changed, unless that has been done since this time.
    pub since: Option<Millis>,
    pub occasion: Occasion,
    pub asked: Asked,
    /// It can be put off for the sake of a drain.
    pub may_yield: bool,
}

/// A key whose state and object have been read.
struct Opened {
    leased: Leased,
    request: SpecRequest,
    fact: Result<Option<Fact<Subject>>, Error>,
}

pub(crate) async fn reconcile(
    cx: &Context<'_, impl World>,
    requests: BTreeMap<Key, SpecRequest>,
) -> Progress {
    let mut requests: Vec<_> = requests.into_iter().collect();
    // Users' edits go before the sweep.
    requests
        .sort_by_key(|(_, request)| request.since.is_some() && request.occasion == Occasion::Sweep);
    let mut progress = Progress::new();
    for batch in requests.chunks(cx.store.scale().await.specs_at_once()) {
        let mut with_pods = look_at(cx, batch, &mut progress).await;
        for one in held_up_by_each_other(batch, &progress) {
            with_pods.extend(look_at(cx, &[one], &mut progress).await);
        }
        fill_with_pods(cx, with_pods, &mut progress).await;
    }
    progress
}

/// A Service needs its namesake's lease to take over, which its own batch may have held.
fn held_up_by_each_other(
    batch: &[(Key, SpecRequest)],
    progress: &Progress,
) -> Vec<(Key, SpecRequest)> {
    let is_held_up = |(key, _): &&(Key, SpecRequest)| {
        let Some(Err(Error::Busy(leased))) = progress.get(key) else {
            return false;
        };
        let leased = Key::parse(leased);
        batch
            .iter()
            .any(|(other, _)| other != key && Some(other) == leased.as_ref())
    };
    batch.iter().filter(is_held_up).cloned().collect()
}

async fn look_at(
    cx: &Context<'_, impl World>,
    batch: &[(Key, SpecRequest)],
    progress: &mut Progress,
) -> Vec<PodsRequest> {
    let mut batch = Vec::from_iter(batch);
    // A sweep gives way before it takes a lease that the drain needs, and so leaves no trace.
    let is_sweep = |(_, request): &(Key, SpecRequest)| {
        request.occasion == Occasion::Sweep && request.may_yield
    };
    if batch.iter().copied().any(is_sweep)
        && let Err(error) = drain::give_way(cx).await
    {
        let waiting = batch.extract_if(.., |one| is_sweep(one));
        progress.extend(waiting.map(|(key, _)| (key.clone(), Err(error.clone()))));
    }
    let leases = batch
        .iter()
        .map(|(key, request)| lease(cx, key, request.cause));
    let mut leased = Vec::new();
    for ((key, request), lease) in batch.iter().copied().zip(join_all(leases).await) {
        match lease {
            Ok(lease) => leased.push((lease, *request)),
            Err(error) => progress.extend([(key.clone(), Err(error))]),
        }
    }
    let started = cx.now();
    // The facts are read after the leases, so that none is older than one that an earlier holder
    // acted on.
    let open = async |(mut leased, request): (Leased, SpecRequest)| {
        let fact = cx.store.subject(&leased.key).await;
        let is_first = |fact| triage::is_first_creation(fact, &leased.lease.state);
        leased.can_wait = request.may_yield && fact.iter().flatten().any(is_first);
        Opened {
            leased,
            request,
            fact,
        }
    };
    let opened = join_all(leased.into_iter().map(open)).await;
    let mut stacks = Stacks::default();
    let concluded = work_on(cx, opened, &mut stacks, started).await;
    let is_recheck = |key: &Key| {
        batch
            .iter()
            .any(|(own, request)| own == key && request.since.is_some())
    };
    let with_pods = concluded.iter().filter_map(|Concluded { leased, .. }| {
        let (key, state) = (&leased.key, &leased.lease.state);
        (!state.memory.pod_groups().is_empty()).then(|| PodsRequest {
            key: key.clone(),
            cause: leased.cause,
            demand: Demand::after_balancer(key, state, is_recheck(key)),
        })
    });
    let with_pods = with_pods.collect();
    let cut_short = concluded.iter().filter(|one| {
        cx.settings.mode == Mode::Enforce
            && one.error.is_some()
            && one.leased.lease.state.has_unknown_targets()
    });
    let cut_short = Vec::from_iter(cut_short.map(|one| (one.leased.key.clone(), one.leased.cause)));
    progress.extend(finish::release(cx, concluded).await);
    // After its members' states, so that the next holder finds what they have accepted.
    stacks.release(cx).await;
    // These come again whatever becomes of this, since each has its error already.
    targets::obey_notices(cx, &cut_short).await;
    with_pods
}

/// Pods that came before their target groups are registered now, and a sweep checks the others.
async fn fill_with_pods(
    cx: &Context<'_, impl World>,
    requests: Vec<PodsRequest>,
    progress: &mut Progress,
) {
    let unmet = requests.into_iter().map(async |request| {
        let is_met = pods::is_met(cx, &request).await.unwrap_or(false);
        (!is_met).then_some(request)
    });
    let unmet = Vec::from_iter(join_all(unmet).await.into_iter().flatten());
    let results = pods::reconcile_all(cx, &unmet).await;
    for (request, filled) in unmet.into_iter().zip(results) {
        progress
            .entry(request.key)
            .and_modify(|result| *result = all_of([&*result, &filled]));
    }
}

/// `started` is a time before the objects were read.
async fn work_on(
    cx: &Context<'_, impl World>,
    batch: Vec<Opened>,
    stacks: &mut Stacks,
    started: Millis,
) -> Vec<Concluded> {
    let (mut due, mut concluded) = (Vec::new(), Vec::new());
    for opened in batch {
        let (leased, request) = (opened.leased, opened.request);
        match opened.fact {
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
                            occasion: request.occasion,
                            asked: request.asked,
                        });
                    }
                }
            }
        }
    }
    if due.iter().any(|due| due.leased.can_wait)
        && let Err(error) = drain::give_way(cx).await
    {
        let waiting = due.extract_if(.., |due| due.leased.can_wait);
        concluded.extend(waiting.map(|due| due.fail(cx, error.clone(), started)));
    }
    let (due, stopped) = recreated::succeed_namesakes(cx, due).await;
    concluded.extend(
        stopped
            .into_iter()
            .map(|(due, error)| due.fail(cx, error, started)),
    );
    let (due, stopped) = stacks.gather(cx, due, &mut concluded).await;
    concluded.extend(
        stopped
            .into_iter()
            .map(|(due, error)| due.fail(cx, error, started)),
    );
    // A duplicate stops here, before the Nodes are read.
    if !due.is_empty() {
        concluded.extend(plan_and_apply(cx, due, stacks, started).await);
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
        report: conclusion::stamp(state, cx.settings, cx.now()),
        leased,
        error: None,
    }
}

async fn plan_and_apply(
    cx: &Context<'_, impl World>,
    due: Vec<Due>,
    stacks: &mut Stacks,
    started: Millis,
) -> Vec<Concluded> {
    let fail = |due: Due, error| due.fail(cx, error, started);
    let read = async {
        let known = if due.iter().all(|due| due.leased.key == Key::Api) {
            Balancers::Api.known_nodes(cx).await?
        } else {
            cx.store.known_nodes_reused().await?
        };
        let wanted: Vec<_> = due.iter().map(Due::wanted).collect();
        let wrote_at = wanted.iter().map(|wanted| wanted.state.wrote_at).max();
        cx.runtime.settle(wrote_at.unwrap_or(0)).await;
        // A dry run and the count of load balancers take in everyone's.
        let is_limited = cx.settings.guardrails.max_load_balancers.is_some();
        let view = match cx.settings.mode {
            Mode::Enforce if !is_limited => View::Own,
            Mode::Enforce | Mode::Observe => View::Region,
        };
        let (pace, booking) = match cx.settings.mode {
            Mode::Enforce => (Pace::Stepwise, Booking::Firm),
            Mode::Observe => (Pace::Rehearsal, Booking::DryRun),
        };
        let mut plans = planning::plan(cx, &wanted, &known, view, pace).await?;
        slots::ration(cx, &wanted, &known, &mut plans, booking).await;
        Ok::<_, Error>((plans, known))
    };
    let (
        Plans {
            plans,
            reads,
            stacks: shared,
        },
        known,
    ) = match read.await {
        Ok(read) => read,
        Err(error) => {
            let failed = due.into_iter().map(|due| fail(due, error.clone()));
            return failed.collect();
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
        Mode::Enforce => {
            stacks.carry_out(cx, shared, &mut planned).await;
            let mut applied = execute::execute(cx, planned).await;
            stacks.tell(&mut applied);
            applied
        }
        Mode::Observe => join_all(planned.into_iter().map(rehearse)).await,
    };
    concluded.extend(finish::conclude(cx, applied, &known, started).await);
    concluded
}
