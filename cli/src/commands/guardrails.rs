//! `elbow guardrails`: the tightest guardrails that the cluster's load balancers satisfy.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use elbow_core::base::guardrails::{Guardrails, Patterns};
use elbow_core::base::message::Message;
use elbow_core::event::Fact;
use elbow_core::input::binding::Binding;
use elbow_core::input::subject::Subject;
use elbow_core::model::exposure::Exposure;
use elbow_core::plan::balancer::Verdict;
use elbow_core::plan::guardrails::{ROOM, fit, tightest};
use elbow_core::plan::nodes::KnownNodes;

use super::plan::Wanted;
use crate::screen::{Screen, aside, finding};
use crate::site::Site;

pub async fn run(
    mut site: Site,
    paths: &[PathBuf],
    context: Option<String>,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    site.settings.guardrails = Guardrails::default();
    let wanted = Wanted::read(&site, paths, context, screen).await?;
    let (facts, recorded) = (wanted.facts(), site.engine().known_nodes().await?);
    let known = match wanted.nodes {
        Some(nodes) => KnownNodes { nodes, ..recorded },
        None => recorded,
    };
    let (bindings, services): (Vec<_>, Vec<_>) = facts
        .into_iter()
        .partition(|fact| fact.object.binding().is_some());
    let services = exposures(&site, &services, &known, screen).await?;
    site.settings.guardrails = Guardrails::widest();
    let bindings = exposures(&site, &bindings, &known, screen).await?;

    let mut guardrails = tightest(&site.settings, &services, &bindings);
    for parameter in fit(&mut guardrails) {
        let text = format!(
            "{parameter} covers more than is in use, because Lambda leaves only {ROOM} bytes for these lists; you can write a narrower one with wildcards"
        );
        aside(&finding(&Message::warning("", text)));
    }
    let parameters = parameters(&guardrails);
    screen.show(&BTreeMap::from(parameters.clone()), || {
        vec![
            parameters
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect::<Vec<_>>()
                .join(" "),
        ]
    });
    Ok(ExitCode::SUCCESS)
}

/// What each opens up, by its namespace and its name.
async fn exposures(
    site: &Site,
    facts: &[Fact<Subject>],
    known: &KnownNodes,
    screen: &Screen,
) -> anyhow::Result<BTreeMap<String, Exposure>> {
    let previews = screen
        .during("Reading AWS", site.engine().preview(facts, known))
        .await?;
    let mut exposures = BTreeMap::new();
    for (fact, preview) in facts.iter().zip(previews) {
        if preview.verdict == Some(Verdict::Refused) {
            let text = format!(
                "{} is refused, so only what it has now is allowed for; see `elbow plan`",
                preview.name
            );
            aside(&finding(&Message::warning("", text)));
        }
        let name = fact
            .object
            .binding()
            .map_or(preview.name, Binding::qualified_name);
        exposures.extend(preview.exposure.map(|exposure| (name, exposure)));
    }
    Ok(exposures)
}

fn parameters(guardrails: &Guardrails) -> [(&'static str, String); 7] {
    fn list(items: &[impl ToString]) -> String {
        match items {
            [] => "none".into(),
            items => items
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(","),
        }
    }
    let names = |patterns: &Patterns| list(&patterns.0);
    let any = || "any".to_owned();
    [
        (
            "PublicServices",
            guardrails
                .public_services
                .as_ref()
                .map_or("*".into(), names),
        ),
        (
            "AllowedSourceRanges",
            guardrails.source_ranges.as_deref().map_or_else(any, list),
        ),
        (
            "AllowedResources",
            guardrails.resources.as_ref().map_or_else(any, names),
        ),
        (
            "NodePortRange",
            guardrails
                .node_ports
                .map_or_else(any, |range| range.to_string()),
        ),
        (
            "ControlPlaneTargets",
            (!guardrails.bars_control_plane).to_string(),
        ),
        (
            "MaxLoadBalancers",
            guardrails
                .max_load_balancers
                .map(|most| most.to_string())
                .unwrap_or_default(),
        ),
        ("ProtectedServices", names(&guardrails.protected_services)),
    ]
}
