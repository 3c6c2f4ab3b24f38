//! The check for live load balancers that still have an unsafe old default.

use elbow_engine::BalancerStatus;

use super::{Checks, Level};
use crate::site::Site;

const TOPIC: &str = "defaults";

/// The `balancers` have just been compared with AWS.
pub(super) fn check(site: &Site, balancers: &[BalancerStatus], checks: &mut Checks) {
    if !site.settings.nlb_security_groups {
        checks.add(
            TOPIC,
            Level::Warning,
            "NlbSecurityGroups is false, so a new network load balancer opens its node ports to all its clients",
            "unless that is your choice, deploy the stack with NlbSecurityGroups=true",
        );
    }
    for balancer in balancers {
        for old in balancer.live.iter().flat_map(|live| &live.old_defaults) {
            checks.add(
                TOPIC,
                Level::Warning,
                format!("{} {}", balancer.name, old.finding),
                &old.fix,
            );
        }
    }
}
