//! Sets aside the events of other people's instances, before anything is recorded or read in bulk.

use std::collections::BTreeSet;

use elbow_core::base::ids::InstanceId;
use elbow_core::cloud::ec2::{Instance, InstanceState};
use elbow_core::event::{Event, Function, RECONCILE_REQUESTED};
use elbow_core::input::subject::Key;
use elbow_core::plan::foreign_instances::ApiTargets;
use elbow_core::plan::sweep;

use crate::error::Error;
use crate::reconcile::Context;
use crate::world::World;

type Ids<'a> = BTreeSet<&'a InstanceId>;

/// What is known of the instances that a batch names.
#[derive(Debug, Default)]
pub(super) struct Sorting<'a> {
    foreign: Ids<'a>,
    /// Those of them that EC2 itself has ruled out.
    ruled_out: Ids<'a>,
    /// The cluster's, and under a notice, but without a Node.
    nodeless: Ids<'a>,
}

impl Sorting<'_> {
    pub fn is_foreign(&self, event: &Event) -> bool {
        event
            .instance()
            .is_some_and(|instance| self.foreign.contains(instance))
    }

    pub fn is_ruled_out(&self, event: &Event) -> bool {
        event
            .instance()
            .is_some_and(|instance| self.ruled_out.contains(instance))
    }
}

/// An instance of which a read has failed does not count as foreign.
pub(super) async fn sort<'a>(
    cx: &Context<'_, impl World>,
    function: Function,
    events: &[&'a Event],
) -> Sorting<'a> {
    try_sort(cx, function, events).await.unwrap_or_default()
}

async fn try_sort<'a>(
    cx: &Context<'_, impl World>,
    function: Function,
    events: &[&'a Event],
) -> Result<Sorting<'a>, Error> {
    let named = |is_chosen: fn(&Event) -> bool| -> Ids<'a> {
        let chosen = events.iter().filter(|event| is_chosen(event));
        chosen.filter_map(|event| event.instance()).collect()
    };
    let (all, noticed) = (named(|_| true), named(Event::is_notice));
    if all.is_empty() {
        return Ok(Sorting::default());
    }
    let nodes = cx.store.indexed(&all).await?;
    if function != Function::ApiLoadBalancer {
        // A notice can come before its instance's Node, which must then not become a target.
        let others = &all - &nodes;
        let nodeless = ours(cx, &others & &noticed, |_| true).await?;
        return Ok(Sorting {
            foreign: &others - &nodeless,
            nodeless,
            ..Sorting::default()
        });
    }

    // This function records Nodes' notices too, in case the other's copy is held up.
    let (mut foreign, targets) = (&all - &(&nodes & &noticed), api_targets(cx).await?);
    foreign.retain(|instance| !targets.may_include(instance));
    let started = match targets {
        ApiTargets::None => Ids::new(),
        ApiTargets::Known(_) | ApiTargets::Unknown => &foreign & &named(is_start),
    };
    let joining = ours(cx, started.clone(), Instance::is_control_plane).await?;
    Ok(Sorting {
        foreign: &foreign - &joining,
        ruled_out: &started - &joining,
        ..Sorting::default()
    })
}

fn is_start(event: &Event) -> bool {
    matches!(event, Event::InstanceState { state, .. } if *state == InstanceState::Running)
}

/// Those that EC2 shows to be the cluster's, and of this kind.
async fn ours<'a>(
    cx: &Context<'_, impl World>,
    mut ids: Ids<'a>,
    is_of_kind: impl Fn(&Instance) -> bool,
) -> Result<Ids<'a>, Error> {
    let found = cx.reader.some_instances(ids.iter().copied()).await?;
    ids.retain(|&id| found.get(id).is_some_and(&is_of_kind));
    Ok(ids)
}

async fn api_targets(cx: &Context<'_, impl World>) -> Result<ApiTargets, Error> {
    let slot = cx.store.balancer_slot(&Key::Api).await?;
    let state = &slot.state;
    if slot.is_leased(cx.now()) {
        return Ok(ApiTargets::Unknown);
    }
    if !state.memory.follows_nodes() {
        return Ok(ApiTargets::None);
    }
    let sets = cx.store.member_sets(state.targets.members.iter()).await?;
    let members = sets.into_values().next();
    Ok(members.map_or(ApiTargets::Unknown, ApiTargets::Known))
}

/// The API's function takes an instance that is neither a Node's nor its target to be foreign. It
/// may have made it a target before the notice was recorded, so it is asked to look again.
pub(super) async fn warn_api(
    cx: &Context<'_, impl World>,
    sorting: &Sorting<'_>,
) -> Result<(), Error> {
    if sorting.nodeless.is_empty() || matches!(api_targets(cx).await?, ApiTargets::None) {
        return Ok(());
    }
    let request = sweep::request(Function::ApiLoadBalancer, Some(cx.now()));
    cx.runtime.publish(RECONCILE_REQUESTED, &[request]).await
}
