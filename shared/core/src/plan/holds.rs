//! What waits for `elbow approve`, in words that say exactly what would go.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::model::managed::Loss;
use crate::plan::state::BalancerState;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct HeldRemoval {
    /// What `elbow approve` takes: `namespace/name`, `routes` or `snapshot`.
    pub name: String,
    pub key: String,
    pub text: String,
}

impl BalancerState {
    /// `holds_pods` says whether its pods' writer is keeping their last targets.
    pub fn held_removals(&self, name: &str, holds_pods: bool) -> Vec<String> {
        let report = self.spec.report.as_ref();
        let at = |hostname: Option<&String>| {
            hostname.map_or(String::new(), |hostname| format!(" {hostname}"))
        };
        let own = match &self.memory.bound_group {
            Some(group) => format!("the target group {group}"),
            None => format!(
                "the load balancer{}",
                at(report.and_then(|report| report.hostname.as_ref()))
            ),
        };

        let mut losses = Vec::from_iter(
            self.memory
                .awaiting_approval
                .keys()
                .map(|&loss| (loss, own.clone())),
        );
        losses.extend(holds_pods.then(|| (Loss::Targets, own.clone())));
        if let Some(other) = &self.memory.other {
            let hostname =
                at(report.and_then(|report| report.replacement.as_ref()?.hostname.as_ref()));
            let age = if other.progress.has_clients() {
                "old"
            } else {
                "new"
            };
            let other_one = format!("the {age} {} load balancer{hostname}", other.kind());

            let is_going_too = self.memory.awaiting_approval.contains_key(&Loss::Balancer);
            let mut its_own = BTreeSet::from_iter(other.memory.awaiting_approval.keys().copied());
            its_own.extend(is_going_too.then_some(Loss::Balancer));
            losses.extend(its_own.into_iter().map(|loss| (loss, other_one.clone())));
        }

        let say = |(loss, balancer)| match loss {
            Loss::Balancer => format!("deleting {balancer} of {name}, which is protected"),
            Loss::Binding => {
                format!("taking all the targets of {name}, which is protected, out of {balancer}")
            }
            Loss::Listeners | Loss::Targets | Loss::Rules => {
                format!("{loss} from {balancer} of {name}, which is protected")
            }
        };
        let braked = self
            .targets
            .held
            .then(|| format!("targets of {name} that lost their Nodes at once"));
        braked
            .into_iter()
            .chain(losses.into_iter().map(say))
            .collect()
    }
}
