//! The world as one invocation sees it: each call takes time, and may meet a mishap.

mod cloud;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::task::Poll;

use elbow_core::base::Millis;
use elbow_core::base::tags::Tags;
use elbow_core::cloud::action::Resource;
use elbow_core::event::{Function, Topic};
use elbow_engine::world::{ApiError, Bus, Clock, Item, Page, Reply, Table, Token};

use crate::aws::{Account, fault};
use crate::state::State;
use crate::{Call, Mishap, SECOND, Sabotage};

/// The SDK's, as elbow configures it.
const CALL_TIMEOUT: Millis = 10 * SECOND;

pub(crate) struct Worker {
    state: Rc<RefCell<State>>,
    function: Function,
    pub crashed: Cell<bool>,
    recording: Cell<bool>,
}

impl Worker {
    pub fn new(state: Rc<RefCell<State>>, function: Function) -> Self {
        Self {
            state,
            function,
            crashed: false.into(),
            recording: true.into(),
        }
    }

    async fn call<T>(
        &self,
        name: &'static str,
        act: impl FnOnce(&mut State) -> Reply<T>,
    ) -> Reply<T> {
        let (mishap, latency, refusal) = {
            let state = &mut *self.state.borrow_mut();
            let call = Call {
                time: state.now,
                function: self.function,
                name,
            };
            let latency = state.rng.u64(state.weather.latency.clone())
                / if call.is_network() { 1 } else { 10 };
            let mut mishap = state.weather.next_mishap(&mut state.rng);
            if let Some(mishap) = mishap {
                state.usage.mishaps += 1;
                state.trace(format_args!("  {}: {mishap:?} at {name}", self.function));
            }
            if state.weather.rate_limits && !state.buckets.admit(name, state.now) {
                state.usage.throttles += 1;
                mishap = Some(Mishap::Throttle);
            }
            state.usage.calls.push(call);
            (mishap, latency, state.weather.refusals.get(name).copied())
        };
        self.sleep(if mishap == Some(Mishap::Stall) {
            CALL_TIMEOUT - SECOND
        } else {
            latency / 2
        })
        .await;
        self.crash_if(mishap == Some(Mishap::CrashBefore)).await;
        let uncertain = |code| ApiError {
            uncertain: true,
            ..fault(code)
        };
        let reply = match (mishap, refusal) {
            (Some(Mishap::Throttle), _) if name.starts_with("ec2:") => {
                Err(fault("RequestLimitExceeded"))
            }
            (Some(Mishap::Throttle), _) => Err(fault("Throttling")),
            (Some(Mishap::ServerError), _) => Err(uncertain("InternalFailure")),
            (_, Some(code)) => Err(fault(code)),
            _ => act(&mut self.state.borrow_mut()),
        };
        self.crash_if(mishap == Some(Mishap::CrashAfter)).await;
        if mishap == Some(Mishap::LostReply) {
            let silent = self.state.borrow_mut().rng.bool(); // Otherwise the connection breaks.
            self.sleep(if silent {
                CALL_TIMEOUT - latency / 2
            } else {
                latency / 2
            })
            .await;
            return Err(uncertain("Timeout"));
        }
        self.sleep(latency / 2).await;
        reply
    }

    fn suffers(&self, sabotage: Sabotage) -> bool {
        self.state.borrow().table.sabotage == Some(sabotage)
    }

    /// Never returns in an invocation that has crashed.
    async fn crash_if(&self, crashes: bool) {
        self.crashed.set(self.crashed.get() || crashes);
        if self.crashed.get() {
            pending().await
        }
    }

    async fn read<T>(
        &self,
        name: &'static str,
        read: impl FnOnce(&Account) -> Reply<T>,
    ) -> Reply<T> {
        self.call(name, |state| read(state.view())).await
    }

    /// One page of what `list` gives with its keys, in any order, and as `show` leaves it.
    async fn page<T>(
        &self,
        name: &'static str,
        after: Token,
        list: impl FnOnce(&Account) -> Reply<Vec<(String, Rc<T>)>>,
        show: impl Fn(&T) -> T,
    ) -> Page<T> {
        self.page_of(usize::MAX, name, after, list, show).await
    }

    async fn page_of<T>(
        &self,
        asked: usize,
        name: &'static str,
        after: Token,
        list: impl FnOnce(&Account) -> Reply<Vec<(String, Rc<T>)>>,
        show: impl Fn(&T) -> T,
    ) -> Page<T> {
        self.call(name, |state| {
            let (after, most) = (after.unwrap_or("!".into()), state.weather.page);
            let mut rest = list(state.view())?;
            rest.retain(|(key, _)| *key > after);
            rest.sort_by(|a, b| a.0.cmp(&b.0));
            let size = if most < 100 {
                state.rng.usize(0..=most)
            } else {
                most.min(asked)
            };
            let more = rest.len() > size;
            rest.truncate(size);
            let next = more.then(|| rest.last().map_or(after, |(key, _)| key.clone()));
            state.rng.shuffle(&mut rest);
            Ok((rest.iter().map(|(_, item)| show(item)).collect(), next))
        })
        .await
    }

    async fn tags<K: Clone + Ord>(
        &self,
        name: &'static str,
        keys: &[K],
        resource: fn(K) -> Resource,
    ) -> Reply<BTreeMap<K, Tags>> {
        let is_trusting = self.suffers(Sabotage::Consent);
        self.read(name, |aws| {
            if !(1..=20).contains(&keys.len()) {
                return Err(fault("ValidationError"));
            }
            let mut aws = aws.clone();
            for name in Vec::from_iter(
                aws.lent_groups()
                    .filter(|_| is_trusting)
                    .map(|group| group.name.clone()),
            ) {
                aws.consent(&name, Some("default"));
            }
            keys.iter()
                .map(|key| Ok((key.clone(), aws.tags(&resource(key.clone()))?.clone())))
                .collect()
        })
        .await
    }
}

impl Table for Worker {
    async fn get(&self, partition: &str, key: &str) -> Reply<Option<Item>> {
        self.recording
            .set(self.recording.get() && partition != "turn");
        let get = |state: &mut State| {
            Ok(state
                .table
                .get(partition, key, self.recording.get(), &mut state.usage))
        };
        self.call("dynamodb:GetItem", get).await
    }

    async fn query(&self, partition: &str, token: Token) -> Page<Item> {
        let hides_namesakes = partition == "service"
            && self.function == Function::ServiceChanged
            && self.suffers(Sabotage::Namesakes);
        let hides_neighbours = partition == "binding"
            && self.function != Function::Sweep
            && self.suffers(Sabotage::Neighbours);
        if hides_namesakes || hides_neighbours {
            return Ok((Vec::new(), None));
        }
        let query = |state: &mut State| {
            let most = if state.weather.page < 100 {
                state.weather.page
            } else {
                usize::MAX
            };
            state.table.query(partition, token, most, &mut state.usage)
        };
        self.call("dynamodb:Query", query).await
    }

    async fn put(&self, item: &Item, expected: Option<&str>) -> Reply<bool> {
        self.call("dynamodb:PutItem", |state| {
            let is_written = state.table.put(item, expected, &mut state.usage)?;
            if is_written && item.partition == "service" {
                state.note_heir(item);
            }
            Ok(is_written)
        })
        .await
    }

    async fn delete(&self, partition: &str, key: &str, revision: &str) -> Reply<bool> {
        let delete = |state: &mut State| Ok(state.table.delete(partition, key, revision));
        self.call("dynamodb:DeleteItem", delete).await
    }
}

impl Bus for Worker {
    async fn publish(&self, topic: Topic, details: &[String]) -> Reply<()> {
        let publish = |state: &mut State| {
            if !(1..=10).contains(&details.len()) || details.concat().len() > 256_000 {
                return Err(fault("ValidationException"));
            }
            details
                .iter()
                .for_each(|detail| state.publish(topic, detail));
            Ok(())
        };
        self.call("events:PutEvents", publish).await
    }
}

impl Clock for Worker {
    fn now(&self) -> Millis {
        self.state.borrow().now
    }

    async fn sleep(&self, span: Millis) {
        let (until, mut armed) = (self.now() + span.max(1), false);
        poll_fn(|context| {
            let mut state = self.state.borrow_mut();
            if state.now >= until {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut armed, true) {
                state
                    .timers
                    .entry(until)
                    .or_default()
                    .push(context.waker().clone());
            }
            Poll::Pending
        })
        .await
    }

    fn random(&self) -> u64 {
        self.state.borrow_mut().rng.u64(..)
    }
}
