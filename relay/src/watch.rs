//! The one loop that lists and watches some kinds of object, and carries out what is decided of them.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::Duration;

use elbow_core::event::report::Report;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedReceiver, UnboundedSender};
use futures::stream::FuturesUnordered;
use futures::stream::select_all;
use kube::Client;
use tokio::time::{MissedTickBehavior, interval};

use crate::bus::Link;
use crate::cluster::Sightings;
use crate::cluster::{Error, Sighting};
use crate::telemetry::Telemetry;
use elbow_relay_core::ledger::{Effect, Live};
use elbow_relay_core::notices::Notice;

const WRITES_AT_ONCE: usize = 8;

/// What a watch can reach.
pub struct Outlets<'a> {
    pub client: &'a Client,
    pub telemetry: &'a Telemetry,
    pub link: &'a Link<'a>,
    pub notices: UnboundedSender<(Live, Notice)>,
}

impl Outlets<'_> {
    /// The receiver lasts as long as the watches do, so this cannot fail.
    pub fn tell(&self, live: Live, notice: Notice) {
        drop(self.notices.unbounded_send((live, notice)));
    }
}

/// Why a view of the cluster ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The objects are to be listed again, for the same decisions.
    ListAgain,
    /// Something may have been missed, so the decisions start afresh too.
    Gap,
    /// The same, because the API server could not be reached.
    Failed,
}

/// The decisions about some kinds of object.
pub trait Watcher {
    type Object;
    type Write;
    type Written;

    const TICK: Duration;

    /// One stream for each kind.
    fn watch(&self, client: &Client) -> Vec<Sightings<Self::Object>>;
    async fn write(outlets: &Outlets<'_>, write: Self::Write) -> Self::Written;

    fn saw(&mut self, object: Self::Object, is_gone: bool);
    /// Every kind has been listed.
    fn listed(&mut self) {}
    fn failed(&mut self, error: &Error, is_listed: bool) -> ControlFlow<End>;
    fn answered(&mut self, report: Report);
    fn written(&mut self, written: Self::Written);
    fn tick(&mut self, is_listed: bool, is_writing: bool) -> ControlFlow<End>;
    fn take_effects(&mut self) -> Vec<Effect<Self::Write>>;
}

pub async fn run<W: Watcher>(
    watcher: &mut W,
    outlets: &Outlets<'_>,
    results: &mut UnboundedReceiver<Report>,
) -> End {
    let mut sightings = select_all(watcher.watch(outlets.client));
    let kinds = sightings.len();
    let mut ticks = interval(W::TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut waiting, mut writes) = (VecDeque::new(), FuturesUnordered::new());
    let (mut begun, mut listed) = (0, 0);
    loop {
        let mut flow = ControlFlow::Continue(());
        tokio::select! {
            Some(sighting) = sightings.next() => match sighting {
                // A watch that has to list again has missed things.
                Ok(Sighting::Listing) if begun == kinds => return End::Gap,
                Ok(Sighting::Listing) => begun += 1,
                Ok(Sighting::Listed) => {
                    listed += 1;
                    if listed == kinds {
                        watcher.listed();
                    }
                }
                Ok(Sighting::Present(object)) => watcher.saw(object, false),
                Ok(Sighting::Gone(object)) => watcher.saw(object, true),
                Err(error) => flow = watcher.failed(&error, listed == kinds),
            },
            Some(report) = results.next() => watcher.answered(report),
            Some(written) = writes.next() => watcher.written(written),
            _ = ticks.tick() => flow = watcher.tick(listed == kinds, !writes.is_empty()),
        }
        if let ControlFlow::Break(end) = flow {
            return end;
        }
        for effect in watcher.take_effects() {
            match effect {
                Effect::Publish(urgency, event) => outlets.link.send(urgency, event),
                Effect::Tell(live, notice) => outlets.tell(live, notice),
                Effect::Write(write) => waiting.push_back(write),
            }
        }
        let room = (WRITES_AT_ONCE - writes.len()).min(waiting.len());
        writes.extend(waiting.drain(..room).map(|write| W::write(outlets, write)));
    }
}
