//! What `elbow history` shows: what has been done to the load balancers and routes, and why.

use serde::{Deserialize, Serialize};

use crate::base::message::printable;
use crate::base::{DAY, Millis};

/// The log has the same and more, for as long as it is kept.
pub const HISTORY_LIFE: Millis = 7 * DAY;

const LONGEST_TEXT: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Act {
    /// elbow has changed something in AWS.
    Write,
    /// Someone else has.
    Drift,
    /// elbow has undone that.
    Repair,
    /// elbow would not do what an object asks for, or AWS would not.
    Refusal,
    Approval,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub time: Millis,
    pub act: Act,
    /// Each is `namespace/name`, `api`, `routes` or `snapshot`. A shared rule serves several.
    pub names: Vec<String>,
    pub cause: String,
    pub who: String,
    pub text: String,
}

impl Entry {
    /// It is not yet known who is behind it.
    pub fn new(time: Millis, act: Act, names: Vec<String>, cause: &str, text: &str) -> Self {
        Self {
            time,
            act,
            names,
            cause: cause.into(),
            who: String::new(),
            text: printable(&format!("{text:.LONGEST_TEXT$}")),
        }
    }
}

/// What one attempt has done for an `elbow sync`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub keys: Vec<String>,
    pub writes: Vec<Entry>,
    /// What has stopped it short.
    pub error: Option<String>,
    /// Another attempt would not get further soon.
    pub is_last: bool,
}

impl Receipt {
    /// The history has the rest.
    pub const MOST_WRITES: usize = 100;
}
