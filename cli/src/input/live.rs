//! The live cluster, through the user's kubeconfig. It is only ever read.

use std::collections::BTreeSet;

use anyhow::Context;
use elbow_core::base::Millis;
use elbow_core::input::binding::{self, Binding};
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as api;
use kube::api::ListParams;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Cluster(Client);

/// Whoever holds a Lease.
pub struct Leader {
    pub identity: String,
    pub expires_at: Millis,
}

impl Cluster {
    pub async fn connect(context: Option<String>) -> anyhow::Result<Self> {
        let config = Config::from_kubeconfig(&KubeConfigOptions {
            context,
            ..KubeConfigOptions::default()
        })
        .await;
        Ok(Self(
            config
                .context("cannot read the kubeconfig; set KUBECONFIG, or pass manifests with -f")?
                .try_into()?,
        ))
    }

    async fn list<K, T>(&self, params: ListParams) -> anyhow::Result<Vec<T>>
    where
        K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + Serialize + DeserializeOwned,
        T: DeserializeOwned,
    {
        self.list_kind::<K, T>(&(), params).await
    }

    async fn list_kind<K, T>(
        &self,
        kind: &K::DynamicType,
        params: ListParams,
    ) -> anyhow::Result<Vec<T>>
    where
        K: Resource + Clone + std::fmt::Debug + Serialize + DeserializeOwned,
        T: DeserializeOwned,
    {
        let (mut all, mut params) = (Vec::new(), params.limit(200));
        loop {
            let page = Api::<K>::all_with(self.0.clone(), kind)
                .list(&params)
                .await
                .with_context(|| format!("cannot list the cluster's {}", K::plural(kind)))?;
            for object in &page.items {
                all.push(serde_json::from_value(serde_json::to_value(object)?)?);
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(all);
            }
        }
    }

    /// Those of every type.
    pub async fn services(&self) -> anyhow::Result<Vec<Service>> {
        let all = self
            .list::<api::Service, Service>(ListParams::default())
            .await?;
        Ok(all.into_iter().map(Service::trimmed).collect())
    }

    /// Those that users have written. A cluster that lacks the kind has none.
    pub async fn bindings(&self) -> anyhow::Result<Vec<Binding>> {
        let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
            binding::GROUP,
            binding::VERSION,
            binding::KIND,
        ));
        match self
            .list_kind::<DynamicObject, serde_json::Value>(&kind, ListParams::default())
            .await
        {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(Vec::new())
            }
            all => Ok(all?
                .iter()
                .map(Binding::from_api)
                .filter(|binding| !binding.is_generated())
                .collect()),
        }
    }

    pub async fn nodes(&self) -> anyhow::Result<Vec<Node>> {
        Ok(self
            .list::<api::Node, Node>(ListParams::default())
            .await?
            .into_iter()
            .map(Node::trimmed)
            .collect())
    }

    /// `lease` is `namespace/name`.
    pub async fn leader(&self, lease: &str) -> anyhow::Result<Option<Leader>> {
        let (namespace, name) = lease.split_once('/').unwrap_or_default();
        let found = Api::<Lease>::namespaced(self.0.clone(), namespace)
            .get_opt(name)
            .await;
        let found = found.with_context(|| format!("cannot read the relay's Lease, {lease}"))?;

        Ok(found.and_then(|lease| {
            let spec = lease.spec?;
            let term = i64::from(spec.lease_duration_seconds?) * 1000;
            Some(Leader {
                identity: spec
                    .holder_identity
                    .filter(|identity| !identity.is_empty())?,
                expires_at: (spec.renew_time?.0.as_millisecond() + term)
                    .try_into()
                    .ok()?,
            })
        }))
    }

    /// Which of Kubernetes' own controllers have left Events, which last about an hour.
    pub async fn rival_controllers(&self) -> anyhow::Result<BTreeSet<&'static str>> {
        let mut rivals = BTreeSet::new();
        for name in ["service-controller", "route_controller"] {
            let events = self
                .list::<api::Event, serde::de::IgnoredAny>(
                    ListParams::default().fields(&format!("source={name}")),
                )
                .await?;
            rivals.extend((!events.is_empty()).then_some(name));
        }
        Ok(rivals)
    }
}
