//! Snapshots: the only way that elbow learns of a deletion that it was not told about.

use std::collections::{BTreeMap, BTreeSet};

use elbow_core::Millis;
use elbow_core::event::{Fact, Function, Listed, Nudge, RECONCILE_REQUESTED, Snapshot, Version};
use elbow_core::message::Message;
use elbow_core::node::Node;
use elbow_core::report::{Kind, Outcome, Report};
use elbow_core::service::{Claim, Service};
use elbow_core::targets::Removals;
use futures::future::try_join_all;
use futures::try_join;

use crate::store::{Hold, Recorded, Stored};
use crate::sweep::service_nudges;
use crate::world::World;
use crate::{DAY, Engine, Error, MINUTE};

/// Long enough for every function to act on an approval, and too short to cover the next accident.
const APPROVAL: Millis = 5 * MINUTE;

fn partition(epoch: Millis) -> String {
    format!("snapshot/{epoch}")
}

/// The facts of one kind, against what a snapshot lists of it.
struct Comparison<T> {
    /// How many listed objects have not been recorded yet.
    awaited: usize,
    /// Live facts from before the snapshot that it lacks.
    missing: Vec<Fact<T>>,
    facts: Vec<Fact<T>>,
}

impl<T: Recorded> Comparison<T> {
    fn new<'a>(epoch: Millis, listed: impl Iterator<Item = &'a Listed>, facts: Vec<Fact<T>>) -> Self {
        let version = |listed: &Listed| Version {
            epoch,
            resource_version: listed.resource_version.parse().unwrap_or(0),
        };
        let listed: BTreeMap<_, _> = listed.map(|listed| (listed.uid.as_str(), version(listed))).collect();
        let recorded = facts
            .iter()
            .filter(|fact| listed.get(fact.object.key()).is_some_and(|&version| fact.version >= version));
        let missing = facts.iter().filter(|fact| {
            !fact.deleted && fact.version.epoch < epoch && !listed.contains_key(fact.object.key())
        });
        Self { awaited: listed.len() - recorded.count(), missing: missing.cloned().collect(), facts }
    }

    /// `matters` picks out the objects whose removal would remove something from AWS.
    fn mass_removal(&self, kind: &str, removals: Removals, matters: impl Fn(&T) -> bool) -> Option<String> {
        let count =
            |facts: &[Fact<T>]| facts.iter().filter(|fact| !fact.deleted && matters(&fact.object)).count();
        let (missing, total) = (count(&self.missing), count(&self.facts));
        removals.brakes(missing, total).then(|| format!("{missing} of {total} {kind}"))
    }
}

impl<W: World> Engine<'_, W> {
    pub(crate) async fn take_snapshot(&self, part: &Snapshot) -> Result<(), Error> {
        let (partition, key) = (partition(part.epoch), part.part.to_string());
        let store = self.update((&partition, &key), |_: Option<Stored<Snapshot>>| {
            Some((part.clone(), Some(self.now() + DAY)))
        });
        let heard = self.update_cluster(|cluster| {
            cluster.heard_at = Some(self.now());
            if cluster.horizon < Some(part.epoch) {
                cluster.incomplete_since.get_or_insert(self.now());
            }
        });
        try_join!(store, heard)?;
        self.conclude_snapshot(part.epoch).await
    }

    pub(crate) async fn approve(&self) -> Result<(), Error> {
        let cluster = self.update_cluster(|cluster| cluster.approved_until = self.now() + APPROVAL).await?;
        if let Some(hold) = cluster.hold {
            self.conclude_snapshot(hold.epoch).await?;
        }
        self.publish(RECONCILE_REQUESTED, &node_nudges()).await
    }

    /// Does nothing until every part is there. Whoever stores the last one sees them all.
    async fn conclude_snapshot(&self, epoch: Millis) -> Result<(), Error> {
        let parts: Vec<_> = self
            .load_all::<Snapshot>(&partition(epoch))
            .await?
            .into_iter()
            .map(|stored| stored.value)
            .collect();
        if parts.is_empty() || parts.iter().any(|part| part.parts as usize != parts.len()) {
            self.note(format!("the snapshot of epoch {epoch} has more parts to come"));
            return Ok(());
        }
        let report = |outcome| {
            Report::new(
                Kind::Snapshot,
                &"".into(),
                "snapshot",
                Version { epoch, resource_version: 0 },
                self.now(),
                outcome,
            )
        };
        let cluster = self.cluster().await?;
        if cluster.horizon.is_some_and(|horizon| horizon > epoch) {
            return self
                .report(vec![
                    report(Outcome::Ignored)
                        .with_messages(vec![Message::info("a later snapshot is complete")]),
                ])
                .await;
        }
        let (services, nodes) = self.compare(epoch, &parts).await?;

        let removals =
            if self.now() < cluster.approved_until { Removals::Approved } else { Removals::Braked };
        let is_ours = |service: &Service| {
            service.claim(self.settings.load_balancer_class.as_deref()) != Claim::Unwanted
        };
        let excessive: Vec<_> = [
            services.mass_removal("Services", removals, is_ours),
            nodes.mass_removal("Nodes", removals, |_| true),
        ]
        .into_iter()
        .flatten()
        .collect();
        if !excessive.is_empty() {
            let reason = format!(
                "a snapshot lacks {}, so nothing was removed; if they are really gone, run `elbow approve`",
                excessive.join(" and ")
            );
            tracing::warn!("{reason}");
            self.count("HeldRemovals", 1);
            let hold = Hold { epoch, reason: reason.clone() };
            self.update_cluster(|cluster| {
                if cluster.horizon.is_none_or(|horizon| horizon <= epoch)
                    && cluster.hold.as_ref().is_none_or(|other| other.epoch <= epoch)
                {
                    cluster.hold = Some(hold.clone());
                }
            })
            .await?;
            return self
                .report(vec![report(Outcome::Waiting).with_messages(vec![Message::warning("", reason)])])
                .await;
        }

        self.update_cluster(|cluster| {
            cluster.horizon = cluster.horizon.max(Some(epoch));
            cluster.incomplete_since = None;
            cluster.hold.take_if(|hold| hold.epoch <= epoch);
        })
        .await?;
        let version = Version { epoch, resource_version: 0 };
        try_join!(self.bury(&services.missing, version), self.bury(&nodes.missing, version))?;
        // An earlier attempt may have buried some, and stopped before it could say so.
        let buried = services
            .facts
            .iter()
            .filter(|fact| fact.deleted && fact.version == version)
            .chain(&services.missing);
        let uids: BTreeSet<_> = buried.map(|fact| fact.object.metadata.uid.clone()).collect();
        self.publish(RECONCILE_REQUESTED, &[service_nudges(uids, None), node_nudges().into()].concat())
            .await?;
        self.report(vec![report(Outcome::Ready)]).await
    }

    /// The objects travel through other queues, and are usually only a moment behind.
    async fn compare(
        &self,
        epoch: Millis,
        parts: &[Snapshot],
    ) -> Result<(Comparison<Service>, Comparison<Node>), Error> {
        let mut pauses = [150, 300, 600].into_iter();
        loop {
            let (services, nodes) = try_join!(self.facts(), self.facts())?;
            let services = Comparison::new(epoch, parts.iter().flat_map(|part| &part.services), services);
            let nodes = Comparison::new(epoch, parts.iter().flat_map(|part| &part.nodes), nodes);
            match (services.awaited + nodes.awaited, pauses.next()) {
                (0, _) => return Ok((services, nodes)),
                (_, Some(pause)) => self.world.sleep(pause).await,
                (awaited, None) => {
                    return Err(Error::NotYet {
                        reason: format!("{awaited} objects in the snapshot are not recorded yet"),
                        until: None,
                    });
                }
            }
        }
    }

    pub(crate) async fn bury<T: Recorded>(&self, facts: &[Fact<T>], version: Version) -> Result<(), Error> {
        let tombstones: Vec<_> =
            facts.iter().map(|fact| Fact { version, deleted: true, object: fact.object.clone() }).collect();
        try_join_all(tombstones.iter().map(|tombstone| self.record(tombstone))).await.map(drop)
    }
}

/// Fingerprints make these free unless something has changed.
fn node_nudges() -> [Nudge; 2] {
    [Function::InstanceLaunched, Function::RouteNeeded].map(|function| Nudge {
        function,
        services: Vec::new(),
        since: None,
    })
}
