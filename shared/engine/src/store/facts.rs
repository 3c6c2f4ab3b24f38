//! What is known about the cluster: the newest version of each object, whatever order they came in.

use std::cell::Cell;

use elbow_core::base::ids::Uid;
use elbow_core::base::{DAY, Millis};
use elbow_core::event::{Fact, Version};
use elbow_core::input::binding::Binding;
use elbow_core::input::endpoints::PodSet;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::kops::Manifest;
use elbow_core::input::node::{self, Node};
use elbow_core::input::service::{Past, Service};
use elbow_core::input::subject::{API, Key, Subject};
use elbow_core::plan::heirs;
use elbow_core::plan::listing::ClusterState;
use elbow_core::plan::recreated::are_namesakes;
use elbow_core::plan::scale::Scale;
use elbow_core::plan::state::BalancerState;
use futures::future::try_join_all;
use futures::try_join;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::BINDINGS;
use super::INGRESSES;
use super::{IfDamaged, NODES, SERVICES, SHARED, Store, Stored};
use crate::error::Error;
use crate::world::World;

const CLUSTER: (&str, &str) = (SHARED, "cluster");
/// Every reading of the Nodes pays for tombstones. The next snapshot takes over their job of
/// keeping out late events, and until they expire they count towards a mass removal.
const NODE_TOMBSTONE_LIFE: Millis = DAY;

/// Sweeps renew a set of pods for as long as a target group holds them, so only an unused one expires.
pub(super) const POD_SET_LIFE: Millis = 14 * DAY;

/// An object that facts are kept about.
pub(crate) trait Recorded: Clone + Serialize + DeserializeOwned {
    const PARTITION: &'static str;
    /// How long a fact is kept, if it is renewed for as long as it matters.
    const LIFE: Option<Millis> = None;
    /// How long a tombstone is kept. Without a limit, the sweep sets one once AWS is clean.
    const TOMBSTONE_LIFE: Option<Millis> = None;

    fn key(&self) -> String;

    /// Whether two versions differ in nothing else. It is safe to answer no.
    fn says_the_same(&self, _other: &Self) -> bool {
        false
    }

    /// Whether it could be a later version of an object with the same key.
    fn can_follow(&self, _earlier: &Self) -> bool {
        true
    }

    /// What a tombstone needs of it.
    fn remains(self) -> Self {
        self
    }
}

impl Recorded for Service {
    const PARTITION: &'static str = SERVICES;

    fn key(&self) -> String {
        self.metadata.uid.to_string()
    }

    /// Kubernetes renames nothing, and a forged name would lift the guardrails that go by names.
    fn can_follow(&self, earlier: &Self) -> bool {
        self.qualified_name() == earlier.qualified_name()
    }
}

impl Recorded for Binding {
    const PARTITION: &'static str = BINDINGS;

    fn key(&self) -> String {
        self.metadata.uid.to_string()
    }

    /// A forged namespace would borrow another's consent.
    fn can_follow(&self, earlier: &Self) -> bool {
        self.qualified_name() == earlier.qualified_name()
    }
}

impl Recorded for Ingress {
    const PARTITION: &'static str = INGRESSES;

    fn key(&self) -> String {
        self.metadata.uid.to_string()
    }

    /// A forged namespace would borrow another's guardrails and rules.
    fn can_follow(&self, earlier: &Self) -> bool {
        self.source() == earlier.source()
    }
}

impl Recorded for Node {
    const PARTITION: &'static str = NODES;
    const TOMBSTONE_LIFE: Option<Millis> = Some(NODE_TOMBSTONE_LIFE);

    fn key(&self) -> String {
        self.metadata.uid.to_string()
    }

    fn says_the_same(&self, other: &Self) -> bool {
        let resource_version = other.metadata.resource_version.clone();
        self.spec == other.spec
            && other.metadata
                == node::Metadata {
                    resource_version,
                    ..self.metadata.clone()
                }
    }

    fn remains(mut self) -> Self {
        self.metadata.labels.clear();
        Self {
            spec: node::Spec {
                provider_id: self.spec.provider_id,
                ..Default::default()
            },
            ..self
        }
    }
}

impl Recorded for PodSet {
    const PARTITION: &'static str = "endpoints";
    const LIFE: Option<Millis> = Some(POD_SET_LIFE);

    fn key(&self) -> String {
        self.key().of_pods()
    }
}

impl Recorded for Manifest {
    const PARTITION: &'static str = API;

    fn key(&self) -> String {
        API.into()
    }
}

/// A fact as it is stored. Most readers take only the fact.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry<T> {
    #[serde(flatten)]
    pub fact: Fact<T>,
    #[serde(default)]
    pub(super) changed_at: Millis,
    /// The epoch in which the object was first recorded.
    #[serde(default)]
    pub known_since: Millis,
    /// When its event was sent. Absent if elbow buried it by itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sent_at: Option<Millis>,
}

impl<W: World> Store<'_, W> {
    /// Stores a fact, unless a newer one is there. If it is only a later version of what is stored,
    /// as in every listing, this returns since when the object has been like that.
    pub async fn record<T: Recorded>(
        &self,
        fact: &Fact<T>,
        sent_at: Option<Millis>,
        if_damaged: IfDamaged,
    ) -> Result<Option<Millis>, Error> {
        if T::PARTITION == NODES {
            self.stamp_nodes().await?;
        }
        let (mut fact, mut life) = (fact.clone(), T::LIFE);
        if fact.deleted {
            fact.object = fact.object.remains();
            life = T::TOMBSTONE_LIFE;
        }
        let expires = life.map(|life| self.runtime.now() + life);
        let unchanged_since = Cell::new(None);
        let newer = |stored: Option<Stored<Entry<T>>>| {
            let stored = stored.map(|stored| stored.value);
            let same = |stored: &&Entry<T>| {
                stored.fact.version <= fact.version
                    && !stored.fact.deleted
                    && !fact.deleted
                    && stored.fact.object.says_the_same(&fact.object)
            };
            unchanged_since.set(stored.as_ref().filter(same).map(|stored| stored.changed_at));
            let present = stored.as_ref().filter(|stored| !stored.fact.deleted);
            let entry = Entry {
                fact: fact.clone(),
                sent_at,
                changed_at: unchanged_since.get().unwrap_or(self.runtime.now()),
                known_since: present.map_or(fact.version.epoch, |stored| stored.known_since),
            };
            stored
                .is_none_or(|stored| {
                    fact.supersedes(&stored.fact) && fact.object.can_follow(&stored.fact.object)
                })
                .then_some((entry, expires))
        };
        let key = fact.object.key();
        let written = self.update((T::PARTITION, &key), if_damaged, newer);
        if written.await?.is_none() {
            self.runtime.note(format!(
                "{}/{} is already recorded at this version or a later one, or under another name",
                T::PARTITION,
                fact.object.key()
            ));
        }
        Ok(unchanged_since.get())
    }

    pub async fn fact<T: Recorded>(&self, key: &str) -> Result<Option<Fact<T>>, Error> {
        let stored = self.load(T::PARTITION, key).await?;
        Ok(stored.map(|stored| stored.value))
    }

    /// Those that can be read, tombstones included.
    pub async fn facts<T: Recorded>(&self) -> Result<Vec<Fact<T>>, Error> {
        Ok(self.load_all(T::PARTITION).await?.into_values())
    }

    /// Adds what only the stack knows of a Service: its predecessor, or else its default class. An item that
    /// is damaged counts as absent.
    pub async fn completed(&self, mut service: Service) -> Result<Service, Error> {
        let settings = self.runtime.settings;
        let recorded = unless_damaged(self.fact::<Service>(&service.key()).await)?;
        service.predecessor = match &recorded {
            Some(recorded) => recorded.object.predecessor.clone(),
            None if heirs::may_inherit(&service, settings) => self.predecessor(&service).await?,
            None => None,
        };
        if service.predecessor.is_some()
            || !settings.external.enabled
            || !service.takes_default_class()
        {
            return Ok(service);
        }

        let state = self.state_of(&service).await?;
        let records = state.iter().flat_map(|state| state.memory.each());
        let accepted = records.filter_map(|record| record.accepted.as_deref()?.service());
        let versions = &Vec::from_iter(accepted.chain(recorded.as_ref().map(|fact| &fact.object)));
        let past = Past {
            versions,
            is_engaged: state.as_ref().is_some_and(|state| state.is_engaged()),
        };
        Ok(service.with_default_class(past, settings))
    }

    /// Adds the target groups that a binding has named before.
    pub async fn with_past(&self, binding: Binding) -> Result<Binding, Error> {
        let recorded = unless_damaged(self.fact::<Binding>(&binding.key()).await)?;
        Ok(recorded
            .iter()
            .fold(binding, |binding, recorded| binding.after(&recorded.object)))
    }

    async fn state_of(&self, service: &Service) -> Result<Option<BalancerState>, Error> {
        let key = Key::Service(service.metadata.uid.clone());
        unless_damaged(self.balancer_state(&key).await)
    }

    async fn predecessor(&self, service: &Service) -> Result<Option<Uid>, Error> {
        let mut earlier = self.facts::<Service>().await?;
        earlier.retain(|fact| are_namesakes(service, &fact.object));
        let states = try_join_all(earlier.iter().map(|fact| self.state_of(&fact.object))).await?;

        let namesakes = earlier.iter().zip(&states);
        let namesakes =
            namesakes.filter_map(|(fact, state)| Some((&fact.object, &state.as_ref()?.memory)));
        Ok(heirs::predecessor(
            service,
            namesakes,
            self.runtime.settings,
        ))
    }

    pub async fn cluster(&self) -> Result<ClusterState, Error> {
        let asked_at = self.runtime.now();
        let stored = self.load_cached(CLUSTER.0, CLUSTER.1).await?;
        let cluster: ClusterState = stored.unwrap_or_default();
        if cluster.needs_listing() {
            self.runtime.listing_wanted_at.set(Some(asked_at));
        }
        let nodes = cluster.node_count;
        self.runtime.scale.set(Some(Scale { nodes }));
        Ok(cluster)
    }

    /// A cluster whose size cannot be read is taken to be small.
    pub async fn scale(&self) -> Scale {
        if self.runtime.scale.get().is_none() {
            self.cluster().await.ok();
        }
        self.runtime.scale.get().unwrap_or_default()
    }

    pub async fn update_cluster(
        &self,
        change: impl Fn(&mut ClusterState),
    ) -> Result<ClusterState, Error> {
        let changed = |mut cluster: ClusterState| {
            change(&mut cluster);
            cluster
        };
        self.modify(CLUSTER, changed).await
    }

    /// When the relay sent the newest Service or Node that is recorded.
    pub async fn last_fact_sent_at(&self) -> Result<Option<Millis>, Error> {
        let (services, nodes) = try_join!(
            self.load_all::<Entry<Service>>(SERVICES),
            self.load_all::<Entry<Node>>(NODES)
        )?;
        let services = services.items.iter().map(|stored| stored.value.sent_at);
        let nodes = nodes.items.iter().map(|stored| stored.value.sent_at);
        Ok(services.chain(nodes).max().flatten())
    }

    pub async fn subject(&self, key: &Key) -> Result<Option<Fact<Subject>>, Error> {
        Ok(match key {
            Key::Api => self.fact::<Manifest>(API).await?.map(as_subject),
            Key::Service(uid) => self.fact::<Service>(uid.as_str()).await?.map(as_subject),
            Key::Binding(uid) => self.fact::<Binding>(uid.as_str()).await?.map(as_subject),
            Key::Ingress(uid) => self.fact::<Ingress>(uid.as_str()).await?.map(as_subject),
        })
    }

    /// The manifest, and then by name the Services, the bindings and the Ingresses, tombstones included.
    pub async fn subjects(&self) -> Result<Vec<Fact<Subject>>, Error> {
        let (services, bindings, ingresses, api) = try_join!(
            self.facts::<Service>(),
            self.facts::<Binding>(),
            self.facts::<Ingress>(),
            self.facts::<Manifest>()
        )?;
        let mut others = Vec::from_iter(
            services
                .into_iter()
                .map(as_subject)
                .chain(bindings.into_iter().map(as_subject))
                .chain(ingresses.into_iter().map(as_subject)),
        );
        others.sort_by_cached_key(|fact| (fact.object.key().name_prefix(), fact.object.name()));
        Ok(api.into_iter().map(as_subject).chain(others).collect())
    }

    /// Records that these objects are gone as of `version`.
    pub async fn bury<T: Recorded>(
        &self,
        facts: &[Fact<T>],
        version: Version,
    ) -> Result<(), Error> {
        let bury = async |fact: &Fact<T>| {
            let tombstone = Fact {
                version,
                deleted: true,
                object: fact.object.clone(),
            };
            self.record(&tombstone, None, IfDamaged::Skip).await
        };
        try_join_all(facts.iter().map(bury)).await.map(drop)
    }
}

fn as_subject<T: Into<Subject>>(fact: Fact<T>) -> Fact<Subject> {
    fact.map(T::into)
}

fn unless_damaged<T>(read: Result<Option<T>, Error>) -> Result<Option<T>, Error> {
    match read {
        Err(Error::Unreadable { .. }) => Ok(None),
        read => read,
    }
}
