//! Handles a batch: records each event's fact, reconciles all that the events touch, and says what
//! becomes of each message.
//!
//! An event is never a command. It tells a fact, and names something to compare with AWS. That is
//! compared even if the fact was known, so duplicates, reordering and a crash need no special case.

mod accounts;
mod foreign_instances;
mod functions;
mod record;
mod turn_away;

use elbow_core::base::message::listed;
use elbow_core::event::{Envelope, Event, Function, Malformed};
use elbow_core::plan::lag::{self, Seen};
use futures::future::join_all;

use self::functions::BatchHints;
use crate::error::{Error, Retry};
use crate::reconcile::Context;
use crate::reconcile::tenant;
use crate::store::RECORDING;
use crate::world::World;

/// When AWS says no this many times, the message is dropped. The result has told the user, and the
/// sweep goes on trying.
const REJECTIONS: u32 = 5;
/// A snapshot whose objects never all arrive is dropped too. The relay sends another.
const SNAPSHOT_RECEIVES: u32 = 20;
/// And so is one that only waits for what a sweep would get to, so that it cannot become a dead letter.
const PATIENT_RECEIVES: u32 = 28;
/// A message that has come this often may end as a dead letter.
const MAY_DIE: u32 = 5;
/// Work that gives way to drains does so only this often, however many there are.
const YIELDS: u32 = 12;

#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    /// An EventBridge event, as JSON.
    pub body: &'a str,
    /// How often a queue has delivered it, this time included. Zero if it did not come from one,
    /// and so will not come back.
    pub receives: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disposition {
    Done,
    Deferred(Retry),
    Malformed(Malformed),
}

type Done = Result<(), Error>;
type Parsed<'a> = (&'a Result<Envelope, Malformed>, &'a Delivery<'a>);

/// Returns one disposition for each delivery, in order.
pub(crate) async fn handle(
    cx: &Context<'_, impl World>,
    function: Function,
    deliveries: &[Delivery<'_>],
) -> Vec<Disposition> {
    let parse = |delivery: &Delivery<'_>| parse(cx, function, delivery.body);
    let parsed: Vec<_> = deliveries.iter().map(parse).collect();
    let events = Vec::from_iter(parsed.iter().flatten().map(|envelope| &envelope.event));
    let stopped = match tenant::claim(cx).await {
        Ok(None) => None,
        Ok(Some(refusal)) => Some(turn_away::answer(cx, &events, &refusal).await),
        Err(error) => Some(Err(error)),
    };
    if let Some(result) = stopped {
        let dispose = |(envelope, delivery): Parsed<'_>| match (envelope, &result) {
            (Err(malformed), _) => Disposition::Malformed(malformed.clone()),
            (Ok(_), Err(error)) => defer(cx, error, delivery.receives),
            (Ok(_), Ok(())) => Disposition::Done,
        };
        return parsed.iter().zip(deliveries).map(dispose).collect();
    }
    let sorting = foreign_instances::sort(cx, function, &events).await;
    let mut envelopes: Vec<_> = parsed.iter().flatten().collect();
    envelopes.retain(|envelope| !sorting.is_foreign(&envelope.event));
    let recorded = record::record_all(cx, &envelopes).await;
    let ready = envelopes
        .iter()
        .zip(&recorded)
        .filter(|(_, recorded)| recorded.is_ok());
    let ready = Vec::from_iter(ready.map(|(&envelope, _)| envelope));
    let unchanged_since = recorded
        .iter()
        .flatten()
        .try_fold(0, |latest, since| Some(latest.max((*since)?)));
    let hints = BatchHints {
        none_after: unchanged_since.map(|time| time + RECORDING),
        first_try: deliveries.iter().all(|delivery| delivery.receives == 1),
        may_yield: deliveries
            .iter()
            .all(|delivery| (1..=YIELDS).contains(&delivery.receives)),
    };
    let warned = foreign_instances::warn_api(cx, &sorting).await;
    let results = functions::work(cx, function, &ready, hints).await;
    accounts::give(cx, &Vec::from_iter(ready.into_iter().zip(&results))).await;
    record::follow_up(cx, &envelopes).await;
    let (mut recorded, mut results) = (recorded.into_iter(), results.into_iter());
    let dispose = |(envelope, delivery): Parsed<'_>| match envelope {
        Ok(Envelope { event, .. }) if sorting.is_ruled_out(event) => Disposition::Done,
        // It may become elbow's concern at any moment, in an invocation whose read of EC2 lags.
        Ok(Envelope { event, .. }) if sorting.is_foreign(event) => {
            let result = await_ec2(cx, function, event, delivery.receives);
            dispose(cx, event, result, delivery.receives)
        }
        Ok(Envelope { event, .. }) => match recorded.next() {
            // Nothing else holds the fact of an event that could not be recorded.
            Some(Err(error)) => defer(cx, &error, delivery.receives),
            _ => {
                let result = results.next().unwrap_or(Ok(())).and(warned.clone());
                let result =
                    result.and_then(|()| await_ec2(cx, function, event, delivery.receives));
                dispose(cx, event, result, delivery.receives)
            }
        },
        Err(malformed) => {
            cx.runtime.count("Malformed", 1);
            Disposition::Malformed(malformed.clone())
        }
    };
    let dispositions: Vec<_> = parsed.iter().zip(deliveries).map(dispose).collect();
    let ends = deliveries.iter().zip(&dispositions);
    join_all(ends.map(|(delivery, disposition)| remember_why(cx, delivery, disposition))).await;
    dispositions
}

/// Only `elbow redrive` reads this, so a failure to store it is of no account.
async fn remember_why(
    cx: &Context<'_, impl World>,
    delivery: &Delivery<'_>,
    disposition: &Disposition,
) {
    if let Disposition::Deferred(retry) = disposition
        && delivery.receives >= MAY_DIE
    {
        let recorded = cx.store.record_deferral(delivery.body, &retry.reason);
        recorded.await.ok();
    }
}

fn parse(
    cx: &Context<'_, impl World>,
    function: Function,
    body: &str,
) -> Result<Envelope, Malformed> {
    let envelope = Envelope::parse(body, cx.now())?;
    let event = &envelope.event;
    if !event.functions().contains(&function) {
        let (cause, functions) = (event.cause(), listed(event.functions()));
        let text = format!("{cause} is for {functions}, and this is {function}");
        return Err(Malformed(text));
    }
    Ok(envelope)
}

/// Has an event come back if EC2's reads may have been behind it.
fn await_ec2(
    cx: &Context<'_, impl World>,
    function: Function,
    event: &Event,
    receives: u32,
) -> Done {
    let doubted_until = |seen: &dyn Fn(&_) -> Seen| {
        lag::doubted_until(function, event, receives == 1, seen, cx.settings, cx.now())
    };
    let readings = cx.reader.readings();
    let each = readings
        .iter()
        .map(|reading| doubted_until(&|instance| reading.seen(instance)));
    let unread = || doubted_until(&|_| Seen::Unread);
    let reason = "AWS may not show the change yet";
    match each.max().unwrap_or_else(unread) {
        Some(until) if cx.runtime.started < until => Err(Error::not_before(until, reason)),
        _ => Ok(()),
    }
}

fn dispose(
    cx: &Context<'_, impl World>,
    event: &Event,
    result: Done,
    receives: u32,
) -> Disposition {
    let Err(error) = result else {
        return Disposition::Done;
    };
    if matches!(error, Error::Later { .. }) && !(1..PATIENT_RECEIVES).contains(&receives) {
        return Disposition::Done;
    }
    let hopeless = match (&error, event) {
        (Error::Housekeeping { .. }, _) | (_, Event::TerminateHook(_)) => false,
        (Error::NotYet { .. }, Event::Snapshot(_)) => receives >= SNAPSHOT_RECEIVES,
        _ => error.is_rejection() && receives >= REJECTIONS,
    };
    if hopeless {
        tracing::warn!(cause = event.cause(), %error, receives, "given up");
        return Disposition::Done;
    }
    defer(cx, &error, receives)
}

fn defer(cx: &Context<'_, impl World>, error: &Error, receives: u32) -> Disposition {
    cx.runtime.count("Deferrals", 1);
    let longest = error.backoff(receives, cx.now());
    let after = match error {
        Error::NotYet { until: Some(_), .. } | Error::Later { .. } => longest,
        _ => cx.runtime.jitter(longest),
    };
    let reason = error.to_string();
    Disposition::Deferred(Retry { after, reason })
}
