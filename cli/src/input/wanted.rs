//! The objects to plan for, from the live cluster or from files, as the relay would send them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::bail;
use elbow_core::base::Millis;
use elbow_core::base::digest::Digest;
use elbow_core::base::message::Message;
use elbow_core::base::message::timestamp;
use elbow_core::event::{Fact, Version};
use elbow_core::input::binding::Binding;
use elbow_core::input::ingress::{self};
use elbow_core::input::node::Node;
use elbow_core::input::service::{Ingress, Service};
use elbow_core::input::subject::Subject;
use futures::try_join;

use crate::commands::{BINDINGS_ARE_OFF, INGRESSES_ARE_OFF};
use crate::input::BindingFile;
use crate::input::ingresses::IngressFiles;
use crate::input::node_ports;
use crate::input::{Inputs, ServiceFile, live};
use crate::screen::{Screen, aside};
use crate::site::Site;

/// One load balancer to plan.
pub struct Item {
    pub fact: Fact<Subject>,
    pub note: Option<Message>,
    /// The input does not name it, but its targets follow the Nodes there.
    pub bystander: bool,
    /// The Services in the files that a binding or an Ingress leads to.
    pub backends: Vec<Service>,
}

impl Item {
    fn new(subject: impl Into<Subject>) -> Self {
        let fact = Fact {
            version: Version::default(),
            deleted: false,
            object: subject.into(),
        };
        Self {
            fact,
            note: None,
            bystander: false,
            backends: Vec::new(),
        }
    }

    fn gone(subject: Subject) -> Self {
        let kind = match subject {
            Subject::Binding(_) => "binding",
            Subject::Ingress(_) => "Ingress",
            Subject::Service(_) | Subject::Api(_) => "Service",
        };
        let mut item = Self::new(subject);
        item.fact.deleted = true;
        item.note = Some(Message::info(format!(
            "the stack knows this {kind}, but the cluster no longer has it"
        )));
        item
    }
}

pub struct Wanted {
    pub items: Vec<Item>,
    /// Absent if the input says nothing of Nodes.
    pub nodes: Option<Vec<Node>>,
}

impl Wanted {
    /// From the files, or without any from the live cluster.
    pub async fn read(
        site: &Site,
        paths: &[PathBuf],
        context: Option<String>,
        screen: &Screen,
    ) -> anyhow::Result<Self> {
        if paths.is_empty() {
            screen
                .during("Reading the cluster", from_cluster(site, context))
                .await
        } else {
            from_files(site, paths).await
        }
    }

    pub fn facts(&self) -> Vec<Fact<Subject>> {
        self.items.iter().map(|item| item.fact.clone()).collect()
    }
}

/// The objects that the stack knows, if there is one.
async fn recorded(site: &Site) -> anyhow::Result<Vec<Subject>> {
    let live = site
        .engine()
        .subjects()
        .await?
        .into_iter()
        .filter(|fact| !fact.deleted);
    Ok(live.map(|fact| fact.object).collect())
}

async fn from_cluster(site: &Site, context: Option<String>) -> anyhow::Result<Wanted> {
    let cluster = live::Cluster::connect(context).await?;
    // First, so that a Service that is being created does not seem to be gone.
    let recorded = recorded(site).await?;
    let (services, nodes) = try_join!(cluster.services(), cluster.nodes())?;
    site.check_cluster(&nodes).await?;
    let mut bindings = if site.settings.bindings {
        cluster.bindings().await?
    } else {
        Vec::new()
    };
    for binding in &mut bindings {
        let service = services.iter().find(|service| binding.refers_to(service));
        binding.join(service.map(|service| service.spec.ports.as_slice()));
    }

    let mut ingresses = Vec::new();
    if site.settings.ingresses {
        ingresses = cluster.ingresses().await?;
    }
    let services = services
        .into_iter()
        .filter(|service| service.is_load_balancer() || service.has_finalizer());
    let mut items = Vec::from_iter(
        services
            .map(Item::new)
            .chain(bindings.into_iter().map(Item::new)),
    );
    items.extend(ingresses.into_iter().map(Item::new));
    for object in recorded {
        let is_listed = items
            .iter()
            .any(|item| item.fact.object.key() == object.key());
        match object {
            Subject::Api(_) => items.insert(0, Item::new(object)),
            _ if is_listed || !object.key().is_served(&site.settings) => {}
            _ => items.push(Item::gone(object)),
        }
    }
    Ok(Wanted {
        items,
        nodes: Some(nodes),
    })
}

async fn from_files(site: &Site, paths: &[PathBuf]) -> anyhow::Result<Wanted> {
    let Inputs {
        services,
        bindings,
        ingresses,
        mut nodes,
        clusters,
        mut problems,
        ..
    } = Inputs::read(paths)?;
    let (bindings_off, ingresses_off) = (
        [Message::info(BINDINGS_ARE_OFF)],
        [Message::info(INGRESSES_ARE_OFF)],
    );
    let of_bindings = bindings.iter().map(|file| {
        (
            &file.origin,
            if site.settings.bindings {
                &file.slips[..]
            } else {
                &bindings_off
            },
        )
    });
    let of_ingresses = ingresses.files.iter().map(|file| {
        (
            &file.origin,
            if site.settings.ingresses {
                &file.slips[..]
            } else {
                &ingresses_off
            },
        )
    });
    for (origin, said) in of_bindings.chain(of_ingresses) {
        problems.extend(said.iter().map(|message| origin.locate(message.clone())));
    }
    problems.iter().for_each(|problem| aside(&problem.line()));
    if problems.iter().any(|problem| problem.message.is_error()) {
        bail!("the manifests cannot be read as they are");
    }
    if services.is_empty()
        && bindings.is_empty()
        && ingresses.files.is_empty()
        && nodes.is_empty()
        && clusters.is_empty()
    {
        bail!("the files hold no Service, Ingress, TargetGroupBinding, Node or kops Cluster");
    }
    for node in nodes
        .iter_mut()
        .filter(|node| node.metadata.uid.as_str().is_empty())
    {
        node.metadata.uid = node.metadata.name.as_str().into();
    }
    let mut items: Vec<_> = clusters
        .into_iter()
        .map(|kops| Item::new(kops.manifest))
        .collect();
    // As with kubectl, the last manifest of a name is the one that counts.
    let files: BTreeMap<_, _> = services
        .into_iter()
        .map(|file| (file.service.qualified_name(), file))
        .collect();
    let recorded = recorded(site).await?;
    let live = live_services(site, &recorded, &files).await?;
    let bystanders: Vec<_> = recorded
        .iter()
        .filter_map(Subject::service)
        .filter(|service| !nodes.is_empty() && !files.contains_key(&service.qualified_name()))
        .map(|service| Item {
            bystander: true,
            ..Item::new(service.clone())
        })
        .collect();
    for (name, mut file) in files {
        let live = live.get(&name);
        file.complete(live);
        let note = node_ports::doubt(&file.service, &site.settings);
        let mut service = file.service;
        if service.metadata.uid.as_str().is_empty() {
            service.metadata.uid = live.map_or_else(
                || Digest::of(&name).as_str().into(),
                |live| live.metadata.uid.clone(),
            );
            service.status = live.map(|live| live.status.clone()).unwrap_or_default();
        }
        items.push(Item {
            note,
            ..Item::new(service)
        });
    }
    if site.settings.bindings {
        let of_bindings = bound(bindings, &items, &recorded);
        items.extend(of_bindings);
    }
    if site.settings.ingresses {
        let of_ingresses = joined(&ingresses, &items, &recorded, site.now());
        items.extend(of_ingresses);
    }
    items.extend(bystanders);
    Ok(Wanted {
        items,
        nodes: Some(nodes).filter(|nodes| !nodes.is_empty()),
    })
}

/// What is known of the Services that the manifests would be applied to, by name: the stack's
/// record, or else just enough to lead to the load balancer that has their name in its tag.
async fn live_services(
    site: &Site,
    recorded: &[Subject],
    files: &BTreeMap<String, ServiceFile>,
) -> anyhow::Result<BTreeMap<String, Service>> {
    let mut live: BTreeMap<_, _> = recorded
        .iter()
        .filter_map(Subject::service)
        .map(|service| (service.qualified_name(), service.clone()))
        .collect();
    let is_unknown = |file: &ServiceFile| {
        file.service.metadata.uid.as_str().is_empty()
            && !live.contains_key(&file.service.qualified_name())
    };
    if files.values().any(is_unknown) {
        for orphan in site.engine().orphans().await? {
            let (Some(name), Some(uid)) = (orphan.service, orphan.name.strip_prefix(['a', 'b']))
            else {
                continue;
            };
            let mut service = Service::default();
            service.metadata.uid = uid.into();
            service
                .status
                .load_balancer
                .ingress
                .push(Ingress::default());
            live.entry(name).or_insert(service);
        }
    }
    Ok(live)
}

/// Each binding goes by its Service in the files, or else by what the stack has of that.
fn bound(files: Vec<BindingFile>, others: &[Item], recorded: &[Subject]) -> Vec<Item> {
    let recorded = Vec::from_iter(recorded.iter().filter_map(Subject::binding));
    let by_name = BTreeMap::from_iter(
        files
            .into_iter()
            .map(|file| (file.binding.title(), file.binding)),
    );

    let item = |(name, mut binding): (String, Binding)| {
        let live = recorded.iter().find(|live| live.title() == name);
        let known = recorded.iter().filter(|other| {
            (&other.metadata.namespace, &other.spec.service_ref)
                == (&binding.metadata.namespace, &binding.spec.service_ref)
        });
        let known = known
            .filter_map(|other| other.service_ports.as_deref())
            .next();
        let mut backend = others
            .iter()
            .filter_map(|item| item.fact.object.service())
            .find(|service| binding.refers_to(service))
            .cloned();
        if let (Some(service), Some(known)) = (&mut backend, known) {
            node_ports::keep_assigned(service, known);
        }

        binding.join(
            backend
                .as_ref()
                .map(|service| service.spec.ports.as_slice())
                .or(known),
        );
        if binding.metadata.uid.as_str().is_empty() {
            binding.metadata.uid = live.map_or_else(
                || Digest::of(&name).as_str().into(),
                |live| live.metadata.uid.clone(),
            );
        }
        let note = binding.service_ports.is_none().then(|| {
            Message::info(
                "its Service is not in the files; add that, or plan from the live cluster",
            )
        });
        Item {
            note,
            backends: Vec::from_iter(backend),
            ..Item::new(binding)
        }
    };
    by_name.into_iter().map(item).collect()
}

/// Each Ingress goes by its Services in the files, or else by what the stack has of those.
fn joined(
    ingresses: &IngressFiles,
    others: &[Item],
    recorded: &[Subject],
    now: Millis,
) -> Vec<Item> {
    let recorded = Vec::from_iter(recorded.iter().filter_map(Subject::ingress));
    let known = |namespace: &str, name: &str| {
        let neighbours = recorded
            .iter()
            .filter(|other| other.metadata.namespace == namespace);
        neighbours
            .flat_map(|other| &other.services)
            .find(|service| service.metadata.name == name)
    };
    let backend = |namespace: &str, name: &str| {
        let is_meant =
            |service: &&Service| service.qualified_name() == format!("{namespace}/{name}");
        let mut service = others
            .iter()
            .filter_map(|item| item.fact.object.service())
            .find(is_meant)?
            .clone();
        if let Some(known) = known(namespace, name) {
            node_ports::keep_assigned(&mut service, &known.spec.ports);
            service.metadata.uid = known.metadata.uid.clone();
        }
        Some(service)
    };

    let mut items = BTreeMap::new();
    for file in &ingresses.files {
        let namespace = &file.ingress.metadata.namespace;
        let live = recorded
            .iter()
            .find(|live| live.title() == file.ingress.title());
        let find = |name: &str| {
            backend(namespace, name)
                .map(|service| ingresses.as_backend(&service))
                .or_else(|| known(namespace, name).cloned())
        };
        let mut ingress = ingresses.join(file, find);
        if let Some(live) = live.filter(|_| ingress.metadata.uid.as_str().is_empty()) {
            let metadata = ingress::Metadata {
                annotations: ingress.metadata.annotations,
                ..live.metadata.clone()
            };
            ingress = ingress::Ingress {
                metadata,
                status: live.status.clone(),
                ..ingress
            };
            if !ingresses.has_class_of(file) {
                ingress.params = live.params.clone();
            }
        }
        if ingress.metadata.uid.as_str().is_empty() {
            ingress.metadata.uid = Digest::of(&ingress.title()).as_str().into();
            // The members that are there already are older.
            ingress.metadata.creation_timestamp = Some(timestamp(now));
        }
        let backends = ingress
            .service_names()
            .iter()
            .filter_map(|name| backend(namespace, name))
            .collect();
        items.insert(
            ingress.title(),
            Item {
                backends,
                ..Item::new(ingress)
            },
        );
    }
    items.into_values().collect()
}
