//! What elbow keeps in DynamoDB.
//!
//! Every write is a compare-and-swap of a whole item, so the rules about versions and leases are
//! plain code here, and not expressions that only DynamoDB can evaluate.
//!
//! | Partition | Key | Body |
//! |---|---|---|
//! | `service`, `node`, `binding` | UID | the latest fact, or a tombstone |
//! | `api` | `api` | the same, for the kops manifest |
//! | `balancer` | `service/UID`, `binding/UID`, `api` | the load balancer's state |
//! | `turn` | digest of that key | its lease, what its targets are known to match, and when it was last checked |
//! | `instance` | instance id | the last Nodes that named it |
//! | `shared` | `nodes` | until when someone may be writing a Node |
//! | `shared` | `node-rules`, `routes` | a lease, and that writer's state |
//! | `shared` | `cluster` | the last complete snapshot, and any held removal |
//! | `shared` | `tenant` | the cluster and VPC that the table belongs to |
//! | `shared` | `slots` | the load balancers that count towards `MaxLoadBalancers` |
//! | `shared` | `pulse` | when the relay, the watch and CloudTrail last gave a sign of life |
//! | `shared` | `kept` | hashes of the resources that elbow keeps |
//! | `drift` | a load balancer's key, `routes` | what others have lately done to it |
//! | `history/DAY` | time | what one invocation has done |
//! | `sync/ID` | time | the same, for one `elbow sync` |
//! | `members` | digest | a set of instances, shared by all load balancers that have it |
//! | `endpoints` | UID, `binding/UID` | the latest set of a Service's pods, or a binding's |
//! | `pods` | the same | a lease, and the state of those pod targets |
//! | `draining` | instance id | a Spot or scale-in notice |
//! | `snapshot/EPOCH` | part | one part of a snapshot |
//! | `letter` | digest | why the message with that body was last deferred |

mod balancer_lease;
mod balancers;

mod drift;
mod facts;
mod history;
mod instances;
mod lease;
mod letters;
mod members;
mod neighbours;
mod node_records;
pub(crate) mod node_rules;
mod notices;
pub(crate) mod pods;
mod pulse;
mod recent;
pub(crate) mod routes;
mod slots;
mod snapshots;
mod stacks;
mod tenant;

use elbow_core::base::{MINUTE, Millis, SECOND};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::sync::OnceCell;

pub(crate) use self::balancer_lease::BalancerLease;
pub(crate) use self::balancers::States;

pub(crate) use self::drift::KeptVersion;
pub(crate) use self::facts::{Entry, Recorded};
pub(crate) use self::lease::{Lease, Slot};
pub(crate) use self::node_records::NodeRecords;
pub(crate) use self::recent::Recent;
use crate::error::Error;
use crate::runtime::{Runtime, all_pages};
use crate::world::{Item, Token, World};

/// The format of every item's body. A release reads all formats up to its own, and no later one.
pub const FORMAT: u32 = 1;

pub(crate) const SERVICES: &str = "service";
pub(crate) const BINDINGS: &str = "binding";
pub(crate) const INGRESSES: &str = "ingress";
pub(crate) const NODES: &str = "node";
const BALANCERS: &str = "balancer";
const SHARED: &str = "shared";
pub(crate) const DRAINING: &str = "draining";

/// A fact is stamped before it is written. It is sure to be readable this much later.
pub(crate) const RECORDING: Millis = 2 * MINUTE;

/// A swap that loses this often is up against something other than an ordinary race.
const SWAP_ATTEMPTS: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Stored<T> {
    pub key: String,
    pub revision: String,
    pub expires: Option<Millis>,
    pub value: T,
}

/// An item that this release cannot read.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub key: String,
    revision: String,
    /// It claims this release's own format. If not, a later release wrote it, and it is sound.
    pub damaged: bool,
    pub error: Error,
}

/// All the items of one partition. Whoever acts on the readable ones must allow for the rest.
#[derive(Debug)]
pub(crate) struct Partition<T> {
    pub items: Vec<Stored<T>>,
    pub unreadable: Vec<Unreadable>,
}

impl<T> Partition<T> {
    /// Those that can be read.
    pub fn into_values(self) -> Vec<T> {
        self.items.into_iter().map(|stored| stored.value).collect()
    }
}

/// What a write does about a damaged item. One in an unknown format always fails it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum IfDamaged {
    Fail,
    /// Take it to be absent. That suits an item that is only a cache.
    Replace,
    /// Write nothing.
    Skip,
}

fn decode<T: DeserializeOwned>(item: Item) -> Result<Stored<T>, Box<Unreadable>> {
    let value = match item.format {
        FORMAT => serde_json::from_str(&item.body).map_err(|error| {
            format!(
                "it is damaged ({error}); restore it from the table's backup, or run `elbow \
                 forget`"
            )
        }),
        other => Err(format!(
            "it has format {other}, and this release knows format {FORMAT}; deploy the release \
             that wrote it"
        )),
    };
    match value {
        Ok(value) => Ok(Stored {
            key: item.key,
            revision: item.revision,
            expires: item.expires.map(|seconds| seconds.saturating_mul(SECOND)),
            value,
        }),
        Err(problem) => Err(Box::new(Unreadable {
            error: Error::Unreadable {
                item: format!("{}/{}", item.partition, item.key),
                problem,
            },
            key: item.key,
            revision: item.revision,
            damaged: item.format == FORMAT,
        })),
    }
}

/// The table.
pub(crate) struct Store<'a, W> {
    runtime: &'a Runtime<'a, W>,
    /// Set once this invocation has said that it writes Nodes.
    has_stamped: OnceCell<()>,
}

impl<'a, W: World> Store<'a, W> {
    pub fn new(runtime: &'a Runtime<'a, W>) -> Self {
        Self {
            runtime,
            has_stamped: OnceCell::new(),
        }
    }

    async fn get<T: DeserializeOwned>(
        &self,
        partition: &str,
        key: &str,
    ) -> Result<Option<Result<Stored<T>, Box<Unreadable>>>, Error> {
        let request = async || self.runtime.world.get(partition, key).await;
        let item = self.runtime.housekeep("read the table", request).await?;
        Ok(item.map(decode))
    }

    pub async fn load<T: DeserializeOwned>(
        &self,
        partition: &str,
        key: &str,
    ) -> Result<Option<Stored<T>>, Error> {
        self.get(partition, key)
            .await?
            .transpose()
            .map_err(|unreadable| unreadable.error)
    }

    /// Reads an item that can be built again, so that a damaged one is as good as none.
    pub async fn load_cached<T: DeserializeOwned>(
        &self,
        partition: &str,
        key: &str,
    ) -> Result<Option<T>, Error> {
        match self.get::<T>(partition, key).await? {
            None => Ok(None),
            Some(Ok(stored)) => Ok(Some(stored.value)),
            Some(Err(unreadable)) if unreadable.damaged => Ok(None),
            Some(Err(unreadable)) => Err(unreadable.error),
        }
    }

    /// Reads an item, with the revision that a write must expect. A damaged one has only that.
    async fn load_to_replace<T: DeserializeOwned>(
        &self,
        (partition, key): (&str, &str),
        if_damaged: IfDamaged,
    ) -> Result<(Option<String>, Option<Stored<T>>), Error> {
        match self.get::<T>(partition, key).await? {
            None => Ok((None, None)),
            Some(Ok(stored)) => Ok((Some(stored.revision.clone()), Some(stored))),
            Some(Err(unreadable)) if unreadable.damaged && if_damaged != IfDamaged::Fail => {
                Ok((Some(unreadable.revision), None))
            }
            Some(Err(unreadable)) => Err(unreadable.error),
        }
    }

    pub async fn load_all<T: DeserializeOwned>(
        &self,
        partition: &str,
    ) -> Result<Partition<T>, Error> {
        let decoded = all_pages(async |token: Token| {
            let request = async || self.runtime.world.query(partition, token.clone()).await;
            let (items, next) = self.runtime.housekeep("read the table", request).await?;
            Ok((items.into_iter().map(decode).collect(), next))
        });
        let mut all = Partition {
            items: Vec::new(),
            unreadable: Vec::new(),
        };
        for item in decoded.await? {
            match item {
                Ok(stored) => all.items.push(stored),
                Err(unreadable) => all.unreadable.push(*unreadable),
            }
        }
        Ok(all)
    }

    /// Returns the new revision, unless the stored item is not the `expected` one.
    pub async fn swap_item(
        &self,
        (partition, key): (&str, &str),
        expected: Option<&str>,
        value: &impl Serialize,
        expires: Option<Millis>,
    ) -> Result<Option<String>, Error> {
        let unreadable = |error: serde_json::Error| Error::Unreadable {
            item: format!("{partition}/{key}"),
            problem: error.to_string(),
        };
        let world = self.runtime.world;
        let item = Item {
            partition: partition.into(),
            key: key.into(),
            format: FORMAT,
            revision: format!("{:016x}{:016x}", world.random(), world.random()),
            expires: expires.map(|time| time / SECOND),
            body: serde_json::to_string(value).map_err(unreadable)?,
        };
        let put = async || world.put(&item, expected).await;
        let written = self.runtime.housekeep("write to the table", put).await?;
        Ok(written.then_some(item.revision))
    }

    /// Deletes an item, even a damaged one. One in an unknown format stays.
    pub async fn remove(&self, partition: &str, key: &str) -> Result<(), Error> {
        let found = self.load_to_replace::<IgnoredAny>((partition, key), IfDamaged::Replace);
        let (Some(revision), _) = found.await? else {
            return Ok(());
        };
        if partition == NODES {
            self.stamp_nodes().await?;
        }
        self.delete(partition, key, &revision).await
    }

    async fn delete(&self, partition: &str, key: &str, revision: &str) -> Result<(), Error> {
        let request = async || self.runtime.world.delete(partition, key, revision).await;
        let deleted = self.runtime.housekeep("delete from the table", request);
        let busy = || Error::Busy(format!("{partition}/{key}"));
        deleted.await?.then_some(()).ok_or_else(busy)
    }

    /// Changes an item that never expires, and returns what was written. One that is absent or
    /// damaged starts from its default.
    async fn modify<T: Default + Serialize + DeserializeOwned>(
        &self,
        item: (&str, &str),
        change: impl Fn(T) -> T,
    ) -> Result<T, Error> {
        let value = |stored: Option<Stored<T>>| stored.map_or_else(T::default, |found| found.value);
        let changed = |stored: Option<Stored<T>>| Some((change(value(stored)), None));
        Ok(value(self.update(item, IfDamaged::Replace, changed).await?))
    }

    /// Reads an item and writes what `change` makes of it, with its expiry, again if it changed
    /// meanwhile. Returns what was written; `change` can also decide to write nothing.
    pub async fn update<T: Serialize + DeserializeOwned>(
        &self,
        (partition, key): (&str, &str),
        if_damaged: IfDamaged,
        change: impl Fn(Option<Stored<T>>) -> Option<(T, Option<Millis>)>,
    ) -> Result<Option<Stored<T>>, Error> {
        for _ in 0..SWAP_ATTEMPTS {
            let (expected, stored) = self.load_to_replace((partition, key), if_damaged).await?;
            let is_damaged = expected.is_some() && stored.is_none();
            if is_damaged && if_damaged == IfDamaged::Skip {
                return Ok(None);
            }
            let Some((value, expires)) = change(stored) else {
                return Ok(None);
            };
            if let Some(revision) = self
                .swap_item((partition, key), expected.as_deref(), &value, expires)
                .await?
            {
                return Ok(Some(Stored {
                    key: key.into(),
                    revision,
                    expires,
                    value,
                }));
            }
        }
        Err(Error::Busy(format!("{partition}/{key}")))
    }
}
