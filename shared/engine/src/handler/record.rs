//! Stores the fact that each event carries.

use elbow_core::base::message::Message;
use elbow_core::base::{MINUTE, Millis};
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::cloud::hook::Hook;
use elbow_core::event::report::Outcome;
use elbow_core::event::{Envelope, Event, Fact};
use elbow_core::input::kops::Manifest;
use elbow_core::plan::drain::{HOOK_NOTICE, SPOT_NOTICE};
use elbow_core::plan::listing::ClusterState;
use futures::future::join_all;

use crate::balancers::{Key, Subject};
use crate::store::{API, IfDamaged, Recorded};
use crate::world::World;
use crate::{Engine, Error};

/// An event of this age has been a dead letter, and the cluster may have moved on since.
const OLD: Millis = 15 * MINUTE;

/// If the event is no news, since when that has been so.
type Unchanged = Option<Millis>;

impl<W: World> Engine<'_, W> {
    pub(super) async fn record_all(&self, envelopes: &[&Envelope]) -> Vec<Result<Unchanged, Error>> {
        let needs_cluster = |envelope: &&Envelope| {
            matches!(envelope.event, Event::Service(_) | Event::Node(_) | Event::Route(_))
        };
        let cluster = if envelopes.iter().any(needs_cluster) {
            self.cluster().await
        } else {
            Ok(ClusterState::default())
        };
        join_all(envelopes.iter().map(|envelope| self.record_one(envelope, &cluster))).await
    }

    async fn record_one(
        &self,
        Envelope { event, sent_at }: &Envelope,
        cluster: &Result<ClusterState, Error>,
    ) -> Result<Unchanged, Error> {
        let is_old = sent_at + OLD < self.now();
        let horizon = || cluster.as_ref().map(|cluster| cluster.horizon).map_err(Clone::clone);
        match event {
            Event::Service(fact) => return self.record_subject(fact, horizon()?, is_old).await,
            Event::Node(fact) | Event::Route(fact) => {
                return self.record_since(fact, horizon()?, is_old).await;
            }
            Event::Api(fact) => self.record_manifest(fact, is_old).await?,
            Event::SpotWarning(instance) => self.record_notice(instance, *sent_at, SPOT_NOTICE).await?,
            Event::TerminateHook(hook) => self.record_notice(&hook.instance, *sent_at, HOOK_NOTICE).await?,
            Event::InstanceState { instance, state: InstanceState::Running, time } => {
                self.withdraw_notice(instance, *time).await?
            }
            Event::Approval => {
                _ = self.update_cluster(|cluster| cluster.approve(*sent_at, self.now())).await?
            }
            Event::Snapshot(_) | Event::Nudge(_) | Event::InstanceState { .. } | Event::Schedule => {}
        }
        Ok(None)
    }

    async fn record_manifest(&self, fact: &Fact<Manifest>, is_old: bool) -> Result<(), Error> {
        match fact.object.check_cluster(self.settings) {
            Ok(_) => self.record_subject(fact, None, is_old).await.map(drop),
            // Another cluster's manifest must not displace this one's, let alone delete it.
            Err(messages) => {
                let report = Key::Api.report(API, fact.version, self.now(), Outcome::Refused);
                self.report(vec![report.with_messages(messages)]).await
            }
        }
    }

    async fn record_subject<T: Recorded + Into<Subject>>(
        &self,
        fact: &Fact<T>,
        horizon: Option<Millis>,
        is_old: bool,
    ) -> Result<Unchanged, Error> {
        let subject: Subject = fact.object.clone().into();
        // After the table is lost, nothing would show that such a deletion has been overtaken.
        if is_old
            && (fact.deleted || subject.is_unwanted())
            && horizon.is_none()
            && self.load_cached::<Fact<T>>(T::PARTITION, fact.object.key()).await?.is_none()
        {
            self.note(format!(
                "dropped an old deletion of {}, which is not known to hold still",
                subject.name()
            ));
            return Ok(None);
        }
        let recorded = self.record_since(fact, horizon, is_old).await;
        if let Err(error @ Error::Unreadable { .. }) = &recorded {
            self.report(vec![subject.failure(fact.version, error.message(), self.now())]).await?;
        }
        recorded
    }

    async fn record_since<T: Recorded>(
        &self,
        fact: &Fact<T>,
        horizon: Option<Millis>,
        is_old: bool,
    ) -> Result<Unchanged, Error> {
        if let Some(horizon) = horizon.filter(|&horizon| fact.version.epoch < horizon) {
            self.note(format!(
                "dropped a fact of epoch {}, because the snapshot of epoch {horizon} has replaced it",
                fact.version.epoch
            ));
            return Ok(None);
        }
        // A damaged fact has lost its version, so only a fresh event is sure to be newer.
        self.record(fact, if is_old { IfDamaged::Skip } else { IfDamaged::Replace }).await
    }

    /// Acts on what the work has brought to light. None of it is worth handling the batch again for.
    pub(super) async fn follow_up(&self, envelopes: &[&Envelope]) {
        let mut asks_for_listing = false;
        for Envelope { event, sent_at } in envelopes {
            if let Event::SpotWarning(instance) | Event::TerminateHook(Hook { instance, .. }) = event {
                let seen = self.sighting.get().and_then(|instances| instances.get(instance));
                if let Some(&(_, started)) = seen.filter(|(_, started)| started > sent_at) {
                    self.withdraw_notice(instance, started).await.ok();
                }
            }
            asks_for_listing |=
                matches!(event, Event::Schedule | Event::SpotWarning(_) | Event::TerminateHook(_));
        }
        // These events have no result of their own that could carry the request.
        if asks_for_listing && self.cluster().await.is_ok() && self.listing_wanted_at.get().is_some() {
            let request = Message::info("the table needs a listing of the cluster");
            self.report(vec![self.snapshot_report(0, Outcome::Waiting, Some(request))]).await.ok();
        }
    }
}
