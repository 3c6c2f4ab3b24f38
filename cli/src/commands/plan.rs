//! `elbow plan`: the writes that enforcing would make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use elbow_core::base::digest::Digest;
use elbow_core::base::message::Message;
use elbow_core::event::{Fact, Version};
use elbow_core::input::node::Node;
use elbow_core::input::service::{Ingress, Service};
use elbow_core::input::subject::Subject;
use elbow_core::plan::nodes::{KnownNodes, RemovalGuard};
use elbow_engine::Preview;
use futures::try_join;

use super::diff::{Diff, Section};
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
        }
    }

    fn section(self, preview: Preview) -> Option<Section> {
        let mut section = Section::from(preview);
        section.messages.extend(self.note);
        if let Some(service) = self.fact.object.service() {
            section.reword(|text| node_ports::mask(service, text));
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
        .any(|fact| matches!(fact.object, Subject::Service(_)));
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
        let balancers = items
            .into_iter()
            .zip(balancers)
            .filter_map(|(item, preview)| item.section(preview));
        let sections = balancers.chain(routes.map(Section::from)).collect();
        anyhow::Ok((Diff { sections }, known.nodes.is_empty() && !with_routes))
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
        Subject::Api(_) => None,
    };
    Ok(live.filter_map(service).collect())
}

async fn from_cluster(site: &Site, context: Option<String>) -> anyhow::Result<Wanted> {
    let cluster = live::Cluster::connect(context).await?;
    // First, so that a Service that is being created does not seem to be gone.
    let mut gone = recorded(site).await?;
    let (services, nodes) = try_join!(cluster.services(), cluster.nodes())?;
    gone.retain(|old| {
        services
            .iter()
            .all(|service| service.metadata.uid != old.metadata.uid)
    });
    let tombstone = |service: Service| {
        let mut item = Item::new(service);
        item.fact.deleted = true;
        item.note = Some(Message::info(
            "the stack knows this Service, but the cluster no longer has it",
        ));
        item
    };
    let subjects = site.engine().subjects().await?.into_iter();
    let api = subjects.filter(|fact| !fact.deleted && matches!(fact.object, Subject::Api(_)));
    let api = api.map(|fact| Item::new(fact.object));
    let items = api
        .chain(services.into_iter().map(Item::new))
        .chain(gone.into_iter().map(tombstone))
        .collect();
    Ok(Wanted {
        items,
        nodes: Some(nodes),
    })
}

async fn from_files(site: &Site, paths: &[PathBuf]) -> anyhow::Result<Wanted> {
    let Inputs {
        services,
        mut nodes,
        clusters,
        problems,
        ..
    } = Inputs::read(paths)?;
    problems.iter().for_each(|problem| aside(&problem.line()));
    if problems.iter().any(|problem| problem.message.is_error()) {
        bail!("the manifests cannot be read as they are");
    }
    if services.is_empty() && nodes.is_empty() && clusters.is_empty() {
        bail!("the files hold no Service, Node or kops Cluster");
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
