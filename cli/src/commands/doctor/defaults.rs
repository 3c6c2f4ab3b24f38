//! The check for live load balancers that still have an unsafe old default.

use super::{Checks, Level};
use crate::site::Site;

const TOPIC: &str = "defaults";

/// Each is planned against AWS now, so that the answer does not wait for a sweep.
pub(super) async fn check(site: &Site, checks: &mut Checks) -> anyhow::Result<()> {
    if !site.settings.nlb_security_groups {
        checks.add(
            TOPIC,
            Level::Warning,
            "NlbSecurityGroups is false, so a new network load balancer opens its node ports to all its clients",
            "unless that is your choice, deploy the stack with NlbSecurityGroups=true",
        );
    }
    if !site.has_table() {
        return Ok(());
    }
    let engine = site.engine();
    let (mut facts, nodes) = futures::try_join!(engine.subjects(), engine.known_nodes())?;
    facts.retain(|fact| !fact.is_removal());
    for preview in engine.preview(&facts, &nodes).await? {
        for old in preview.old_defaults {
            let finding = format!("{} {}", preview.name, old.finding);
            checks.add(TOPIC, Level::Warning, finding, old.fix);
        }
    }
    Ok(())
}
