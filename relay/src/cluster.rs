//! Reads and writes Kubernetes objects.

use elbow_core::node::Node;
use elbow_core::service::Service;
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::ledger::{Live, Write};
use crate::notices::Notice;

const CONDITION: &str = "NetworkUnavailable";
/// A Node can be tens of kilobytes, and a page is held whole.
const PAGE: u32 = 50;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Watch(#[from] watcher::Error),
    #[error(transparent)]
    Api(#[from] kube::Error),
    #[error("the API server sent an object of an unexpected shape")]
    Shape(#[from] serde_json::Error),
}

impl Error {
    /// Whether the object has changed or gone, which the watch is about to report.
    pub fn is_overtaken(&self) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if [404, 409].contains(&status.code))
    }
}

pub enum Sighting {
    /// The start of a listing, and its end.
    Listing,
    Listed,
    Present(Live),
    Gone(Live),
}

fn reshape<T: DeserializeOwned>(object: &impl Serialize) -> Result<T, Error> {
    Ok(serde_json::from_value(serde_json::to_value(object)?)?)
}

fn service(mut object: api::Service) -> Result<Live, Error> {
    object.metadata.managed_fields = None;
    let service: Service = reshape(&object)?;
    Ok(Live::Service { finalizers: service.metadata.finalizers.clone(), service: service.trimmed().into() })
}

fn node(mut object: api::Node) -> Result<Live, Error> {
    object.metadata.managed_fields = None;
    let conditions = object.status.take().and_then(|status| status.conditions).unwrap_or_default();
    let condition = conditions.into_iter().find(|condition| condition.type_ == CONDITION);
    let unavailable =
        condition.map(|condition| (condition.status != "False", condition.message.unwrap_or_default()));
    Ok(Live::Node { node: reshape::<Node>(&object)?.trimmed().into(), unavailable })
}

/// A consistent listing of every Service and Node, and then their changes.
pub fn watch(client: &Client) -> impl Stream<Item = Result<Sighting, Error>> + use<> {
    futures::stream::select(watch_kind(client, service).boxed_local(), watch_kind(client, node).boxed_local())
}

fn watch_kind<K>(
    client: &Client,
    trim: fn(K) -> Result<Live, Error>,
) -> impl Stream<Item = Result<Sighting, Error>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let events =
        watcher(Api::<K>::all(client.clone()), watcher::Config::default().page_size(PAGE)).default_backoff();
    events.map(move |event| match event? {
        watcher::Event::Init => Ok(Sighting::Listing),
        watcher::Event::InitDone => Ok(Sighting::Listed),
        watcher::Event::InitApply(object) | watcher::Event::Apply(object) => {
            trim(object).map(Sighting::Present)
        }
        watcher::Event::Delete(object) => trim(object).map(Sighting::Gone),
    })
}

/// Patches an object, and returns it as it then is. A Service is patched only if it is still at
/// the version that the decision rested on. A Node's version moves with every heartbeat.
pub async fn write(client: Client, live: Live, write: Write) -> Result<Live, Error> {
    let (params, name) = (PatchParams::default(), live.name());
    let services = Api::<api::Service>::namespaced(client.clone(), live.namespace().unwrap_or_default());
    let mut unchanged = json!({"uid": live.uid(), "resourceVersion": live.resource_version()});
    match write {
        Write::Finalizers(finalizers) => {
            unchanged.as_object_mut().map(|metadata| metadata.insert("finalizers".into(), finalizers.into()));
            service(services.patch(name, &params, &Patch::Merge(json!({"metadata": unchanged}))).await?)
        }
        Write::Hostname(hostname) => {
            let ingress = hostname.map(|hostname| [json!({"hostname": hostname})]);
            let patch = json!({"metadata": unchanged, "status": {"loadBalancer": {"ingress": ingress}}});
            service(services.patch_status(name, &params, &Patch::Merge(patch)).await?)
        }
        Write::Network { unavailable, message } => {
            let (status, reason) =
                if unavailable { ("True", "NoRouteCreated") } else { ("False", "RouteCreated") };
            let now = format!("{:.0}", Timestamp::now());
            let condition = json!({
                "type": CONDITION, "status": status, "reason": reason, "message": message,
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            });
            let patch = json!({"metadata": {"uid": live.uid()}, "status": {"conditions": [condition]}});
            node(Api::<api::Node>::all(client).patch_status(name, &params, &Patch::Strategic(patch)).await?)
        }
    }
}

/// Creates an Event, which `kubectl describe` shows under the object.
pub async fn tell(client: Client, live: Live, notice: Notice) -> Result<(), Error> {
    let (kind, now) =
        (if live.namespace().is_some() { "Service" } else { "Node" }, format!("{:.0}", Timestamp::now()));
    let event: api::Event = serde_json::from_value(json!({
        "metadata": {"name": format!("{:.200}.{:016x}", live.name(), fastrand::u64(..))},
        "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": live.namespace(), "name": live.name(), "uid": live.uid()},
        "type": if notice.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": notice.text,
        "source": {"component": "elbow"},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }))?;
    Api::namespaced(client, live.namespace().unwrap_or("default"))
        .create(&PostParams::default(), &event)
        .await?;
    Ok(())
}
