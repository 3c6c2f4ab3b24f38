//! Reads what a batch of TargetGroupBindings needs, and has a plan made for each.

use std::collections::BTreeSet;

use elbow_core::cloud::target::Target;
use elbow_core::input::binding::Binding;
use elbow_core::plan::binding::{self, group_names};
use elbow_core::plan::nodes::KnownNodes;
use futures::future::join_all;
use futures::try_join;

use super::reads::{Plans, Reads, Wanted};
use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

/// Each comes with whether it is to be removed.
pub(super) async fn plan(
    cx: &Context<'_, impl World>,
    wanted: &[(&Wanted<'_>, &Binding, bool)],
    known: &KnownNodes,
) -> Result<Plans, Error> {
    if wanted.is_empty() {
        return Ok(Plans::default());
    }

    let names = BTreeSet::from_iter(
        wanted
            .iter()
            .flat_map(|(wanted, binding, _)| group_names(binding, &wanted.state.memory)),
    );
    let (groups, vpc, instances) = try_join!(
        cx.reader.bound_groups(&names),
        cx.reader.vpc(true),
        cx.reader.instances()
    )?;
    let (groups, troubles): (Vec<_>, Vec<_>) = groups.into_iter().unzip();
    let registered = groups
        .iter()
        .flat_map(|group| group.health.keys())
        .filter_map(|target| match target {
            Target::NodePort(id, _) => Some(id),
            Target::Instance(_) | Target::Ip { .. } => None,
        });
    let (untagged, all) = try_join!(
        cx.reader.untagged(registered, &instances),
        cx.store.bindings()
    )?;
    let reads = Reads {
        vpc,
        instances,
        untagged,
        ..Reads::default()
    };

    let nodes = reads.resolve(known);
    let plans = wanted.iter().map(async |&(wanted, binding, is_removal)| {
        let (key, memory) = (wanted.subject.key(), &wanted.state.memory);
        let names = Vec::from_iter(group_names(binding, memory));
        let mut own = groups
            .iter()
            .zip(&troubles)
            .filter(|(group, _)| names.contains(&group.name.as_str()));
        own.find_map(|(_, trouble)| trouble.clone())
            .map_or(Ok(()), Err)?;

        let group = names
            .iter()
            .find(|&&name| groups.iter().any(|group| group.name == name));
        let neighbours = cx
            .store
            .neighbours(&all, &binding.metadata.uid, group.unwrap_or(&""));
        let (neighbours, (pods, set)) = try_join!(neighbours, cx.store.own_pods(&key))?;
        let approved = known.for_key(&key.to_string());
        let approved = approved.as_ref().map(|known| reads.resolve(known));
        let context = binding::Context {
            settings: cx.settings,
            binding,
            memory,
            groups: &groups,
            neighbours: &neighbours,
            pods: &pods,
            set: set.as_ref(),
            vpc: &reads.vpc,
            nodes: approved.as_ref().unwrap_or(&nodes),
            now: cx.now(),
        };
        Ok(binding::plan(context, is_removal))
    });
    Ok(Plans {
        plans: join_all(plans).await,
        reads,
        stacks: Vec::new(),
    })
}
