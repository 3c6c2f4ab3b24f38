//! Gives an account of a batch: to the history, to whoever asked for a repair, and to `elbow sync`.
//!
//! The work is done by now, and to repeat it would not bring its account back. So a failure here is only logged.

use elbow_core::event::report::Report;
use elbow_core::event::request::{Purpose, Repair};
use elbow_core::event::{Envelope, Event};
use elbow_core::model::history::{Act, Entry, Receipt};
use elbow_core::plan::drift::{self, DriftRecord};
use elbow_core::plan::triage::Occasion;
use futures::future::{join_all, try_join_all};
use futures::join;

use super::Done;
use crate::error::Error;
use crate::reconcile::Context;
use crate::runtime::Noted;
use crate::world::World;

pub(super) async fn give(cx: &Context<'_, impl World>, handled: &[(&Envelope, &Done)]) {
    let envelopes = Vec::from_iter(handled.iter().map(|&(envelope, _)| envelope));
    let mut journal = cx.runtime.take_journal();
    for noted in journal
        .iter_mut()
        .filter(|noted| noted.entry.who.is_empty())
    {
        attribute(noted, &envelopes);
    }

    let answers = join_all(handled.iter().map(async |&(envelope, result)| {
        let Event::Reconcile(request) = &envelope.event else {
            return Ok(());
        };
        match &request.purpose {
            Some(Purpose::Repair(repair)) => tell_of_repair(cx, repair, &journal).await,
            Some(Purpose::Sync(id)) => give_receipt(cx, id, request.keys(), &journal, result).await,
            None => Ok(()),
        }
    }));
    let entries = Vec::from_iter(journal.iter().map(|noted| noted.entry.clone()));
    let (answers, stored) = join!(answers, cx.store.add_to_history(&entries));

    for error in answers.into_iter().chain([stored]).filter_map(Result::err) {
        tracing::warn!(%error, "the history is incomplete");
    }
}

/// Puts an entry down to the event that caused it. Work on targets names no key, so any with its cause will do.
fn attribute(noted: &mut Noted, envelopes: &[&Envelope]) {
    let causes = envelopes
        .iter()
        .filter(|envelope| envelope.event.cause() == noted.entry.cause);
    let Some(cause) = causes.min_by_key(|envelope| !noted.is_about(&envelope.event.keys())) else {
        return;
    };
    noted.entry.who = cause.who().into();
    if noted.entry.act == Act::Write && Occasion::of(&cause.event) == Occasion::Repair {
        noted.entry.act = Act::Repair;
    }
}

async fn tell_of_repair(
    cx: &Context<'_, impl World>,
    repair: &Repair,
    journal: &[Noted],
) -> Result<(), Error> {
    let mut reports = Vec::new();
    for affected in &repair.affected {
        let its_own = journal
            .iter()
            .filter(|noted| noted.keys.contains(&affected.key));
        let writes = Vec::from_iter(
            its_own
                .map(|noted| &noted.entry)
                .filter(|entry| entry.act == Act::Repair),
        );
        let Some(last) = writes.last() else { continue };

        let note = |record: &mut DriftRecord| record.note_repair(repair, last.time);
        cx.store.update_drift(&affected.key, note).await?;
        let message = drift::repaired(repair, writes.iter().map(|entry| &entry.text));
        reports.push(Report::of_drift(affected, cx.now(), message));
    }
    cx.runtime.report(reports).await
}

async fn give_receipt(
    cx: &Context<'_, impl World>,
    id: &str,
    keys: Vec<String>,
    journal: &[Noted],
    result: &Done,
) -> Result<(), Error> {
    try_join_all(
        keys.iter()
            .map(|key| cx.store.update_drift(key, DriftRecord::make_peace)),
    )
    .await?;

    let own = journal
        .iter()
        .filter(|noted| noted.is_about(&keys))
        .map(|noted| &noted.entry);
    let writes = own.filter(|entry| matches!(entry.act, Act::Write | Act::Repair));
    let error = result.as_ref().err();
    let receipt = Receipt {
        writes: Vec::<Entry>::from_iter(writes.take(Receipt::MOST_WRITES).cloned()),
        error: error.map(|error| error.failure().text),
        is_last: error
            .is_none_or(|error| error.is_rejection() || matches!(error, Error::Later { .. })),
        keys,
    };
    cx.store.add_receipt(id, &receipt).await
}
