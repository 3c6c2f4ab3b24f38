//! Ends the work on each key: stores its fingerprints and its result, frees it, and sends the result.

use std::cell::RefCell;

use elbow_core::base::Millis;
use elbow_core::base::settings::Mode;
use elbow_core::event::Fact;
use elbow_core::input::subject::Subject;
use elbow_core::model::history::Act;
use elbow_core::plan::conclusion;
use elbow_core::plan::conclusion::{Conclusions, Execution};
use elbow_core::plan::drift;
use elbow_core::plan::failure::FailureKind;
use elbow_core::plan::nodes::KnownNodes;
use elbow_core::plan::triage::TargetCheck;
use futures::future::join_all;
use futures::join;

use super::{Applied, Concluded, Leased, Progress, Scope};
use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

/// No plan could be made. A result is owed only if one was wanted for a `fact`.
pub(super) fn unplanned(
    cx: &Context<'_, impl World>,
    mut leased: Leased,
    fact: Option<&Fact<Subject>>,
    error: Error,
    started: Millis,
) -> Concluded {
    let state = &mut leased.lease.state;
    conclusion::unplanned(state, fact, &error.failure(), started);
    let report = fact.and_then(|_| conclusion::stamp(state, cx.settings, cx.now()));
    Concluded {
        leased,
        report,
        error: Some(error),
    }
}

/// `started` is a time before AWS was read.
pub(super) async fn conclude(
    cx: &Context<'_, impl World>,
    batch: Vec<Applied>,
    known: &KnownNodes,
    started: Millis,
) -> Vec<Concluded> {
    if cx.settings.mode == Mode::Enforce {
        let has_members =
            |one: &&Applied| one.error.is_none() && one.leased.lease.state.memory.targets.is_some();
        let sets = batch
            .iter()
            .filter(has_members)
            .flat_map(|one| &one.plan.memory.members);

        let kept = batch
            .iter()
            .flat_map(|one| drift::resources_of(&one.leased.lease.state.memory, cx.settings));
        let (sets, ()) = join!(
            cx.store.keep_member_sets(sets.collect()),
            cx.store.keep(kept.collect())
        );
        sets.ok(); // One that is missing only costs a read later.
    }
    let conclusions = RefCell::new(Conclusions::new(
        cx.settings,
        TargetCheck::new(known),
        started,
    ));
    join_all(
        batch
            .into_iter()
            .map(|one| conclude_one(cx, &conclusions, one)),
    )
    .await
}

async fn conclude_one(
    cx: &Context<'_, impl World>,
    conclusions: &RefCell<Conclusions<'_>>,
    one: Applied,
) -> Concluded {
    let Applied {
        mut leased,
        scope,
        plan,
        run,
        error,
        mut rules_error,
        formerly_accepted,
        would_do,
    } = one;
    let mut failure = error.as_ref().map(Error::failure);
    if let Some(failure) = failure.as_mut().filter(|_| run.rolled_back.get()) {
        failure.kind = FailureKind::RolledBack;
    }
    let execution = Execution {
        failure,
        rules_failure: rules_error.as_ref().map(Error::failure),
        unregistered: run.unregistered.take(),
        hostname: run.hostname.take(),
        wrote_at: run.wrote_at.get(),
        formerly_accepted,
        would_do,
    };
    let state = &mut leased.lease.state;
    state.aftereffects = run.aftereffects.get().unwrap_or_default();
    let said_before = state.targets.messages.clone();
    let (refusal, was_unhealthy) = (conclusion::refusal(state), state.is_unhealthy());
    match &scope {
        Scope::Spec { look, verdict } => conclusions
            .borrow_mut()
            .planned(state, look, *verdict, &plan, &execution),
        Scope::Targets => conclusions
            .borrow_mut()
            .retargeted(state, &plan, &execution),
    }
    if let Some(reason) =
        conclusion::refusal(state).filter(|reason| refusal.as_ref() != Some(reason))
    {
        cx.runtime
            .chronicle(Act::Refusal, &run.about, leased.cause, None, &reason);
    }
    // The alarm need not wait for the next watch, which has the whole count.
    if state.is_unhealthy() && !was_unhealthy {
        cx.runtime.count("UnhealthyBalancers", 1);
    }

    let has_news = state.targets.messages != said_before;
    // The plan rested on a stale read, and may have opened rules for that instance alone.
    if has_news && !execution.unregistered.is_empty() {
        let reason = "AWS refused an instance that EC2 showed as running";
        let until = cx.now() + cx.settings.settle_window();
        rules_error.get_or_insert(Error::not_before(until, reason));
    }

    if cx.settings.mode == Mode::Enforce
        && let Some(until) = plan.waits.look_again_at
    {
        let reason = "its next step waits for targets to be ready, or to drain".into();
        rules_error.get_or_insert(Error::Later { reason, until });
    }
    let mut report = None;
    match scope {
        Scope::Spec { .. } => report = conclusion::stamp(state, cx.settings, cx.now()),
        // A message that comes again gets a spec's result again, but finds no news about the targets. So
        // those count as told only once they are sent.
        Scope::Targets if has_news => {
            let news = conclusion::stamp(state, cx.settings, cx.now());
            if let Err(unsent) = cx.runtime.report(Vec::from_iter(news)).await {
                (state.targets.messages, state.targets.nodes) = (said_before, None);
                rules_error = Some(unsent);
            }
        }
        Scope::Targets => {}
    }
    // A full security group is reported, and waiting does not empty it.
    let error = error.or(rules_error.filter(|error| !matches!(error, Error::Blocked(_))));
    Concluded {
        leased,
        report,
        error,
    }
}

pub(super) async fn release(cx: &Context<'_, impl World>, batch: Vec<Concluded>) -> Progress {
    let release = async |concluded| {
        let Concluded {
            leased,
            report,
            error,
        } = concluded;
        let released = cx.store.release_balancer(leased.lease).await;
        (report, (leased.key, error.map_or(released, Err)))
    };
    let ends = join_all(batch.into_iter().map(release)).await;
    let (reports, released): (Vec<_>, Vec<_>) = ends.into_iter().unzip();
    let reports = reports.into_iter().flatten().collect();
    let sent = cx.runtime.report(reports).await;
    released
        .into_iter()
        .map(|(key, result)| (key, result.and(sent.clone())))
        .collect()
}
