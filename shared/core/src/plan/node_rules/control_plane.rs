//! `ControlPlaneTargets`: the control plane's security groups get no rule for a Service.

use std::collections::BTreeSet;

use crate::base::ids::GroupId;
use crate::base::message::{Message, listed};
use crate::base::settings::Settings;
use crate::plan::nodes::ResolvedNodes;

/// Takes them out of a load balancer's `groups`, but for those that already admit it.
pub(crate) fn spare_control_plane(
    settings: &Settings,
    nodes: &ResolvedNodes<'_>,
    groups: &mut BTreeSet<GroupId>,
    admits_it: impl Fn(&GroupId) -> bool,
) -> Option<Message> {
    if !settings.guardrails.bars_control_plane {
        return None;
    }
    let theirs = nodes.control_plane_groups();
    // Between one node and the next it keeps these, since it could never get them back.
    if groups.is_empty() {
        groups.extend(theirs.iter().filter(|group| admits_it(group)).cloned());
    }
    let spared: Vec<_> = groups
        .extract_if(.., |group| theirs.contains(group) && !admits_it(group))
        .collect();
    (!spared.is_empty()).then(|| Message::warning("", format!("no rule admits traffic to the nodes in {}, because the control plane has that group too and the stack's ControlPlaneTargets is false; give those nodes a group of their own", listed(spared))))
}
