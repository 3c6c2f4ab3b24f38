//! Chooses, for one load balancer, a set of node rules that fits the quota.

use std::collections::BTreeSet;

use super::plan;
use crate::base::ids::GroupId;
use crate::base::settings::Settings;
use crate::base::{KUBE_PROXY_PORT, Port};
use crate::cloud::ec2::{Groups, Vpc};
use crate::cloud::rules::{Rule, Traffic, quota_used, quota_used_with};
use crate::model::node_ingress::{NodeIngress, Purpose};

/// One set of node rules that would let a load balancer's traffic and health checks in.
pub(crate) struct Needs {
    pub settled: Vec<(Rule, Purpose)>,
    /// While traffic moves, the subnets that are being left check the new ports too.
    pub moving: Vec<(Rule, Purpose)>,
}

impl Needs {
    /// Rules that are the same while traffic moves.
    pub fn steady(rules: Vec<(Rule, Purpose)>) -> Self {
        Self {
            moving: rules.clone(),
            settled: rules,
        }
    }

    /// The least to open with. A port that stays in use stays open to wherever its traffic comes from now.
    /// So does one that a check is leaving, if kube-proxy goes on answering there: on its own port, or on
    /// the Service's `local_check`.
    fn least(&self, local_check: Option<Port>) -> Vec<(Rule, Purpose)> {
        let settled = || self.settled.iter().map(|(rule, _)| rule);
        let is_bridge = |(old, _): &&(Rule, Purpose)| {
            let has_its_port = |new: &Rule| {
                new.traffic == old.traffic || [&new.traffic, &old.traffic].contains(&&Traffic::All)
            };
            let still_answers = matches!(old.traffic, Traffic::Tcp(port) if port == KUBE_PROXY_PORT || Some(port) == local_check);
            (still_answers || settled().any(has_its_port)) && settled().all(|new| new != old)
        };
        let bridges = self.moving.iter().filter(is_bridge);
        self.settled.iter().chain(bridges).cloned().collect()
    }
}

/// Gives `user` the first of the `choices` that fits: what to open with, and what to end with.
///
/// While traffic is `moving`, the old path stays open. If the new one fits only once that is closed,
/// it goes first: it leads to node ports that the Service has given up.
pub(crate) fn choose(
    settings: &Settings,
    vpc: &Vpc,
    user: &NodeIngress,
    (choices, local_check): (&[Needs], Option<Port>),
    earlier: Option<&NodeIngress>,
    moving: bool,
) -> Result<(NodeIngress, NodeIngress), String> {
    let mut refusal = String::new();
    for needs in choices {
        let mut settled = NodeIngress {
            needs: needs.settled.clone(),
            ..user.clone()
        }
        .settled();
        settled.sources.extend(user.sources.iter().cloned());
        if user.inherits {
            let for_clients = settled
                .own_needs()
                .filter(|(_, purpose)| *purpose == Purpose::Client);
            settled.inherited = for_clients.map(|(rule, _)| rule.clone()).collect();
        }
        let with_old_path = moving.then(|| (true, needs.moving.clone()));
        for (moving, needs) in with_old_path
            .into_iter()
            .chain([(false, needs.least(local_check))])
        {
            let opening = NodeIngress {
                moving,
                needs,
                ..settled.clone()
            }
            .after(earlier);
            match lack_of_room(settings, &vpc.groups, &opening)
                .or_else(|| lack_of_room_for_lists(settings, vpc, &opening))
            {
                None => return Ok((opening, settled)),
                Some(reason) => refusal = reason,
            }
        }
    }
    Err(refusal)
}

fn lack_of_room(settings: &Settings, groups: &Groups, user: &NodeIngress) -> Option<String> {
    if !user.groups.is_empty() {
        // The other load balancers' needs are not known here, so no rule that they may share makes room.
        let is_spared = |_: &GroupId, rule: &Rule| rule.traffic == Traffic::All;
        let mut blocked = plan(settings, groups, &[user], is_spared).blocked;
        return blocked.remove(&user.user()).map(|message| message.text);
    }
    // It has no node yet, but would need this much of any group that one brings.
    let added = user
        .own_needs()
        .filter(|(_, purpose)| *purpose != Purpose::CoveredHealth);
    let count = quota_used(added.map(|(rule, _)| rule));
    let quota = settings.quotas.rules_per_group;
    (count > quota).then(|| {
        format!(
            "each node security group would need {count} rules for this load balancer, and the \
             quota is {quota}; use fewer ports or source ranges, or raise the quota and \
             QuotaRulesPerGroup"
        )
    })
}

/// The writer of the node rules counts a prefix list as one rule. AWS counts its maximum size.
fn lack_of_room_for_lists(settings: &Settings, vpc: &Vpc, user: &NodeIngress) -> Option<String> {
    let needs = || user.needs.iter().map(|(rule, _)| rule);
    needs().find(|rule| rule.peer.is_prefix_list())?;
    let quota = settings.quotas.rules_per_group;
    let mut groups = user.groups.iter().filter_map(|id| vpc.groups.get(id));
    groups.find_map(|group| {
        let present = group.ingress.iter();
        let kept = present.filter(|(rule, text)| !user.made(rule, text, group, &settings.cluster));
        let rules: BTreeSet<_> = kept.map(|(rule, _)| rule).chain(needs()).collect();
        let total = quota_used_with(rules, &vpc.prefix_lists);
        (total > quota).then(|| {
            format!(
                "the node security group {} would hold {total} rules, counting each prefix \
                 list at its maximum size for each port, and the quota is {quota}; use \
                 smaller lists, or raise the quota and QuotaRulesPerGroup",
                group.id,
            )
        })
    })
}
