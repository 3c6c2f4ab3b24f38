//! Stores the fact that each event carries.

use elbow_core::base::Millis;
use elbow_core::base::message::Message;
use elbow_core::cloud::ec2::InstanceState;
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::{Approval, REMOVAL_APPROVED};
use elbow_core::event::{Envelope, Event, Fact, Function, ReconcileRequest};
use elbow_core::input::kops::Manifest;
use elbow_core::input::subject::{API, Key, Subject};
use elbow_core::model::history::Act;
use elbow_core::plan::drain::{HOOK_NOTICE, SPOT_NOTICE};
use elbow_core::plan::listing::ClusterState;
use elbow_core::plan::pulse::Pulse;
use futures::future::join_all;
use futures::try_join;

use crate::error::Error;
use crate::reconcile::Context;
use crate::reconcile::holds;
use crate::runtime::Named;
use crate::store::{IfDamaged, Recorded};
use crate::world::World;

/// If the event is no news, since when that has been so.
type Unchanged = Option<Millis>;

pub(super) async fn record_all(
    cx: &Context<'_, impl World>,
    envelopes: &[&Envelope],
) -> Vec<Result<Unchanged, Error>> {
    let needs_cluster = |envelope: &&Envelope| {
        matches!(
            envelope.event,
            Event::Service(_)
                | Event::Binding(_)
                | Event::Ingress(_)
                | Event::Node(_)
                | Event::Route(_)
                | Event::Pods(_)
                | Event::Digest(_)
        )
    };
    let cluster = if envelopes.iter().any(needs_cluster) {
        cx.store.cluster().await
    } else {
        Ok(ClusterState::default())
    };
    let record = |envelope| record_one(cx, envelope, &cluster);
    join_all(envelopes.iter().copied().map(record)).await
}

async fn record_one(
    cx: &Context<'_, impl World>,
    envelope: &Envelope,
    cluster: &Result<ClusterState, Error>,
) -> Result<Unchanged, Error> {
    let (store, sent_at) = (&cx.store, envelope.sent_at);
    let cluster = || cluster.as_ref().map_err(Clone::clone);
    let horizon = || cluster().map(|cluster| cluster.horizon);
    match &envelope.event {
        Event::Service(fact) => {
            let horizon = cluster()?.horizon_for(&fact.object.metadata.uid, fact.deleted);
            let mut fact = Fact::clone(fact);
            fact.object = store.completed(fact.object).await?;
            return record_subject(cx, &fact, horizon, envelope).await;
        }
        Event::Binding(fact) => {
            let horizon = cluster()?.horizon_for(&fact.object.metadata.uid, fact.deleted);
            let mut fact = Fact::clone(fact);
            fact.object = store.with_past(fact.object).await?;
            return record_subject(cx, &fact, horizon, envelope).await;
        }
        Event::Ingress(fact) => {
            let horizon = cluster()?.horizon_for(&fact.object.metadata.uid, fact.deleted);
            return record_subject(cx, fact, horizon, envelope).await;
        }
        Event::Node(fact) | Event::Route(fact) => {
            if !fact.deleted {
                store.index(&fact.object).await?;
            }
            return record_since(cx, fact, horizon()?, envelope).await;
        }
        Event::Pods(fact) if cx.settings.follows_pods() => {
            _ = record_since(cx, fact, horizon()?, envelope).await?
        }
        Event::Api(fact) => record_manifest(cx, fact, envelope).await?,
        Event::SpotWarning(instance) => store.record_notice(instance, sent_at, SPOT_NOTICE).await?,
        Event::TerminateHook(hook) => {
            store
                .record_notice(&hook.instance, sent_at, HOOK_NOTICE)
                .await?
        }
        Event::InstanceState {
            instance,
            state: InstanceState::Running,
            time,
        } => store.withdraw_notice(instance, *time).await?,
        Event::Approval(approval) => record_approval(cx, approval, envelope).await?,
        Event::Heartbeat => {
            let hear =
                |pulse: &mut Pulse| pulse.heartbeat_at = pulse.heartbeat_at.max(Some(sent_at));
            store.update_pulse(hear).await?;
        }
        // A table that has had no listing must go on asking for one.
        Event::Digest(_) if horizon()?.is_none() => {}
        Event::Snapshot(_) | Event::Digest(_) => {
            let relay = envelope.relay.as_ref();
            let hear = |cluster: &mut ClusterState| cluster.hear_relay(relay, sent_at);
            store.update_cluster(hear).await?;
        }
        // This is served apart from the rest of its batch.
        Event::Reconcile(ReconcileRequest {
            function: Function::RouteNeeded,
            since: Some(_),
            ..
        }) => return Ok(Some(0)),
        Event::Pods(_)
        | Event::Reconcile(_)
        | Event::InstanceState { .. }
        | Event::Call(_)
        | Event::Schedule
        | Event::Watch(_) => {}
    }
    Ok(None)
}

async fn record_approval(
    cx: &Context<'_, impl World>,
    approval: &Approval,
    envelope: &Envelope,
) -> Result<(), Error> {
    let (key, sent_at) = (approval.key.as_deref(), envelope.sent_at);
    // Before the approval, or other functions might carry it out first.
    let (cluster, held) = try_join!(cx.store.cluster(), holds::all(cx))?;
    let approve = |cluster: &mut ClusterState| cluster.approve(key, sent_at, cx.now());
    let is_news = cx
        .store
        .update_cluster(approve)
        .await?
        .approves_more_than(&cluster);

    for held in held
        .iter()
        .filter(|held| is_news && key.is_none_or(|key| key == held.key))
    {
        let about = [Named::new(&held.key, &held.name)];
        cx.runtime.chronicle(
            Act::Approval,
            &about,
            REMOVAL_APPROVED.1,
            Some(envelope.who()),
            &held.text,
        );
    }
    Ok(())
}

async fn record_manifest(
    cx: &Context<'_, impl World>,
    fact: &Fact<Manifest>,
    envelope: &Envelope,
) -> Result<(), Error> {
    match fact.object.check_cluster(cx.settings) {
        Ok(_) => record_subject(cx, fact, None, envelope).await.map(drop),
        // Another cluster's manifest must not displace this one's, let alone delete it.
        Err(messages) => {
            let report = Report::for_key(&Key::Api, API, fact.version, cx.now(), Outcome::Refused);
            cx.runtime.report_one(report, messages).await
        }
    }
}

async fn record_subject<T: Recorded + Into<Subject>>(
    cx: &Context<'_, impl World>,
    fact: &Fact<T>,
    horizon: Option<Millis>,
    envelope: &Envelope,
) -> Result<Unchanged, Error> {
    let subject: Fact<Subject> = fact.clone().map(T::into);
    // After the table is lost, nothing would show that such a deletion has been overtaken.
    if envelope.is_old(cx.now())
        && subject.is_removal()
        && horizon.is_none()
        && cx
            .store
            .load_cached::<Fact<T>>(T::PARTITION, &fact.object.key())
            .await?
            .is_none()
    {
        cx.runtime.note(format!(
            "dropped an old deletion of {}, which is not known to hold still",
            subject.object.name()
        ));
        return Ok(None);
    }
    let recorded = record_since(cx, fact, horizon, envelope).await;
    if let Err(error @ Error::Unreadable { .. }) = &recorded {
        let report = Report::for_subject(&subject, cx.now(), Outcome::Failed);
        cx.runtime.report_one(report, vec![error.message()]).await?;
    }
    recorded
}

async fn record_since<T: Recorded>(
    cx: &Context<'_, impl World>,
    fact: &Fact<T>,
    horizon: Option<Millis>,
    envelope: &Envelope,
) -> Result<Unchanged, Error> {
    if let Some(horizon) = horizon.filter(|&horizon| fact.version.epoch < horizon) {
        cx.runtime.note(format!(
            "dropped a fact of epoch {}, because the snapshot of epoch {horizon} has replaced it",
            fact.version.epoch
        ));
        return Ok(None);
    }
    // A damaged fact has lost its version, so only a fresh event is sure to be newer.
    let if_damaged = if envelope.is_old(cx.now()) {
        IfDamaged::Skip
    } else {
        IfDamaged::Replace
    };
    cx.store
        .record(fact, Some(envelope.sent_at), if_damaged)
        .await
}

/// Acts on what the work has brought to light. None of it is worth handling the batch again for.
pub(super) async fn follow_up(cx: &Context<'_, impl World>, envelopes: &[&Envelope]) {
    let mut asks_for_listing = false;
    for Envelope { event, sent_at, .. } in envelopes {
        if let Some(instance) = event.instance().filter(|_| event.is_notice())
            && let Some(started) = cx.reader.started_at(instance)
            && started > *sent_at
        {
            cx.store.withdraw_notice(instance, started).await.ok();
        }
        asks_for_listing |= matches!(event, Event::Schedule) || event.is_notice();
    }
    // These events have no result of their own that could carry the request.
    if asks_for_listing
        && cx.store.cluster().await.is_ok()
        && cx.runtime.listing_wanted_at.get().is_some()
    {
        let request = Message::info("the table needs a listing of the cluster");
        let report = Report::for_snapshot(0, cx.now(), Outcome::Waiting);
        cx.runtime.report_one(report, vec![request]).await.ok();
    }
}
