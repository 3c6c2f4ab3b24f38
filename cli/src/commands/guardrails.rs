//! `elbow guardrails`: guardrails that the cluster satisfies, with room to grow.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::ExitCode;

use elbow_core::base::guardrails::Guardrails;
use elbow_core::base::message::Message;
use elbow_core::event::Fact;
use elbow_core::input::subject::Subject;
use elbow_core::plan::balancer::Verdict;
use elbow_core::plan::guardrails::{InUse, ROOM, fit, parameters, suggest};
use elbow_core::plan::nodes::KnownNodes;

use crate::input::wanted::Wanted;
use crate::screen::{Screen, aside, finding};
use crate::site::Site;

pub async fn run(
    site: Site,
    paths: &[PathBuf],
    context: Option<String>,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let parameters = parameters(&suggested(site, paths, context, screen).await?);
    screen.show(&BTreeMap::from(parameters.clone()), || {
        let pairs = parameters
            .iter()
            .map(|(name, value)| format!("{name}={value}"));
        vec![Vec::from_iter(pairs).join(" ")]
    });
    Ok(ExitCode::SUCCESS)
}

/// They cover every kind of object, served or not, so that they hold when the next kind is turned on.
pub(super) async fn suggested(
    mut site: Site,
    paths: &[PathBuf],
    context: Option<String>,
    screen: &Screen,
) -> anyhow::Result<Guardrails> {
    let settings = &mut site.settings;
    (
        settings.external.enabled,
        settings.bindings,
        settings.ingresses,
    ) = (true, true, true);
    settings.guardrails = Guardrails::default();
    let wanted = Wanted::read(&site, paths, context, screen).await?;
    let (facts, recorded) = (wanted.facts(), site.engine().known_nodes().await?);
    let known = match wanted.nodes {
        Some(nodes) => KnownNodes { nodes, ..recorded },
        None => recorded,
    };

    let (bindings, others): (Vec<_>, Vec<_>) = facts
        .into_iter()
        .partition(|fact| fact.object.binding().is_some());
    let mut all = in_use(&site, &others, &known, screen).await?;
    site.settings.guardrails = Guardrails::widest();
    all.extend(in_use(&site, &bindings, &known, screen).await?);

    let mut guardrails = suggest(&site.settings, &all);
    for parameter in fit(&mut guardrails) {
        let text = format!(
            "{parameter} covers more than is in use, because Lambda leaves only {ROOM} bytes for these lists; you can write a narrower one with wildcards, or with wider ranges"
        );
        aside(&finding(&Message::warning("", text)));
    }
    Ok(guardrails)
}

async fn in_use(
    site: &Site,
    facts: &[Fact<Subject>],
    known: &KnownNodes,
    screen: &Screen,
) -> anyhow::Result<Vec<InUse>> {
    let previews = screen
        .during("Reading AWS", site.engine().preview(facts, known))
        .await?;
    let mut all = Vec::new();
    for (fact, preview) in facts.iter().zip(previews) {
        if preview.verdict == Some(Verdict::Refused) {
            let text = format!(
                "{} is refused, so only what it has now is allowed for; see `elbow plan`",
                preview.name
            );
            aside(&finding(&Message::warning("", text)));
        }
        let name = preview
            .name
            .replacen(fact.object.key().name_prefix(), "", 1);
        let is_binding = fact.object.binding().is_some();
        all.extend(preview.exposure.map(|exposure| InUse {
            name,
            exposure,
            is_binding,
        }));
    }
    Ok(all)
}
