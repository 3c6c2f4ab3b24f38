//! The one writer of pod routes.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::ids::Uid;
use elbow_core::base::message::Message;
use elbow_core::base::settings::Mode;
use elbow_core::base::{Millis, SECOND};
use elbow_core::cloud::resource::ResourceId;
use elbow_core::event::report::Report;
use elbow_core::event::request::ROUTES;
use elbow_core::event::{Fact, Function, RECONCILE_REQUESTED};
use elbow_core::input::node::Node;
use elbow_core::plan::failure::Failure;
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::routes::{Plan, Reporter, RoutesSummary, Shortfall};
use elbow_core::plan::{routes, sweep};
use futures::future::join_all;
use futures::try_join;

use super::Context;
use crate::cloud::{Run, Survey};
use crate::error::{Error, all_of};
use crate::store::routes::RoutesState;
use crate::store::{Lease, NodeRecords, RECORDING};
use crate::world::World;

/// The batches of a full listing share one look in this time. The relay resends after 30 seconds.
const GATHERING: Millis = 10 * SECOND;

/// What a batch wants of the routes.
#[derive(Debug, Default)]
pub(crate) struct RoutesRequest {
    /// These get a result whatever happens.
    pub nodes: BTreeSet<Uid>,
    /// Read AWS even if no Node changed, unless that has been done since this time.
    pub since: Option<Millis>,
}

/// One look at the routes: the results to send, and whether all is done.
struct Pass {
    reports: Vec<Report>,
    progress: Result<(), Error>,
}

fn reporter<'a>(cx: &Context<'a, impl World>) -> Reporter<'a> {
    Reporter {
        settings: cx.settings,
        now: cx.now(),
    }
}

/// Answers for Nodes that have not changed since `time`, if the routes were looked at after it.
/// Those that lacked a route then are left to one more look, which all such batches share.
pub(crate) async fn confirm(
    cx: &Context<'_, impl World>,
    nodes: &[&Fact<Node>],
    time: Millis,
) -> Result<bool, Error> {
    let (state, none) = (routes_state(cx).await?, Shortfall::default());
    let is_off = cx.settings.pod_cidrs.is_empty();
    let Some(shortfall) = is_off.then_some(&none).or(state.shortfall_since(time)) else {
        return Ok(false);
    };
    let (unrouted, routed): (Vec<&Fact<Node>>, Vec<_>) = nodes
        .iter()
        .partition(|fact| shortfall.has(&fact.object.metadata.uid));
    if !unrouted.is_empty() {
        let since = cx.now().next_multiple_of(GATHERING);
        let request = sweep::request(Function::RouteNeeded, Some(since));
        cx.runtime.publish(RECONCILE_REQUESTED, &[request]).await?;
    }
    let reports = routed
        .iter()
        .map(|fact| reporter(cx).confirm(fact, &state.summary.messages));
    cx.runtime.report(reports.collect()).await?;
    Ok(true)
}

/// Answers for those of these Nodes that are known to be routed. Each comes with the time at which
/// it last changed.
pub(crate) async fn reassure(
    cx: &Context<'_, impl World>,
    nodes: impl Iterator<Item = &(Fact<Node>, Millis)>,
) -> Result<(), Error> {
    let state = routes_state(cx).await?;
    let routed = nodes.filter(|(fact, changed_at)| {
        let shortfall = state.shortfall_since(changed_at + RECORDING);
        shortfall.is_some_and(|shortfall| !shortfall.has(&fact.object.metadata.uid))
    });
    let reports = routed.map(|(fact, _)| reporter(cx).confirm(fact, &state.summary.messages));
    cx.runtime.report(reports.collect()).await
}

async fn routes_state(cx: &Context<'_, impl World>) -> Result<RoutesState, Error> {
    Ok(cx.store.routes_state().await?.unwrap_or_default())
}

/// Reads AWS, unless a look that began after `since` has gone through.
pub(crate) async fn recheck(
    cx: &Context<'_, impl World>,
    cause: &'static str,
    since: Millis,
) -> Result<(), Error> {
    if (cx.now() + 1..=cx.now() + GATHERING).contains(&since) {
        let reason = "the Nodes without a route are looked at together";
        return Err(Error::not_before(since + 1, reason));
    }
    if routes_state(cx).await?.shortfall_since(since).is_some() {
        return Ok(());
    }
    let request = RoutesRequest {
        since: Some(since),
        ..RoutesRequest::default()
    };
    reconcile(cx, cause, &request).await
}

pub(crate) async fn reconcile(
    cx: &Context<'_, impl World>,
    cause: &'static str,
    request: &RoutesRequest,
) -> Result<(), Error> {
    let mut lease = cx.store.lease_routes().await?;
    let failing_since = lease.state.summary.failing_since;
    let owed = lease.state.shortfall.clone();
    let (reports, progress) = match pass(cx, &mut lease, cause, request).await {
        Ok(Pass { reports, progress }) => (reports, progress),
        Err(error) => (Vec::new(), Err(error)),
    };
    let state = &mut lease.state;
    let is_failing = state.summary.unrouted > 0 || progress.is_err();
    state.summary.failing_since = is_failing.then(|| failing_since.unwrap_or(cx.now()));
    // A Node that had no route counts as told of its new one only once the result is sent.
    let sent = cx.runtime.report(reports).await;
    if sent.is_err() {
        state.shortfall.join(owed);
        (state.fingerprint, state.is_through) = (None, false);
    }
    let released = cx.store.release(lease).await;
    sent.and(released).and(progress)
}

/// Plans from what AWS shows, as it will be once it shows the recent writes too.
pub(crate) async fn plan(
    cx: &Context<'_, impl World>,
    known: &KnownNodes,
    state: &RoutesState,
) -> Result<(Survey, Result<Plan, Message>), Error> {
    let (survey, mut tables) = try_join!(cx.reader.survey(known), cx.reader.route_tables())?;
    state.recent.lay_over(&mut tables);
    let nodes = ResolvedNodes::new(survey.nodes(known), &survey.instances);
    let mut plan = routes::plan(cx.settings, &tables, &nodes, state.summary.held);
    if survey.outage.is_some() {
        plan = plan.map(|plan| plan.without_removals(state.summary.held));
    }
    Ok((survey, plan))
}

impl Pass {
    fn done(reports: Vec<Report>) -> Self {
        let progress = Ok(());
        Self { reports, progress }
    }
}

fn await_ec2(
    cx: &Context<'_, impl World>,
    state: &mut RoutesState,
    plan: &routes::Plan,
    checked_at: Millis,
) -> Result<(), Error> {
    let (unlisted, now) = (&mut state.unlisted, cx.now());
    let until = unlisted.doubted_until(plan, cx.settings, checked_at, now);
    let reason = "EC2 may not show yet that an ended instance's routes are dead".into();
    until.map_or(Ok(()), |_| Err(Error::NotYet { reason, until }))
}

async fn pass(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<RoutesState>,
    cause: &'static str,
    request: &RoutesRequest,
) -> Result<Pass, Error> {
    // A draining instance keeps its route, so notices play no part here.
    let NodeRecords { records, known } = cx.store.node_records().await?;
    let known = known.for_key(ROUTES).unwrap_or(known);
    let mut facts: Vec<_> = records.into_iter().map(|(fact, _)| fact).collect();
    let asked = facts
        .iter()
        .filter(|fact| request.nodes.contains(&fact.object.metadata.uid));
    let fingerprint = routes::fingerprint(&known, cx.settings);
    let state = &mut lease.state;
    let is_fresh = request
        .since
        .is_none_or(|since| state.summary.checked_at > since);
    if (is_fresh && state.fingerprint.as_ref() == Some(&fingerprint))
        || cx.settings.pod_cidrs.is_empty()
    {
        let reports = asked.map(|fact| reporter(cx).confirm(fact, &state.summary.messages));
        return Ok(Pass::done(reports.collect()));
    }

    state.is_through = false;
    state.recent.catch_up(cx.runtime).await;
    let checked_at = cx.now();
    let (survey, plan) = plan(cx, &known, state).await?;
    let plan = match plan {
        Ok(plan) => plan,
        Err(problem) => {
            let reports = asked
                .map(|fact| reporter(cx).misconfigured(fact, &problem))
                .collect();
            state.fingerprint = None;
            state.summary = RoutesSummary {
                checked_at,
                routed: 0,
                unrouted: known.nodes.len(),
                messages: vec![problem],
                ..state.summary.clone()
            };
            return Ok(Pass::done(reports));
        }
    };
    let (failures, written) = match cx.settings.mode {
        Mode::Enforce => write(cx, lease, &plan, cause).await?,
        Mode::Observe => (BTreeMap::new(), Ok(())),
    };

    if cx.settings.mode == Mode::Enforce && plan.tables != lease.state.summary.tables {
        cx.store
            .keep(
                plan.tables
                    .iter()
                    .cloned()
                    .map(ResourceId::RouteTable)
                    .collect(),
            )
            .await;
    }

    let state = &mut lease.state;
    let mut progress = written.and(await_ec2(cx, state, &plan, checked_at));
    let saw_all = survey.outage.is_none();
    if let Some(outage) = survey.outage {
        // Nothing is known of the other Nodes, so they get no result.
        facts.retain(|fact| plan.nodes.contains_key(&fact.object.metadata.uid));
        progress = Err(outage.error);
    }
    // A Node that had no route is told of its new one, whoever has made that.
    let uids = facts.iter().map(|fact| &fact.object.metadata.uid);
    let owed = uids.filter(|&uid| request.nodes.contains(uid) || state.shortfall.has(uid));
    let (reports, summary) =
        reporter(cx).conclude(&plan, &failures, &facts, &owed.cloned().collect());
    let is_final = summary.unrouted == 0 && progress.is_ok() && known.deleted_if_partial.is_none();
    if saw_all {
        state.shortfall = Shortfall::default();
    }
    state
        .shortfall
        .join(reporter(cx).shortfall(&plan, &failures));
    state.is_through = saw_all && progress.as_ref().err().is_none_or(Error::is_rejection);
    state.fingerprint = is_final.then_some(fingerprint);
    state.summary = RoutesSummary {
        checked_at,
        ..summary
    };
    Ok(Pass { reports, progress })
}

/// One Node's failure holds up no other. Returns those failures, and whether every write went through.
async fn write(
    cx: &Context<'_, impl World>,
    lease: &mut Lease<RoutesState>,
    plan: &Plan,
    cause: &'static str,
) -> Result<(BTreeMap<Uid, Failure>, Result<(), Error>), Error> {
    if plan.actions().next().is_some() {
        lease.state.fingerprint = None;
        cx.store.save(lease).await?;
    }
    let run = Run::new(ROUTES, cause);
    let deletions = plan.deletions.chunks(1);
    let deleted = join_all(deletions.map(|deletion| cx.writer.run_chain(&run, deletion))).await;
    let nodes = plan.nodes.values();
    let made = join_all(nodes.map(|node| cx.writer.run_chain(&run, &node.actions))).await;
    let written = all_of(deleted.iter().chain(&made));
    match written {
        Ok(()) => lease.state.recent.record_actions(cx.now(), plan.actions()),
        Err(_) => lease.state.recent.lose_track(cx.now()),
    }
    let made = plan.nodes.keys().zip(made);
    let failures = made.filter_map(|(uid, made)| Some((uid.clone(), made.err()?.failure())));
    Ok((failures.collect(), written))
}
