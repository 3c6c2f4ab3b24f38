//! Spot and scale-in notices: how long one keeps an instance out of every load balancer, and when
//! Auto Scaling may go on.

use serde::{Deserialize, Serialize};

use crate::base::{HOUR, MINUTE, Millis, SECOND};

/// A Spot instance goes two minutes after its notice. One that is stopped may come back later.
pub const SPOT_NOTICE: Millis = 15 * MINUTE;
/// The longest that a lifecycle hook can wait, and a little more.
pub const HOOK_NOTICE: Millis = 48 * HOUR + 10 * MINUTE;

/// Work that can wait leaves ELB's rate limits to a drain, for at most this long after its notice.
const PRIORITY: Millis = MINUTE;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// When AWS gave it, which can be long before it arrived.
    pub since: Millis,
    pub until: Millis,
    /// When the instance was known to be out of every Service's load balancer.
    #[serde(default)]
    pub deregistered_at: Option<Millis>,
    /// Whether EC2 has shown it to be the cluster's.
    #[serde(default)]
    pub verified: bool,
}

impl Notice {
    /// What to store for a notice that AWS gave at `time`, unless it has lapsed or is no news.
    pub fn given(time: Millis, life: Millis, stored: Option<&Self>, now: Millis) -> Option<Self> {
        if time + life <= now || stored.is_some_and(|stored| stored.since >= time) {
            return None;
        }
        let until = stored.map_or(0, |stored| stored.until).max(time + life);
        Some(Self {
            since: time,
            until,
            deregistered_at: None,
            verified: false,
        })
    }

    pub fn holds(&self, now: Millis) -> bool {
        now < self.until
    }

    /// Whether its instance is being taken out of the load balancers just now.
    pub fn has_priority(&self, now: Millis) -> bool {
        self.holds(now) && self.deregistered_at.is_none() && now < self.since + PRIORITY
    }

    /// The notice as it stands once its instance has started at `started`, if that ends it. Such an
    /// instance is back: from a warm pool, or from a Spot stop.
    pub fn withdrawn(&self, started: Millis) -> Option<Self> {
        (self.since < started && self.holds(started)).then(|| Self {
            until: started,
            ..self.clone()
        })
    }

    /// When to look at the lifecycle hook again, if it is too early to complete it.
    ///
    /// Connections get `drain_seconds` from when the instance was out. After `deadline_seconds`
    /// the hook is completed whatever has come of that.
    pub fn hook_waits_until(
        &self,
        drain_seconds: u64,
        deadline_seconds: u64,
        now: Millis,
    ) -> Option<Millis> {
        let deadline = self.since + deadline_seconds * SECOND;
        let until = match self.deregistered_at {
            Some(time) => time.saturating_add(drain_seconds.saturating_mul(SECOND)),
            // Deregistering is tried again, ever less often.
            None => now + now.saturating_sub(self.since) / 2 + SECOND,
        };
        Some(until.min(deadline)).filter(|&until| now < until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::DAY;

    fn spot(time: Millis, stored: Option<&Notice>, now: Millis) -> Option<Notice> {
        Notice::given(time, SPOT_NOTICE, stored, now)
    }

    #[test]
    fn a_drain_goes_first_until_it_is_done_or_a_minute_old() {
        let mut notice = spot(HOUR, None, HOUR).unwrap();
        assert!(notice.has_priority(HOUR + SECOND) && !notice.has_priority(HOUR + MINUTE));
        notice.deregistered_at = Some(HOUR);
        assert!(!notice.has_priority(HOUR + SECOND));
    }

    #[test]
    fn a_notice_counts_from_its_own_time() {
        let notice = spot(HOUR, None, HOUR + 10 * MINUTE).unwrap();
        assert!(notice.holds(HOUR + 14 * MINUTE) && !notice.holds(HOUR + 15 * MINUTE));
        assert_eq!(Notice::given(HOUR, HOOK_NOTICE, None, 7 * DAY), None);
    }

    #[test]
    fn a_start_ends_an_earlier_notice_for_good_but_not_a_later_one() {
        let notice = spot(HOUR, None, HOUR).unwrap();
        assert_eq!(notice.withdrawn(HOUR - SECOND), None);
        let withdrawn = notice.withdrawn(HOUR + MINUTE).unwrap();
        assert!(!withdrawn.holds(HOUR + MINUTE));
        assert_eq!(spot(HOUR, Some(&withdrawn), HOUR + 2 * MINUTE), None);
        assert!(spot(HOUR + 2 * MINUTE, Some(&withdrawn), HOUR + 2 * MINUTE).is_some());
    }

    #[test]
    fn a_hook_waits_for_connections_but_never_past_its_deadline() {
        let notice = Notice {
            deregistered_at: Some(HOUR + SECOND),
            ..spot(HOUR, None, HOUR).unwrap()
        };
        let until = |drain_seconds, now| notice.hook_waits_until(drain_seconds, 300, now);
        assert_eq!(until(60, HOUR + SECOND), Some(HOUR + 61 * SECOND));
        assert_eq!(until(600, HOUR + SECOND), Some(HOUR + 300 * SECOND));
        assert_eq!(until(600, HOUR + 300 * SECOND), None);
    }
}
