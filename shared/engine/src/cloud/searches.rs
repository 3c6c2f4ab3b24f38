//! Lets the searches for the pods' instances of one batch share a call.

use std::cell::{Cell, RefCell};

use elbow_core::base::Millis;
use elbow_core::cloud::host::Host;
use elbow_core::cloud::target::InstanceIds;
use futures::lock::Mutex;

use crate::error::Error;
use crate::world::Clock;

/// A search waits for the others of its batch at most so many times, for this long.
const PAUSES: usize = 15;
const PAUSE: Millis = 10;

#[derive(Default)]
pub(super) struct Searches {
    /// How many are yet to come.
    expected: Cell<usize>,
    /// How many have asked, and about which instances.
    asked: RefCell<(usize, InstanceIds)>,
    /// How many had asked when the last call began, and its answer. It is locked while a call is under way.
    answered: Mutex<(usize, Vec<Host>)>,
}

impl Searches {
    pub fn expect(&self, count: usize) {
        self.expected.set(count);
    }

    /// Nobody takes the answer to a call that began before they asked: an instance may have stopped since.
    pub async fn share(
        &self,
        clock: &impl Clock,
        own: InstanceIds,
        read: impl AsyncFnOnce(InstanceIds) -> Result<Vec<Host>, Error>,
    ) -> Result<Vec<Host>, Error> {
        self.expected.set(self.expected.get().saturating_sub(1));
        if own.is_empty() {
            return Ok(Vec::new());
        }
        let place = {
            let (count, ids) = &mut *self.asked.borrow_mut();
            ids.extend(own.iter().cloned());
            *count += 1;
            *count
        };

        let mut answered = self.answered.lock().await;
        if answered.0 < place {
            for _ in (0..PAUSES).take_while(|_| self.expected.get() > 0) {
                clock.sleep(PAUSE).await;
            }
            let (count, ids) = self.asked.borrow().clone();
            *answered = (count, read(ids).await?);
        }
        Ok(answered
            .1
            .iter()
            .filter(|host| own.contains(&host.instance.id))
            .cloned()
            .collect())
    }
}
