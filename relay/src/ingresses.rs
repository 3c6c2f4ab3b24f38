//! Reads and writes Ingresses, and reads what says whose they are.

use elbow_core::input::binding::{GROUP, VERSION};
use elbow_relay_core::ledger::{Classing, Live, Write};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::cluster::{Error, PAGE, Sightings, check_access, reshape, watch_kind};

fn params(client: &Client) -> Api<DynamicObject> {
    Api::all_with(
        client.clone(),
        &ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(GROUP, VERSION, "IngressClassParams"),
            "ingressclassparams",
        ),
    )
}

/// Fails if the relay may not list all that it needs. Otherwise says whether the cluster has the kind IngressClassParams.
pub async fn survey(client: &Client) -> Result<bool, Error> {
    check_access(Api::<Ingress>::all(client.clone())).await?;
    check_access(Api::<IngressClass>::all(client.clone())).await?;
    check_access(Api::<Namespace>::all(client.clone())).await?;
    match check_access(params(client)).await {
        Err(error) if !error.is_denial() => Ok(false),
        access => access.map(|()| true),
    }
}

pub fn live(mut object: Ingress) -> Result<Live, Error> {
    object.metadata.managed_fields = None;
    reshape(&object).map(Live::of_ingress)
}

pub fn watch_classing<T: From<Classing> + 'static>(
    client: &Client,
    with_params: bool,
) -> Vec<Sightings<T>> {
    let mut kinds = vec![
        watch_kind(Api::all(client.clone()), PAGE, |class: IngressClass| {
            Ok(Classing::Class(reshape(&class)?).into())
        }),
        watch_kind(Api::all(client.clone()), PAGE, |namespace: Namespace| {
            Ok(Classing::Namespace(namespace.name_any(), namespace.labels().clone()).into())
        }),
    ];
    kinds.extend(with_params.then(|| {
        watch_kind(params(client), PAGE, |params| {
            Ok(Classing::Params(params.name_any(), reshape(&params).ok()).into())
        })
    }));
    kinds
}

/// An Ingress has no conditions, so it is written only its finalizers and its hostname.
pub async fn write(client: Client, ingress: Live, write: Write) -> Result<Live, Error> {
    let (api, params) = (
        Api::<Ingress>::namespaced(client, ingress.namespace().unwrap_or_default()),
        PatchParams::default(),
    );
    let (uid, version) = (ingress.uid(), ingress.resource_version());
    match write {
        Write::Finalizers(finalizers) => {
            let patch = json!({"metadata": {"uid": uid, "resourceVersion": version, "finalizers": finalizers}});
            live(
                api.patch(ingress.name(), &params, &Patch::Merge(patch))
                    .await?,
            )
        }
        Write::Hostname(hostname) => {
            let entries = hostname.map(|hostname| [json!({"hostname": hostname})]);
            let patch = json!({"metadata": {"uid": uid, "resourceVersion": version}, "status": {"loadBalancer": {"ingress": entries}}});
            live(
                api.patch_status(ingress.name(), &params, &Patch::Merge(patch))
                    .await?,
            )
        }
        Write::Conditions(_) | Write::Network { .. } => Ok(ingress),
    }
}
