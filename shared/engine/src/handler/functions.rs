//! What each function does about events whose facts are recorded.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::base::Millis;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::cloud::target::InstanceIds;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{Envelope, Event, Fact, Function};
use elbow_core::input::node::{Eligibility, Node};
use elbow_core::model::targets::Selector;
use elbow_core::plan::application::Asked;
use elbow_core::plan::lag;
use elbow_core::plan::triage::InstanceChanges;
use elbow_core::plan::triage::Occasion;
use futures::future::join_all;
use futures::join;

use super::Done;
use crate::error::{Error, all_of};
use crate::reconcile::balancer::spec::{self, SpecRequest};
use crate::reconcile::balancer::targets::{self, Balancers, TargetRequest, Urgency};
use crate::reconcile::pods::{self, PodsRequest};
use crate::reconcile::routes::{self, RoutesRequest};
use crate::reconcile::{Context, digest, drain, snapshot, sweep};
use crate::reconcile::{drift, watch};
use crate::world::World;

/// What a batch has to tell. A full listing sends every Node again, and were each such batch to read
/// all the others, the cost would grow with the square of the cluster.
#[derive(Clone, Copy, Debug)]
pub(super) struct BatchHints {
    /// Set if the batch holds only Nodes, and any reader since this time has seen them as they are.
    pub none_after: Option<Millis>,
    pub first_try: bool,
    /// Every message will come back if it is deferred, and has not waited long.
    pub may_yield: bool,
}

/// Returns one result for each event, in order.
pub(super) async fn work(
    cx: &Context<'_, impl World>,
    function: Function,
    envelopes: &[&Envelope],
    hints: BatchHints,
) -> Vec<Done> {
    let events = &events_of(envelopes);
    match function {
        _ if events.is_empty() => Vec::new(),
        Function::ServiceChanged | Function::IngressChanged => {
            on_specs(cx, envelopes, hints.may_yield).await
        }
        Function::InstanceLaunched => on_targets_of_services(cx, events, hints).await,
        Function::RouteNeeded => on_routes(cx, events, hints).await,
        Function::ApiLoadBalancer => on_api(cx, envelopes).await,
        Function::Sweep => on_sweep(cx, events).await,
    }
}

/// Gives a full look to the load balancers that the events name.
async fn on_specs(
    cx: &Context<'_, impl World>,
    envelopes: &[&Envelope],
    may_yield: bool,
) -> Vec<Done> {
    let keys = |event: &Event| match event {
        Event::Api(fact) if fact.object.check_cluster(cx.settings).is_err() => Vec::new(),
        event => event.subjects(),
    };
    let mut requests = BTreeMap::new();
    for envelope in envelopes {
        let event = &envelope.event;
        for key in keys(event) {
            let blank = SpecRequest {
                cause: event.cause(),
                since: None,
                occasion: Occasion::of(event),
                asked: Asked::default(),
                may_yield,
            };
            let (request, reason) = requests.entry(key).or_insert((blank, blank.occasion));
            // What a sweep writes beside a repair is that repair.
            let rank = |occasion| (occasion == Occasion::Demand, occasion == Occasion::Repair);
            if rank(blank.occasion) > rank(*reason) {
                (request.cause, *reason) = (blank.cause, blank.occasion);
            }
            request.occasion = request.occasion.max(blank.occasion);
            request.since = request.since.max(since(cx, event));
            request.asked.add(envelope);
        }
    }
    let requests = requests
        .into_iter()
        .map(|(key, (request, _))| (key, request))
        .collect();
    let progress = spec::reconcile(cx, requests).await;
    envelopes
        .iter()
        .map(|envelope| {
            all_of(
                keys(&envelope.event)
                    .iter()
                    .filter_map(|key| progress.get(key)),
            )
        })
        .collect()
}

fn since(cx: &Context<'_, impl World>, event: &Event) -> Option<Millis> {
    match event {
        Event::Reconcile(request) if request.purpose.is_some() => Some(cx.runtime.started),
        Event::Reconcile(request) => request.since,
        // A person who applies a manifest again expects AWS to be checked against it.
        Event::Api(fact) => Some(fact.version.epoch),
        _ => None,
    }
}

fn events_of<'a>(envelopes: &[&'a Envelope]) -> Vec<&'a Event> {
    envelopes.iter().map(|envelope| &envelope.event).collect()
}

fn is_request(event: &&Event) -> bool {
    matches!(event, Event::Reconcile(_))
}

fn except<'a>(events: &[&'a Event], is_left_out: impl Fn(&Event) -> bool) -> Vec<&'a Event> {
    let all = events.iter().copied();
    all.filter(|event| !is_left_out(event)).collect()
}

async fn on_targets(
    cx: &Context<'_, impl World>,
    balancers: Balancers,
    events: &[&Event],
    urgency: Urgency,
) -> Done {
    let Some(first) = events.first() else {
        return Ok(());
    };
    let mut changes = InstanceChanges::default();
    for event in events {
        if let Event::InstanceState {
            instance, state, ..
        } = event
        {
            changes.instances.insert(instance.clone());
            changes.started |= *state == InstanceState::Running;
        }
    }
    let request = TargetRequest {
        cause: first.cause(),
        balancers,
        changes,
        urgency,
    };
    all_of(targets::reconcile(cx, &request).await?.values())
}

async fn follow_nodes(cx: &Context<'_, impl World>, events: &[&Event], hints: BatchHints) -> Done {
    if let Some(time) = hints.none_after
        && cx.store.cluster().await?.targets_synced_at > time
    {
        return Ok(());
    }
    let joining = |event: &&Event| {
        let Event::Node(fact) = event else {
            return false;
        };
        !fact.deleted && fact.object.eligibility(&Selector::EVERY_NODE) == Eligibility::Yes
    };
    let started = cx.now();

    let urgency = match hints.first_try {
        true if events.iter().all(joining) => Urgency::Joining,
        true if events.iter().all(is_request) => Urgency::Routine,
        _ => Urgency::Now,
    };
    on_targets(cx, Balancers::Services, events, urgency).await?;
    // Each snapshot ends with such a request, which is often enough.
    if cx.settings.mode == Mode::Enforce && events.iter().any(is_request) {
        cx.store
            .update_cluster(|cluster| {
                cluster.targets_synced_at = cluster.targets_synced_at.max(started)
            })
            .await?;
    }
    Ok(())
}

/// Pods have a queue of their own, so a batch is mixed only when dead letters are redriven.
async fn on_targets_of_services(
    cx: &Context<'_, impl World>,
    events: &[&Event],
    hints: BatchHints,
) -> Vec<Done> {
    let user = |event: &Event| match event {
        Event::Pods(fact) => Some(fact.object.key()),
        _ => None,
    };
    let keys: BTreeSet<_> = events.iter().filter_map(|event| user(event)).collect();
    let others = except(events, |event| user(event).is_some());
    let requests = Vec::from_iter(keys.iter().cloned().map(PodsRequest::of_relay));
    let sets = pods::reconcile_all(cx, &requests);
    let (sets, others) = join!(sets, on_nodes(cx, &others, hints));
    let (sets, mut others) = (
        BTreeMap::from_iter(keys.iter().zip(sets)),
        others.into_iter(),
    );
    let result = |event: &&Event| match user(event) {
        Some(key) => sets.get(&key).cloned(),
        None => others.next(),
    };
    events.iter().filter_map(result).collect()
}

/// A notice drains a node's pods, whether or not the cluster hears of it.
async fn follow_hosts(cx: &Context<'_, impl World>, events: &[&Event]) -> Done {
    let Some(first) = events.first() else {
        return Ok(());
    };
    let instances = events.iter().filter_map(|event| event.instance());
    let instances: InstanceIds = instances.cloned().collect();
    pods::follow_hosts(cx, &instances, events.iter().any(is_request), first.cause()).await
}

async fn on_nodes(cx: &Context<'_, impl World>, events: &[&Event], hints: BatchHints) -> Vec<Done> {
    if events.is_empty() {
        return Vec::new();
    }
    let (nodes, pods) = join!(follow_nodes(cx, events, hints), follow_hosts(cx, events));
    let result = all_of(&[nodes, pods]);
    // A wait for some other instance's successor is no reason to call the work on these unfinished.
    let through = result.clone().or_else(|error| match error {
        Error::Later { .. } => Ok(()),
        error => Err(error),
    });
    let report = |fact: &Fact<Node>| {
        let outcome = match &through {
            Err(error) => error.failure().outcome(),
            Ok(()) if cx.settings.mode == Mode::Observe => Outcome::Planned,
            Ok(()) if fact.deleted => Outcome::Deleted,
            Ok(()) => Outcome::Ready,
        };
        let report = Report::for_node(Kind::Node, fact, cx.now(), outcome);
        report.with_messages(Vec::from_iter(through.as_ref().err().map(Error::message)))
    };
    let reports = events.iter().filter_map(|event| match event {
        Event::Node(fact) => Some(report(fact)),
        _ => None,
    });
    let sent = cx.runtime.report(reports.collect()).await;
    let finish = async |event: &&Event| {
        let is_drained = event.is_notice() && through.is_ok();
        if is_drained && let Some(instance) = event.instance() {
            drain::note_drained(cx, instance).await;
        }
        match event {
            Event::TerminateHook(hook) => drain::complete_hook(cx, hook, through.clone()).await,
            _ => all_of([&result, &sent]),
        }
    };
    join_all(events.iter().map(finish)).await
}

async fn on_routes(
    cx: &Context<'_, impl World>,
    events: &[&Event],
    hints: BatchHints,
) -> Vec<Done> {
    let others = except(events, |event| since(cx, event).is_some());
    let followed = if others.is_empty() {
        Ok(())
    } else {
        follow_routes(cx, &others, hints).await
    };
    // The latest first, because its look does for the earlier ones.
    let times = BTreeMap::from_iter(
        events
            .iter()
            .filter_map(|event| Some((since(cx, event)?, event.cause()))),
    );
    let mut rechecks = BTreeMap::new();
    for (time, cause) in times.into_iter().rev() {
        rechecks.insert(time, routes::recheck(cx, cause, time).await);
    }
    let result = |event: &&Event| {
        let rechecked = since(cx, event).and_then(|time| rechecks.get(&time));
        rechecked.unwrap_or(&followed).clone()
    };
    events.iter().map(result).collect()
}

async fn follow_routes(cx: &Context<'_, impl World>, events: &[&Event], hints: BatchHints) -> Done {
    let nodes = events.iter().filter_map(|event| match event {
        Event::Route(fact) => Some(&**fact),
        _ => None,
    });
    if let Some(time) = hints.none_after
        && routes::confirm(cx, &nodes.collect::<Vec<_>>(), time).await?
    {
        return Ok(());
    }
    let states_changed = !cx.settings.pod_cidrs.is_empty()
        && events
            .iter()
            .any(|event| matches!(event, Event::InstanceState { .. }));
    let known = if states_changed {
        cx.store.known_nodes().await?
    } else {
        Default::default()
    };
    let (mut request, mut cause) = (RoutesRequest::default(), None);
    for event in events {
        match event {
            Event::Route(fact) => request.nodes.extend([fact.object.metadata.uid.clone()]),
            // Another invocation's look will do only if it was too late to be stale.
            Event::InstanceState { instance, time, .. } if known.may_include(instance) => {
                let settled = cx.now().max(lag::settled_after(*time, cx.settings));
                request.since = request.since.max(Some(settled));
            }
            Event::Reconcile(_) => {}
            _ => continue,
        }
        cause = Some(event.cause());
    }
    match cause {
        Some(cause) => routes::reconcile(cx, cause, &request).await,
        None => Ok(()),
    }
}

async fn on_api(cx: &Context<'_, impl World>, envelopes: &[&Envelope]) -> Vec<Done> {
    let events = &events_of(envelopes);
    let is_spec = |event: &Event| matches!(event, Event::Api(_) | Event::Reconcile(_));
    let mut results = on_specs(cx, envelopes, false).await;
    let targets = on_targets(cx, Balancers::Api, &except(events, is_spec), Urgency::Now).await;
    for (event, result) in events.iter().zip(&mut results) {
        if !is_spec(event) {
            result.clone_from(&targets);
        }
    }
    results
}

async fn on_sweep(cx: &Context<'_, impl World>, events: &[&Event]) -> Vec<Done> {
    // Repairs go first. Nothing else here is in a hurry.
    let calls = events.iter().filter_map(|event| match event {
        Event::Call(call) => Some(&**call),
        _ => None,
    });
    let mut heard = drift::hear(cx, &Vec::from_iter(calls)).await.into_iter();

    let (mut results, mut swept, mut has_watched) = (Vec::new(), None, false);
    for event in events {
        results.push(match event {
            Event::Snapshot(part) => snapshot::take_snapshot(cx, part).await,
            Event::Digest(digest) => digest::compare(cx, digest).await,
            Event::Approval(_) => snapshot::act_on_approval(cx).await,
            Event::Call(_) => heard.next().unwrap_or(Ok(())),

            // One watch does for all of a backlog.
            Event::Watch(time) if !std::mem::replace(&mut has_watched, true) => {
                watch::watch(cx, *time).await;
                Ok(())
            }
            Event::Heartbeat | Event::Watch(_) => Ok(()),
            _ => match &swept {
                Some(result) => Done::clone(result),
                None => swept.insert(sweep::sweep(cx).await).clone(),
            },
        });
    }
    results
}
