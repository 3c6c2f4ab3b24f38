//! The signs of life. They are written twice a minute, so they have a small item of their own.

use elbow_core::plan::pulse::Pulse;

use super::{SHARED, Store};
use crate::error::Error;
use crate::world::World;

const PULSE: &str = "pulse";

impl<W: World> Store<'_, W> {
    pub async fn pulse(&self) -> Result<Pulse, Error> {
        Ok(self.load_cached(SHARED, PULSE).await?.unwrap_or_default())
    }

    pub async fn update_pulse(&self, change: impl Fn(&mut Pulse)) -> Result<Pulse, Error> {
        let changed = |mut pulse: Pulse| {
            pulse.last_call_at = pulse.last_call_at.max(self.runtime.cache().last_call_at());
            change(&mut pulse);
            pulse
        };
        self.modify((SHARED, PULSE), changed).await
    }
}
