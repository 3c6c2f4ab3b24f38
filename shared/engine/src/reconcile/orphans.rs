//! Reads what is needed to tell orphans from the rest.

use std::collections::BTreeSet;

use elbow_core::base::ids::Uid;
use elbow_core::cloud::observed::ObservedBalancers;
use elbow_core::event::Fact;
use elbow_core::input::binding::{Binding, NAME_PREFIX};
use elbow_core::input::ingress::Ingress;
use elbow_core::input::service::Service;
use elbow_core::input::subject::Key;
use elbow_core::model::binding::rule_name;
use elbow_core::plan::orphans;
use elbow_core::plan::orphans::Orphan;
use futures::try_join;

use super::Context;
use crate::error::Error;
use crate::store::SERVICES;
use crate::store::States;
use crate::world::World;

/// What was made for this cluster's Services, and belongs to none that elbow knows.
pub(crate) async fn find(cx: &Context<'_, impl World>) -> Result<Vec<Orphan>, Error> {
    search(cx, Reach::Orphans).await
}

/// The same, and what the load balancers of a cluster that is gone have shared.
pub(crate) async fn find_for_teardown(cx: &Context<'_, impl World>) -> Result<Vec<Orphan>, Error> {
    search(cx, Reach::Teardown).await
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    Orphans,
    Teardown,
}

async fn search(cx: &Context<'_, impl World>, reach: Reach) -> Result<Vec<Orphan>, Error> {
    // AWS first: whatever it shows was recorded before it was made.
    let application = async {
        if cx.settings.ingresses {
            cx.reader.tagged_application_balancers().await
        } else {
            Ok(Vec::new())
        }
    };
    let (listing, groups, application) =
        try_join!(cx.reader.listing(), cx.reader.groups(), application)?;
    let (facts, states, cluster) = try_join!(
        cx.store.load_all::<Fact<Service>>(SERVICES),
        cx.store.balancer_states(),
        cx.store.cluster()
    )?;
    let is_done = |uid: &Uid| states.is_finished(&Key::Service(uid.clone()));
    let recorded = facts.items.iter().map(|stored| stored.key.as_str());
    let unreadable = facts.unreadable.iter().map(|item| item.key.as_str());
    let inherited = facts
        .items
        .iter()
        .map(|stored| &stored.value.object)
        .filter(|service| !is_done(&service.metadata.uid));
    let inherited = inherited.filter_map(|service| service.predecessor.clone());
    let uids = recorded
        .chain(unreadable)
        .map(Uid::from)
        .chain(cluster.absent.services);
    let names = |uid| orphans::names_by_uid(cx.settings, uid);
    let mut known: BTreeSet<_> = uids
        .filter(|uid| !is_done(uid))
        .chain(inherited)
        .flat_map(names)
        .collect();
    let services = facts.items.iter().map(|stored| &stored.value.object);
    let open = services.filter(|service| !is_done(&service.metadata.uid));
    known.extend(open.map(Service::qualified_name));
    let bindings = cx
        .store
        .facts::<Binding>()
        .await?
        .into_iter()
        .map(|fact| fact.object);
    let bindings =
        bindings.filter(|binding| !states.is_finished(&Key::Binding(binding.metadata.uid.clone())));
    known
        .extend(bindings.map(|binding| rule_name(&cx.settings.cluster, &binding.qualified_name())));
    known.extend(
        states
            .node_ingress()
            .map(|ingress| ingress.balancer)
            .filter(|name| name.starts_with(NAME_PREFIX)),
    );
    let unfinished = states.all().filter(|state| !state.is_finished());
    for memory in unfinished.flat_map(|state| state.memory.each()) {
        known.extend(memory.name.clone());
        known.extend(memory.target_groups.union(&memory.security_groups).cloned());
    }

    // Tags are read only of what could be an orphan.
    let suspect = |name: &String, vpc: &String| *vpc == cx.settings.vpc && !known.contains(name);
    let (classic, other_classic) = listing
        .classic
        .into_iter()
        .partition::<Vec<_>, _>(|found| suspect(&found.name, &found.vpc));
    let (network, other_network) = listing
        .network
        .into_iter()
        .partition::<Vec<_>, _>(|found| suspect(&found.name, &found.vpc));
    let mut target_groups = listing.target_groups;
    target_groups.retain(|group| suspect(&group.name, &group.vpc));
    let mut all = [ObservedBalancers {
        classic,
        network,
        target_groups,
        application,
    }];
    cx.reader.fill_tags(&mut all).await?;
    let [mut all] = all;
    all.classic.extend(other_classic);
    all.network.extend(other_network);
    let mut found = orphans::find(cx.settings, &all, &groups, &known);
    if cx.settings.ingresses && (reach == Reach::Teardown || cluster.ingresses_listed_at.is_some())
    {
        found.extend(orphans::of_ingresses(
            cx.settings,
            &all,
            &groups,
            &known_stacks(cx, &states).await?,
        ));
    }
    if reach == Reach::Teardown {
        found.extend(orphans::unused_backend_group(cx.settings, &all, &groups));
    }
    Ok(found)
}

/// Those that some Ingress has, or is to have.
async fn known_stacks(
    cx: &Context<'_, impl World>,
    states: &States,
) -> Result<BTreeSet<String>, Error> {
    let facts = cx.store.facts::<Ingress>().await?;
    let open = facts
        .iter()
        .map(|fact| &fact.object)
        .filter(|ingress| !states.is_finished(&Key::Ingress(ingress.metadata.uid.clone())));
    let recorded = states
        .all()
        .filter(|state| !state.is_finished())
        .filter_map(|state| Some(state.memory.share.as_ref()?.stack.clone()));
    Ok(open
        .map(Ingress::home)
        .chain(recorded)
        .map(|stack| stack.to_string())
        .collect())
}
