//! Makes sure that the table is this cluster's before anything acts on it.

use elbow_core::base::message::Message;
use elbow_core::plan::nodes::ResolvedNodes;
use elbow_core::plan::tenant::{Tenant, is_correction, refuse_unnamed};
use futures::try_join;

use super::Context;
use crate::error::Error;
use crate::world::World;

/// Takes the table for this cluster, or says why that must not be.
pub(crate) async fn claim(cx: &Context<'_, impl World>) -> Result<Option<Message>, Error> {
    let (own, stored) = (Tenant::of(cx.settings), cx.store.tenant().await?);
    let refusal = refusal(cx, stored.as_ref()).await?;
    if refusal.is_none() && stored.as_ref() != Some(&own) {
        cx.store.set_tenant(&own).await?;
    }
    Ok(refusal)
}

/// Fails if the table is another cluster's. It writes nothing.
pub(crate) async fn check(cx: &Context<'_, impl World>) -> Result<(), Error> {
    let refusal = refusal(cx, cx.store.tenant().await?.as_ref()).await?;
    refusal.map_or(Ok(()), |message| Err(Error::Blocked(message.text)))
}

async fn refusal(
    cx: &Context<'_, impl World>,
    stored: Option<&Tenant>,
) -> Result<Option<Message>, Error> {
    let own = Tenant::of(cx.settings);
    if stored == Some(&own) {
        return Ok(None);
    }
    let known = cx.store.known_nodes().await?;
    // Damage is no sign of other settings, and the Nodes may be damaged too.
    if stored.is_none() && (known.nodes.is_empty() || cx.store.has_had_tenant().await?) {
        return Ok(None);
    }
    let (states, instances) = try_join!(cx.store.balancer_states(), cx.reader.instances())?;
    let nodes = ResolvedNodes::new(&known, &instances);
    Ok(match stored {
        Some(stored) => (!is_correction(states.all(), &nodes)).then(|| stored.refusal(&own)),
        None => refuse_unnamed(states.all(), &nodes, &own),
    })
}
