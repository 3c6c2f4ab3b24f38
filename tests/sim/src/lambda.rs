//! Lambda: runs invocations side by side, and moves the clock when all of them wait.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use elbow_core::base::Millis;

use elbow_core::event::Function;
use elbow_engine::{Cache, Delivery, Disposition, Engine, InvocationSummary};
use futures::future::LocalBoxFuture;

use crate::SECOND;
use crate::deployment::Deployment;
use crate::queues::Receipt;
use crate::state::State;
use crate::trail::OWN_ROLE;
use crate::worker::Worker;

const TIMEOUT: Millis = 90 * SECOND;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Invocation {
    function: Function,
    started: Millis,
    receipts: Vec<Receipt>,
    worker: Rc<Worker>,
    woken: Arc<Woken>,
    future: LocalBoxFuture<'static, (Vec<Disposition>, InvocationSummary)>,
}

pub(crate) struct Lambda {
    pub state: Rc<RefCell<State>>,
    pub deployment: Deployment,
    /// How many invocations of one function run at once.
    pub concurrency: usize,
    running: Vec<Invocation>,
    /// Of each function's processes. One that no invocation holds is idle.
    caches: BTreeMap<Function, Vec<Rc<Cache>>>,
}

/// A copy is a parallel universe, so only one in which nothing is running can be made.
impl Clone for Lambda {
    fn clone(&self) -> Self {
        assert!(self.running.is_empty());
        Self {
            concurrency: self.concurrency,
            ..Self::new(self.state.borrow().clone(), self.deployment.clone())
        }
    }
}

impl Lambda {
    pub fn new(state: State, deployment: Deployment) -> Self {
        Self {
            state: Rc::new(state.into()),
            deployment,
            concurrency: 2,
            running: Vec::new(),
            caches: BTreeMap::new(),
        }
    }

    /// Runs until the time `limit`, or until there is nothing left to do. Says whether that is so.
    pub fn run(&mut self, limit: Millis) -> bool {
        loop {
            Function::ALL
                .into_iter()
                .for_each(|function| while self.has_room(function) && self.start(function) {});
            while self
                .running
                .iter()
                .any(|invocation| invocation.woken.0.load(Relaxed))
            {
                self.running
                    .retain_mut(|invocation| invocation.advance(&self.state));
            }
            self.running
                .retain_mut(|invocation| invocation.advance(&self.state));

            let mut state = self.state.borrow_mut();
            let idle = Function::ALL
                .into_iter()
                .filter(|&function| self.has_room(function));
            let deadlines = self
                .running
                .iter()
                .map(|invocation| invocation.started + TIMEOUT);
            let Some(next) = idle
                .filter_map(|function| state.queues.next_visible(function))
                .chain(deadlines)
                .min()
            else {
                state.timers.clear();
                return true;
            };
            let next = state
                .timers
                .keys()
                .next()
                .map_or(next, |&timer| timer.min(next))
                .max(state.now);
            if next > limit {
                return false;
            }
            state.now = next;
            state
                .timers
                .remove(&next)
                .into_iter()
                .flatten()
                .for_each(Waker::wake);
        }
    }

    fn has_room(&self, function: Function) -> bool {
        self.running
            .iter()
            .filter(|invocation| invocation.function == function)
            .count()
            < self.concurrency
    }

    fn start(&mut self, function: Function) -> bool {
        let mut state = self.state.borrow_mut();
        let started = state.now;
        let (receipts, messages): (Vec<_>, Vec<_>) =
            state.queues.receive(function, started).into_iter().unzip();
        let Some(most) = messages.iter().map(|message| message.receives).max() else {
            return false;
        };
        state.usage.invocations += 1;
        state.usage.deliveries += messages.len();
        state.usage.most_receives = state.usage.most_receives.max(most);
        let worker = Rc::new(Worker::new(self.state.clone(), function));
        let (world, settings) = (worker.clone(), self.deployment.of(function));
        let caches = self.caches.entry(function).or_default();
        let idle = caches.iter().find(|&cache| Rc::strong_count(cache) == 1);
        let cache = idle
            .cloned()
            .unwrap_or_else(|| caches.push_mut(Rc::default()).clone());
        let future = Box::pin(async move {
            let deliveries: Vec<_> = messages
                .iter()
                .map(|message| Delivery {
                    body: &message.body,
                    receives: message.receives,
                })
                .collect();
            let roles = [OWN_ROLE.into()];
            let engine = Engine::new(&*world, &settings, started + TIMEOUT)
                .with_cache(&cache)
                .with_own_roles(&roles);
            (
                engine.handle(function, &deliveries).await,
                engine.into_summary(),
            )
        });
        self.running.push(Invocation {
            function,
            started,
            receipts,
            worker,
            woken: Woken(true.into()).into(),
            future,
        });
        true
    }
}

impl Invocation {
    /// Says whether it is still running.
    fn advance(&mut self, state: &RefCell<State>) -> bool {
        let waker = Waker::from(self.woken.clone());
        let woken = self.woken.0.swap(false, Relaxed);
        let poll = if woken {
            self.future.as_mut().poll(&mut Context::from_waker(&waker))
        } else {
            Poll::Pending
        };
        let mut state = state.borrow_mut();
        let (now, function) = (state.now, self.function);
        match poll {
            Poll::Pending if !self.worker.crashed.get() && now < self.started + TIMEOUT => {
                return true;
            }
            Poll::Pending => state.trace(format_args!("  {function} is killed")),
            Poll::Ready((dispositions, account)) => {
                for (metric, amount) in account.metrics {
                    *state.usage.metrics.entry(metric).or_default() += amount;
                }
                for (&receipt, disposition) in self.receipts.iter().zip(dispositions) {
                    let message = state.queues.take(function, receipt);
                    let after = match disposition {
                        Disposition::Done => continue,
                        Disposition::Deferred(retry) => {
                            state.trace(format_args!("  {function} waits: {}", retry.reason));
                            retry.after.next_multiple_of(SECOND)
                        }
                        Disposition::Malformed(_) => 0,
                    };
                    state.queues.send(function, message, now + after);
                }
            }
        }
        state.usage.busy += now - self.started;
        state.usage.longest = state.usage.longest.max(now - self.started);
        false
    }
}
