//! A table belongs to one cluster in one VPC.
//!
//! Suppose that someone deploys a second cluster's settings over the first one's stack. Every recorded
//! Node then seems to have no instance, and would be told that it has no route.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::nodes::ResolvedNodes;
use super::state::BalancerState;
use crate::base::message::Message;
use crate::base::settings::Settings;

/// Whose table it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tenant {
    cluster: String,
    vpc: String,
}

impl Tenant {
    pub fn of(settings: &Settings) -> Self {
        Self {
            cluster: settings.cluster.name.clone(),
            vpc: settings.vpc.clone(),
        }
    }

    /// Why a stack that is deployed for `other` must not use this tenant's table.
    pub fn refusal(&self, other: &Self) -> Message {
        let Self { cluster, vpc } = self;
        let text = format!(
            "elbow does nothing, because the stack has ClusterName={} and VpcId={}, but its table \
             belongs to {cluster} in {vpc}; deploy it again with ClusterName={cluster} and \
             VpcId={vpc}, and give any other cluster a stack of its own",
            other.cluster, other.vpc
        );
        Message::error("", text)
    }
}

/// Whether other settings only put a slip right: nothing has been built under the old ones, and the
/// recorded Nodes are on instances that the new ones find.
pub fn is_correction<'a>(
    mut states: impl Iterator<Item = &'a BalancerState>,
    nodes: &ResolvedNodes<'_>,
) -> bool {
    !states.any(BalancerState::is_engaged) && has_own_nodes(nodes)
}

fn has_own_nodes(nodes: &ResolvedNodes<'_>) -> bool {
    let is_found = |(_, id): &(_, Option<_>)| nodes.instance(id.as_ref()).is_some();
    nodes.matched.is_empty() || nodes.matched.iter().any(is_found)
}

/// A table that names no tenant is known by its Nodes. If those have all been replaced, it is known
/// by the security groups that its load balancers reach.
pub fn refuse_unnamed<'a>(
    states: impl Iterator<Item = &'a BalancerState>,
    nodes: &ResolvedNodes<'_>,
    own: &Tenant,
) -> Option<Message> {
    let ingresses = states.flat_map(|state| state.memory.node_ingresses());
    let reached: BTreeSet<_> = ingresses.flat_map(|ingress| &ingress.groups).collect();
    let mut groups = nodes
        .instances
        .values()
        .flat_map(|instance| &instance.groups);
    let is_own = has_own_nodes(nodes) || groups.any(|group| reached.contains(group));
    let Tenant { cluster, vpc } = own;
    let text = format!(
        "elbow does nothing, because the stack has ClusterName={cluster} and VpcId={vpc}, but none \
         of the Nodes in its table is an instance of that cluster; deploy it again with its earlier \
         ClusterName and VpcId, and give any other cluster a stack of its own"
    );
    (!is_own).then(|| Message::error("", text))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::managed::Origin;
    use crate::plan::testing::{Aws, Story, known_nodes, settings};

    #[test]
    fn only_a_table_that_has_built_nothing_passes_on_and_only_to_its_own_nodes() {
        let instances = Aws::with_instances(&[1, 2], &settings()).instances;
        let passes_on = |state: &BalancerState, nodes: &[u8]| {
            let known = known_nodes(nodes);
            is_correction([state].into_iter(), &ResolvedNodes::new(&known, &instances))
        };
        let mut state = BalancerState::default();
        assert!(passes_on(&state, &[]));
        assert!(passes_on(&state, &[2, 3]));
        assert!(!passes_on(&state, &[3, 4]));
        state.memory.origin = Some(Origin::Created);
        assert!(!passes_on(&state, &[1, 2]));
    }

    #[test]
    fn a_table_without_a_tenant_is_known_by_its_nodes_or_their_groups() {
        let Story { settings, aws, .. } = Story::with_nodes(&[1, 2]);
        let is_taken = |state: &BalancerState, nodes: &[u8]| {
            let known = known_nodes(nodes);
            let nodes = ResolvedNodes::new(&known, &aws.instances);
            refuse_unnamed([state].into_iter(), &nodes, &Tenant::of(&settings)).is_none()
        };
        let mut state = BalancerState::default();
        assert!(is_taken(&state, &[]) && is_taken(&state, &[2, 3]));
        assert!(!is_taken(&state, &[3, 4]));
        state.memory.node_ingress.get_or_insert_default().groups = ["sg-nodes".into()].into();
        assert!(is_taken(&state, &[3, 4]));
    }
}
