//! The state of every load balancer, from the table alone.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Millis;
use elbow_core::base::Port;
use elbow_core::base::message::Message;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::Fact;
use elbow_core::event::component::Component;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::request::{ROUTES, SNAPSHOT};
use elbow_core::input::subject::{API, Key, Subject};
use elbow_core::input::{binding, ingress};
use elbow_core::model::health::{Checkup, Layout};
use elbow_core::model::managed::Origin;
use elbow_core::model::old_default::OldDefault;
use elbow_core::plan::application::Overview;
use elbow_core::plan::guardrails::slots;
use elbow_core::plan::holds::HeldRemoval;
use elbow_core::plan::pulse::Trail;
use elbow_core::plan::routes::RoutesSummary;
use elbow_core::plan::triage::MemberSets;
use futures::future::try_join_all;
use futures::try_join;
use serde::Serialize;

use crate::error::Error;
use crate::reconcile::Context;
use crate::reconcile::holds;
use crate::reconcile::troubles::{self, Trouble};
use crate::store::States;
use crate::world::World;

/// What the table says, without a call to EC2 or ELB.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub balancers: Vec<BalancerStatus>,
    /// The load balancers that Ingresses share, with their rules.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<Overview>,
    pub routes: Option<RoutesSummary>,
    /// About the principals whose changes to the routes elbow has backed off from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contested_routes: Vec<Message>,
    pub nodes: usize,
    pub draining: InstanceIds,
    pub relay_heard_at: Option<Millis>,
    /// Whether the list of Nodes and Services is known to be whole.
    pub snapshot_complete: bool,
    /// Since when snapshots have named objects that are not recorded.
    pub snapshot_incomplete_since: Option<Millis>,
    /// The mass removals that wait for approval.
    pub held: Vec<String>,
    /// The same, each with the name that `elbow approve` takes.
    pub holds: Vec<HeldRemoval>,
    /// Where live load balancers are past a guardrail.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub out_of_bounds: Vec<String>,
    /// Absent until a relay that describes itself has sent a snapshot.
    pub relay: Option<Component>,
    /// As it was at its last sweep, and when that was.
    pub stack: Option<Component>,
    pub swept_at: Option<Millis>,
    pub watched_at: Option<Millis>,
    #[serde(skip)]
    pub first_swept_at: Option<Millis>,
    #[serde(skip)]
    pub trail: Trail,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerStatus {
    pub name: String,
    pub key: String,
    pub origin: Option<Origin>,
    /// The Service and the port that a binding names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// Absent until the first reconcile has ended.
    pub result: Option<Report>,
    /// Whether that result answers the latest version of the object.
    pub current: bool,
    pub targets: Option<InstanceIds>,
    pub target_groups: Vec<String>,
    pub security_groups: Vec<String>,
    pub checked_at: Option<Millis>,
    pub failing_since: Option<Millis>,
    pub in_progress: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// Absent until a sweep has read it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Checkup>,
    /// Its Service has the AWS Load Balancer Controller's finalizer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_rival: bool,
    /// Its object has been deleted, or no longer asks for a load balancer.
    #[serde(skip)]
    pub is_going: bool,
    /// About the principals that elbow has backed off from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub contests: Vec<Message>,
    /// Absent unless AWS has just been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub live: Option<Comparison>,
}

/// How a load balancer in AWS compares with what its object asks for.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Comparison {
    /// The writes that would make them match.
    pub differences: Vec<String>,
    /// Targets come and go all the time, so such a difference may be only a moment old.
    #[serde(skip)]
    pub is_only_targets: bool,
    /// The clients that can really connect to each listener.
    pub admitted: BTreeMap<Port, Vec<String>>,
    /// A harmful rule, or lack of one, that elbow does not repair.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hazard: Option<Message>,
    #[serde(skip)]
    pub old_defaults: BTreeSet<OldDefault>,
}

impl BalancerStatus {
    pub fn is_binding(&self) -> bool {
        matches!(Key::parse(&self.key), Some(Key::Binding(_)))
    }

    pub fn is_ingress(&self) -> bool {
        matches!(Key::parse(&self.key), Some(Key::Ingress(_)))
    }

    /// Whether AWS was last seen without its load balancer.
    pub fn is_gone(&self) -> bool {
        self.health.as_ref().is_some_and(|health| health.is_gone)
    }

    /// The writes that AWS has just been found to need.
    pub fn differences(&self) -> &[String] {
        self.live.as_ref().map_or(&[], |live| &live.differences)
    }

    pub fn hazard(&self) -> Option<&Message> {
        self.live.as_ref()?.hazard.as_ref()
    }

    /// Whether a person who types this means it: its name, with or without `default/`, or its key.
    pub fn is_called(&self, name: &str) -> bool {
        self.key == name || is_called(&self.name, name)
    }
}

/// Whether a person who has `typed` this means what has this name. `default/` and the kind can be left out.
pub fn is_called(name: &str, typed: &str) -> bool {
    let without_kind = [binding::NAME_PREFIX, ingress::NAME_PREFIX]
        .into_iter()
        .find_map(|kind| {
            Some((
                name.strip_prefix(kind).filter(|rest| rest.contains('/'))?,
                typed.strip_prefix(kind).unwrap_or(typed),
            ))
        });
    name == typed
        || without_kind.is_some_and(|(name, typed)| is_called(name, typed))
        || (name.strip_prefix("default/") == Some(typed)
            && ![API, ROUTES, SNAPSHOT].contains(&typed))
}

pub(crate) async fn status(cx: &Context<'_, impl World>) -> Result<Status, Error> {
    let store = &cx.store;
    let (holds, pulse, mut contests) = try_join!(holds::all(cx), store.pulse(), store.contests())?;
    let (subjects, states, routes, cluster, known) = try_join!(
        store.subjects(),
        store.balancer_states(),
        store.routes_summary(),
        store.cluster(),
        store.known_nodes()
    )?;

    let members = states.all().flat_map(|state| &state.targets.members);
    let sets = store.member_sets(members).await?;
    let mut balancers: Vec<_> = subjects
        .iter()
        .map(|fact| row(fact, &states, &sets, cx.now()))
        .collect();
    for trouble in troubles::find(cx, &cluster, &states).await? {
        add_trouble(&mut balancers, &trouble, &states, cx.now());
    }

    for row in &mut balancers {
        row.contests = contests.remove(&row.key).unwrap_or_default();
    }

    let mut out_of_bounds = Vec::from_iter(slots::excess(cx.settings, states.count_for_cluster()));
    for Fact { object, .. } in &subjects {
        let (Some(state), name) = (states.get(&object.key()), object.name()) else {
            continue;
        };

        for text in &state.out_of_bounds {
            out_of_bounds.push(format!("{name}: {text}"));
        }
    }
    // The stack's rule lets no failed call through.
    let accepted_writes = states
        .all()
        .filter(|state| state.failing_since.is_none())
        .map(|state| state.wrote_at);
    Ok(Status {
        out_of_bounds,
        groups: overviews(cx, &states).await?,
        balancers,
        routes,
        contested_routes: contests.remove(ROUTES).unwrap_or_default(),
        nodes: known.nodes.len(),
        draining: known.draining,
        watched_at: pulse.watched_at,
        first_swept_at: cluster.first_swept_at,
        trail: pulse.trail(accepted_writes, cx.now()),
        relay_heard_at: pulse
            .relay_heard_at(&cluster)
            .max(store.last_fact_sent_at().await?),
        relay: cluster.relay,
        stack: cluster.stack,
        swept_at: cluster.swept_at,
        snapshot_complete: cluster.horizon.is_some(),
        snapshot_incomplete_since: cluster.incomplete_since,
        held: holds.iter().map(|hold| hold.text.clone()).collect(),
        holds,
    })
}

async fn overviews(cx: &Context<'_, impl World>, states: &States) -> Result<Vec<Overview>, Error> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for memory in states.all().map(|state| &state.memory) {
        if let Some((share, ingress)) = memory
            .share
            .as_ref()
            .zip(memory.accepted.as_deref().and_then(Subject::ingress))
        {
            members.entry(&share.stack).or_default().push(ingress);
        }
    }
    try_join_all(members.into_iter().map(async |(stack, members)| {
        Ok(Overview::of(
            cx.settings,
            stack,
            &cx.store.stack_record(stack).await?,
            &members,
        ))
    }))
    .await
}

fn row(fact: &Fact<Subject>, states: &States, sets: &MemberSets, now: Millis) -> BalancerStatus {
    let key = fact.object.key();
    let blank = BalancerStatus {
        name: fact.object.name(),
        key: key.to_string(),
        is_going: fact.is_removal(),
        service: fact
            .object
            .binding()
            .map(|binding| binding.spec.service_ref.to_string()),
        has_rival: !fact.is_removal()
            && matches!(&fact.object, Subject::Service(service) if service.has_external_finalizer()),
        ..BalancerStatus::default()
    };
    let Some(slot) = states.slots.get(&key) else {
        return blank;
    };
    let state = &slot.state;
    let result = state.last_report().map(|report| match states.pods(&key) {
        Some(pods) => pods.qualify(report),
        None => report,
    });
    let members = state.targets.members.as_ref();
    BalancerStatus {
        origin: state.memory.origin.filter(|_| blank.service.is_none()),
        // A tombstone that is written again asks for nothing new.
        current: result.as_ref().is_some_and(|report| {
            report.answers(fact.version) || (fact.deleted && state.is_finished())
        }),
        layout: state.layout.clone(),
        health: state.checkup.clone(),
        result,
        targets: members.and_then(|digest| sets.get(digest)).cloned(),
        target_groups: state
            .memory
            .target_groups
            .iter()
            .chain(&state.memory.bound_group)
            .cloned()
            .collect(),
        security_groups: state.memory.security_groups.iter().cloned().collect(),
        checked_at: Some(state.spec.checked_at).filter(|&time| time > 0),
        failing_since: states.failing_since(&key),
        in_progress: slot.is_leased(now),
        ..blank
    }
}

/// Shows an object's row as failed. One that has no row gets one.
fn add_trouble(rows: &mut Vec<BalancerStatus>, trouble: &Trouble, states: &States, now: Millis) {
    let last = Key::parse(&trouble.key).and_then(|key| states.get(&key)?.last_report());
    if rows.iter().all(|row| row.key != trouble.key) {
        let name = last.as_ref().map_or(&trouble.key, |report| &report.name);
        rows.push(BalancerStatus {
            name: name.clone(),
            key: trouble.key.clone(),
            ..BalancerStatus::default()
        });
    }
    for row in rows.iter_mut().filter(|row| row.key == trouble.key) {
        let mut report = last
            .clone()
            .unwrap_or_else(|| trouble.report(&row.name, now));
        report.outcome = Outcome::Failed;
        let messages = [report.messages.clone(), vec![trouble.message.clone()]].concat();
        row.result = Some(report.with_messages(messages));
        row.current = true;
    }
}
