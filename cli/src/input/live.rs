//! The live cluster, through the user's kubeconfig. It is only ever read.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use anyhow::Context;
use elbow_core::base::Millis;
use elbow_core::input::binding::{self, Binding};
use elbow_core::input::ingress::{Catalog, Ingress, as_backend};
use elbow_core::input::node::Node;
use elbow_core::input::service::Service;
use elbow_core::plan::setup::{self, Program};
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1 as api;
use k8s_openapi::api::networking::v1 as networking;
use kube::ResourceExt;
use kube::api::ListParams;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::KubeConfigOptions;
use kube::config::Kubeconfig;
use kube::{Api, Client, Config, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::Url;

pub struct Cluster {
    client: Client,
    server: String,
}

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
        let config = config
            .context("cannot read the kubeconfig; check KUBECONFIG and --context. `plan` and `guardrails` can take manifests with -f instead")?;
        Ok(Self {
            server: config.cluster_url.to_string(),
            client: config.try_into()?,
        })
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
            let page = Api::<K>::all_with(self.client.clone(), kind)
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
        let all = self
            .custom::<serde_json::Value>(binding::KIND, "targetgroupbindings")
            .await?;
        Ok(all
            .iter()
            .map(Binding::from_api)
            .filter(|binding| !binding.is_generated())
            .collect())
    }

    /// Objects of one of the AWS Load Balancer Controller's kinds.
    async fn custom<T: DeserializeOwned>(
        &self,
        kind: &str,
        plural: &str,
    ) -> anyhow::Result<Vec<T>> {
        let kind = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(binding::GROUP, binding::VERSION, kind),
            plural,
        );
        match self
            .list_kind::<DynamicObject, T>(&kind, ListParams::default())
            .await
        {
            Err(error) if matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404) => {
                Ok(Vec::new())
            }
            all => all,
        }
    }

    /// Those that are elbow's, or have been, each joined with its class and its Services.
    pub async fn ingresses(&self) -> anyhow::Result<Vec<Ingress>> {
        let all = ListParams::default;
        let ingresses = self.list::<networking::Ingress, Ingress>(all()).await?;
        if ingresses.is_empty() {
            return Ok(ingresses);
        }
        let (classes, params, namespaces, services) = futures::try_join!(
            self.list::<networking::IngressClass, _>(all()),
            self.custom("IngressClassParams", "ingressclassparams"),
            self.list::<api::Namespace, api::Namespace>(all()),
            self.list::<api::Service, Service>(all()),
        )?;
        let labels = BTreeMap::from_iter(
            namespaces
                .iter()
                .map(|namespace| (namespace.name_any(), namespace.labels())),
        );
        let backend = |service: &Service| (service.qualified_name(), as_backend(service));
        let (catalog, backends) = (
            Catalog { classes, params },
            BTreeMap::from_iter(services.iter().map(backend)),
        );
        let joined = ingresses.into_iter().map(|ingress| {
            let namespace = ingress.metadata.namespace.clone();
            let find = |name: &str| backends.get(&format!("{namespace}/{name}")).cloned();
            ingress.joined(
                &catalog,
                labels.get(&namespace).copied().unwrap_or(&BTreeMap::new()),
                find,
            )
        });
        Ok(joined
            .filter(|ingress| !ingress.is_never_served())
            .collect())
    }

    /// The containers that could be a controller's. Those of the control plane are static pods.
    pub async fn programs(&self) -> anyhow::Result<Vec<Program>> {
        let all = ListParams::default;
        let (pods, daemons, deployments) = futures::try_join!(
            self.list::<api::Pod, api::Pod>(all().fields("metadata.namespace=kube-system")),
            self.list::<apps::DaemonSet, apps::DaemonSet>(all()),
            self.list::<apps::Deployment, apps::Deployment>(all()),
        )?;
        let daemons = daemons
            .into_iter()
            .filter_map(|daemon| daemon.spec?.template.spec);
        let deployments = deployments
            .into_iter()
            .filter_map(|deployment| deployment.spec?.template.spec);
        let specs = daemons
            .chain(deployments)
            .chain(pods.into_iter().filter_map(|pod| pod.spec));
        let program = |container: api::Container| {
            let words = [container.command, container.args]
                .into_iter()
                .flatten()
                .flatten();
            Program::new(&container.image.unwrap_or_default(), &Vec::from_iter(words))
        };
        Ok(specs
            .flat_map(|spec| spec.containers)
            .filter_map(program)
            .collect())
    }

    /// That of the relay as the README installs it.
    pub async fn relay_image(&self) -> anyhow::Result<Option<String>> {
        let found = Api::<apps::Deployment>::namespaced(self.client.clone(), "kube-system")
            .get_opt("elbow-relay")
            .await;
        Ok(found
            .context("cannot read the relay's Deployment")?
            .and_then(|found| {
                found
                    .spec?
                    .template
                    .spec?
                    .containers
                    .into_iter()
                    .next()?
                    .image
            }))
    }

    /// The API server's URL as the nodes know it: from kube-proxy's flags under kops, and from `cluster-info` under
    /// kubeadm. Failing those, it is the kubeconfig's.
    pub async fn address_for_nodes(&self) -> anyhow::Result<Url> {
        let info = Api::<api::ConfigMap>::namespaced(self.client.clone(), "kube-public")
            .get_opt("cluster-info")
            .await;
        let published = info
            .context("cannot read kube-public/cluster-info")?
            .and_then(|info| {
                Kubeconfig::from_yaml(info.data?.get("kubeconfig")?)
                    .ok()?
                    .clusters
                    .pop()?
                    .cluster?
                    .server
            });
        let of_proxy = setup::api_servers(&self.programs().await?);
        let known = Vec::from_iter(
            of_proxy
                .into_iter()
                .chain(published)
                .chain([self.server.clone()])
                .filter_map(|text| Url::parse(&text).ok()),
        );
        let best = known.iter().find(|url| !is_loopback(url)).or(known.last());
        best.cloned()
            .context("the kubeconfig names no server; pass --api-server")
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
        let found = Api::<Lease>::namespaced(self.client.clone(), namespace)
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

pub fn is_loopback(url: &Url) -> bool {
    matches!(url.host_str(), Some("127.0.0.1" | "[::1]" | "localhost"))
}
