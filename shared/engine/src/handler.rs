//! Handles a batch: records each event's fact, reconciles all that the events touch, and says what
//! becomes of each message.
//!
//! An event is a fact and a nudge, never a command. It nudges whether or not its fact was news, so
//! duplicates, reordering and a crash in between need no special case.

use std::collections::BTreeMap;

use elbow_core::Millis;
use elbow_core::event::{Event, Fact, Function, Malformed, Nudge};
use elbow_core::message::listed;
use elbow_core::node::{Eligibility, Machine, Node};
use elbow_core::report::{Kind, Outcome, Report};
use elbow_core::settings::Mode;
use futures::future::join_all;

use crate::balancers::{Ask, Key, Progress};
use crate::draining::{HOOK_NOTICE, SPOT_NOTICE};
use crate::store::Recorded;
use crate::world::World;
use crate::{Engine, Error, MINUTE, Retry, SECOND, routes};

/// When AWS says no this many times, the message is dropped. The result has told the user, and the
/// sweep goes on trying.
const REJECTIONS: u32 = 5;
/// A snapshot whose objects never all arrive is dropped too. The relay sends another.
const SNAPSHOT_RECEIVES: u32 = 20;
/// For this long after an instance's state changed, DescribeInstances may show the old one.
const STATE_LAG: Millis = 10 * SECOND;

/// A fact is stamped before it is written. It is sure to be readable this much later.
const RECORDING: Millis = 2 * MINUTE;

#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    /// An EventBridge event, as JSON.
    pub body: &'a str,
    /// How often a queue has delivered it, this time included. Zero if it did not come from one,
    /// and so will not come back.
    pub receives: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposition {
    Done,
    Deferred(Retry),
    Malformed(Malformed),
}

/// What a batch has to tell. Every listing sends every Node again, and were each such batch to read
/// all the others, the cost would grow with the square of the cluster.
#[derive(Clone, Copy, Debug)]
struct News {
    /// Set if the batch holds only Nodes, and any reader since this time has seen them as they are.
    none_after: Option<Millis>,
    first_try: bool,
}

type Done = Result<(), Error>;

/// A wait goes before a rejection, because it is retried sooner and for longer.
fn all_of<'a>(results: impl IntoIterator<Item = &'a Done>) -> Done {
    results
        .into_iter()
        .filter_map(|result| result.clone().err())
        .min_by_key(Error::is_rejection)
        .map_or(Ok(()), Err)
}

impl<W: World> Engine<'_, W> {
    /// Returns one disposition for each delivery, in order.
    pub async fn handle(&self, function: Function, deliveries: &[Delivery<'_>]) -> Vec<Disposition> {
        let parsed: Vec<_> = deliveries.iter().map(|delivery| self.parse(function, delivery.body)).collect();
        let events: Vec<_> = parsed.iter().flatten().collect();
        let recorded = self.record_all(&events).await;
        let ready: Vec<_> = events
            .iter()
            .zip(&recorded)
            .filter(|(_, recorded)| recorded.is_ok())
            .map(|(&event, _)| event)
            .collect();
        let unchanged_since =
            recorded.iter().flatten().try_fold(0, |latest, since| Some(latest.max((*since)?)));
        let news = News {
            none_after: unchanged_since.map(|time| time + RECORDING),
            first_try: deliveries.iter().all(|delivery| delivery.receives == 1),
        };
        let mut results = match function {
            _ if ready.is_empty() => Vec::new(),
            Function::ServiceChanged => self.on_specs(&ready).await,
            Function::InstanceLaunched => self.on_nodes(&ready, news).await,
            Function::RouteNeeded => self.on_routes(&ready, news).await,
            Function::ApiLoadBalancer => self.on_api(&ready).await,
            Function::Sweep => self.on_sweep(&ready).await,
        }
        .into_iter();
        let mut results =
            recorded.into_iter().map(|recorded| recorded.and_then(|_| results.next().unwrap_or(Ok(()))));
        let dispose = |(event, delivery): (&Result<Event, Malformed>, &Delivery<'_>)| match event {
            Ok(event) => self.dispose(event, results.next().unwrap_or(Ok(())), delivery.receives),
            Err(malformed) => {
                self.count("Malformed", 1);
                Disposition::Malformed(malformed.clone())
            }
        };
        parsed.iter().zip(deliveries).map(dispose).collect()
    }

    fn parse(&self, function: Function, body: &str) -> Result<Event, Malformed> {
        let event = Event::parse(body, self.now())?;
        if !event.functions().contains(&function) {
            return Err(Malformed(format!(
                "{} is for {}, and this is {function}",
                event.cause(),
                listed(event.functions())
            )));
        }
        Ok(event)
    }

    fn dispose(&self, event: &Event, result: Done, receives: u32) -> Disposition {
        let Err(error) = result.and_then(|()| self.await_ec2(event, receives)) else {
            return Disposition::Done;
        };
        let hopeless = match (&error, event) {
            // Nothing else holds the fact of an event that could not be recorded.
            (Error::Unreadable { .. } | Error::Housekeeping { .. }, _) | (_, Event::TerminateHook(_)) => {
                false
            }
            (Error::NotYet { .. }, Event::Snapshot(_)) => receives >= SNAPSHOT_RECEIVES,
            _ => error.is_rejection() && receives >= REJECTIONS,
        };
        tracing::warn!(cause = event.cause(), %error, receives, "{}", if hopeless { "given up" } else { "deferred" });
        if hopeless {
            return Disposition::Done;
        }
        self.count("Deferrals", 1);
        let longest = error.backoff(receives, self.now());
        let after = if matches!(error, Error::NotYet { until: Some(_), .. }) {
            longest
        } else {
            self.jitter(longest)
        };
        Disposition::Deferred(Retry { after, reason: error.to_string() })
    }

    /// Has an event come back if EC2 was read too soon after it to be believed. A Node's event has
    /// no time of its own, so it comes back once.
    fn await_ec2(&self, event: &Event, receives: u32) -> Done {
        let (sighting, settle) = (self.sighting.get(), self.settings.settle_seconds * SECOND);
        let read_at = sighting.map_or(self.started, |(time, _)| *time);
        let running = |instance| sighting.map(|(_, running)| running.get(instance).copied());
        let until = match event {
            Event::InstanceState { instance, running: hint, time } => match running(instance) {
                Some(Some(seen)) if seen != *hint => time + STATE_LAG,
                // Unless it is a stranger, another invocation may yet see it as pending and leave it out.
                Some(Some(_)) | None if *hint && settle > 0 => time + settle + SECOND,
                _ => 0,
            },
            Event::Node(fact) | Event::Route(fact) if !fact.deleted && receives == 1 => {
                let is_missing = |(_, running): &(_, BTreeMap<_, _>)| matches!(fact.object.machine(), Machine::Id(id) if running.get(&id) != Some(&true));
                if sighting.is_some_and(is_missing) { read_at + settle } else { 0 }
            }
            _ => 0,
        };
        if read_at >= until {
            return Ok(());
        }
        Err(Error::NotYet {
            reason: "EC2 may not show the instance's new state yet".into(),
            until: Some(until),
        })
    }

    /// Gives, for each event that is no news, since when that has been so.
    async fn record_all(&self, events: &[&Event]) -> Vec<Result<Option<Millis>, Error>> {
        let from_cluster =
            events.iter().any(|event| matches!(event, Event::Service(_) | Event::Node(_) | Event::Route(_)));
        let horizon = if from_cluster {
            self.cluster().await.map(|cluster| cluster.horizon.unwrap_or(0))
        } else {
            Ok(0)
        };
        join_all(events.iter().map(async |event| match event {
            Event::Service(fact) => self.record_since(fact, horizon.clone()?).await,
            Event::Node(fact) | Event::Route(fact) => self.record_since(fact, horizon.clone()?).await,
            Event::Api(fact) => match fact.object.check_cluster(self.settings) {
                Ok(_) => self.record(fact).await,
                // Another cluster's manifest must not displace this one's, let alone delete it.
                Err(messages) => {
                    let report = Report::new(
                        Kind::ApiLoadBalancer,
                        &"api".into(),
                        "api",
                        fact.version,
                        self.now(),
                        Outcome::Refused,
                    );
                    self.report(vec![report.with_messages(messages)]).await.map(|()| None)
                }
            },
            Event::SpotWarning(instance) => self.record_notice(instance, SPOT_NOTICE).await.map(|()| None),
            Event::TerminateHook(hook) => {
                self.record_notice(&hook.instance, HOOK_NOTICE).await.map(|()| None)
            }
            Event::InstanceState { instance, running: true, time } => {
                self.withdraw_notice(instance, *time).await.map(|()| None)
            }
            Event::Snapshot(_)
            | Event::Approval
            | Event::Nudge(_)
            | Event::InstanceState { .. }
            | Event::Schedule => Ok(None),
        }))
        .await
    }

    async fn record_since<T: Recorded>(
        &self,
        fact: &Fact<T>,
        horizon: Millis,
    ) -> Result<Option<Millis>, Error> {
        if fact.version.epoch >= horizon {
            return self.record(fact).await;
        }
        self.note(format!(
            "dropped a fact of epoch {}, because the snapshot of epoch {horizon} has replaced it",
            fact.version.epoch
        ));
        Ok(None)
    }

    /// Gives a full look to the load balancers that the events name.
    async fn on_specs(&self, events: &[&Event]) -> Vec<Done> {
        let keys = |event: &Event| match event {
            Event::Service(fact) => vec![Key::Service(fact.object.metadata.uid.clone())],
            Event::Api(fact) if fact.object.check_cluster(self.settings).is_ok() => vec![Key::Api],
            Event::Nudge(Nudge { function: Function::ApiLoadBalancer, .. }) => vec![Key::Api],
            Event::Nudge(nudge) => nudge.services.iter().cloned().map(Key::Service).collect(),
            _ => Vec::new(),
        };
        let mut asks = BTreeMap::new();
        for event in events {
            for key in keys(event) {
                let ask = asks.entry(key).or_insert_with(|| Ask {
                    cause: event.cause(),
                    full: true,
                    ..Ask::default()
                });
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
            if let Event::InstanceState { instance, running, .. } = event {
                ask.instances.insert(instance.clone());
                ask.started |= running;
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
                    Event::InstanceState { instance, .. } if roster.may_include(instance) => {
                        ask.since = Some(self.now())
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
                Event::Approval => self.approve().await,
                _ => match &swept {
                    Some(result) => Done::clone(result),
                    None => swept.insert(self.sweep().await).clone(),
                },
            });
        }
        results
    }
}
