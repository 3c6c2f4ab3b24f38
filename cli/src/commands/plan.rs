//! `elbow plan`: the writes that enforcing would make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use elbow_core::base::digest::Digest;
use elbow_core::base::message::Message;
use elbow_core::event::{Fact, Version};
use elbow_core::input::binding::Binding;
use elbow_core::input::node::Node;
use elbow_core::input::service::{Ingress, Service};
use elbow_core::input::subject::Subject;
use elbow_core::plan::balancer::Consent;
use elbow_core::plan::nodes::{KnownNodes, RemovalGuard};
use elbow_engine::Preview;
use futures::try_join;

use super::diff::{Diff, Section};
use crate::input::BindingFile;
use crate::input::node_ports;
use crate::input::{Inputs, ServiceFile, live};
use crate::screen::{Screen, aside, finding};
use crate::site::Site;

/// One load balancer to plan.
struct Item {
    fact: Fact<Subject>,
    note: Option<Message>,
    /// The input does not name it, but its targets follow the Nodes there.
    bystander: bool,
    /// A binding's Service, if the files have that.
    backend: Option<Service>,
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
            backend: None,
        }
    }

    fn gone(subject: Subject) -> Self {
        let kind = if subject.binding().is_some() {
            "binding"
        } else {
            "Service"
        };
        let mut item = Self::new(subject);
        item.fact.deleted = true;
        item.note = Some(Message::info(format!(
            "the stack knows this {kind}, but the cluster no longer has it"
        )));
        item
    }

    fn section(self, preview: Preview) -> Option<Section> {
        let mut section = Section::from(preview);
        section.messages.extend(self.note);
        if let Some(service) = self.fact.object.service() {
            section.reword(|text| node_ports::mask(service, text));
        }
        if let Some(backend) = &self.backend {
            section.reword(|text| node_ports::mask(backend, text));
        }
        section.refused &= !self.bystander;
        Some(section).filter(|section| !self.bystander || !section.steps.is_empty())
    }
}

pub(super) struct Wanted {
    items: Vec<Item>,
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

pub async fn run(
    site: &Site,
    paths: &[PathBuf],
    context: Option<String>,
    approved: bool,
    detailed: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let wanted = Wanted::read(site, paths, context, screen).await?;
    let facts = wanted.facts();
    let Wanted { items, nodes } = wanted;
    let has_services = facts
        .iter()
        .any(|fact| !matches!(fact.object, Subject::Api(_)));
    let diff = screen.during("Reading AWS", async {
        let engine = site.engine();
        let (recorded, with_routes) = (engine.known_nodes().await?, nodes.is_some());
        let removals = if approved {
            RemovalGuard::Approved
        } else {
            RemovalGuard::Braked
        };
        let known = match nodes {
            Some(nodes) => KnownNodes {
                nodes,
                removals,
                deleted_if_partial: None,
                ..recorded
            },
            None => recorded,
        };
        // An approval would cover every deletion so far.
        let known = if approved {
            KnownNodes {
                departed: Vec::new(),
                approved_at: Some(site.now()),
                ..known
            }
        } else {
            known
        };
        let routes = async {
            if with_routes {
                engine.preview_routes(&known).await.map(Some)
            } else {
                Ok(None)
            }
        };
        let (balancers, routes) = try_join!(engine.preview(&facts, &known), routes)?;
        let tags = tag_commands(&balancers);
        let balancers = items
            .into_iter()
            .zip(balancers)
            .filter_map(|(item, preview)| item.section(preview));
        let sections = balancers.chain(routes.map(Section::from)).collect();
        anyhow::Ok((
            Diff { tags, sections },
            known.nodes.is_empty() && !with_routes,
        ))
    });
    let (diff, without_nodes) = diff.await?;
    if without_nodes && has_services {
        aside(&finding(&Message::info(
            "no Nodes are known, so no target or route is planned; add `kubectl get nodes -o \
             yaml` to the files",
        )));
    }
    screen.show(&diff, || [diff.matches(), diff.lines()].concat());
    if detailed && diff.refusals() == 0 && diff.has_changes() {
        Ok(ExitCode::from(2))
    } else {
        super::exit(diff.refusals() == 0)
    }
}

/// The commands that give each target group its consent tag. Two namespaces may each ask for one group.
fn tag_commands(previews: &[Preview]) -> Vec<String> {
    let mut by_group = BTreeMap::<_, Consent>::new();
    for consent in previews
        .iter()
        .filter_map(|preview| preview.lacking_consent.as_ref())
    {
        by_group
            .entry(&consent.group)
            .or_insert_with(|| consent.clone())
            .namespaces
            .extend(consent.namespaces.iter().cloned());
    }
    by_group.values().map(Consent::command).collect()
}

/// The Services that the stack knows, if there is one.
async fn recorded(site: &Site) -> anyhow::Result<Vec<Service>> {
    let live = site
        .engine()
        .subjects()
        .await?
        .into_iter()
        .filter(|fact| !fact.deleted);
    let service = |fact: Fact<Subject>| match fact.object {
        Subject::Service(service) => Some(*service),
        Subject::Api(_) | Subject::Binding(_) => None,
    };
    Ok(live.filter_map(service).collect())
}

async fn from_cluster(site: &Site, context: Option<String>) -> anyhow::Result<Wanted> {
    let cluster = live::Cluster::connect(context).await?;
    // First, so that a Service that is being created does not seem to be gone.
    let recorded = site
        .engine()
        .subjects()
        .await?
        .into_iter()
        .filter(|fact| !fact.deleted);
    let (services, nodes) = try_join!(cluster.services(), cluster.nodes())?;
    let mut bindings = if site.settings.bindings {
        cluster.bindings().await?
    } else {
        Vec::new()
    };
    for binding in &mut bindings {
        let service = services.iter().find(|service| binding.refers_to(service));
        binding.join(service.map(|service| service.spec.ports.as_slice()));
    }

    let services = services
        .into_iter()
        .filter(|service| service.is_load_balancer() || service.has_finalizer());
    let mut items = Vec::from_iter(
        services
            .map(Item::new)
            .chain(bindings.into_iter().map(Item::new)),
    );
    for Fact { object, .. } in recorded {
        let is_listed = items
            .iter()
            .any(|item| item.fact.object.key() == object.key());
        match object {
            Subject::Api(_) => items.insert(0, Item::new(object)),
            Subject::Binding(_) if !site.settings.bindings => {}
            _ if is_listed => {}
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
        mut nodes,
        clusters,
        mut problems,
        ..
    } = Inputs::read(paths)?;
    for file in &bindings {
        let off = [Message::info(super::BINDINGS_ARE_OFF)];
        let said = if site.settings.bindings {
            file.slips.as_slice()
        } else {
            &off
        };
        problems.extend(
            said.iter()
                .map(|message| file.origin.locate(message.clone())),
        );
    }
    problems.iter().for_each(|problem| aside(&problem.line()));
    if problems.iter().any(|problem| problem.message.is_error()) {
        bail!("the manifests cannot be read as they are");
    }
    if services.is_empty() && bindings.is_empty() && nodes.is_empty() && clusters.is_empty() {
        bail!("the files hold no Service, TargetGroupBinding, Node or kops Cluster");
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
        .into_iter()
        .filter(|service| !nodes.is_empty() && !files.contains_key(&service.qualified_name()))
        .map(|service| Item {
            bystander: true,
            ..Item::new(service)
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
        let of_bindings = bound(site, bindings, &items).await?;
        items.extend(of_bindings);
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
    recorded: &[Service],
    files: &BTreeMap<String, ServiceFile>,
) -> anyhow::Result<BTreeMap<String, Service>> {
    let mut live: BTreeMap<_, _> = recorded
        .iter()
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
async fn bound(site: &Site, files: Vec<BindingFile>, others: &[Item]) -> anyhow::Result<Vec<Item>> {
    let recorded = site.engine().subjects().await?;
    let recorded = Vec::from_iter(
        recorded
            .iter()
            .filter(|fact| !fact.deleted)
            .filter_map(|fact| fact.object.binding()),
    );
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
            backend,
            ..Item::new(binding)
        }
    };
    Ok(by_name.into_iter().map(item).collect())
}
