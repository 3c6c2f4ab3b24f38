//! `elbow apply` and `elbow delete`: the API server's load balancer.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use elbow_core::model::replacement::{Consent, Progress};

use anyhow::{anyhow, bail};
use elbow_core::base::message::{Checked, Message, quoted};
use elbow_core::event::report::{Outcome, Report};
use elbow_core::event::{API_CHANGED, ApiChange, Change, Fact, Version};
use elbow_core::input::kops::Manifest;
use serde_json::json;

use super::diff::{Diff, Section};
use crate::Waiting;
use crate::input::Inputs;
use crate::screen::{BOLD, GOOD, PLAIN, Screen, aside, finding, paint};
use crate::site::Site;

const POLL: Duration = Duration::from_millis(500);

pub async fn apply(
    site: &Site,
    paths: &[PathBuf],
    consent: Consent,
    waiting: &Waiting,
    yes: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let mut manifest = read(paths, |manifest| manifest.desired(&site.settings))?;
    if let Some(hostname) = &consent.remove {
        check_is_replaced(site, hostname).await?;
    }
    manifest.consent = consent;
    if !yes && screen.is_attended() && may_disturb(site, &manifest, screen).await {
        screen.confirm(false, "apply")?;
    }
    send(site, Change::Modified, manifest, waiting, screen).await
}

/// Nobody can agree to a removal ahead of time: DNS cannot have moved yet.
async fn check_is_replaced(site: &Site, hostname: &str) -> anyhow::Result<()> {
    let step = site
        .deployed()?
        .api_result()
        .await?
        .and_then(|result| result.replacement);
    let old = step
        .filter(|step| !matches!(step.progress, Progress::Building { .. }))
        .and_then(|step| step.hostname);
    match old {
        Some(old) if old == hostname => Ok(()),
        Some(old) => bail!(
            "--remove-old is {}, but the old load balancer is {old}",
            quoted(hostname)
        ),
        None => bail!("no API load balancer has been replaced; see `elbow status api`"),
    }
}

/// Shows the plan. One that cannot be made may do anything.
async fn may_disturb(site: &Site, manifest: &Manifest, screen: &Screen) -> bool {
    let facts = [Fact {
        version: Version::default(),
        deleted: false,
        object: manifest.clone().into(),
    }];
    let engine = site.engine();
    let previews = async { engine.preview(&facts, &engine.known_nodes().await?).await };
    match screen.during("Reading AWS", previews).await {
        Ok(previews) => {
            let diff = Diff {
                tags: Vec::new(),
                sections: previews.into_iter().map(Section::from).collect(),
            };
            diff.lines().iter().for_each(|line| screen.say(line));
            diff.may_disturb_traffic()
        }
        Err(error) => {
            aside(&finding(&Message::warning(
                "",
                format!("cannot show the plan: {error}"),
            )));
            true
        }
    }
}

pub async fn delete(
    site: &Site,
    paths: &[PathBuf],
    waiting: &Waiting,
    yes: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let manifest = read(paths, |manifest| manifest.check_cluster(&site.settings))?;
    let cluster = &site.settings.cluster.name;
    aside(&format!(
        "This deletes the API load balancer of {cluster}. Clients lose the API server, and the \
         DNS name cannot be had again."
    ));
    screen.confirm(yes, cluster)?;
    send(site, Change::Deleted, manifest, waiting, screen).await
}

/// The one cluster in the files, if it passes `check`.
fn read<T>(paths: &[PathBuf], check: impl Fn(&Manifest) -> Checked<T>) -> anyhow::Result<Manifest> {
    let Inputs {
        clusters,
        problems: mut all,
        ..
    } = Inputs::read(paths)?;
    let kops = <[_; 1]>::try_from(clusters).map(|[kops]| kops);
    if let Ok(kops) = &kops {
        let messages =
            check(&kops.manifest).map_or_else(|messages| messages, |(_, warnings)| warnings);
        all.extend(messages.into_iter().map(|message| kops.locate(message)));
    }
    all.sort();
    all.iter().for_each(|diagnostic| aside(&diagnostic.line()));
    if all.iter().any(|diagnostic| diagnostic.message.is_error()) {
        bail!("the manifest is refused, and nothing was sent");
    }
    let kops = kops.map_err(|all| {
        anyhow!(
            "the files hold {} kops Clusters; pass what `kops get all -o yaml` prints for one",
            all.len()
        )
    })?;
    Ok(kops.manifest)
}

async fn send(
    site: &Site,
    change: Change,
    manifest: Manifest,
    waiting: &Waiting,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    if waiting.wait {
        site.deployed()?;
    }
    let (sequence, in_certificate) = (site.now(), manifest.needs_name_in_certificate());
    site.send(
        API_CHANGED,
        &[ApiChange {
            change,
            manifest,
            sequence,
        }],
    )
    .await?;
    if !waiting.wait {
        screen.show(&json!({"sent": true}), || {
            vec!["Sent. `elbow status api` shows the result.".into()]
        });
        return Ok(ExitCode::SUCCESS);
    }
    let report = screen
        .during(
            "Waiting for the result",
            result(site, sequence, waiting.timeout, screen),
        )
        .await?;
    screen.show(
        &json!({"result": report, "nameMustBeInCertificate": in_certificate}),
        || {
            let mut lines: Vec<_> = report.messages.iter().map(finding).collect();
            lines.extend(
                report
                    .replacement
                    .iter()
                    .map(|step| paint(PLAIN, &step.message)),
            );
            lines.extend(
                report
                    .actions
                    .iter()
                    .map(|action| paint(PLAIN, format_args!("would {action}"))),
            );
            match (report.outcome, &report.hostname) {
                (Outcome::Ready, Some(hostname)) => {
                    lines.push(format!(
                        "{} {}",
                        paint(GOOD, "Ready:"),
                        paint(BOLD, hostname)
                    ));
                    lines.push(if in_certificate {
                        "Clients use this name itself, so it must be in the API server's \
                         certificate: add it to spec.additionalSans."
                            .into()
                    } else {
                        format!("Point api.{} at it.", site.settings.cluster.name)
                    });
                }
                (Outcome::Deleted, _) => lines.push("Deleted.".into()),
                (Outcome::Planned, _) => {
                    lines.push("The stack is in observe mode, so nothing was changed.".into())
                }
                _ => {}
            }
            lines
        },
    );
    super::exit(!matches!(
        report.outcome,
        Outcome::Refused | Outcome::Failed
    ))
}

/// Reads the table rather than the status queue, which is the relay's.
async fn result(
    site: &Site,
    sequence: u64,
    timeout: u32,
    screen: &Screen,
) -> anyhow::Result<Report> {
    let (deadline, mut shown) = (site.now() + u64::from(timeout) * 1000, Vec::new());
    while site.now() < deadline {
        tokio::time::sleep(POLL).await;
        match site
            .engine()
            .api_result()
            .await?
            .filter(|report| report.resource_version == sequence.to_string())
        {
            Some(report) if report.outcome != Outcome::Waiting => return Ok(report),
            Some(report) if report.messages != shown => {
                report
                    .messages
                    .iter()
                    .for_each(|message| screen.waiting(message));
                shown = report.messages;
            }
            _ => {}
        }
    }
    bail!(
        "there is no result after {timeout} s; elbow goes on by itself, and `elbow status api` \
         shows how far it is"
    )
}
