//! Follows the pods of the Services that have them as targets, and opens their readiness gates.
//!
//! [`PodSets`] makes every decision. This task has watches of its own, which outlast the
//! leader's listings: a cluster has far too many pods to list every few minutes.

mod objects;

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::event::report::Report;
use futures::channel::mpsc::UnboundedReceiver;
use kube::Client;
use tokio::sync::watch::Receiver;
use tokio::time::{sleep, timeout};

use crate::cluster::Error;
use crate::cluster::Kinds;
use crate::cluster::Sightings;
use crate::telemetry::Telemetry;
use crate::watch::{self, End, Outlets, Watcher};
use elbow_relay_core::WRITE_TIMEOUT;
use elbow_relay_core::ledger::Policy;
use elbow_relay_core::pods::{Effect, GateWrite, Memory, Object, PodSets};

/// What the leader has last learnt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listing {
    /// Zero until the first is stored.
    pub epoch: Millis,
    /// How often etcd has gone back in time.
    pub restores: u32,
    pub kinds: Kinds,
}

/// Never returns. It starts afresh whenever the watches may have missed something, so that no set
/// comes from a view with a gap.
pub async fn follow(
    policy: Policy<'_>,
    outlets: &Outlets<'_>,
    mut results: UnboundedReceiver<Report>,
    mut listings: Receiver<Listing>,
) {
    let mut memory = Memory::default();
    drop(listings.wait_for(|listing| listing.epoch > 0).await);
    loop {
        let began = *listings.borrow();
        let mut pods = Pods {
            sets: PodSets::new(
                Policy {
                    bindings: began.kinds.bindings,
                    ingresses: began.kinds.ingresses,
                    ..policy
                },
                memory,
            ),
            telemetry: outlets.telemetry,
            listings: &listings,
            began,
        };
        watch::run(&mut pods, outlets, &mut results).await;
        memory = pods.sets.into_memory();
        sleep(Duration::from_secs(2)).await;
    }
}

struct Pods<'a> {
    sets: PodSets<'a>,
    telemetry: &'a Telemetry,
    listings: &'a Receiver<Listing>,
    /// As it was when the watches began.
    began: Listing,
}

impl Watcher for Pods<'_> {
    type Object = Object;
    type Write = GateWrite;
    type Written = (Uid, bool);

    const TICK: Duration = Duration::from_millis(50);

    fn watch(&self, client: &Client) -> Vec<Sightings<Object>> {
        objects::watch(client, self.began.kinds)
    }

    async fn write(outlets: &Outlets<'_>, write: GateWrite) -> (Uid, bool) {
        let telemetry = outlets.telemetry;
        let pod = format!("Pod {}/{}", write.namespace, write.name);
        let call = objects::write(outlets.client.clone(), &write);
        let outcome = timeout(WRITE_TIMEOUT, call).await;
        match outcome {
            Ok(Ok(())) => return (write.uid, true),
            Ok(Err(error)) if error.is_overtaken() => {}
            Ok(Err(error)) => telemetry.failed_for("set a readiness gate", &pod, &error),
            Err(late) => telemetry.failed_for("set a readiness gate", &pod, &late),
        }
        (write.uid, false)
    }

    fn saw(&mut self, object: Object, is_gone: bool) {
        if is_gone {
            self.sets.lost(object)
        } else {
            self.sets.saw(object, Instant::now())
        }
    }

    fn failed(&mut self, error: &Error, _: bool) -> ControlFlow<End> {
        self.telemetry
            .failed("watch the pods and their slices", error);
        ControlFlow::Break(End::Failed)
    }

    fn answered(&mut self, report: Report) {
        self.sets.answered(report, Instant::now());
    }

    fn written(&mut self, (uid, succeeded): (Uid, bool)) {
        self.sets.written(&uid, succeeded, Instant::now());
    }

    fn tick(&mut self, is_listed: bool, _: bool) -> ControlFlow<End> {
        let listing = *self.listings.borrow();
        if (listing.restores, listing.kinds) != (self.began.restores, self.began.kinds) {
            return ControlFlow::Break(End::Gap);
        }
        if is_listed {
            self.sets.tick(listing.epoch, Instant::now());
        }
        ControlFlow::Continue(())
    }

    fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.sets.effects)
    }
}
