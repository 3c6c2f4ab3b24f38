//! All that the workers of one run share.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::rc::Rc;
use std::task::Waker;

use elbow_core::base::Millis;
use elbow_core::cloud::action::Action;
use elbow_core::event::WATCH_REQUESTED;
use elbow_core::event::report::{Kind, Report};
use elbow_core::event::{Event, Function, RECONCILE_RESULT, Topic};
use elbow_engine::world::Item;
use elbow_engine::world::{Created, Reply};

use crate::aws::{Account, Buckets};
use crate::judge::{Judge, version_of};
use crate::queues::{Message, Queues};
use crate::table::Table;
use crate::trail::OWN_ROLE;
use crate::{SECOND, Sabotage, Weather};

/// 2026-01-01.
const START: Millis = 1_767_225_600_000;

#[derive(Clone, Debug)]
pub struct Call {
    pub time: Millis,
    pub function: Function,
    /// `service:Operation`.
    pub name: &'static str,
}

impl Call {
    /// A crash beside a read leaves just what a crash after the last write leaves.
    pub fn is_read(&self) -> bool {
        [":Describe", ":Get", ":List", ":Query"]
            .iter()
            .any(|verb| self.name.contains(verb))
    }

    /// Whether it is to EC2 or ELB.
    pub fn is_network(&self) -> bool {
        self.name.starts_with("ec2:") || self.name.starts_with("elb")
    }
}

/// What has been done, and what it would be billed as.
#[derive(Clone, Debug, Default)]
pub struct Usage {
    /// Every call, whatever came of it.
    pub calls: Vec<Call>,
    /// The writes that AWS carried out, and when.
    pub writes: Vec<(Millis, Action)>,
    pub throttles: usize,
    pub mishaps: usize,
    pub read_units: usize,
    pub write_units: usize,
    pub largest_item: usize,
    pub events: usize,
    pub relay_events: usize,
    pub results: usize,
    pub largest_event: usize,
    pub deliveries: usize,
    pub most_receives: u32,
    /// Those that lie in the queue at the end.
    pub dead_letters: usize,
    pub invocations: usize,
    /// The time of all invocations together, and of the longest.
    pub busy: Millis,
    pub longest: Millis,
    pub metrics: BTreeMap<&'static str, u64>,
}

impl Usage {
    /// How many calls were made to EC2 and ELB.
    pub fn network_calls(&self) -> usize {
        self.calls.iter().filter(|call| call.is_network()).count()
    }

    /// How often `service:Operation` was called.
    pub fn calls_to(&self, name: &str) -> usize {
        self.calls.iter().filter(|call| call.name == name).count()
    }

    /// The writes, as `service:Operation`.
    pub fn written(&self) -> Vec<&'static str> {
        self.writes
            .iter()
            .map(|(_, action)| action.call())
            .collect()
    }
}

#[derive(Clone)]
pub(crate) struct State {
    pub now: Millis,
    pub rng: fastrand::Rng,
    pub timers: BTreeMap<Millis, Vec<Waker>>,
    pub weather: Weather,
    pub aws: Account,
    /// The account as it was until each recent change.
    past: VecDeque<(Millis, Account)>,
    pub buckets: Buckets,
    pub table: Table,
    pub queues: Queues,
    /// Every message so far, lost ones included. Any could be among the dead letters.
    pub sent: Vec<(Function, Rc<str>)>,
    /// The newest for each object, by UID.
    pub results: BTreeMap<(Kind, String), Report>,
    pub listing_wanted_at: Option<Millis>,
    pub judge: Judge,
    pub usage: Usage,
    pub trace: Option<Vec<String>>,
    /// The results that the relay has yet to take, if there is one.
    pub inbox: Option<Vec<Report>>,
    /// How many AWS has carried out, ever.
    pub writes: usize,
    pub logs_own_calls: bool,
    pub drift_notices: Vec<String>,
}

impl State {
    pub fn new(seed: u64, aws: Account) -> Self {
        Self {
            now: START,
            rng: fastrand::Rng::with_seed(seed),
            timers: BTreeMap::new(),
            weather: Weather::default(),
            judge: Judge::new(aws.clone()),
            aws,
            past: VecDeque::new(),
            buckets: Buckets::default(),
            table: Table::default(),
            queues: Queues::default(),
            sent: Vec::new(),
            results: BTreeMap::new(),
            listing_wanted_at: None,
            usage: Usage::default(),
            trace: Some(Vec::new()),
            inbox: None,
            writes: 0,
            logs_own_calls: false,
            drift_notices: Vec::new(),
        }
    }

    pub fn trace(&mut self, text: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:9.3} {text}", (self.now - START) as f64 / 1000.0));
        }
    }

    /// The account as a read may show it now.
    pub fn view(&mut self) -> &Account {
        let then = self.now - self.rng.u64(0..=self.weather.lag);
        self.past
            .iter()
            .find(|(until, _)| *until > then)
            .map_or(&self.aws, |(_, account)| account)
    }

    /// The account, for a change that reads will be slow to show.
    pub fn change(&mut self) -> &mut Account {
        self.past.push_back((self.now, self.aws.clone()));
        self.past
            .retain(|(until, _)| until + self.weather.lag > self.now);
        self.aws.now = self.now;
        &mut self.aws
    }

    pub fn write(&mut self, function: Function, action: &Action) -> Reply<Created> {
        if let Err(broken) = self.judge.review_attempt(action, &self.aws) {
            self.break_promise(broken);
        }
        // A new security group may be unknown to other calls for a moment.
        let unknown =
            |code: &str| ["InvalidGroup.NotFound", "InvalidSecurityGroup"].contains(&code);
        let is_lagging = self
            .past
            .back()
            .is_some_and(|(until, _)| until + self.weather.lag > self.now);
        let stale = is_lagging.then(|| self.view().clone().write(action));
        let before = self.aws.clone();
        let reply = match stale {
            Some(Err(fault)) if unknown(&fault.code) => Err(fault),
            _ => self.change().write(action),
        };
        match &reply {
            Ok(_) => {
                self.trace(format_args!("  {function}: {action}"));
                self.usage.writes.push((self.now, action.clone()));
                self.writes += 1;
                if self.logs_own_calls {
                    self.log_call(OWN_ROLE, action);
                }
                if let Err(broken) = self.judge.review(action, &before, &self.aws) {
                    self.break_promise(broken);
                }
            }
            Err(fault) => self.trace(format_args!("  {function}: {action}: {}", fault.code)),
        }
        reply
    }

    /// Histories take elbow's word for who is an heir, and then hold it to that. Stories say who should be.
    pub fn note_heir(&mut self, fact: &Item) {
        if fact.body.contains("predecessor") {
            let body: serde_json::Value = serde_json::from_str(&fact.body).unwrap();
            let predecessor = body["object"]["predecessor"].as_str().unwrap();
            Rc::make_mut(&mut self.aws.heirs).insert(fact.key.clone(), predecessor.into());
        } else if self.aws.heirs.contains_key(&fact.key) {
            Rc::make_mut(&mut self.aws.heirs).remove(&fact.key);
        }
    }

    pub fn break_promise(&mut self, text: String) {
        self.trace(format_args!("BROKEN: {text}"));
        self.judge.broken.get_or_insert(text);
    }

    /// Now, as an event states it.
    pub fn timestamp(&self) -> jiff::Timestamp {
        jiff::Timestamp::from_second((self.now / SECOND).try_into().unwrap()).unwrap()
    }

    /// Delivers an earlier message again, as `elbow redrive` does.
    pub fn resend(&mut self, function: Function, body: &str) {
        let mut event: serde_json::Value = serde_json::from_str(body).unwrap();
        self.trace(format_args!(
            "redrive {} of {} to {function}",
            event["detail-type"], event["time"]
        ));
        if self.table.sabotage == Some(Sabotage::EventTime) && event["source"] != "elbow.admin" {
            event["time"] = self.timestamp().to_string().into();
        }
        self.queues.send(
            function,
            Message {
                body: event.to_string().into(),
                receives: 0,
            },
            self.now,
        );
    }

    /// EventBridge, with the template's rules.
    pub fn publish(&mut self, topic: Topic, detail: &str) {
        // AWS charges nothing for its own events, or for those of a schedule.
        self.usage.events += usize::from(!topic.0.starts_with("aws.") && topic != WATCH_REQUESTED);
        self.usage.relay_events += usize::from(topic.0 == "elbow.relay");
        self.usage.largest_event = self.usage.largest_event.max(detail.len());
        if topic == RECONCILE_RESULT {
            let report: Report = serde_json::from_str(detail).unwrap();
            if matches!(
                report.kind,
                Kind::Service
                    | Kind::Binding
                    | Kind::ApiLoadBalancer
                    | Kind::Ingress
                    | Kind::Pods
                    | Kind::Drift
            ) {
                let Report {
                    kind,
                    name,
                    outcome,
                    resource_version,
                    messages,
                    ..
                } = &report;
                self.trace(format_args!(
                    "  {kind:?} {name} at {resource_version} is {outcome:?} {messages:?}"
                ));
            }
            if let Some(inbox) = &mut self.inbox
                && self.rng.f64() >= self.weather.dropped / 2.0
            {
                inbox.push(report.clone());
            }
            if report.kind == Kind::Drift {
                let notices = report
                    .messages
                    .iter()
                    .map(|message| format!("{}: {message}", report.name));
                self.drift_notices.extend(notices);
            }
            self.judge.hear(&report);
            self.usage.results += 1;
            self.listing_wanted_at = self.listing_wanted_at.max(report.listing_wanted_at);
            // A result that stalls on its way can arrive after a newer one, and the relay drops it.
            let key = (report.kind, report.uid.to_string());
            let order = |report: &Report| (version_of(report), report.time);
            if self
                .results
                .get(&key)
                .is_none_or(|kept| order(&report) > order(kept))
            {
                self.results.insert(key, report);
            }
            return;
        }
        let (time, (source, kind)) = (self.timestamp(), topic);
        let body = format!(
            r#"{{"source":"{source}","detail-type":"{kind}","time":"{time}","detail":{detail}}}"#
        );
        let message = Message {
            body: body.as_str().into(),
            receives: 0,
        };
        for &function in Event::parse(&body, self.now).unwrap().functions() {
            self.sent.push((function, message.body.clone()));
            // Nothing sends a person's event again, and EventBridge loses none that it accepted.
            let copies = match self.rng.f64() {
                chance if chance < self.weather.dropped && source != "elbow.admin" => 0,
                _ => 1 + usize::from(self.rng.f64() < self.weather.duplicated),
            };
            if copies == 0 {
                self.trace(format_args!("  {kind} for {function} is dropped"));
            }
            for _ in 0..copies {
                let longest = if self.rng.f64() < self.weather.delayed {
                    40 * SECOND
                } else {
                    40
                };
                let visible_at = self.now + self.rng.u64(10..=longest);
                self.queues.send(function, message.clone(), visible_at);
            }
        }
    }
}
