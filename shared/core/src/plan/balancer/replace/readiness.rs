//! Whether one load balancer can take over from another: it is active, and healthy wherever that is.

use super::words::BEING_BUILT;
use crate::base::message::listed;
use crate::plan::balancer::Plan;
use crate::plan::health::{self, PoolReading};

fn pools(plan: &Plan) -> Option<&[PoolReading]> {
    plan.status.inspection.as_ref()?.pools.as_deref()
}

/// Why the hostname cannot move from `old` to `new`.
pub(super) fn obstacle(old: &Plan, new: &Plan) -> Option<String> {
    if new.status.inspection.is_none() {
        return Some(BEING_BUILT.into());
    }
    obstacle_to_removal(old, new).or_else(|| {
        let pools = pools(new)?;
        let is_down = pools.iter().all(|pool| pool.healthy == 0);
        let cause = health::cause(pools.first().filter(|_| is_down)?);
        Some(format!(
            "the new load balancer has no healthy target: {cause}"
        ))
    })
}

/// Why `old` cannot be done without. A Service that has no pods at all needs neither.
pub(super) fn obstacle_to_removal(old: &Plan, new: &Plan) -> Option<String> {
    let inspection = new.status.inspection.as_ref();
    let state = inspection.and_then(|found| found.provisioning.as_ref());
    if let Some(state) = state.filter(|&state| state != "active") {
        return Some(format!("AWS says that the new load balancer is {state}"));
    }
    let Some((before, after)) = pools(old).zip(pools(new)) else {
        return Some("the health of the two load balancers could not be read".into());
    };
    let serving = before.iter().filter(|pool| pool.healthy > 0);
    let mut ports =
        serving.flat_map(|pool| pool.listener_ports.iter().map(move |port| (port, pool)));
    ports.find_map(|(port, old)| {
        let new = after
            .iter()
            .find(|pool| pool.listener_ports.contains(port))?;
        let lags = |(target, is_healthy): &(&String, &bool)| {
            !**is_healthy && old.targets.get(*target) == Some(&true)
        };
        let lagging = Vec::from_iter(new.targets.iter().filter(lags).map(|(target, _)| target));
        let problem = match new.healthy {
            0 => "has no healthy target".into(),
            _ if lagging.is_empty() => return None,
            _ => format!("is not healthy on {}, as the old one is", listed(lagging)),
        };
        Some(format!(
            "on port {port} the new load balancer {problem}: {}",
            health::cause(new)
        ))
    })
}
