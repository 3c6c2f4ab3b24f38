//! What to write to one pod's readiness gates.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use elbow_core::base::ids::Uid;
use elbow_core::event::report::Reason;
use elbow_core::input::endpoints::{EXTERNAL_GATE, GATE};

/// A Service's slices show a pod well within this time of its containers being ready. After it, a pod
/// that no load balancer needs has nothing to wait for, and one of which nothing is known is told why.
const PATIENCE: Duration = Duration::from_secs(10);

/// A pod that waits for gates.
#[derive(Debug, Default)]
pub struct Gating {
    pub namespace: String,
    pub name: String,
    /// Each of them, with what its condition says if it has one.
    pub shut: BTreeMap<String, Option<Reason>>,
    /// Since when its containers have been ready.
    pub ready_since: Option<Instant>,
    /// A write is under way or has just ended, so no other starts before this.
    pub quiet_until: Option<Instant>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct GateWrite {
    pub uid: Uid,
    pub namespace: String,
    pub name: String,
    pub gates: Vec<String>,
    /// Absent if they open.
    pub shut: Option<Reason>,
}

/// What one Service or binding that has the pod knows of it.
#[derive(Default)]
pub struct Opinion<'a> {
    /// Absent until the stack has answered.
    pub verdict: Option<&'a Option<Reason>>,
    pub target_groups: &'a [String],
}

impl Gating {
    /// `is_abandoned` says whether a name in a gate is known to be no binding's.
    pub fn next_write(
        &self,
        uid: &Uid,
        opinions: &[Opinion<'_>],
        is_abandoned: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<GateWrite> {
        let has_waited = self
            .ready_since
            .is_some_and(|since| now >= since + PATIENCE);
        let verdicts = opinions.iter().map(|opinion| opinion.verdict);
        let shut = match verdicts.collect::<Option<Vec<_>>>() {
            Some(verdicts) if !verdicts.is_empty() => {
                verdicts.into_iter().flatten().next().cloned()
            }
            _ if !has_waited => return None,
            Some(_) => None,
            None => Some(Reason::new(
                "NoResult",
                "elbow has not answered, has refused a binding or an Ingress of the pod's Service, or the pod's Node is not ready; check the relay's log, and `elbow status`",
            )),
        };
        let is_of_its_groups = |gate: &str| {
            let mut groups = opinions.iter().flat_map(|opinion| opinion.target_groups);
            groups.any(|group| gate.strip_prefix(EXTERNAL_GATE) == Some(group))
        };
        // A gate for some other target group is an Ingress's, which the AWS Load Balancer Controller
        // would have written to by now; or it is for a group that is gone.
        let is_due = |(gate, shown): &(&String, &Option<Reason>)| {
            let is_ours = *gate == GATE
                || is_of_its_groups(gate)
                || (shut.is_none()
                    && has_waited
                    && gate.strip_prefix(EXTERNAL_GATE).is_some_and(&is_abandoned))
                || (shut.is_none() && shown.is_none() && !opinions.is_empty());
            is_ours && (shut.is_none() || **shown != shut)
        };
        let due = self.shut.iter().filter(is_due);
        let gates: Vec<_> = due.map(|(gate, _)| gate.clone()).collect();
        (!gates.is_empty() && self.quiet_until.is_none_or(|until| now >= until)).then(|| {
            GateWrite {
                uid: uid.clone(),
                namespace: self.namespace.clone(),
                name: self.name.clone(),
                gates,
                shut,
            }
        })
    }
}
