//! `elbow plan`: the writes that enforcing would make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;
use elbow_core::digest::Digest;
use elbow_core::event::{Fact, Version};
use elbow_core::message::Message;
use elbow_core::node::Node;
use elbow_core::service::{Ingress, Service};
use elbow_core::targets::{Removals, Roster};
use elbow_engine::Subject;
use futures::try_join;

use super::diff::{Diff, Section};
use crate::input::{Inputs, ServiceFile, live};
use crate::screen::{Screen, aside, finding};
use crate::site::Site;

#[derive(Default)]
struct Wanted {
    subjects: Vec<Subject>,
    /// Absent if the input says nothing of Nodes.
    nodes: Option<Vec<Node>>,
    /// By the name of the subject that they are about.
    notes: BTreeMap<String, Message>,
}

pub async fn run(
    site: &Site,
    paths: &[PathBuf],
    context: Option<String>,
    detailed: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let Wanted { subjects, nodes, mut notes } = if paths.is_empty() {
        screen.during("Reading the cluster", from_cluster(context)).await?
    } else {
        from_files(site, paths).await?
    };
    let has_services = subjects.iter().any(|subject| matches!(subject, Subject::Service(_)));
    let facts: Vec<_> = subjects
        .into_iter()
        .map(|object| Fact { version: Version::default(), deleted: false, object })
        .collect();
    let diff = screen.during("Reading AWS", async {
        let engine = site.engine();
        let (recorded, with_routes) = (engine.roster().await?, nodes.is_some());
        let roster = match nodes {
            Some(nodes) => Roster { nodes, removals: Removals::Braked, ..recorded },
            None => recorded,
        };
        let routes =
            async { if with_routes { engine.preview_routes(&roster).await.map(Some) } else { Ok(None) } };
        let (balancers, routes) = try_join!(engine.preview(&facts, &roster), routes)?;
        let sections = balancers.into_iter().map(Section::from).chain(routes.map(Section::from)).collect();
        anyhow::Ok((Diff { sections }, roster.nodes.is_empty() && !with_routes))
    });
    let (mut diff, without_nodes) = diff.await?;
    for section in &mut diff.sections {
        section.messages.extend(notes.remove(&section.name));
    }
    if without_nodes && has_services {
        aside(&finding(&Message::info(
            "no Nodes are known, so no target or route is planned; add `kubectl get nodes -o yaml` to the files",
        )));
    }
    screen.show(&diff, || diff.lines());
    if detailed && diff.refusals() == 0 && diff.has_changes() {
        Ok(ExitCode::from(2))
    } else {
        super::exit(diff.refusals() == 0)
    }
}

async fn from_cluster(context: Option<String>) -> anyhow::Result<Wanted> {
    let cluster = live::Cluster::connect(context).await?;
    let (services, nodes) = try_join!(cluster.services(), cluster.nodes())?;
    Ok(Wanted {
        subjects: services.into_iter().map(Subject::from).collect(),
        nodes: Some(nodes),
        ..Wanted::default()
    })
}

async fn from_files(site: &Site, paths: &[PathBuf]) -> anyhow::Result<Wanted> {
    let Inputs { services, mut nodes, clusters, problems, .. } = Inputs::read(paths)?;
    problems.iter().for_each(|problem| aside(&problem.line()));
    if problems.iter().any(|problem| problem.message.is_error()) {
        bail!("the manifests cannot be read as they are");
    }
    if services.is_empty() && nodes.is_empty() && clusters.is_empty() {
        bail!("the files hold no Service, Node or kops Cluster");
    }
    for node in nodes.iter_mut().filter(|node| node.metadata.uid.as_str().is_empty()) {
        node.metadata.uid = node.metadata.name.as_str().into();
    }
    let mut wanted = Wanted { nodes: Some(nodes).filter(|nodes| !nodes.is_empty()), ..Wanted::default() };
    wanted.subjects.extend(clusters.into_iter().map(|kops| kops.manifest.into()));
    let live = live_services(site, &services).await?;
    for mut file in services {
        let name = file.service.qualified_name();
        let live = live.get(&name);
        if file.complete(live) && file.service.is_load_balancer() {
            wanted.notes.insert(
                name.clone(),
                Message::info("node ports that the manifest leaves open are shown as 65535 and below"),
            );
        }
        let mut service = file.service;
        if service.metadata.uid.as_str().is_empty() {
            service.metadata.uid =
                live.map_or_else(|| Digest::of(&name).as_str().into(), |live| live.metadata.uid.clone());
            service.status = live.map(|live| live.status.clone()).unwrap_or_default();
        }
        wanted.subjects.push(service.into());
    }
    Ok(wanted)
}

/// What is known of the Services that the manifests would be applied to, by name: the stack's
/// record, or else just enough to lead to the load balancer that has their name in its tag.
async fn live_services(site: &Site, files: &[ServiceFile]) -> anyhow::Result<BTreeMap<String, Service>> {
    let engine = site.engine();
    let recorded = engine.subjects().await?.into_iter().filter(|fact| !fact.deleted).filter_map(|fact| {
        match fact.object {
            Subject::Service(service) => Some((service.qualified_name(), *service)),
            Subject::Api(_) => None,
        }
    });
    let mut live: BTreeMap<_, _> = recorded.collect();
    let is_unknown = |file: &ServiceFile| {
        file.service.metadata.uid.as_str().is_empty() && !live.contains_key(&file.service.qualified_name())
    };
    if files.iter().any(is_unknown) {
        for orphan in engine.orphans().await? {
            let (Some(name), Some(uid)) = (orphan.service, orphan.name.strip_prefix('a')) else { continue };
            let mut service = Service::default();
            service.metadata.uid = uid.into();
            service.status.load_balancer.ingress.push(Ingress::default());
            live.entry(name).or_insert(service);
        }
    }
    Ok(live)
}
