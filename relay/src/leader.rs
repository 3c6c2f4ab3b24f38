//! The leader's work: feeds the ledger with news, and carries out what it decides.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::{Duration, Instant};

use elbow_core::Millis;
use elbow_core::report::Report;
use elbow_core::settings::Mode;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use kube::Client;
use tokio::time::{interval, sleep, timeout};

use crate::bus::{Bus, Outgoing};
use crate::cluster::{self, Sighting};
use crate::election::Election;
use crate::ledger::{Effect, Ledger, Live, Policy};
use crate::notices::{Notice, Told};
use crate::telemetry::Telemetry;
use crate::{Options, seconds};

/// Services and Nodes.
const KINDS: u32 = 2;
const WRITES_AT_ONCE: usize = 8;
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);

struct Leader<'a> {
    options: &'a Options,
    client: &'a Client,
    telemetry: &'a Telemetry,
    events: UnboundedSender<Outgoing>,
    notices: UnboundedSender<(Live, Notice)>,
    results: UnboundedReceiver<Report>,
    told: Told,
}

/// Never returns. Dropping it stops all of its work at once.
pub async fn lead(options: &Options, client: &Client, bus: &Bus, election: &Election, telemetry: &Telemetry) {
    let (events, outbox) = mpsc::unbounded();
    let (inbox, results) = mpsc::unbounded();
    let (notices, untold) = mpsc::unbounded();
    let tell = untold.for_each_concurrent(2, async |(live, notice)| {
        if let Ok(Err(error)) = timeout(WRITE_TIMEOUT, cluster::tell(client.clone(), live, notice)).await {
            telemetry.failed("create an Event", &error);
        }
    });
    let mut leader = Leader { options, client, telemetry, events, notices, results, told: Told::default() };
    let listings = async {
        loop {
            match election.next_epoch().await {
                Ok(epoch) => leader.serve(epoch).await,
                Err(error) => telemetry.failed("store the next epoch", &error),
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    futures::join!(bus.publish(outbox), bus.receive(inbox), tell, listings).0
}

impl Leader<'_> {
    /// Lists the cluster and follows it, until it is time for the next listing.
    async fn serve(&mut self, epoch: Millis) {
        let Self { options, client, telemetry, .. } = *self;
        let class = options.load_balancer_class.as_deref().filter(|class| !class.is_empty());
        let policy = Policy {
            enforcing: options.mode == Mode::Enforce,
            class,
            resend_after: seconds(options.resend_seconds),
        };
        let mut ledger = Ledger::new(policy, &mut self.told, epoch);
        let mut sightings = pin!(cluster::watch(client));
        let (mut waiting, mut writes) = (VecDeque::new(), FuturesUnordered::new());
        let (mut begun, mut listed, mut ticks, mut relist_at) =
            (0, 0, interval(Duration::from_millis(500)), None);
        loop {
            tokio::select! {
                Some(sighting) = sightings.next() => match sighting {
                    // A watch that has to list again has missed things, and that calls for a new epoch.
                    Ok(Sighting::Listing) if begun == KINDS => return,
                    Ok(Sighting::Listing) => begun += 1,
                    Ok(Sighting::Listed) => {
                        listed += 1;
                        if listed == KINDS {
                            ledger.listed(Instant::now());
                            relist_at = Some(Instant::now() + seconds(options.snapshot_seconds));
                            telemetry.listings.inc();
                            telemetry.ready.set(1);
                            tracing::info!(epoch, "listed the cluster");
                        }
                    }
                    Ok(Sighting::Present(live)) => ledger.saw(live, false, Instant::now()),
                    Ok(Sighting::Gone(live)) => ledger.saw(live, true, Instant::now()),
                    Err(error) => {
                        telemetry.failed("watch the cluster", &error);
                        // A snapshot must never come from a listing with a gap in it.
                        if listed < KINDS {
                            telemetry.ready.set(0);
                            return sleep(Duration::from_secs(2)).await;
                        }
                    }
                },
                Some(report) = self.results.next() => ledger.answered(report, Instant::now()),
                Some((uid, patched)) = writes.next() => ledger.written(&uid, patched, Instant::now()),
                _ = ticks.tick() => {
                    if relist_at.is_some_and(|time| time <= Instant::now()) && writes.is_empty() {
                        return;
                    }
                    let resent = ledger.tick(Instant::now());
                    if resent > 0 {
                        telemetry.resent.inc_by(resent as u64);
                        tracing::error!(
                            resent,
                            bus = options.event_bus,
                            queue = options.status_queue_url,
                            "events have had no result and are sent again; a bus that does not exist accepts events silently, so \
                             check both names against the stack's outputs",
                        );
                    }
                }
            }
            // The receivers last as long as this does, so sending cannot fail.
            for effect in ledger.effects.drain(..) {
                match effect {
                    Effect::Publish(topic, detail) => drop(self.events.unbounded_send((topic, detail))),
                    Effect::Tell(live, notice) => drop(self.notices.unbounded_send((live, notice))),
                    Effect::Write(live, write) => waiting.push_back((live, write)),
                }
            }
            while writes.len() < WRITES_AT_ONCE
                && let Some((live, write)) = waiting.pop_front()
            {
                let uid = live.uid().clone();
                writes.push(timeout(WRITE_TIMEOUT, cluster::write(client.clone(), live, write)).map(
                    |patched| {
                        let report = |error: &cluster::Error| {
                            (!error.is_overtaken()).then(|| telemetry.failed("patch an object", error))
                        };
                        (uid, patched.ok().and_then(|patched| patched.map_err(|error| report(&error)).ok()))
                    },
                ));
            }
            telemetry.unanswered.set(ledger.unanswered().try_into().unwrap_or(i64::MAX));
        }
    }
}
