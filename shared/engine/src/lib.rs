//! elbow's one loop: record, lease, read facts, observe, plan, apply, report.
//!
//! It reads and writes, and leaves every decision to `elbow_core::plan`. It reaches the outside only
//! through the traits in [`world`], so the very same code runs on the AWS SDK and against a strict,
//! deterministic model of AWS.
//!
//! The modules are layers. Each uses only those above it in this list:
//!
//! | Layer | Holds |
//! |---|---|
//! | [`world`] | The traits for AWS, DynamoDB, EventBridge and the clock |
//! | `error` | Why work stops short |
//! | `runtime` | The deadline, retries, metrics and publishing |
//! | [`store`] | Every item in the table |
//! | `cloud` | Reading from AWS, and writing to it |
//! | `reconcile` | One function for each thing that elbow keeps right |
//! | `handler` | Events in, and what becomes of each message out |
//! | `operator` | What the command line asks: status, dry runs and teardown |

mod cloud;

mod error;
mod handler;
mod operator;
mod reconcile;
mod runtime;
pub mod store;
pub mod world;

use elbow_core::base::Millis;
use elbow_core::base::settings::Settings;
use elbow_core::event::report::Report;
use elbow_core::event::{Fact, Function};
use elbow_core::input::subject;
use elbow_core::model::history::{Entry, Receipt};
use elbow_core::plan::nodes::KnownNodes;
use elbow_core::plan::orphans::Orphan;

pub use self::error::{Error, Retry};
pub use self::handler::{Delivery, Disposition};
pub use self::operator::preview::{Inventory, Preview, RoutesPreview};
pub use self::operator::status::{BalancerStatus, Comparison, Status, is_called};
pub use self::operator::teardown::Teardown;
use self::reconcile::Context;
use self::runtime::Runtime;
pub use self::runtime::{Cache, InvocationSummary};
use self::world::World;

/// The loop, for the length of one invocation.
pub struct Engine<'a, W> {
    runtime: Runtime<'a, W>,
}

impl<'a, W: World> Engine<'a, W> {
    /// The caller is sure to have stopped by `deadline`. Leases rely on that.
    pub fn new(world: &'a W, settings: &'a Settings, deadline: Millis) -> Self {
        Self {
            runtime: Runtime::new(world, settings, deadline),
        }
    }

    /// Lets it reuse what earlier invocations with the same table have read.
    #[must_use]
    pub fn with_cache(mut self, cache: &'a Cache) -> Self {
        self.runtime.shared_cache = Some(cache);
        self
    }

    /// Tells it IAM's ids for the stack's roles, whose calls are its own.
    #[must_use]
    pub fn with_own_roles(mut self, ids: &'a [String]) -> Self {
        self.runtime.own_roles = ids;
        self
    }

    fn context(&self) -> Context<'_, W> {
        Context::new(&self.runtime)
    }

    /// Handles a batch of events. Returns one disposition for each delivery, in order.
    pub async fn handle(
        &self,
        function: Function,
        deliveries: &[Delivery<'_>],
    ) -> Vec<Disposition> {
        handler::handle(&self.context(), function, deliveries).await
    }

    /// What it has done.
    pub fn into_summary(self) -> InvocationSummary {
        self.runtime.into_summary()
    }

    /// Fails if the table belongs to another cluster or VPC than the settings name.
    pub async fn check_tenant(&self) -> Result<(), Error> {
        reconcile::tenant::check(&self.context()).await
    }

    /// The Nodes as they are recorded, and the instances that are draining.
    pub async fn known_nodes(&self) -> Result<KnownNodes, Error> {
        self.context().store.known_nodes().await
    }

    /// Every Service and manifest that is recorded, tombstones included.
    pub async fn subjects(&self) -> Result<Vec<Fact<subject::Subject>>, Error> {
        self.context().store.subjects().await
    }

    /// What the table says, without a call to EC2 or ELB.
    pub async fn status(&self) -> Result<Status, Error> {
        operator::status::status(&self.context()).await
    }

    /// Compares rows of [`Self::status`] with AWS, and brings their health up to date.
    pub async fn refresh(&self, rows: &mut [BalancerStatus]) -> Result<(), Error> {
        operator::inspect::refresh(&self.context(), rows).await
    }

    /// The latest entries of the history that are wanted, the oldest of them first.
    pub async fn history(
        &self,
        most: usize,
        is_wanted: impl Fn(&Entry) -> bool,
    ) -> Result<Vec<Entry>, Error> {
        operator::history::latest(&self.context(), most, is_wanted).await
    }

    /// What has been done so far for the `elbow sync` with this id.
    pub async fn receipts(&self, id: &str) -> Result<Vec<Receipt>, Error> {
        self.context().store.receipts(id).await
    }

    /// Why the message with this body was last deferred, if it kept coming back.
    pub async fn last_deferral(&self, body: &str) -> Result<Option<String>, Error> {
        self.context().store.last_deferral(body).await
    }

    /// The last result for the API server's load balancer.
    pub async fn api_result(&self) -> Result<Option<Report>, Error> {
        let cx = self.context();
        let slot = cx.store.balancer_slot(&subject::Key::Api).await?;
        Ok(slot.state.last_report())
    }

    /// What enforcing these facts would do, one after the other. It writes nothing, anywhere.
    pub async fn preview(
        &self,
        facts: &[Fact<subject::Subject>],
        nodes: &KnownNodes,
    ) -> Result<Vec<Preview>, Error> {
        operator::preview::balancers(&self.context(), facts, nodes).await
    }

    /// The same for these Nodes' routes.
    pub async fn preview_routes(&self, nodes: &KnownNodes) -> Result<RoutesPreview, Error> {
        operator::preview::routes(&self.context(), nodes).await
    }

    pub async fn inventory(&self) -> Result<Inventory, Error> {
        operator::preview::inventory(&self.context()).await
    }

    /// What was made for this cluster's Services, and belongs to none that elbow knows.
    pub async fn orphans(&self) -> Result<Vec<Orphan>, Error> {
        reconcile::orphans::find(&self.context()).await
    }

    /// Drops the items of one row of [`Self::status`], by its key. Nothing in AWS changes.
    pub async fn forget(&self, key: &str) -> Result<(), Error> {
        operator::forget::forget(&self.context(), key).await
    }

    pub async fn preview_teardown(&self) -> Result<Teardown, Error> {
        operator::teardown::preview(&self.context()).await
    }

    /// Makes one attempt at removing everything. An error that is not a rejection calls for another.
    pub async fn tear_down(&self) -> Result<(), Error> {
        operator::teardown::attempt(&self.context()).await
    }
}
