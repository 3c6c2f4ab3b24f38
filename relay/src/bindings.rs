//! Reads and writes TargetGroupBindings. The kind is not Kubernetes' own, so a cluster may lack it.

use elbow_core::input::binding::{Binding, GROUP, KIND, VERSION};
use elbow_relay_core::ledger::{Condition, Live};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::cluster::{Error, condition_entry, own_condition};

fn resource() -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, VERSION, KIND))
}

pub fn all(client: &Client) -> Api<DynamicObject> {
    Api::all_with(client.clone(), &resource())
}

pub fn live(mut object: DynamicObject) -> Result<Live, Error> {
    object.metadata.managed_fields = None;
    let shown = object
        .data
        .pointer("/status/conditions")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    Ok(Live::Binding {
        binding: Binding::from_api(&serde_json::to_value(&object)?).into(),
        finalizers: object.finalizers().into(),
        conditions: shown
            .iter()
            .filter_map(|entry| own_condition(Deserialize::deserialize(entry).ok()?))
            .collect(),
        shown,
        generation: object.metadata.generation,
    })
}

fn api_of(client: Client, binding: &Live) -> Api<DynamicObject> {
    Api::namespaced_with(client, binding.namespace().unwrap_or_default(), &resource())
}

pub async fn set_finalizers(
    client: Client,
    binding: &Live,
    finalizers: &[String],
) -> Result<Live, Error> {
    let metadata = json!({"uid": binding.uid(), "resourceVersion": binding.resource_version(), "finalizers": finalizers});
    let patch = Patch::Merge(json!({"metadata": metadata}));
    live(
        api_of(client, binding)
            .patch(binding.name(), &PatchParams::default(), &patch)
            .await?,
    )
}

/// The API server cannot merge such a list, so all that is `shown` is sent back with the news.
pub async fn set_conditions(
    client: Client,
    binding: &Live,
    shown: &[Value],
    news: Vec<(&str, Option<Condition>)>,
) -> Result<Live, Error> {
    let mut entries = shown.to_vec();
    for (kind, condition) in news {
        let earlier = entries
            .extract_if(.., |entry| entry.get("type").is_some_and(|own| own == kind))
            .last();
        let mut entry = earlier
            .and_then(|entry| entry.as_object().cloned())
            .unwrap_or_default();
        if condition.is_some()
            && let Value::Object(fields) = condition_entry(binding, (kind, condition))
        {
            entry.extend(fields);
            entries.push(entry.into());
        }
    }

    let metadata = json!({"uid": binding.uid(), "resourceVersion": binding.resource_version()});
    let status = json!({"conditions": entries, "observedGeneration": binding.generation()});
    let patch = Patch::Merge(json!({"metadata": metadata, "status": status}));
    live(
        api_of(client, binding)
            .patch_status(binding.name(), &PatchParams::default(), &patch)
            .await?,
    )
}
