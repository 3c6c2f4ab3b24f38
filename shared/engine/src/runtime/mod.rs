//! What lasts for one invocation: its deadline, its limits on calls, and the record of what it did.

mod cache;
mod calls;
mod journal;
mod publish;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use elbow_core::base::message::printable;
use elbow_core::base::settings::Settings;
use elbow_core::base::{Millis, SECOND};
use elbow_core::event::report::Report;
use elbow_core::plan::scale::Scale;
use serde::Serialize;
use tokio::sync::Semaphore;

pub use self::cache::Cache;
pub(crate) use self::cache::NodeReading;
pub(crate) use self::calls::{RetryPolicy, all_pages};
pub(crate) use self::journal::{Named, Noted};
use crate::world::World;

/// No EC2 or ELB call starts this close to the deadline. It is longer than such a call may take,
/// and leaves time to release leases and send results.
const WIND_DOWN: Millis = 15 * SECOND;
/// Calls in flight to EC2 and ELB, and to DynamoDB.
const CONCURRENCY: usize = 16;

/// What an invocation did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct InvocationSummary {
    /// One line for each write to EC2, ELB or Auto Scaling.
    pub actions: Vec<String>,
    pub results: Vec<Report>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub metrics: BTreeMap<&'static str, u64>,
}

pub(crate) struct Runtime<'a, W> {
    pub world: &'a W,
    pub settings: &'a Settings,
    pub started: Millis,
    pub deadline: Millis,
    /// When work stops.
    pub closing_time: Millis,
    /// When the table was seen to lack what only a listing can give it. Results pass that on.
    pub listing_wanted_at: Cell<Option<Millis>>,
    /// The size of the cluster, once the table has been asked.
    pub scale: Cell<Option<Scale>>,
    /// The process's cache, or else one for this invocation alone.
    pub shared_cache: Option<&'a Cache>,
    /// IAM's ids for the roles of the stack's functions.
    pub own_roles: &'a [String],
    own_cache: Cache,
    journal: RefCell<Vec<Noted>>,
    cloud_gate: Semaphore,
    table_gate: Semaphore,
    summary: RefCell<InvocationSummary>,
}

impl<'a, W: World> Runtime<'a, W> {
    pub fn new(world: &'a W, settings: &'a Settings, deadline: Millis) -> Self {
        let started = world.now();
        Self {
            world,
            settings,
            started,
            deadline,
            closing_time: deadline - WIND_DOWN.min(deadline.saturating_sub(started) / 4),
            listing_wanted_at: Cell::new(None),
            scale: Cell::new(None),
            shared_cache: None,
            own_roles: &[],
            own_cache: Cache::default(),
            journal: RefCell::default(),
            cloud_gate: Semaphore::new(CONCURRENCY),
            table_gate: Semaphore::new(CONCURRENCY),
            summary: RefCell::default(),
        }
    }

    pub fn into_summary(self) -> InvocationSummary {
        self.summary.into_inner()
    }

    pub fn cache(&self) -> &Cache {
        self.shared_cache.unwrap_or(&self.own_cache)
    }

    pub fn now(&self) -> Millis {
        self.world.now()
    }

    pub fn count(&self, metric: &'static str, amount: u64) {
        *self.summary.borrow_mut().metrics.entry(metric).or_default() += amount;
    }

    /// For a figure that is a state, and that one invocation may come to more than once.
    pub fn gauge(&self, metric: &'static str, value: u64) {
        let metrics = &mut self.summary.borrow_mut().metrics;
        let highest = metrics.entry(metric).or_default();
        *highest = value.max(*highest);
    }

    pub fn note(&self, text: String) {
        let text = printable(&text);
        tracing::info!("{text}");
        self.summary.borrow_mut().notes.push(text);
    }

    pub fn note_write(&self, action: String) {
        self.count("Writes", 1);
        self.summary.borrow_mut().actions.push(action);
    }

    /// Between half of `span` and all of it, so that workers do not move in step.
    pub fn jitter(&self, span: Millis) -> Millis {
        span - self.world.random() % (span / 2 + 1)
    }

    /// Waits until reads can be expected to show a write that was made at `wrote_at`.
    pub async fn settle(&self, wrote_at: Millis) {
        let window = self.settings.settle_window();
        let wait = (wrote_at + window).saturating_sub(self.now()).min(window);
        if wait > 0 {
            self.world.sleep(wait).await;
        }
    }
}
