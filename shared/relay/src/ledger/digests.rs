//! Listings that send one digest in place of every object.
//!
//! A ledger outlasts such a listing, and keeps its epoch. Any doubt ends it, and the next ledger
//! sends everything.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use elbow_core::base::ids::Uid;
use elbow_core::base::limits;
use elbow_core::event::digest::{Bucket, Buckets, ClusterDigest, bucket_of};
use elbow_core::event::report::{Kind, Outcome, Report};
use elbow_core::event::{CLUSTER_DIGEST, Version};

use super::{Effect, Ledger, Live};
use crate::outbox::{About, Outgoing, Urgency, json};

/// A full listing renews the index of instances, which is trusted for two days.
const LONGEST_EPOCH: Duration = Duration::from_hours(12);

#[derive(Debug, Default)]
pub(super) enum Digesting {
    /// The stack has not taken this epoch's snapshot, or is of a release that knows no digests.
    #[default]
    Unavailable,
    Idle,
    /// With the version that each object had when the listing began, until the listing shows it.
    /// One that was gone has none.
    Listing(BTreeMap<Uid, Option<u64>>),
    /// A digest has been sent.
    Awaited {
        sent: Instant,
        /// The stack may or may not have had the latest events about these.
        in_flux: BTreeSet<Bucket>,
    },
}

impl Ledger<'_> {
    /// Whether the last digest's result may still come.
    pub fn awaits_digest(&self) -> bool {
        matches!(self.digesting, Digesting::Awaited { .. })
    }

    /// Starts a listing that ends in a digest, if one will do.
    pub fn list_again(&mut self, now: Instant) -> bool {
        if !matches!(self.digesting, Digesting::Idle) || self.is_forgotten {
            return false;
        }
        if self
            .listed_at
            .is_none_or(|time| now >= time + LONGEST_EPOCH)
        {
            tracing::info!("the last full listing is old; every object will be sent again");
            return false;
        }
        let versions = self.objects.iter().map(|(uid, tracked)| {
            let version = tracked.live.version().filter(|_| !tracked.gone);
            (uid.clone(), version)
        });
        self.digesting = Digesting::Listing(versions.collect());
        self.backends.expect_listing();
        true
    }

    /// Notices an etcd restore: an object that is older than it was, or is back.
    pub(super) fn tick_off(&mut self, live: &Live) {
        if let Digesting::Listing(expected) = &mut self.digesting
            && let Some(before) = expected.remove(live.uid())
            && before.is_none_or(|before| live.version() < Some(before))
        {
            self.request_full_listing(&format!("{} has gone back in time", live.title()));
        }
    }

    pub(super) fn note_flux(&mut self, uid: &Uid) {
        if let Digesting::Awaited { in_flux, .. } = &mut self.digesting {
            in_flux.insert(bucket_of(uid));
        }
    }

    pub(super) fn send_digest(&mut self, now: Instant) {
        let Digesting::Listing(unseen) = &self.digesting else {
            return;
        };
        // Only a snapshot can remove what the watch has not seen go, because it has the brake.
        let present = || self.objects.iter().filter(|(_, tracked)| !tracked.gone);
        if unseen.values().any(Option::is_some)
            || present().any(|(_, tracked)| !tracked.live.matters(self.policy.remit))
        {
            return self
                .request_full_listing("an object has gone, or is no concern of elbow's any more");
        }

        let (mut versions, mut in_flux) = (Vec::new(), BTreeSet::new());
        for (uid, tracked) in present() {
            match tracked.published_version().map(str::parse) {
                Some(Ok(resource_version)) => {
                    let version = Version {
                        epoch: self.epoch,
                        resource_version,
                    };
                    versions.push((uid, version));
                }
                _ => in_flux.extend([bucket_of(uid)]),
            }
        }
        in_flux.extend(self.pending.keys().map(|(_, uid)| bucket_of(uid)));
        let is_unsettled = |report: &Report| {
            matches!(
                report.outcome,
                Outcome::Refused | Outcome::Waiting | Outcome::Failed
            )
        };
        let unsettled = |kinds: &[Kind]| {
            let reports = present().filter_map(|(_, tracked)| tracked.last.as_deref());
            let chosen =
                reports.filter(|report| kinds.contains(&report.kind) && is_unsettled(report));
            chosen
                .map(|report| report.uid.clone())
                .take(limits::DIGEST_OBJECTS)
                .collect()
        };
        let (unrouted, unsettled) = (
            unsettled(&[Kind::Route]),
            unsettled(&[Kind::Service, Kind::Binding, Kind::Ingress]),
        );
        let sets = present().filter_map(|(uid, _)| Some((uid.clone(), *self.pod_sets.get(uid)?)));
        let pod_sets = sets.take(limits::DIGEST_OBJECTS).collect();
        self.digests += 1;
        let digest = ClusterDigest {
            epoch: self.epoch,
            sequence: self.digests,
            buckets: Buckets::of(versions),
            has_bindings: self.policy.bindings,
            has_ingresses: self.policy.ingresses,
            unrouted,
            unsettled,
            pod_sets,
            relay: Some(self.component()),
        };
        let event = Outgoing {
            topic: CLUSTER_DIGEST,
            about: About::Digest,
            name: "the digest".into(),
            detail: json(&digest),
        };
        self.effects.push(Effect::Publish(Urgency::Listing, event));
        self.digesting = Digesting::Awaited { sent: now, in_flux };
        self.restore_statuses(now);
    }

    /// Once in each listing, what someone else has overwritten is written again.
    fn restore_statuses(&mut self, now: Instant) {
        let overwritten = self.objects.iter_mut().filter_map(|(uid, tracked)| {
            let last = tracked.result().filter(|_| !tracked.gone)?;
            tracked.live.reaction(&last, self.policy.remit)?;
            tracked.unwritten = Some(last);
            Some(uid.clone())
        });
        for uid in overwritten.collect::<Vec<_>>() {
            self.advance(&uid, now);
        }
    }

    pub(super) fn digest_answered(&mut self, report: &Report) {
        let Digesting::Awaited { in_flux, .. } = &self.digesting else {
            return;
        };
        if report.resource_version != self.digests.to_string() {
            return;
        }
        for message in &report.messages {
            tracing::warn!("digest: {message}");
        }
        let mut differing = report.differing.iter();
        let differs = differing.any(|bucket| !in_flux.contains(bucket));
        self.digesting = Digesting::Idle;
        if differs || report.outcome != Outcome::Ready {
            self.request_full_listing("the stack's table does not match the cluster");
        }
    }

    /// The digest or its result may have been lost.
    pub(super) fn time_out_digest(&mut self, now: Instant) {
        if matches!(self.digesting, Digesting::Awaited { sent, .. } if now >= sent + self.policy.resend_after)
        {
            self.request_full_listing("the digest has had no result");
        }
    }

    pub(super) fn request_full_listing(&mut self, reason: &str) {
        tracing::warn!("{reason}; every object will be sent again");
        (self.digesting, self.is_forgotten) = (Digesting::Unavailable, true);
    }
}
