//! elbow's one loop: record, lease, read facts, observe, plan, apply, report.
//!
//! It reaches the outside only through the traits in [`world`], so the very same code runs on the
//! AWS SDK and against a strict, deterministic model of AWS.

mod apply;
mod balancers;
mod calls;
mod draining;
mod error;
mod handler;
mod node_rules;
mod observe;
mod operator;
mod recent;
mod routes;
mod snapshots;
pub mod store;
mod sweep;
mod troubles;
pub mod world;

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::BTreeMap;

use elbow_core::base::Millis;
use elbow_core::base::ids::InstanceId;
use elbow_core::base::settings::Settings;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::event::report::Report;
use serde::Serialize;
use tokio::sync::Semaphore;

pub use self::balancers::{Key, Preview, Subject};
pub use self::error::{Error, Retry};
pub use self::handler::{Delivery, Disposition};
pub use self::operator::{BalancerStatus, Inventory, RoutesPreview, Status, Teardown};
pub use self::routes::RoutesSummary;
use self::world::World;

pub(crate) use elbow_core::base::{DAY, MINUTE, SECOND};

/// No EC2 or ELB call starts this close to the deadline. It is longer than such a call may take,
/// and leaves time to release leases and send results.
const WIND_DOWN: Millis = 15 * SECOND;
/// Calls in flight to EC2 and ELB, and to DynamoDB.
const CONCURRENCY: usize = 16;

/// The loop, for the length of one invocation.
pub struct Engine<'a, W> {
    world: &'a W,
    settings: &'a Settings,
    started: Millis,
    deadline: Millis,
    /// When work stops.
    closing_time: Millis,
    cloud_gate: Semaphore,
    table_gate: Semaphore,
    account: RefCell<Account>,
    /// The state of each instance when EC2 was first asked, and when it had last started.
    sighting: OnceCell<BTreeMap<InstanceId, (InstanceState, Millis)>>,
    /// When the table was seen to lack what only a listing can give it. Results pass that on.
    listing_wanted_at: Cell<Option<Millis>>,
}

/// What an invocation did.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Account {
    /// One line for each write to EC2, ELB or Auto Scaling.
    pub actions: Vec<String>,
    pub results: Vec<Report>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub metrics: BTreeMap<&'static str, u64>,
}

impl<'a, W: World> Engine<'a, W> {
    /// The caller is sure to have stopped by `deadline`. Leases rely on that.
    pub fn new(world: &'a W, settings: &'a Settings, deadline: Millis) -> Self {
        Self {
            world,
            settings,
            started: world.now(),
            deadline,
            closing_time: deadline - WIND_DOWN.min(deadline.saturating_sub(world.now()) / 4),
            cloud_gate: Semaphore::new(CONCURRENCY),
            table_gate: Semaphore::new(CONCURRENCY),
            account: RefCell::default(),
            sighting: OnceCell::new(),
            listing_wanted_at: Cell::new(None),
        }
    }

    pub fn into_account(self) -> Account {
        self.account.into_inner()
    }

    fn now(&self) -> Millis {
        self.world.now()
    }

    fn count(&self, metric: &'static str, amount: u64) {
        *self.account.borrow_mut().metrics.entry(metric).or_default() += amount;
    }

    fn note(&self, text: String) {
        tracing::info!("{text}");
        self.account.borrow_mut().notes.push(text);
    }

    /// Between half of `span` and all of it, so that workers do not move in step.
    fn jitter(&self, span: Millis) -> Millis {
        span - self.world.random() % (span / 2 + 1)
    }

    /// How long AWS's reads are taken to lag its writes.
    fn settle_window(&self) -> Millis {
        self.settings.settle_seconds * SECOND
    }

    /// Waits until reads can be expected to show a write that was made at `wrote_at`.
    async fn settle(&self, wrote_at: Millis) {
        let window = self.settle_window();
        let wait = (wrote_at + window).saturating_sub(self.now()).min(window);
        if wait > 0 {
            self.world.sleep(wait).await;
        }
    }
}
