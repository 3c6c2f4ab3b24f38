//! `elbow plan`: the writes that enforcing would make.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use elbow_core::base::message::Message;
use elbow_core::input::subject::Subject;
use elbow_core::plan::balancer::Consent;
use elbow_core::plan::nodes::{KnownNodes, RemovalGuard};
use elbow_engine::Preview;
use futures::try_join;

use super::diff::{Diff, Section};
use crate::input::node_ports;
use crate::input::wanted::{Item, Wanted};
use crate::screen::{Screen, aside, finding};
use crate::site::Site;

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
            .filter_map(|(item, preview)| section(item, preview));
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

fn section(item: Item, preview: Preview) -> Option<Section> {
    let mut section = Section::from(preview);
    section.messages.extend(item.note);
    if let Some(service) = item.fact.object.service() {
        section.reword(|text| node_ports::mask(service, text));
    }
    for backend in &item.backends {
        section.reword(|text| node_ports::mask(backend, text));
    }
    section.refused &= !item.bystander;
    Some(section).filter(|section| !item.bystander || !section.steps.is_empty())
}
