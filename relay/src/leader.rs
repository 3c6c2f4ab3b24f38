//! The leader's work: feeds the ledger with news, and carries out what it decides.

use std::collections::VecDeque;
use std::pin::pin;
use std::time::{Duration, Instant};

use elbow_core::base::Millis;
use elbow_core::base::ids::Uid;
use elbow_core::base::message::listed;
use tokio::sync::watch;

use elbow_core::event::report::{Kind, Report};
use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedReceiver, UnboundedSender};
use futures::stream::FuturesUnordered;
use kube::Client;
use tokio::time::{interval, sleep, timeout};

use crate::bus::{Bus, Link};
use crate::cluster::{self, Patched, Sighting, WRITE_TIMEOUT};
use crate::election::Election;
use crate::ledger::{Effect, Ledger, Live, Memory, Write, Written};
use crate::notices::Notice;
use crate::pods;
use crate::telemetry::{Telemetry, explain};
use crate::{Options, seconds};

/// Services and Nodes.
const KINDS: u32 = 2;
const WRITES_AT_ONCE: usize = 8;

/// A listing that is called for early comes no sooner than this after the last.
const LISTING_PAUSE: Duration = Duration::from_secs(5);

struct Leader<'a> {
    options: &'a Options,
    client: &'a Client,
    election: &'a Election,
    telemetry: &'a Telemetry,
    link: &'a Link<'a>,
    notices: UnboundedSender<(Live, Notice)>,
    results: UnboundedReceiver<Report>,
    memory: Memory,
    /// For the task that follows the pods.
    listing: watch::Sender<pods::Listing>,
}

/// Returns only if AWS keeps refusing this replica. Dropping it stops all of its work at once.
pub async fn lead(
    options: &Options,
    client: &Client,
    bus: &Bus,
    election: &Election,
    telemetry: &Telemetry,
) {
    let link = &bus.link();
    let (inbox, unsorted) = mpsc::unbounded::<Report>();
    let ((for_objects, results), (for_pods, pod_results)) = (mpsc::unbounded(), mpsc::unbounded());
    let sort = unsorted.for_each(async |report| {
        let receiver = if report.kind == Kind::Pods {
            &for_pods
        } else {
            &for_objects
        };
        drop(receiver.unbounded_send(report));
    });
    let (notices, untold) = mpsc::unbounded::<(Live, Notice)>();
    let tell = untold.for_each_concurrent(2, async |(live, notice)| {
        let object = live.title();
        if let Ok(Err(error)) =
            timeout(WRITE_TIMEOUT, cluster::tell(client.clone(), live, notice)).await
        {
            telemetry.failed_for("create an Event", &object, &error);
        }
    });
    let memory = Memory::default();
    let (listing, listings) = watch::channel(pods::Listing::default());
    let follower = pods::Follower {
        policy: options.policy(),
        client,
        telemetry,
        link,
        notices: notices.clone(),
        results: pod_results,
        listings,
        sequence: 0,
    };
    let mut leader = Leader {
        options,
        client,
        election,
        telemetry,
        link,
        notices,
        results,
        memory,
        listing,
    };
    let listings = async {
        loop {
            match election.next_epoch().await {
                Ok(epoch) => leader.serve(epoch).await,
                Err(error) => telemetry.failed("store the next epoch", &error),
            }
            sleep(Duration::from_millis(500)).await;
        }
    };
    tokio::select! {
            () = link.run(inbox) => {}
            () = tell => {}
    () = sort => {}
    () = follower.run(), if options.external_services => {}
            never = listings => never,
        }
}

impl Leader<'_> {
    /// Lists the cluster and follows it, until it is time for the next full listing.
    async fn serve(&mut self, epoch: Millis) {
        let Self {
            options,
            client,
            election,
            telemetry,
            link,
            ..
        } = *self;
        self.listing.send_modify(|listing| listing.epoch = epoch);
        let mut ledger = Ledger::new(options.policy(), &mut self.memory, epoch);
        let mut sightings = Box::pin(cluster::watch(client));
        let mut restored = pin!(election.restored());
        let mut ticks = interval(Duration::from_millis(500));
        let (mut waiting, mut writes) = (VecDeque::new(), FuturesUnordered::new());
        let (mut begun, mut listed) = (0, 0);
        let (mut listed_at, mut is_in_doubt) = (None::<Instant>, false);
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
                            listed_at = Some(Instant::now());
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
                        // The API server may come back on a restored etcd, where a resumed watch
                        // would wait in silence for a version that is yet to be reached.
                        is_in_doubt = true;
                    }
                },
                () = &mut restored => {
                    self.listing.send_modify(|listing| listing.restores += 1);
                    return tracing::warn!("etcd has gone back in time; listing the cluster again");
                }
                Some(report) = self.results.next() => {
                    telemetry.refused.set(0);
                    ledger.answered(report, Instant::now());
                }
                Some((uid, written)) = writes.next() => ledger.written(&uid, written, Instant::now()),
                _ = ticks.tick() => {
                    let period = seconds(options.snapshot_seconds);
                    let period = if is_in_doubt || ledger.is_forgotten { period.min(LISTING_PAUSE) } else { period };
                    let is_busy = !writes.is_empty() || (ledger.awaits_digest() && !is_in_doubt);
                    if listed_at.is_some_and(|time| time.elapsed() >= period) && !is_busy {
                        if is_in_doubt || !ledger.list_again(Instant::now()) {
                            return;
                        }
                        sightings.set(cluster::watch(client));
                        (begun, listed, listed_at) = (0, 0, None);
                    }
                    log_resends(options, telemetry, &ledger.tick(Instant::now()));
                }
            }
            for effect in ledger.effects.drain(..) {
                match effect {
                    Effect::Publish(urgency, event) => link.send(urgency, event),
                    // The receiver lasts as long as this does, so sending cannot fail.
                    Effect::Tell(live, notice) => drop(self.notices.unbounded_send((live, notice))),
                    Effect::Write(live, write) => waiting.push_back((live, write)),
                }
            }
            while writes.len() < WRITES_AT_ONCE
                && let Some((live, change)) = waiting.pop_front()
            {
                writes.push(write(client, telemetry, &self.notices, live, change));
            }
            telemetry
                .unanswered
                .set(ledger.unanswered().try_into().unwrap_or(i64::MAX));
        }
    }
}

async fn write(
    client: &Client,
    telemetry: &Telemetry,
    notices: &UnboundedSender<(Live, Notice)>,
    live: Live,
    write: Write,
) -> (Uid, Written) {
    let (uid, object) = (live.uid().clone(), live.title());
    let written = match timeout(WRITE_TIMEOUT, cluster::write(client.clone(), live, write)).await {
        Ok(Ok(Patched { live, denial })) => {
            if let Some(denial) = denial {
                drop(
                    notices
                        .unbounded_send((live.clone(), Notice::update_denied(&explain(&denial)))),
                );
            }
            Written::Done(live)
        }
        Ok(Err(error)) if error.is_overtaken() => Written::Failed,
        Ok(Err(error)) => {
            telemetry.failed_for("patch an object", &object, &error);
            if error.is_denial() {
                Written::Denied(explain(&error))
            } else {
                Written::Failed
            }
        }
        Err(late) => {
            telemetry.failed_for("patch an object", &object, &late);
            Written::Failed
        }
    };
    (uid, written)
}

fn log_resends(options: &Options, telemetry: &Telemetry, objects: &[String]) {
    if objects.is_empty() {
        return;
    }
    telemetry.resent.inc_by(objects.len() as u64);
    tracing::error!(
        resent = objects.len(),
        objects = listed(objects),
        bus = options.event_bus,
        queue = options.status_queue_url,
        "events have had no result and are sent again; a bus that does not exist accepts events \
         silently, so check both names against the stack's outputs",
    );
}
