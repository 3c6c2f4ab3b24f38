//! The leader's work: feeds the ledger with news, and carries out what it decides.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use elbow_core::base::ids::Uid;
use elbow_core::base::message::listed;
use elbow_core::event::report::{Kind, Report};
use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedReceiver};
use kube::Client;
use tokio::sync::watch::{Sender, channel};
use tokio::time::{sleep, timeout};

use crate::bindings;
use crate::bus::Bus;
use crate::cluster::Sightings;
use crate::cluster::{self, Error, Patched};
use crate::cluster::{Kinds, Object};
use crate::election::Election;
use crate::ingresses;
use crate::pods;
use crate::telemetry::{Telemetry, explain};
use crate::watch::{self, End, Outlets, Watcher};
use crate::{Options, seconds};
use elbow_relay_core::WRITE_TIMEOUT;
use elbow_relay_core::ledger::{Effect, Ledger, Live, Memory, Write, Written};
use elbow_relay_core::notices::Notice;

/// A listing that is called for early comes no sooner than this after the last.
const LISTING_PAUSE: Duration = Duration::from_secs(5);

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
        // A Service's result says which pods are needed, and any result can ask for a listing.
        if options.follows_pods()
            && matches!(
                report.kind,
                Kind::Service | Kind::Binding | Kind::Ingress | Kind::Pods
            )
        {
            drop(for_pods.unbounded_send(report.clone()));
        }
        drop(for_objects.unbounded_send(report));
    });
    let (notices, untold) = mpsc::unbounded::<(Live, Notice)>();
    let tell = untold.for_each_concurrent(2, async |(live, notice)| {
        let object = live.title();
        if let Ok(Err(error)) = timeout(
            WRITE_TIMEOUT,
            cluster::tell(client.clone(), cluster::reference(&live), notice),
        )
        .await
        {
            telemetry.failed_for("create an Event", &object, &error);
        }
    });
    let outlets = &Outlets {
        client,
        telemetry,
        link,
        notices,
    };
    let (listing, listings) = channel(pods::Listing::default());
    let pods = pods::follow(
        options.policy(Kinds::default()),
        outlets,
        pod_results,
        listings,
    );
    tokio::select! {
        () = link.run(inbox) => {}
        () = tell => {}
        () = sort => {}
        () = pods, if options.follows_pods() => {}
        () = follow(options, election, outlets, results, listing) => {}
    }
}

/// Follows the Services and the Nodes, under a new epoch after each gap. It never returns.
async fn follow(
    options: &Options,
    election: &Election,
    outlets: &Outlets<'_>,
    mut results: UnboundedReceiver<Report>,
    listing: Sender<pods::Listing>,
) {
    let (telemetry, mut memory) = (outlets.telemetry, Memory::default());
    loop {
        match election.next_epoch().await {
            Err(error) => telemetry.failed("store the next epoch", &error),
            Ok(epoch) => {
                let kinds = servable(options, outlets).await;
                listing.send_modify(|listing| (listing.epoch, listing.kinds) = (epoch, kinds));
                let ledger = Ledger::new(options.policy(kinds), memory, epoch);
                let mut objects = Objects {
                    options,
                    telemetry,
                    ledger,
                    epoch,
                    kinds,
                    listed_at: None,
                    may_be_stale: false,
                    beaten_at: Instant::now(),
                };
                let serve = async {
                    loop {
                        match watch::run(&mut objects, outlets, &mut results).await {
                            End::ListAgain if servable(options, outlets).await != kinds => {
                                return;
                            }
                            End::ListAgain => objects.listed_at = None,
                            End::Gap => return,
                            End::Failed => return sleep(Duration::from_secs(2)).await,
                        }
                    }
                };
                let restored = async {
                    election.restored().await;
                    listing.send_modify(|listing| listing.restores += 1);
                    tracing::warn!("etcd has gone back in time; listing the cluster again");
                };
                tokio::select! {
                    () = serve => {}
                    () = restored => {}
                }
                memory = objects.ledger.into_memory();
            }
        }
        sleep(Duration::from_millis(500)).await;
    }
}

/// Services and Nodes must not wait for a kind that the cluster lacks. The stack is told, and raises an alarm.
async fn servable(options: &Options, outlets: &Outlets<'_>) -> Kinds {
    let (client, telemetry, mut kinds) = (outlets.client, outlets.telemetry, Kinds::default());
    if options.target_group_bindings {
        let access = timeout(WRITE_TIMEOUT, cluster::check_access(bindings::all(client)))
            .await
            .unwrap_or(Ok(()));
        kinds.bindings = access.inspect_err(|error| telemetry.failed("list the TargetGroupBindings, so none is served until the chart's CRD and role are installed", error)).is_ok();
    }
    if options.ingresses {
        match timeout(WRITE_TIMEOUT, ingresses::survey(client)).await.unwrap_or(Ok(true)) {
     Ok(class_params) => (kinds.ingresses, kinds.class_params) = (true, class_params),
     Err(error) => telemetry.failed("list the Ingresses and their classes, so none is served until the chart's role is installed", &error),
   }
    }
    kinds
}

/// The Services and the Nodes, for one epoch.
struct Objects<'a> {
    options: &'a Options,
    telemetry: &'a Telemetry,
    ledger: Ledger<'a>,
    epoch: u64,
    kinds: Kinds,
    listed_at: Option<Instant>,
    beaten_at: Instant,
    /// A watch has failed. The API server may come back on a restored etcd, where a resumed watch
    /// would wait in silence for a version that is yet to be reached.
    may_be_stale: bool,
}

impl Watcher for Objects<'_> {
    type Object = Object;
    type Write = (Live, Write);
    type Written = (Uid, Written);

    const TICK: Duration = Duration::from_millis(500);

    fn watch(&self, client: &Client) -> Vec<Sightings<Object>> {
        cluster::watch(client, self.kinds)
    }

    async fn write(outlets: &Outlets<'_>, (live, write): Self::Write) -> Self::Written {
        let (uid, object) = (live.uid().clone(), live.title());
        let failed = |error: &(dyn std::error::Error + 'static)| {
            outlets
                .telemetry
                .failed_for("patch an object", &object, error)
        };
        let call = cluster::write(outlets.client.clone(), live, write);
        let written = match timeout(WRITE_TIMEOUT, call).await {
            Ok(Ok(Patched { live, denial })) => {
                if let Some(denial) = denial {
                    outlets.tell(live.clone(), Notice::update_denied(&explain(&denial)));
                }
                Written::Done(live)
            }
            Ok(Err(error)) if error.is_overtaken() => Written::Failed,
            Ok(Err(error)) => {
                failed(&error);
                if error.is_denial() {
                    Written::Denied(explain(&error))
                } else {
                    Written::Failed
                }
            }
            Err(late) => {
                failed(&late);
                Written::Failed
            }
        };
        (uid, written)
    }

    fn saw(&mut self, object: Object, is_gone: bool) {
        match object {
            Object::Live(live) => self.ledger.saw(live, is_gone, Instant::now()),
            Object::Classing(classing) => {
                self.ledger.saw_classing(classing, is_gone, Instant::now())
            }
        }
    }

    fn listed(&mut self) {
        self.ledger.listed(Instant::now());
        self.listed_at = Some(Instant::now());
        self.telemetry.listings.inc();
        self.telemetry.ready.set(1);
        tracing::info!(epoch = self.epoch, "listed the cluster");
    }

    fn failed(&mut self, error: &Error, is_listed: bool) -> ControlFlow<End> {
        self.telemetry.failed("watch the cluster", error);
        self.may_be_stale = true;
        if is_listed {
            return ControlFlow::Continue(());
        }
        // A snapshot must never come from a listing with a gap in it.
        self.telemetry.ready.set(0);
        ControlFlow::Break(End::Failed)
    }

    fn answered(&mut self, report: Report) {
        self.telemetry.refused.set(0);
        self.ledger.answered(report, Instant::now());
    }

    fn written(&mut self, (uid, written): Self::Written) {
        self.ledger.written(&uid, written, Instant::now());
    }

    fn tick(&mut self, _: bool, is_writing: bool) -> ControlFlow<End> {
        let mut period = seconds(self.options.snapshot_seconds);
        if self.may_be_stale || self.ledger.is_forgotten {
            period = period.min(LISTING_PAUSE);
        }
        let is_busy = is_writing || (self.ledger.awaits_digest() && !self.may_be_stale);
        if self.listed_at.is_some_and(|time| time.elapsed() >= period) && !is_busy {
            let goes_on = !self.may_be_stale && self.ledger.list_again(Instant::now());
            return ControlFlow::Break(if goes_on { End::ListAgain } else { End::Gap });
        }
        let resent = self.ledger.tick(Instant::now());
        log_resends(self.options, self.telemetry, &resent);
        self.telemetry.show_services(self.ledger.services());
        if !self.may_be_stale && self.beaten_at.elapsed() >= seconds(self.options.heartbeat_seconds)
        {
            self.ledger.beat();
            self.beaten_at = Instant::now();
        }
        ControlFlow::Continue(())
    }

    fn take_effects(&mut self) -> Vec<Effect> {
        let unanswered = self.ledger.unanswered().try_into();
        self.telemetry
            .unanswered
            .set(unanswered.unwrap_or(i64::MAX));
        std::mem::take(&mut self.ledger.effects)
    }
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
