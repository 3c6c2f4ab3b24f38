//! What others have lately done to one load balancer, or to the routes, and when elbow stops answering.
//!
//! Two controllers that each undo the other's work at once would flap a load balancer several times a
//! minute, and use up the account's allowance of calls. So elbow gives way, and says who it is up against.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::message::timestamp;
use crate::base::message::{Message, listed};
use crate::base::{MINUTE, Millis, SECOND};
use crate::event::request::Repair;
use crate::event::trail::ApiCall;

/// elbow backs off from a principal that makes the same change again after so many repairs...
const MOST_REPAIRS: usize = 3;
/// ...within this time, and until it has left things alone for as long.
const PATIENCE: Millis = 30 * MINUTE;
/// The calls that are remembered, to tell a repeated event from a new one.
const REMEMBERED: usize = 20;
/// All the routes share one record.
const REMEMBERED_REPAIRS: usize = 200;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DriftRecord {
    /// The ids of the latest calls.
    seen: Vec<String>,
    repairs: Vec<PastRepair>,
    rivals: BTreeMap<String, Rival>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct PastRepair {
    time: Millis,
    deed: Digest,
}

/// A principal that elbow has backed off from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Rival {
    call: String,
    until: Millis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// The call has been dealt with before.
    Ignore,
    Repair,
    /// From now on, that principal's changes are left to the sweep.
    BackOff,
    StayBack,
}

impl DriftRecord {
    /// Nothing in it matters for longer than this.
    pub const LIFE: Millis = 2 * PATIENCE;

    pub fn hear(&mut self, call: &ApiCall, now: Millis) -> Response {
        if self.seen.contains(&call.id) {
            return Response::Ignore;
        }
        self.seen.insert(0, call.id.clone());
        self.seen.truncate(REMEMBERED);
        self.rivals.retain(|_, rival| now < rival.until);

        let principal = &call.caller.principal;
        let until = call.time + PATIENCE;
        if let Some(rival) = self.rivals.get_mut(principal) {
            rival.until = rival.until.max(until);
            return Response::StayBack;
        }

        // A call from before a repair has not undone it, however late its event is. Events are stamped in
        // whole seconds.
        let deed = call.deed();
        let is_undone = |repair: &&PastRepair| {
            repair.deed == deed
                && (repair.time..repair.time + PATIENCE).contains(&(call.time + SECOND))
        };
        if self.repairs.iter().filter(is_undone).count() < MOST_REPAIRS || until <= now {
            return Response::Repair;
        }
        self.rivals.insert(
            principal.clone(),
            Rival {
                call: call.name.clone(),
                until,
            },
        );
        Response::BackOff
    }

    /// `time` is that of the last write.
    pub fn note_repair(&mut self, repair: &Repair, time: Millis) {
        let past = PastRepair {
            time,
            deed: repair.deed.clone(),
        };
        if !self.repairs.contains(&past) {
            self.repairs.insert(0, past);
            self.repairs
                .retain(|earlier| time < earlier.time + PATIENCE);
            self.repairs.truncate(REMEMBERED_REPAIRS);
        }
    }

    /// A person has asked for a repair, and so may have stopped whoever was undoing them.
    pub fn make_peace(&mut self) {
        self.repairs.clear();
        self.rivals.clear();
    }

    /// What there is to say of each principal that elbow has backed off from.
    pub fn contests(&self, now: Millis) -> Vec<Message> {
        let rivals = self.rivals.iter().filter(|(_, rival)| now < rival.until);
        let say = |(principal, Rival { call, .. }): (&String, &Rival)| {
            let text = format!(
                "{principal} keeps undoing elbow's repairs with {call}, so elbow leaves its changes to the \
                 sweep; stop it if it is another controller, and then run `elbow sync`"
            );
            Message::error("", text)
        };
        rivals.map(say).collect()
    }
}

pub fn changed(call: &ApiCall) -> Message {
    Message::warning(
        "",
        format!(
            "{} called {call} at {}",
            call.caller.name,
            timestamp(call.time)
        ),
    )
}

pub fn repaired<'a>(repair: &Repair, writes: impl IntoIterator<Item = &'a String>) -> Message {
    Message::info(format!(
        "repaired after {} by {} at {}: {}",
        repair.call,
        repair.caller,
        timestamp(repair.time),
        listed(writes)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::trail::Caller;

    fn call(principal: &str, time: Millis) -> ApiCall {
        ApiCall {
            id: format!("{principal} {time}"),
            time,
            name: "DeleteListener".into(),
            caller: Caller {
                principal: principal.into(),
                ..Caller::default()
            },
            ..ApiCall::default()
        }
    }

    /// The call is heard at `now`, and repaired at once if that is the response.
    fn meet(record: &mut DriftRecord, call: &ApiCall, now: Millis) -> Response {
        let response = record.hear(call, now);
        let repair = Repair {
            time: call.time,
            call: call.name.clone(),
            caller: String::new(),
            deed: call.deed(),
            affected: Vec::new(),
        };
        if response == Response::Repair {
            record.note_repair(&repair, now);
        }
        response
    }

    fn at_minutes<const N: usize>(
        record: &mut DriftRecord,
        principal: &str,
        minutes: [Millis; N],
    ) -> [Response; N] {
        minutes.map(|minute| meet(record, &call(principal, minute * MINUTE), minute * MINUTE))
    }

    #[test]
    fn elbow_backs_off_from_one_principal_until_that_has_stopped() {
        use Response::*;
        let record = &mut DriftRecord::default();
        assert_eq!(
            at_minutes(record, "old", [1, 2, 3, 4, 30, 59]),
            [Repair, Repair, Repair, BackOff, StayBack, StayBack]
        );
        assert_eq!(at_minutes(record, "person", [60, 60]), [Repair, Ignore]);

        assert!(
            record.contests(88 * MINUTE)[0]
                .text
                .starts_with("old keeps undoing")
        );
        assert_eq!(record.contests(89 * MINUTE), []);
        assert_eq!(at_minutes(record, "old", [90]), [Repair]);
    }

    #[test]
    fn changes_now_and_then_are_no_fight() {
        let responses = at_minutes(&mut DriftRecord::default(), "person", [0, 11, 22, 33, 44]);
        assert_eq!(responses, [Response::Repair; 5]);
    }

    #[test]
    fn late_events_of_one_burst_have_undone_no_repair() {
        let record = &mut DriftRecord::default();
        for second in 0..6 {
            assert_eq!(
                meet(
                    record,
                    &call("person", second * SECOND),
                    (second + 1) * MINUTE
                ),
                Response::Repair
            );
        }
    }

    #[test]
    fn different_changes_have_undone_no_repair() {
        let record = &mut DriftRecord::default();
        for minute in 0..9 {
            let destination = format!("10.244.{minute}.0/24").parse().ok();
            let call = ApiCall {
                destination,
                ..call("script", minute * MINUTE)
            };
            assert_eq!(meet(record, &call, call.time), Response::Repair);
        }
    }
}
