//! Chooses, for one load balancer, a set of node rules that fits the quota.

use super::plan;
use crate::base::settings::Settings;
use crate::cloud::ec2::Groups;
use crate::cloud::rules::{Rule, quota_used};
use crate::model::node_ingress::{NodeIngress, Purpose};

/// One set of node rules that would let a load balancer's traffic and health checks in.
pub(crate) struct Needs {
    pub settled: Vec<(Rule, Purpose)>,
    /// While traffic moves, the subnets that are being left check the new ports too.
    pub moving: Vec<(Rule, Purpose)>,
}

/// Gives `user` the first of the `choices` that fits: what to open with, and what to end with.
///
/// While traffic is `moving`, the old path stays open. If the new one fits only once that is closed,
/// it goes first: it leads to node ports that the Service has given up.
pub(crate) fn choose(
    settings: &Settings,
    groups: &Groups,
    user: &NodeIngress,
    choices: &[Needs],
    earlier: Option<&NodeIngress>,
    moving: bool,
) -> Result<(NodeIngress, NodeIngress), String> {
    let mut refusal = String::new();
    for needs in choices {
        let mut settled = NodeIngress { needs: needs.settled.clone(), ..user.clone() }.settled();
        settled.sources.extend(user.sources.iter().cloned());
        for moving in [moving, false] {
            let needs = if moving { &needs.moving } else { &needs.settled }.clone();
            let opening = NodeIngress { moving, needs, ..settled.clone() }.after(earlier);
            match lack_of_room(settings, groups, &opening) {
                None => return Ok((opening, settled)),
                Some(reason) => refusal = reason,
            }
        }
    }
    Err(refusal)
}

fn lack_of_room(settings: &Settings, groups: &Groups, user: &NodeIngress) -> Option<String> {
    if !user.groups.is_empty() {
        let mut blocked = plan(settings, groups, &[user], |_, _| false).blocked;
        return blocked.remove(&user.balancer).map(|message| message.text);
    }
    // It has no node yet, but would need this much of any group that one brings.
    let added = user.needs.iter().filter(|(_, purpose)| *purpose != Purpose::CoveredHealth);
    let (count, quota) = (quota_used(added.map(|(rule, _)| rule)), settings.quotas.rules_per_group);
    (count > quota).then(|| {
        format!(
            "each node security group would need {count} rules for this load balancer, and the quota is {quota}; use fewer ports or source ranges, or raise the quota and QuotaRulesPerGroup"
        )
    })
}
