//! Follows the pods of the Services that have them as targets, and opens their readiness gates.
//!
//! [`sets`] makes every decision, without I/O. This task has watches of its own, which outlast the
//! leader's listings: a cluster has far too many pods to list every few minutes.

mod gates;
mod objects;
mod sets;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::pin::pin;
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::event::report::Report;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use futures::stream::FuturesUnordered;
use kube::Client;
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use self::gates::GateWrite;
use self::sets::{Effect, PodSets};
use crate::bus::Link;
use crate::cluster::{Sighting, WRITE_TIMEOUT};
use crate::ledger::{Live, Policy};
use crate::notices::Notice;
use crate::telemetry::Telemetry;

const WRITES_AT_ONCE: usize = 8;
const TICK: Duration = Duration::from_millis(50);

/// What the leader has last learnt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listing {
    /// Zero until the first is stored.
    pub epoch: Millis,
    /// How often etcd has gone back in time.
    pub restores: u32,
}

pub struct Follower<'a> {
    pub policy: Policy<'a>,
    pub client: &'a Client,
    pub telemetry: &'a Telemetry,
    pub link: &'a Link<'a>,
    pub notices: UnboundedSender<(Live, Notice)>,
    pub results: UnboundedReceiver<Report>,
    pub listings: watch::Receiver<Listing>,
    /// That of the last set. It goes on rising when the watches start again.
    pub sequence: u64,
}

impl Follower<'_> {
    /// Never returns.
    pub async fn run(mut self) {
        loop {
            self.follow().await;
            sleep(Duration::from_secs(2)).await;
        }
    }

    /// Returns when the watches may have missed something. No set comes from a view with a gap.
    async fn follow(&mut self) {
        let Self {
            policy,
            client,
            telemetry,
            link,
            ..
        } = *self;
        let restores = self.listings.borrow().restores;
        let mut pod_sets = PodSets::new(policy, &mut self.sequence);
        let mut sightings = pin!(objects::watch(client));
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut waiting, mut writes) = (VecDeque::new(), FuturesUnordered::new());
        let (mut begun, mut listed) = (0, 0);
        loop {
            tokio::select! {
                Some(sighting) = sightings.next() => match sighting {
                    Ok(Sighting::Listing) if begun == objects::KINDS => return,
                    Ok(Sighting::Listing) => begun += 1,
                    Ok(Sighting::Listed) => listed += 1,
                    Ok(Sighting::Present(object)) => pod_sets.saw(object, Instant::now()),
                    Ok(Sighting::Gone(object)) => pod_sets.lost(object),
                    Err(error) => return telemetry.failed("watch the pods and their slices", &error),
                },
                Some(report) = self.results.next() => pod_sets.answered(report, Instant::now()),
                Some((uid, succeeded)) = writes.next() => pod_sets.written(&uid, succeeded, Instant::now()),
                _ = ticks.tick(), if listed == objects::KINDS => {
                    let listing = *self.listings.borrow();
                    if listing.restores != restores {
                        return;
                    }
                    if listing.epoch > 0 {
                        pod_sets.tick(listing.epoch, Instant::now());
                    }
                }
            }
            for effect in pod_sets.effects.drain(..) {
                match effect {
                    Effect::Publish(urgency, event) => link.send(urgency, event),
                    Effect::Tell(live, notice) => drop(self.notices.unbounded_send((live, notice))),
                    Effect::Write(write) => waiting.push_back(write),
                }
            }
            while writes.len() < WRITES_AT_ONCE
                && let Some(next) = waiting.pop_front()
            {
                writes.push(write(client, telemetry, next));
            }
        }
    }
}

async fn write(client: &Client, telemetry: &Telemetry, write: GateWrite) -> (Uid, bool) {
    let pod = format!("Pod {}/{}", write.namespace, write.name);
    match timeout(WRITE_TIMEOUT, objects::write(client.clone(), &write)).await {
        Ok(Ok(())) => return (write.uid, true),
        Ok(Err(error)) if error.is_overtaken() => {}
        Ok(Err(error)) => telemetry.failed_for("set a readiness gate", &pod, &error),
        Err(late) => telemetry.failed_for("set a readiness gate", &pod, &late),
    }
    (write.uid, false)
}
