//! What goes wrong in a run, and how often.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use elbow_core::base::Millis;

/// What can befall one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The invocation dies. Its leases stay, and its messages return after the visibility timeout.
    CrashBefore,
    CrashAfter,
    /// The call is carried out, and then times out.
    LostReply,
    /// The call is carried out only just before it would time out.
    Stall,
    Throttle,
    ServerError,
}

#[derive(Clone, Debug)]
pub struct Weather {
    /// How long a call to EC2 or ELB takes. Others take a tenth of that.
    pub latency: RangeInclusive<Millis>,
    /// Each read shows AWS as it was up to this long ago.
    pub lag: Millis,
    /// The most items in a page. Below 100, a page can also be empty.
    pub page: usize,
    /// Whether AWS's rate limits apply.
    pub rate_limits: bool,
    /// Each mishap, with its odds for any one call.
    pub mishaps: Vec<(Mishap, f64)>,
    /// A mishap for the call that has this many before it, counted from now.
    pub trap: Option<(usize, Mishap)>,
    /// Calls that always fail, with their error codes.
    pub refusals: BTreeMap<&'static str, &'static str>,
    /// The odds that an event comes twice, late, or never.
    pub duplicated: f64,
    pub delayed: f64,
    pub dropped: f64,
}

impl Default for Weather {
    fn default() -> Self {
        Self {
            latency: 50..=150,
            lag: 0,
            page: 400,
            rate_limits: false,
            mishaps: Vec::new(),
            trap: None,
            refusals: BTreeMap::new(),
            duplicated: 0.0,
            delayed: 0.0,
            dropped: 0.0,
        }
    }
}

impl Weather {
    pub(crate) fn next_mishap(&mut self, rng: &mut fastrand::Rng) -> Option<Mishap> {
        if let Some((calls, mishap)) = self.trap.take() {
            self.trap = calls.checked_sub(1).map(|calls| (calls, mishap));
            return self.trap.is_none().then_some(mishap);
        }
        self.mishaps
            .iter()
            .find(|(_, odds)| rng.f64() < *odds)
            .map(|&(mishap, _)| mishap)
    }
}
