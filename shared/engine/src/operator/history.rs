//! Reads the history, the latest days first.

use elbow_core::base::DAY;
use elbow_core::model::history::{Entry, HISTORY_LIFE};

use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

/// The latest entries that are wanted, the oldest of them first.
pub(crate) async fn latest(
    cx: &Context<'_, impl World>,
    most: usize,
    is_wanted: impl Fn(&Entry) -> bool,
) -> Result<Vec<Entry>, Error> {
    let (now, mut entries) = (cx.now(), Vec::new());
    for days_ago in 0..=HISTORY_LIFE / DAY {
        let of_day = cx.store.history_of_day(now - days_ago * DAY).await?;
        entries.extend(of_day.into_iter().filter(&is_wanted));
        if entries.len() >= most {
            break;
        }
    }

    entries.sort_by_key(|entry| entry.time);
    Ok(entries.split_off(entries.len().saturating_sub(most)))
}
