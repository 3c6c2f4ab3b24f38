//! Drops what the table holds about one object. Nothing in AWS changes.

use elbow_core::input::subject::{API, Key};

use crate::error::Error;
use crate::reconcile::Context;
use crate::store::BINDINGS;
use crate::store::INGRESSES;
use crate::store::{DRAINING, IfDamaged, NODES, SERVICES};
use crate::world::World;

/// `key` is one that `status` shows.
pub(crate) async fn forget(cx: &Context<'_, impl World>, key: &str) -> Result<(), Error> {
    match (Key::parse(key), key.split_once('/')) {
        (Some(key), _) => forget_balancer(cx, &key).await,
        (None, Some((partition @ (NODES | DRAINING), id))) => cx.store.remove(partition, id).await,
        (None, _) => Err(Error::Blocked(format!(
            "{key} is not a key; `elbow status -o json` lists them"
        ))),
    }
}

/// No tombstone is left, because that would have the load balancer deleted.
async fn forget_balancer(cx: &Context<'_, impl World>, key: &Key) -> Result<(), Error> {
    let lease = cx.store.lease_balancer(key, IfDamaged::Replace).await?;
    let removed = match key {
        Key::Api => cx.store.remove(API, API).await,
        Key::Service(uid) => cx.store.remove(SERVICES, uid.as_str()).await,
        Key::Binding(uid) => cx.store.remove(BINDINGS, uid.as_str()).await,
        Key::Ingress(uid) => cx.store.remove(INGRESSES, uid.as_str()).await,
    };
    match removed {
        Ok(()) => cx.store.discard_balancer(lease).await,
        Err(error) => cx.store.release_balancer(lease).await.and(Err(error)),
    }
}
