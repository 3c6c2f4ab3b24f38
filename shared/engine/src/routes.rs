//! The one writer of pod routes.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::ids::{InstanceId, TableId, Uid};
use elbow_core::base::message::Message;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::action::Action;
use elbow_core::cloud::ec2::Route;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::Fact;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::input::node::{Machine, Node};
use elbow_core::plan::nodes::{KnownNodes, ResolvedNodes};
use elbow_core::plan::routes::{self, NodePlan, Plan};
use futures::future::join_all;
use futures::try_join;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::apply::Run;
use crate::recent::Recent;
use crate::store::{Census, IfDamaged, Lease, SHARED, Slot};
use crate::world::World;
use crate::{Engine, Error, SECOND};

const KEY: &str = "routes";

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct State {
    fingerprint: Option<Digest>,
    recent: Recent<Write>,
    summary: RoutesSummary,
    /// When each of the last plan's unlisted instances was first seen so.
    unlisted: BTreeMap<InstanceId, Millis>,
}

/// A route with its instance, or without one if it was deleted.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Write(TableId, IpNet, Option<InstanceId>);

/// How the last look at the route tables went.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RoutesSummary {
    pub checked_at: Millis,
    pub routed: usize,
    pub unrouted: usize,
    /// The first few.
    pub messages: Vec<Message>,
    pub failing_since: Option<Millis>,
    pub held: bool,
}

/// What a batch wants of the routes.
#[derive(Debug, Default)]
pub(crate) struct Ask {
    pub cause: &'static str,
    /// These get a result whatever happens.
    pub nodes: BTreeSet<Uid>,
    /// Read AWS even if no Node changed, unless that has been done since this time.
    pub since: Option<Millis>,
}

/// The outcome for each Node that has a pod range.
type Results = BTreeMap<Uid, (NodePlan, Option<Error>)>;

impl<W: World> Engine<'_, W> {
    pub(crate) async fn routes_summary(&self) -> Result<Option<RoutesSummary>, Error> {
        Ok(self.load_cached::<Slot<State>>(SHARED, KEY).await?.map(|stored| stored.value.state.summary))
    }

    /// Answers for Nodes that have not changed since `time`, if every route was found right after it.
    pub(crate) async fn confirm_routes(&self, nodes: &[&Fact<Node>], time: Millis) -> Result<bool, Error> {
        let slot = self
            .load_cached::<Slot<State>>(SHARED, KEY)
            .await?
            .map(|stored| stored.value)
            .unwrap_or_default();
        let summary = &slot.state.summary;
        let holds = self.settings.pod_cidrs.is_empty()
            || (slot.state.fingerprint.is_some() && summary.checked_at > time);
        if holds {
            self.report(nodes.iter().map(|fact| self.route_report(fact, None, &summary.messages)).collect())
                .await?;
        }
        Ok(holds)
    }

    pub(crate) async fn reconcile_routes(&self, ask: &Ask) -> Result<(), Error> {
        let mut lease: Lease<State> = self.acquire(SHARED, KEY, 5 * SECOND, IfDamaged::Replace).await?;
        let pass = self.routes_pass(&mut lease, ask).await;
        let summary = &mut lease.state.summary;
        let failing = summary.unrouted > 0 || !matches!(pass, Ok((_, Ok(()))));
        summary.failing_since = failing.then(|| summary.failing_since.unwrap_or(self.now()));
        let released = self.release(lease).await;
        let (reports, progress) = pass?;
        self.report(reports).await.and(released).and(progress)
    }

    /// Returns the results to send, and whether all is done.
    async fn routes_pass(
        &self,
        lease: &mut Lease<State>,
        ask: &Ask,
    ) -> Result<(Vec<Report>, Result<(), Error>), Error> {
        // A draining instance keeps its route, so notices play no part here.
        let Census { facts, roster } = self.census().await?;
        let claims: Vec<_> =
            roster.nodes.iter().map(|node| (&node.metadata.uid, node.machine(), node.pod_cidrs())).collect();
        let fingerprint = Digest::of(&(claims, roster.removals, self.settings));
        let asked = facts.iter().filter(|fact| ask.nodes.contains(&fact.object.metadata.uid));
        let state = &mut lease.state;
        let current = state.fingerprint.as_ref() == Some(&fingerprint)
            && ask.since.is_none_or(|since| state.summary.checked_at > since);
        if current || self.settings.pod_cidrs.is_empty() {
            return Ok((
                asked.map(|fact| self.route_report(fact, None, &state.summary.messages)).collect(),
                Ok(()),
            ));
        }

        self.catch_up(&mut state.recent).await;
        let checked_at = self.now();
        let mut plan = match self.plan_routes(&roster, state.recent.writes(), state.summary.held).await? {
            Ok(plan) => plan,
            Err(problem) => {
                let reports = asked.map(|fact| Report {
                    outcome: Outcome::Failed,
                    ..self.route_report(fact, None, std::slice::from_ref(&problem))
                });
                let reports = reports.map(|report| Report { routes: Vec::new(), ..report }).collect();
                state.fingerprint = None;
                state.summary = RoutesSummary {
                    checked_at,
                    routed: 0,
                    unrouted: roster.nodes.len(),
                    messages: vec![problem],
                    ..state.summary
                };
                return Ok((reports, Ok(())));
            }
        };
        let enforcing = self.settings.mode == Mode::Enforce;
        if enforcing && plan.actions().next().is_some() && lease.state.fingerprint.take().is_some() {
            self.save(lease).await?;
        }
        let state = &mut lease.state;
        let (results, progress) = if enforcing {
            self.write_routes(&mut plan, &mut state.recent, ask.cause).await
        } else {
            plan.warnings
                .extend(plan.deletions.iter().map(|action| Message::info(format!("would {action}"))));
            (
                std::mem::take(&mut plan.nodes).into_iter().map(|(uid, node)| (uid, (node, None))).collect(),
                Ok(()),
            )
        };
        let progress = progress.and(self.await_blackholes(state, &plan.unlisted, checked_at));

        let (mut reports, mut summary) = (
            Vec::new(),
            RoutesSummary {
                checked_at,
                held: plan.held,
                failing_since: state.summary.failing_since,
                ..Default::default()
            },
        );
        plan.warnings.truncate(10);
        summary.messages.clone_from(&plan.warnings);
        for fact in &facts {
            let result = results.get(&fact.object.metadata.uid);
            let report = self.route_report(fact, result, &plan.warnings);
            let unrouted = result.is_some_and(|(node, error)| {
                !node.problems.is_empty() || error.is_some() || (!enforcing && !node.actions.is_empty())
            });
            summary.routed += usize::from(result.is_some() && !unrouted);
            summary.unrouted += usize::from(unrouted);
            if unrouted && summary.unrouted <= 10 {
                let first = report
                    .messages
                    .first()
                    .map(|message| message.text.clone())
                    .or(report.actions.first().map(|action| format!("would {action}")));
                summary
                    .messages
                    .extend(first.map(|text| Message::warning(format!("node {}", report.name), text)));
            }
            if unrouted
                || ask.nodes.contains(&report.uid)
                || result.is_some_and(|(node, _)| !node.actions.is_empty())
            {
                reports.push(report);
            }
        }
        let is_final = summary.unrouted == 0 && progress.is_ok() && roster.deleted_if_partial.is_none();
        state.fingerprint = is_final.then_some(fingerprint);
        state.summary = summary;
        Ok((reports, progress))
    }

    /// Asks for another pass if the route tables may be behind the list of instances.
    fn await_blackholes(
        &self,
        state: &mut State,
        unlisted: &InstanceIds,
        read_at: Millis,
    ) -> Result<(), Error> {
        let since = |id: &InstanceId| state.unlisted.get(id).copied().unwrap_or(self.now());
        state.unlisted = unlisted.iter().map(|id| (id.clone(), since(id))).collect();
        let window = self.settle_window();
        match state.unlisted.values().max().map(|since| since + window) {
            Some(until) if window > 0 && read_at < until => Err(Error::NotYet {
                reason: "EC2 may not show yet that an ended instance's routes are dead".into(),
                until: Some(until),
            }),
            _ => Ok(()),
        }
    }

    /// Plans from what AWS shows, as it will be once it shows the `recent` writes too.
    async fn plan_routes(
        &self,
        roster: &KnownNodes,
        recent: impl Iterator<Item = &Write>,
        was_held: bool,
    ) -> Result<Result<Plan, Message>, Error> {
        let (instances, mut tables) = try_join!(self.instances(), self.route_tables())?;
        for Write(id, destination, instance) in recent {
            let Some(table) = tables.iter_mut().find(|table| table.id == *id) else { continue };
            match instance {
                Some(instance) => table.routes.insert(*destination, Route::Instance(instance.clone())),
                None => table.routes.remove(destination),
            };
        }
        Ok(routes::plan_after(self.settings, &tables, &ResolvedNodes::new(roster, &instances), was_held))
    }

    pub(crate) async fn preview_route_plan(
        &self,
        roster: &KnownNodes,
    ) -> Result<Result<Plan, Message>, Error> {
        let was_held = self.routes_summary().await?.is_some_and(|summary| summary.held);
        self.plan_routes(roster, [].iter(), was_held).await
    }

    /// One Node's failure holds up no other.
    async fn write_routes(
        &self,
        plan: &mut Plan,
        recent: &mut Recent<Write>,
        cause: &'static str,
    ) -> (Results, Result<(), Error>) {
        let run = Run::new(KEY, cause);
        let deleted = join_all(plan.deletions.chunks(1).map(|deletion| self.run_chain(&run, deletion))).await;
        let made = join_all(plan.nodes.values().map(|node| self.run_chain(&run, &node.actions))).await;
        let progress = deleted
            .iter()
            .chain(&made)
            .filter_map(|result| result.clone().err())
            .min_by_key(Error::is_rejection)
            .map_or(Ok(()), Err);
        let write = |action: &Action| match action {
            Action::CreateRoute { table, destination, hop }
            | Action::ReplaceRoute { table, destination, hop } => {
                Some(Write(table.clone(), *destination, Some(hop.instance.clone())))
            }
            Action::DeleteRoute { table, destination } => Some(Write(table.clone(), *destination, None)),
            _ => None,
        };
        match progress {
            Ok(()) => recent.record(self.now(), plan.actions().filter_map(write)),
            Err(_) => recent.lose_track(self.now()),
        }
        let nodes = std::mem::take(&mut plan.nodes).into_iter().zip(made);
        (nodes.map(|((uid, node), made)| (uid, (node, made.err()))).collect(), progress)
    }

    /// `refused` means that a route is known to be missing, which takes the Node out of service.
    fn route_report(
        &self,
        fact: &Fact<Node>,
        result: Option<&(NodePlan, Option<Error>)>,
        warnings: &[Message],
    ) -> Report {
        let node = &fact.object;
        let (problems, actions, error) = result.map_or((&[][..], &[][..], None), |(plan, error)| {
            (&plan.problems, &plan.actions, error.as_ref())
        });
        let outcome = match error {
            _ if self.settings.pod_cidrs.is_empty() => Outcome::Ignored,
            _ if fact.deleted => Outcome::Deleted,
            _ if node.pod_cidrs().is_empty() || node.machine() == Machine::NotEc2 => Outcome::Ignored,
            _ if !problems.is_empty() => Outcome::Refused,
            _ if self.settings.mode == Mode::Observe => Outcome::Planned,
            Some(error) if error.is_rejection() => Outcome::Refused,
            Some(_) => Outcome::Waiting,
            None => Outcome::Ready,
        };
        let mut report = Report::new(
            Kind::Route,
            &node.metadata.uid,
            &node.metadata.name,
            fact.version,
            self.now(),
            outcome,
        );
        match outcome {
            Outcome::Ready => report.routes = node.pod_cidrs().to_vec(),
            Outcome::Planned => report.actions = actions.iter().map(ToString::to_string).collect(),
            _ => {}
        }
        report.with_messages(
            problems.iter().chain(warnings).cloned().chain(error.map(Error::message)).collect(),
        )
    }
}
