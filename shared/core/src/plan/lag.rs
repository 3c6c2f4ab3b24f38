//! Decides whether an event must come back, because EC2's reads may have been behind it.

use crate::base::ids::InstanceId;
use crate::base::settings::Settings;
use crate::base::{Millis, SECOND};
use crate::cloud::ec2::InstanceState::{self, Halted, Pending, Running, Terminated};
use crate::event::{Event, Function};
use crate::input::node::Machine;

/// For this long after an instance's state changed, DescribeInstances may show the old one.
const STATE_LAG: Millis = 10 * SECOND;

/// What an invocation saw of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// It had no need to ask EC2.
    Unread,
    /// It is not among the cluster's instances.
    Absent,
    As(InstanceState),
}

/// When every read shows what an event tells of. Its time is cut to whole seconds.
pub fn settled_after(time: Millis, settings: &Settings) -> Millis {
    time + SECOND + settings.settle_window()
}

/// An invocation that starts before this time cannot be the last to handle the event.
pub fn doubted_until(
    function: Function,
    event: &Event,
    is_first_try: bool,
    seen: impl Fn(&InstanceId) -> Seen,
    settings: &Settings,
    now: Millis,
) -> Option<Millis> {
    let reads_lag = settings.settle_window() > 0;
    match event {
        Event::InstanceState {
            instance,
            state,
            time,
        } => match (*state, seen(instance)) {
            (Running | Terminated, Seen::As(seen)) if seen != *state => Some(time + STATE_LAG),
            (Pending | Halted, Seen::As(Running)) => Some(time + STATE_LAG),
            // Another invocation may yet see it as pending, and leave it out.
            (Running, Seen::As(_) | Seen::Unread) if reads_lag => {
                Some(settled_after(*time, settings))
            }
            // A load balancer that is only now begun may see it as running, and open node rules.
            (Terminated, _) if reads_lag && function == Function::InstanceLaunched => {
                Some(settled_after(*time, settings))
            }
            _ => None,
        },
        // The repair itself must not wait for that.
        Event::Reconcile(request) if reads_lag => {
            Some(settled_after(request.repair()?.time, settings))
        }
        // A Node's event says nothing of when its instance started, so it comes back once.
        Event::Node(fact) | Event::Route(fact) if reads_lag && !fact.deleted && is_first_try => {
            let Machine::Id(id) = fact.object.machine() else {
                return None;
            };
            let missed = !matches!(seen(&id), Seen::Unread | Seen::As(Running));
            missed.then(|| now + settings.settle_window())
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::testing::settings;

    #[test]
    fn an_event_comes_back_while_ec2_contradicts_it() {
        let stopped = Event::InstanceState {
            instance: "i-1".into(),
            state: Halted,
            time: 0,
        };
        let (function, settings) = (Function::RouteNeeded, settings());
        let until =
            |seen| doubted_until(function, &stopped, true, |_| Seen::As(seen), &settings, 0);
        assert_eq!([until(Running), until(Halted)], [Some(STATE_LAG), None]);
    }
}
