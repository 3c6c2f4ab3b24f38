//! Everything that waits for `elbow approve`.

use elbow_core::event::request::{ROUTES, SNAPSHOT};
use elbow_core::plan::holds::HeldRemoval;
use futures::try_join;

use super::Context;
use crate::error::Error;
use crate::world::World;

pub(crate) async fn all(cx: &Context<'_, impl World>) -> Result<Vec<HeldRemoval>, Error> {
    let store = &cx.store;
    let (cluster, routes, states) = try_join!(
        store.cluster(),
        store.routes_summary(),
        store.balancer_states()
    )?;
    let held = |key: &str, name: &str, text| HeldRemoval {
        name: name.into(),
        key: key.into(),
        text,
    };

    let mut all = Vec::from_iter(
        cluster
            .hold
            .map(|hold| held(SNAPSHOT, SNAPSHOT, hold.reason)),
    );
    if routes.is_some_and(|routes| routes.held) {
        all.push(held(
            ROUTES,
            ROUTES,
            "pod routes that lost their Nodes at once".into(),
        ));
    }

    let mut of_balancers = Vec::new();
    for (key, slot) in &states.slots {
        let holds_pods = states
            .pods(key)
            .is_some_and(|pods| pods.memory.held_since.is_some());
        let (key, report) = (key.to_string(), slot.state.spec.report.as_ref());
        let name = report.map_or(&key, |report| &report.name);
        let texts = slot.state.held_removals(name, holds_pods).into_iter();
        of_balancers.extend(texts.map(|text| held(&key, name, text)));
    }
    of_balancers.sort_by(|one, other| one.name.cmp(&other.name));
    Ok([all, of_balancers].concat())
}
