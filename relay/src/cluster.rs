//! Reads and writes Kubernetes objects.

use elbow_core::input::binding::{GROUP, VERSION};
use elbow_core::input::ingress::as_backend;
use elbow_core::input::node::Node;
use elbow_core::input::service::{FINALIZER, Service};
use elbow_relay_core::ledger::CONDITIONS;
use elbow_relay_core::ledger::Classing;
use futures::StreamExt;
use futures::stream::LocalBoxStream;
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use k8s_openapi::jiff::Timestamp;
use kube::api::ListParams;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use elbow_relay_core::ledger::{Condition, Live, Write};
use elbow_relay_core::notices::Notice;

use crate::bindings;
use crate::ingresses;

const CONDITION: &str = "NetworkUnavailable";

/// A Node can be tens of kilobytes, and a page is held whole.
pub const PAGE: u32 = 50;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the watch failed")]
    Watch(#[from] watcher::Error),
    #[error("the request failed")]
    Api(#[from] kube::Error),
    #[error("the API server sent an object of an unexpected shape")]
    Shape(#[from] serde_json::Error),
}

impl Error {
    /// Whether the object has changed or gone, which the watch is about to report.
    pub fn is_overtaken(&self) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if [404, 409].contains(&status.code))
    }

    /// Whether the API server, or an admission webhook behind it, has answered no.
    pub fn is_denial(&self) -> bool {
        matches!(self, Self::Api(kube::Error::Api(status)) if ![404, 409, 429].contains(&status.code))
    }
}

pub enum Sighting<T = Live> {
    /// The start of a listing, and its end.
    Listing,
    Listed,
    Present(T),
    Gone(T),
}

pub fn reshape<T: DeserializeOwned>(object: &impl Serialize) -> Result<T, Error> {
    Ok(serde_json::from_value(serde_json::to_value(object)?)?)
}

/// Nothing, if it is another controller's.
pub fn own_condition(condition: meta::Condition) -> Option<(&'static str, Condition)> {
    let kind = CONDITIONS
        .into_iter()
        .find(|&kind| kind == condition.type_)?;
    let status = condition.status.to_lowercase().parse().ok();
    Some((
        kind,
        Condition {
            status,
            reason: condition.reason,
            message: condition.message,
            observed_generation: condition.observed_generation,
        },
    ))
}

pub fn service(mut object: api::Service) -> Result<Live, Error> {
    object.metadata.managed_fields = None;
    let conditions = object
        .status
        .as_mut()
        .and_then(|status| status.conditions.take())
        .unwrap_or_default();

    let service: Service = reshape(&object)?;
    Ok(Live::Service {
        conditions: conditions.into_iter().filter_map(own_condition).collect(),
        generation: object.metadata.generation,
        finalizers: service.metadata.finalizers.clone(),
        backend: as_backend(&service).into(),
        service: service.trimmed().into(),
    })
}

fn node(mut object: api::Node) -> Result<Live, Error> {
    object.metadata.managed_fields = None;
    let conditions = object.status.take().and_then(|status| status.conditions);
    let mut conditions = conditions.into_iter().flatten();
    let unavailable = conditions
        .find(|condition| condition.type_ == CONDITION)
        .map(|found| (found.status != "False", found.message.unwrap_or_default()));
    Ok(Live::Node {
        node: reshape::<Node>(&object)?.trimmed().into(),
        unavailable,
    })
}

/// A consistent listing of one kind, and then its changes.
pub type Sightings<T> = LocalBoxStream<'static, Result<Sighting<T>, Error>>;

/// The kinds that are optional, and whether each can be served at present.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds {
    pub bindings: bool,
    pub ingresses: bool,
    pub class_params: bool,
}

/// What the ledger is told of.
pub enum Object {
    Live(Live),
    Classing(Classing),
}

impl From<Classing> for Object {
    fn from(classing: Classing) -> Self {
        Self::Classing(classing)
    }
}

/// Fails if a kind is not installed, or the relay may not list it. Any other trouble is the watch's to meet.
pub async fn check_access<K: Resource + Clone + DeserializeOwned + std::fmt::Debug>(
    objects: Api<K>,
) -> Result<(), Error> {
    match objects.list_metadata(&ListParams::default().limit(1)).await {
        Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => {
            Err(kube::Error::Api(status).into())
        }
        _ => Ok(()),
    }
}

pub fn watch(client: &Client, kinds: Kinds) -> Vec<Sightings<Object>> {
    let mut all = vec![
        watch_kind(Api::all(client.clone()), PAGE, |object| {
            service(object).map(Object::Live)
        }),
        watch_kind(Api::all(client.clone()), PAGE, |object| {
            node(object).map(Object::Live)
        }),
    ];
    all.extend(kinds.bindings.then(|| {
        watch_kind(bindings::all(client), PAGE, |object| {
            bindings::live(object).map(Object::Live)
        })
    }));
    if kinds.ingresses {
        all.push(watch_kind(Api::all(client.clone()), PAGE, |object| {
            ingresses::live(object).map(Object::Live)
        }));
        all.extend(ingresses::watch_classing(client, kinds.class_params));
    }
    all
}

pub fn watch_kind<K, T: 'static>(
    objects: Api<K>,
    page: u32,
    trim: fn(K) -> Result<T, Error>,
) -> Sightings<T>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let config = watcher::Config::default().page_size(page);
    let events = watcher(objects, config).default_backoff();
    events
        .map(move |event| match event? {
            watcher::Event::Init => Ok(Sighting::Listing),
            watcher::Event::InitDone => Ok(Sighting::Listed),
            watcher::Event::InitApply(object) | watcher::Event::Apply(object) => {
                trim(object).map(Sighting::Present)
            }
            watcher::Event::Delete(object) => trim(object).map(Sighting::Gone),
        })
        .boxed_local()
}

pub struct Patched {
    /// The object as it now is.
    pub live: Live,
    /// An admission policy would not have the patch, which then went through the status instead.
    pub denial: Option<Error>,
}

impl From<Live> for Patched {
    fn from(live: Live) -> Self {
        Self { live, denial: None }
    }
}

/// Sets a Service's finalizers in a way that an admission policy for Services cannot prevent.
///
/// Such policies seldom cover the status, through which metadata can be changed too. A removal goes
/// that way from the start. An addition asks for the Service itself first, so that its owner learns
/// in good time if no update to it is being admitted.
async fn set_finalizers(
    services: &Api<api::Service>,
    live: &Live,
    finalizers: &[String],
) -> Result<Patched, Error> {
    let (params, name) = (PatchParams::default(), live.name());
    let patch = |version: &str| {
        let metadata =
            json!({"uid": live.uid(), "resourceVersion": version, "finalizers": finalizers});
        Patch::Merge(json!({"metadata": metadata}))
    };
    let mut denial = None;
    if finalizers.iter().any(|finalizer| finalizer == FINALIZER) {
        match services
            .patch(name, &params, &patch(live.resource_version()))
            .await
            .map_err(Error::from)
        {
            Err(error) if error.is_denial() => denial = Some(error),
            patched => return service(patched?).map(Patched::from),
        }
    }
    let mut patched = services
        .patch_status(name, &params, &patch(live.resource_version()))
        .await?;
    if patched.finalizers() != finalizers {
        // This API server drops a change of metadata that comes through the status.
        let version = patched.resource_version().unwrap_or_default();
        patched = services.patch(name, &params, &patch(&version)).await?;
    }
    Ok(Patched {
        live: service(patched)?,
        denial,
    })
}

/// The entry of a strategic merge patch that sets a condition, or removes it.
pub fn condition_entry(
    live: &Live,
    (kind, condition): (&str, Option<Condition>),
) -> serde_json::Value {
    let Some(condition) = condition else {
        return json!({"type": kind, "$patch": "delete"});
    };
    let status = match condition.status {
        Some(true) => "True",
        Some(false) => "False",
        None => "Unknown",
    };

    let mut entry = json!({
        "type": kind, "status": status, "reason": condition.reason, "message": condition.message,
        "observedGeneration": condition.observed_generation,
    });
    let is_transition = live
        .condition(kind)
        .is_none_or(|shown| shown.status != condition.status);
    if let Some(fields) = entry.as_object_mut().filter(|_| is_transition) {
        fields.insert(
            "lastTransitionTime".into(),
            format!("{:.0}", Timestamp::now()).into(),
        );
    }
    entry
}

/// Patches an object. A Service is patched only if it is still at
/// the version that the decision rested on. A Node's version moves with every heartbeat.
pub async fn write(client: Client, live: Live, write: Write) -> Result<Patched, Error> {
    let (params, name) = (PatchParams::default(), live.name());
    let services =
        Api::<api::Service>::namespaced(client.clone(), live.namespace().unwrap_or_default());
    let unchanged = json!({"uid": live.uid(), "resourceVersion": live.resource_version()});
    match write {
        _ if matches!(live, Live::Ingress { .. }) => ingresses::write(client, live, write)
            .await
            .map(Patched::from),
        Write::Finalizers(finalizers) if matches!(live, Live::Binding { .. }) => {
            bindings::set_finalizers(client, &live, &finalizers)
                .await
                .map(Patched::from)
        }
        Write::Conditions(news) if let Live::Binding { shown, .. } = &live => {
            bindings::set_conditions(client, &live, shown, news)
                .await
                .map(Patched::from)
        }
        Write::Finalizers(finalizers) => set_finalizers(&services, &live, &finalizers).await,
        Write::Hostname(hostname) => {
            let ingress = hostname.map(|hostname| [json!({"hostname": hostname})]);
            let patch =
                json!({"metadata": unchanged, "status": {"loadBalancer": {"ingress": ingress}}});
            let patch = Patch::Merge(patch);
            service(services.patch_status(name, &params, &patch).await?).map(Patched::from)
        }
        Write::Conditions(conditions) => {
            let entries = Vec::from_iter(
                conditions
                    .into_iter()
                    .map(|one| condition_entry(&live, one)),
            );
            let patch = json!({"metadata": unchanged, "status": {"conditions": entries}});
            let patch = Patch::Strategic(patch);
            service(services.patch_status(name, &params, &patch).await?).map(Patched::from)
        }
        Write::Network {
            unavailable,
            message,
        } => {
            let (status, reason) = if unavailable {
                ("True", "NoRouteCreated")
            } else {
                ("False", "RouteCreated")
            };
            let now = format!("{:.0}", Timestamp::now());
            let condition = json!({
                "type": CONDITION, "status": status, "reason": reason, "message": message,
                "lastHeartbeatTime": now, "lastTransitionTime": now,
            });
            let patch =
                json!({"metadata": {"uid": live.uid()}, "status": {"conditions": [condition]}});
            let (nodes, patch) = (Api::<api::Node>::all(client), Patch::Strategic(patch));
            node(nodes.patch_status(name, &params, &patch).await?).map(Patched::from)
        }
    }
}

pub fn reference(live: &Live) -> api::ObjectReference {
    api::ObjectReference {
        api_version: Some(match live {
            Live::Binding { .. } => format!("{GROUP}/{VERSION}"),
            Live::Ingress { .. } => "networking.k8s.io/v1".into(),
            Live::Service { .. } | Live::Node { .. } => "v1".into(),
        }),
        kind: Some(live.kind().into()),
        namespace: live.namespace().map(Into::into),
        name: Some(live.name().into()),
        uid: Some(live.uid().into()),
        ..api::ObjectReference::default()
    }
}

/// Creates an Event, which `kubectl describe` shows under the object.
pub async fn tell(
    client: Client,
    object: api::ObjectReference,
    notice: Notice,
) -> Result<(), Error> {
    let (name, now) = (
        object.name.as_deref().unwrap_or_default(),
        format!("{:.0}", Timestamp::now()),
    );
    let event: api::Event = serde_json::from_value(json!({
        "metadata": {"name": format!("{name:.200}.{:016x}", fastrand::u64(..))},
        "involvedObject": object,
        "type": if notice.warning { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": notice.text,
        "source": {"component": "elbow"},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    }))?;
    Api::namespaced(client, object.namespace.as_deref().unwrap_or("default"))
        .create(&PostParams::default(), &event)
        .await?;
    Ok(())
}
