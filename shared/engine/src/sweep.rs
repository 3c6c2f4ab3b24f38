//! The scheduled sweep. It writes nothing to EC2 or ELB itself: it asks the other functions to look
//! again, in pieces that fit an invocation, and takes stock for the alarms.

use std::collections::BTreeSet;

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::event::{Fact, Function, RECONCILE_REQUESTED, ReconcileRequest};
use elbow_core::input::kops::Manifest;
use elbow_core::input::service::Service;
use elbow_core::model::owner::Owner;
use elbow_core::plan::orphans::{self, Orphan};
use futures::try_join;

use crate::balancers::{Cleanup, Key, States};
use crate::store::{BALANCERS, IfDamaged, SERVICES, Slot, Stored};
use crate::world::World;
use crate::{DAY, Engine, Error, MINUTE, SECOND};

/// The Services in one nudge share their reads. ELB describes the tags of this many in one call.
const SERVICES_PER_NUDGE: usize = 20;
/// Deleting a security group can honestly take ten minutes.
const STUCK_AFTER: Millis = 15 * MINUTE;
/// Longer than a dead letter is kept, so that no redriven event can bring a Service back.
const TOMBSTONE_LIFE: Millis = 15 * DAY;

pub(crate) fn service_nudges(
    uids: impl IntoIterator<Item = Uid>,
    since: Option<Millis>,
) -> Vec<ReconcileRequest> {
    let uids: Vec<_> = uids.into_iter().collect();
    uids.chunks(SERVICES_PER_NUDGE)
        .map(|uids| ReconcileRequest { function: Function::ServiceChanged, services: uids.to_vec(), since })
        .collect()
}

impl<W: World> Engine<'_, W> {
    pub(crate) async fn sweep(&self) -> Result<(), Error> {
        let (services, api, states) = try_join!(
            self.load_all::<Fact<Service>>(SERVICES),
            self.facts::<Manifest>(),
            self.balancer_states()
        )?;
        let finished =
            |key: &Key| states.get(key).is_some_and(|slot| slot.state.cleanup == Some(Cleanup::Verified));
        // A Service that has come back is no longer finished, even if its event was lost.
        let is_over =
            |fact: &Fact<Service>| fact.deleted && finished(&Key::Service(fact.object.metadata.uid.clone()));
        let (over, open): (Vec<_>, Vec<_>) = services.items.iter().partition(|stored| is_over(&stored.value));
        let since = Some(self.now());
        let mut nudges =
            service_nudges(open.iter().map(|stored| stored.value.object.metadata.uid.clone()), since);
        let others = [
            (Function::RouteNeeded, !self.settings.pod_cidrs.is_empty()),
            (Function::ApiLoadBalancer, api.iter().any(|fact| !fact.deleted || !finished(&Key::Api))),
        ];
        nudges.extend(others.into_iter().filter(|&(_, due)| due).map(|(function, _)| ReconcileRequest {
            function,
            services: Vec::new(),
            since,
        }));
        self.publish(RECONCILE_REQUESTED, &nudges).await?;
        self.note(format!("asked for a look at {} Services", open.len()));

        // From here on a failure must not bring the message back, or every Service would be read
        // again. The next sweep makes up for it.
        let mut chores = vec![self.take_stock(&states).await];
        for tombstone in over.into_iter().filter(|stored| stored.expires.is_none()) {
            chores.push(self.expire(tombstone).await);
        }
        for error in chores.into_iter().filter_map(Result::err) {
            tracing::warn!(%error, "left to the next sweep");
        }
        Ok(())
    }

    async fn expire(&self, tombstone: &Stored<Fact<Service>>) -> Result<(), Error> {
        let expires = Some(self.now() + TOMBSTONE_LIFE);
        let key = Key::Service(tombstone.key.as_str().into()).to_string();
        let idle = |stored: Option<Stored<Slot<crate::balancers::State>>>| {
            let slot = stored?.value;
            (slot.leased_until.is_none() && slot.state.cleanup == Some(Cleanup::Verified))
                .then_some((slot, expires))
        };
        self.update((BALANCERS, &key), IfDamaged::Skip, idle).await?;
        self.swap_item((SERVICES, &tombstone.key), Some(&tombstone.revision), &tombstone.value, expires)
            .await
            .map(drop)
    }

    async fn take_stock(&self, states: &States) -> Result<(), Error> {
        let swept = self.update_cluster(|cluster| _ = cluster.first_swept_at.get_or_insert(self.now()));
        let (cluster, routes) = try_join!(swept, self.routes_summary())?;
        let routes = routes.unwrap_or_default();
        let failing = states
            .slots
            .iter()
            .map(|(key, slot)| (key.to_string(), slot.state.failing_since))
            .chain([("routes".into(), routes.failing_since), ("snapshot".into(), cluster.incomplete_since)]);
        let mut stuck: BTreeSet<_> = failing
            .filter(|(_, since)| since.is_some_and(|since| self.now() > since + STUCK_AFTER))
            .map(|(key, _)| key)
            .collect();
        let asked_at = self.now();
        for trouble in self.troubles(&cluster).await? {
            if trouble.wants_listing {
                self.listing_wanted_at.set(Some(asked_at));
            }
            stuck.insert(trouble.key);
        }
        for key in &stuck {
            tracing::warn!(key, "stuck; `elbow status` has the reason");
        }
        let held = states.slots.values().filter(|slot| slot.state.held).count()
            + usize::from(routes.held)
            + usize::from(cluster.hold.is_some());
        self.count("StuckKeys", stuck.len() as u64);
        self.count("HeldRemovals", held as u64);
        if let Some(heard_at) = cluster.heard_at.or(cluster.first_swept_at) {
            self.count("RelaySilenceSeconds", self.now().saturating_sub(heard_at) / SECOND);
        }
        // Until the list of Services is whole, anything could be an orphan.
        if cluster.horizon.is_some() {
            let orphans = self.orphans().await?;
            self.count("Orphans", orphans.len() as u64);
            for Orphan { kind, name, .. } in orphans {
                self.note(format!("orphan: {kind} {name}"));
            }
        }
        Ok(())
    }

    /// What was made for this cluster's Services, and belongs to none that elbow knows.
    pub async fn orphans(&self) -> Result<Vec<Orphan>, Error> {
        // AWS first: whatever it shows was recorded before it was made.
        let (listing, groups) = try_join!(self.listing(), self.groups())?;
        let (facts, states, cluster) =
            try_join!(self.load_all::<Fact<Service>>(SERVICES), self.balancer_states(), self.cluster())?;
        let is_done = |uid: &Uid| {
            states
                .get(&Key::Service(uid.clone()))
                .is_some_and(|slot| slot.state.cleanup == Some(Cleanup::Verified))
        };
        let recorded = facts.items.iter().map(|stored| stored.key.as_str());
        let unreadable = facts.unreadable.iter().map(|item| item.key.as_str());
        let uids = recorded.chain(unreadable).map(Uid::from).chain(cluster.absent.services);
        let name = |uid| {
            let owner = Owner::Service { namespace: String::new(), name: String::new(), uid };
            owner.balancer_name(&self.settings.cluster)
        };
        let mut known: BTreeSet<_> = uids.filter(|uid| !is_done(uid)).map(name).collect();
        for state in states
            .slots
            .into_values()
            .map(|slot| slot.state)
            .filter(|state| state.cleanup != Some(Cleanup::Verified))
        {
            known.extend(state.memory.target_groups.into_iter().chain(state.memory.security_groups));
        }

        // Tags are read only of what could be an orphan.
        let suspect = |name: &String, vpc: &String| *vpc == self.settings.vpc && !known.contains(name);
        let (classic, other_classic) =
            listing.classic.into_iter().partition::<Vec<_>, _>(|found| suspect(&found.name, &found.vpc));
        let (network, other_network) =
            listing.network.into_iter().partition::<Vec<_>, _>(|found| suspect(&found.name, &found.vpc));
        let target_groups =
            listing.target_groups.into_iter().filter(|group| suspect(&group.name, &group.vpc)).collect();
        let mut all = [ObservedBalancers { classic, network, target_groups }];
        self.fill_tags(&mut all).await?;
        let [mut all] = all;
        all.classic.extend(other_classic);
        all.network.extend(other_network);
        Ok(orphans::find(self.settings, &all, &groups, &known))
    }
}
