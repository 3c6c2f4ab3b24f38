//! A pod's readiness gate opens once it is healthy in every target group that has it.

use std::collections::BTreeMap;

use super::{Objection, Pool};
use crate::base::ids::Uid;
use crate::base::message::printable;
use crate::cloud::target::Health;
use crate::event::report::{Gate, Reason};
use crate::input::endpoints::PodSet;

/// For each waiting pod that some group has, the first reason why it is not healthy.
#[derive(Default)]
pub(super) struct Gates(BTreeMap<Uid, Option<Reason>>);

impl Gates {
    pub fn examine(&mut self, set: &PodSet, pool: &Pool<'_>) {
        for (target, pod) in set
            .targets_in(pool.pod_group)
            .filter(|_| !pool.pod_group.is_idle)
        {
            let Some(uid) = &pod.gated else { continue };
            let group = &pool.pod_group.name;
            let reason = match (pool.left_out.get(&target), pool.found.get(&target)) {
                (Some(objection), _) => Some(left_out(*objection, group)),
                (None, Some(Health::Healthy)) => None,
                (None, Some(Health::Unhealthy { code, description })) => Some(Reason::new(
                    code,
                    printable(&format!("in {group}: {description:.200}")),
                )),
                (None, _) => Some(Reason::new(
                    "Elb.RegistrationInProgress",
                    format!("in {group}: AWS has yet to finish its first checks"),
                )),
            };
            let verdict = self.0.entry(uid.clone()).or_default();
            *verdict = verdict.take().or(reason);
        }
    }

    /// A pod that no target group has waits for nothing, if every group is known: `is_whole`.
    pub fn conclude(self, set: &PodSet, is_whole: bool) -> Vec<Gate> {
        let mut by_reason = BTreeMap::<_, Vec<_>>::new();
        for uid in set.pods().filter_map(|pod| pod.gated.as_ref()) {
            let unplaced = || {
                let text = format!(
                    "no target group of {} is ready for this pod; see its Events",
                    set.name()
                );
                (!is_whole).then(|| Reason::new("NoTargetGroup", text))
            };
            let reason = self.0.get(uid).cloned().unwrap_or_else(unplaced);
            by_reason.entry(reason).or_default().push(uid.clone());
        }
        let gate = |(shut, pods)| Gate { shut, pods };
        by_reason.into_iter().map(gate).collect()
    }
}

fn left_out(objection: Objection, group: &str) -> Reason {
    let text = format!("left out of {group}, because {}", objection.explain());
    Reason::new("NotRegistered", text)
}
