//! Has an event come back if EC2's reads may have been behind it.

use elbow_core::base::Millis;
use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::ec2::InstanceState::{self, Halted, Pending, Running, Terminated};
use elbow_core::event::{Event, Function};
use elbow_core::input::node::Machine;

use super::Done;
use crate::world::World;
use crate::{Engine, Error, SECOND};

/// For this long after an instance's state changed, DescribeInstances may show the old one.
const STATE_LAG: Millis = 10 * SECOND;

/// What this invocation saw of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Seen {
    /// It had no need to ask EC2.
    Unread,
    /// It is not among the cluster's instances.
    Absent,
    As(InstanceState),
}

impl<W: World> Engine<'_, W> {
    /// When every read shows what an event tells of. Its time is cut to whole seconds.
    pub(super) fn settled_after(&self, time: Millis) -> Millis {
        time + SECOND + self.settle_window()
    }

    pub(super) fn await_ec2(&self, function: Function, event: &Event, receives: u32) -> Done {
        match self.doubted_until(function, event, receives) {
            Some(until) if self.started < until => Err(Error::NotYet {
                reason: "EC2 may not show the instance's new state yet".into(),
                until: Some(until),
            }),
            _ => Ok(()),
        }
    }

    /// An invocation that starts before this time cannot be the last to handle the event.
    fn doubted_until(&self, function: Function, event: &Event, receives: u32) -> Option<Millis> {
        let reads_lag = self.settle_window() > 0;
        match event {
            Event::InstanceState { instance, state, time } => match (*state, self.seen(instance)) {
                (Running | Terminated, Seen::As(seen)) if seen != *state => Some(time + STATE_LAG),
                (Pending | Halted, Seen::As(Running)) => Some(time + STATE_LAG),
                // Another invocation may yet see it as pending, and leave it out.
                (Running, Seen::As(_) | Seen::Unread) if reads_lag => Some(self.settled_after(*time)),
                // A load balancer that is only now begun may see it as running, and open node rules.
                (Terminated, _) if reads_lag && function == Function::InstanceLaunched => {
                    Some(self.settled_after(*time))
                }
                _ => None,
            },
            // A Node's event has no time of its own, so it comes back once.
            Event::Node(fact) | Event::Route(fact) if reads_lag && !fact.deleted && receives == 1 => {
                let Machine::Id(id) = fact.object.machine() else { return None };
                let missed = !matches!(self.seen(&id), Seen::Unread | Seen::As(Running));
                missed.then(|| self.now() + self.settle_window())
            }
            _ => None,
        }
    }

    fn seen(&self, instance: &InstanceId) -> Seen {
        let Some(states) = self.sighting.get() else { return Seen::Unread };
        states.get(instance).map_or(Seen::Absent, |&(state, _)| Seen::As(state))
    }
}
