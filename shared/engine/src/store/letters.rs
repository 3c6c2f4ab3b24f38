//! Why a message keeps coming back. A dead letter carries no error, so `elbow redrive` looks here.

use elbow_core::base::DAY;
use elbow_core::base::digest::Digest;

use super::{IfDamaged, Store, Stored};
use crate::error::Error;
use crate::world::World;

const LETTERS: &str = "letter";

impl<W: World> Store<'_, W> {
    /// It is kept for longer than a dead letter is.
    pub async fn record_deferral(&self, body: &str, reason: &str) -> Result<(), Error> {
        let reason: String = reason.chars().take(900).collect();
        let if_new = |stored: Option<Stored<String>>| {
            let is_new = stored.is_none_or(|stored| stored.value != reason);
            is_new.then(|| (reason.clone(), Some(self.runtime.now() + 15 * DAY)))
        };
        let key = Digest::of(&body);
        let written = self.update((LETTERS, key.as_str()), IfDamaged::Replace, if_new);
        written.await.map(drop)
    }

    pub async fn last_deferral(&self, body: &str) -> Result<Option<String>, Error> {
        self.load_cached(LETTERS, Digest::of(&body).as_str()).await
    }
}
