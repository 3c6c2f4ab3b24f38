//! What each function does about events whose facts are recorded.

use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::settings::Mode;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{Event, Fact, Function, ReconcileRequest};
use elbow_core::input::node::{Eligibility, Node};
use futures::future::join_all;

use super::Done;
use crate::balancers::{Ask, Key, Progress};
use crate::world::World;
use crate::{Engine, Error, routes};

/// What a batch has to tell. Every listing sends every Node again, and were each such batch to read
/// all the others, the cost would grow with the square of the cluster.
#[derive(Clone, Copy, Debug)]
pub(super) struct News {
    /// Set if the batch holds only Nodes, and any reader since this time has seen them as they are.
    pub none_after: Option<Millis>,
    pub first_try: bool,
}

/// A wait goes before a rejection, because it is retried sooner and for longer.
fn all_of<'a>(results: impl IntoIterator<Item = &'a Done>) -> Done {
    results
        .into_iter()
        .filter_map(|result| result.clone().err())
        .min_by_key(Error::is_rejection)
        .map_or(Ok(()), Err)
}

impl<W: World> Engine<'_, W> {
    /// Returns one result for each event, in order.
    pub(super) async fn work(&self, function: Function, events: &[&Event], news: News) -> Vec<Done> {
        match function {
            _ if events.is_empty() => Vec::new(),
            Function::ServiceChanged => self.on_specs(events).await,
            Function::InstanceLaunched => self.on_nodes(events, news).await,
            Function::RouteNeeded => self.on_routes(events, news).await,
            Function::ApiLoadBalancer => self.on_api(events).await,
            Function::Sweep => self.on_sweep(events).await,
        }
    }

    /// Gives a full look to the load balancers that the events name.
    async fn on_specs(&self, events: &[&Event]) -> Vec<Done> {
        let keys = |event: &Event| match event {
            Event::Service(fact) => vec![Key::Service(fact.object.metadata.uid.clone())],
            Event::Api(fact) if fact.object.check_cluster(self.settings).is_ok() => vec![Key::Api],
            Event::Nudge(ReconcileRequest { function: Function::ApiLoadBalancer, .. }) => vec![Key::Api],
            Event::Nudge(nudge) => nudge.services.iter().cloned().map(Key::Service).collect(),
            _ => Vec::new(),
        };
        let mut asks = BTreeMap::new();
        for event in events {
            for key in keys(event) {
                let ask = asks.entry(key).or_insert_with(|| Ask {
                    cause: event.cause(),
                    full: true,
                    sweeping: true,
                    ..Ask::default()
                });
                ask.sweeping &= matches!(event, Event::Nudge(_));
                ask.since = ask.since.max(self.since(event));
            }
        }
        let progress = self.reconcile(asks).await;
        events.iter().map(|event| all_of(keys(event).iter().filter_map(|key| progress.get(key)))).collect()
    }

    fn since(&self, event: &Event) -> Option<Millis> {
        match event {
            Event::Nudge(nudge) => nudge.since,
            // A person who applies a manifest again expects AWS to be checked against it.
            Event::Api(fact) => Some(fact.version.epoch),
            _ => None,
        }
    }

    async fn on_targets(&self, api: bool, events: &[&Event], can_wait: bool) -> Done {
        let Some(first) = events.first() else { return Ok(()) };
        let mut ask = Ask { cause: first.cause(), can_wait, ..Ask::default() };
        for event in events {
            if let Event::InstanceState { instance, state, .. } = event {
                ask.instances.insert(instance.clone());
                ask.started |= *state == InstanceState::Running;
            }
        }
        self.reconcile_targets(api, &ask).await.and_then(|progress: Progress| all_of(progress.values()))
    }

    async fn follow_nodes(&self, events: &[&Event], news: News) -> Done {
        if let Some(time) = news.none_after
            && self.cluster().await?.targets_synced_at > time
        {
            return Ok(());
        }
        let joining = |event: &&Event| matches!(event, Event::Node(fact) if !fact.deleted && fact.object.eligibility(&BTreeMap::new()) == Eligibility::Yes);
        let started = self.now();
        self.on_targets(false, events, news.first_try && events.iter().all(joining)).await?;
        // Each snapshot ends with a nudge, which is often enough.
        if self.settings.mode == Mode::Enforce && events.iter().any(|event| matches!(event, Event::Nudge(_)))
        {
            self.update_cluster(|cluster| cluster.targets_synced_at = cluster.targets_synced_at.max(started))
                .await?;
        }
        Ok(())
    }

    async fn on_nodes(&self, events: &[&Event], news: News) -> Vec<Done> {
        let result = self.follow_nodes(events, news).await;
        let report = |fact: &Fact<Node>| {
            let outcome = match &result {
                Err(error) => error.outcome(),
                Ok(()) if self.settings.mode == Mode::Observe => Outcome::Planned,
                Ok(()) if fact.deleted => Outcome::Deleted,
                Ok(()) => Outcome::Ready,
            };
            let metadata = &fact.object.metadata;
            let report =
                Report::new(Kind::Node, &metadata.uid, &metadata.name, fact.version, self.now(), outcome);
            report.with_messages(result.as_ref().err().map(Error::message).into_iter().collect())
        };
        let reports = events
            .iter()
            .filter_map(|event| if let Event::Node(fact) = event { Some(report(fact)) } else { None });
        let sent = self.report(reports.collect()).await;
        join_all(events.iter().map(async |event| match event {
            Event::TerminateHook(hook) => self.complete_hook(hook, result.clone()).await,
            _ => result.clone().and(sent.clone()),
        }))
        .await
    }

    async fn on_routes(&self, events: &[&Event], news: News) -> Vec<Done> {
        let result = async {
            let nodes: Vec<_> = events
                .iter()
                .filter_map(|event| if let Event::Route(fact) = event { Some(&**fact) } else { None })
                .collect();
            if let Some(time) = news.none_after
                && self.confirm_routes(&nodes, time).await?
            {
                return Ok(());
            }
            let states_changed = !self.settings.pod_cidrs.is_empty()
                && events.iter().any(|event| matches!(event, Event::InstanceState { .. }));
            let roster = if states_changed { self.roster().await? } else { Default::default() };
            let mut ask = routes::Ask::default();
            for event in events {
                match event {
                    Event::Route(fact) => ask.nodes.extend([fact.object.metadata.uid.clone()]),
                    // Another invocation's look will do only if it was too late to be stale.
                    Event::InstanceState { instance, time, .. } if roster.may_include(instance) => {
                        ask.since = ask.since.max(Some(self.now().max(self.settled_after(*time))))
                    }
                    Event::Nudge(nudge) => ask.since = ask.since.max(nudge.since),
                    _ => continue,
                }
                ask.cause = event.cause();
            }
            if ask.cause.is_empty() { Ok(()) } else { self.reconcile_routes(&ask).await }
        };
        vec![result.await; events.len()]
    }

    async fn on_api(&self, events: &[&Event]) -> Vec<Done> {
        let is_spec = |event: &Event| matches!(event, Event::Api(_) | Event::Nudge(_));
        let specs = self.on_specs(events).await;
        let targets = self
            .on_targets(
                true,
                &events.iter().copied().filter(|event| !is_spec(event)).collect::<Vec<_>>(),
                false,
            )
            .await;
        events
            .iter()
            .zip(specs)
            .map(|(event, spec)| if is_spec(event) { spec } else { targets.clone() })
            .collect()
    }

    async fn on_sweep(&self, events: &[&Event]) -> Vec<Done> {
        let (mut results, mut swept) = (Vec::new(), None);
        for event in events {
            results.push(match event {
                Event::Snapshot(part) => self.take_snapshot(part).await,
                Event::Approval => self.act_on_approval().await,
                _ => match &swept {
                    Some(result) => Done::clone(result),
                    None => swept.insert(self.sweep().await).clone(),
                },
            });
        }
        results
    }
}
