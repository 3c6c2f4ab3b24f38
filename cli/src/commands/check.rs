//! `elbow check`: everything that can be said about manifests without AWS.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use elbow_core::base::message::{Checked, Message, Severity, quoted};
use elbow_core::base::settings::Settings;
use elbow_core::input::ingress::Ingress;
use elbow_core::input::service::Past;
use elbow_core::input::service::{Claim, Service, annotations};
use elbow_core::model::exposure::Exposure;
use elbow_core::plan;
use elbow_core::plan::application::{check_offline, check_together};
use elbow_core::plan::guardrails::violations;
use serde_json::json;

use crate::Place;
use crate::input::BindingFile;
use crate::input::Diagnostic;
use crate::input::Inputs;
use crate::input::ServiceFile;
use crate::input::ingresses::IngressFiles;
use crate::input::node_ports;
use crate::screen::{Screen, count};
use crate::site::{self, Variables};

const SERVICE_TYPES: [&str; 5] = ["", "ClusterIP", "NodePort", "LoadBalancer", "ExternalName"];

fn messages<T>(checked: Checked<T>) -> Vec<Message> {
    checked.map_or_else(|messages| messages, |(_, warnings)| warnings)
}

/// Offline, every load balancer counts as new, so none may be past a guardrail.
fn check_service(service: &Service, settings: &Settings) -> Vec<Message> {
    let checked = service.desired(settings);
    let exposures = checked.iter().map(|(spec, _)| Exposure {
        unassigned_ports: service.unassigned_ports.clone(),
        ..Exposure::of_spec(settings, spec, &spec.class, &[])
    });
    let violations =
        exposures.flat_map(|exposure| violations(settings, &service.qualified_name(), &exposure));
    let refusals = violations.map(|violation| violation.refusal()).collect();
    let mut all = [
        refusals,
        messages(checked),
        Vec::from_iter(node_ports::doubt(service, settings)),
    ]
    .concat();
    for message in &mut all {
        message.text = node_ports::mask(service, &message.text);
    }
    all
}

/// Its target group and the VPC are in AWS, so `elbow plan` has more to say.
fn check_binding(
    file: &BindingFile,
    service: Option<&Service>,
    settings: &Settings,
) -> Vec<Message> {
    if !settings.bindings {
        return vec![Message::info(super::BINDINGS_ARE_OFF)];
    }
    [
        file.slips.clone(),
        plan::binding::check_offline(&file.binding, service, settings),
    ]
    .concat()
}

/// Other members of their groups may be in the cluster, so `elbow plan` has more to say.
fn check_ingresses(
    all: &IngressFiles,
    services: &[ServiceFile],
    settings: &Settings,
) -> Vec<Diagnostic> {
    let mut services = services.to_vec();
    services.iter_mut().for_each(|file| file.complete(None));
    let unassigned = BTreeSet::from_iter(
        services
            .iter()
            .flat_map(|file| file.service.unassigned_ports.clone()),
    );
    let joined = Vec::from_iter(all.files.iter().map(|file| {
        let named = |name: &str| {
            services.iter().rfind(|backend| {
                backend.service.qualified_name()
                    == format!("{}/{name}", file.ingress.metadata.namespace)
            })
        };
        all.join(file, |name| Some(all.as_backend(&named(name)?.service)))
    }));
    // As with kubectl, the last manifest of a name is the one that counts.
    let is_last = |index: usize, ingress: &Ingress| {
        joined
            .iter()
            .rposition(|other| other.source() == ingress.source())
            == Some(index)
    };
    let members = joined
        .iter()
        .enumerate()
        .filter(|&(index, ingress)| !ingress.is_elsewhere && is_last(index, ingress));
    let together = check_together(
        &Vec::from_iter(members.map(|(_, ingress)| ingress.clone())),
        settings,
    );

    let mut diagnostics = Vec::new();
    for (index, (file, ingress)) in all.files.iter().zip(&joined).enumerate() {
        let found = if ingress.is_elsewhere {
            vec![Message::info("its class is another controller's")]
        } else if !settings.ingresses {
            vec![Message::info(super::INGRESSES_ARE_OFF)]
        } else {
            let beside_others = together
                .get(&ingress.source())
                .filter(|_| is_last(index, ingress));
            [
                file.slips.clone(),
                check_offline(ingress, unassigned.clone(), settings),
                beside_others.cloned().unwrap_or_default(),
            ]
            .concat()
        };
        diagnostics.extend(found.into_iter().map(|message| file.origin.locate(message)));
    }
    diagnostics
}

/// The settings that are given, with stand-ins for the two that have no default.
fn settings(variables: &Variables, cluster: &str, vpc: &str) -> anyhow::Result<Settings> {
    let stand_in = |name: &str| match name {
        "ELBOW_CLUSTER_NAME" => Some("kubernetes".into()),
        "ELBOW_VPC_ID" => Some("vpc-0".into()),
        _ => None,
    };
    let mut settings =
        Settings::read(|name| variables.get(name).cloned().or_else(|| stand_in(name)))?;
    for (name, setting, own) in [
        ("ELBOW_CLUSTER_NAME", &mut settings.cluster.name, cluster),
        ("ELBOW_VPC_ID", &mut settings.vpc, vpc),
    ] {
        if !variables.contains_key(name) && !own.is_empty() {
            *setting = own.into();
        }
    }
    Ok(settings)
}

pub async fn run(
    place: &Place,
    paths: &[PathBuf],
    strict: bool,
    screen: &Screen,
) -> anyhow::Result<ExitCode> {
    let variables = site::variables(place).await?;
    let Inputs {
        services,
        bindings,
        ingresses,
        clusters,
        problems: mut all,
        ..
    } = Inputs::read(paths)?;
    let (mut checked, stack) = (0, settings(&variables, "", "")?);
    for file in &bindings {
        let service = services
            .iter()
            .rfind(|service| file.binding.refers_to(&service.service));
        let found = check_binding(file, service.map(|file| &file.service), &stack);
        all.extend(found.into_iter().map(|message| file.origin.locate(message)));
    }
    all.extend(check_ingresses(&ingresses, &services, &stack));
    for mut file in services {
        file.service = file.service.with_default_class(Past::default(), &stack);
        file.complete(None);
        let service = &file.service;
        let found = match service.claim(stack.remit()) {
            _ if !SERVICE_TYPES.contains(&service.spec.kind.as_str()) => vec![Message::error(
                "spec.type",
                format!(
                    "{} is not a type of Service; did you mean LoadBalancer?",
                    quoted(&service.spec.kind)
                ),
            )],
            Claim::Ours => {
                // With no cluster to go by, a chart's own ownership tag names it.
                let tags = service.metadata.annotations.get(&annotations::TAGS.key());
                let cluster = tags.and_then(|tags| {
                    tags.split("kubernetes.io/cluster/")
                        .nth(1)?
                        .split(['=', ','])
                        .next()
                });
                let settings = settings(&variables, cluster.unwrap_or_default().trim(), "")?;
                check_service(service, &settings)
            }
            Claim::Elsewhere(reason) => vec![Message {
                severity: Severity::Info,
                ..reason
            }],
            Claim::Unwanted
                if service.metadata.annotations.is_empty() || service.is_load_balancer() =>
            {
                continue;
            }
            Claim::Unwanted => vec![Message::warning(
                "spec.type",
                "is not LoadBalancer, so the load balancer annotations have no effect",
            )],
        };
        all.extend(found.into_iter().map(|message| file.origin.locate(message)));
        checked += 1;
    }
    for kops in &clusters {
        let cluster = &kops.manifest.cluster;
        let settings = settings(&variables, &cluster.metadata.name, &cluster.spec.network_id)?;
        let found = match kops.manifest.balancer() {
            Some(_) => messages(kops.manifest.desired(&settings)),
            None => vec![Message::info("the cluster asks for no API load balancer")],
        };
        all.extend(found.into_iter().map(|message| kops.locate(message)));
    }
    all.sort();
    let of = |severity| {
        all.iter()
            .filter(|diagnostic| diagnostic.message.severity == severity)
            .count()
    };
    let (errors, warnings) = (of(Severity::Error), of(Severity::Warning));
    screen.show(&json!({"services": checked, "bindings": bindings.len(), "ingresses": ingresses.files.len(), "clusters": clusters.len(), "errors": errors, "warnings": warnings, "diagnostics": all}), || {
        let bound = if bindings.is_empty() { String::new() } else { format!(", {}", count(bindings.len(), "binding")) };
        let routed = match ingresses.files.len() { 0 => String::new(), 1 => ", 1 Ingress".into(), number => format!(", {number} Ingresses") };
        let objects = format!("{}{routed}{bound} and {}", count(checked, "Service"), count(clusters.len(), "kops cluster"));
        let summary = format!("Checked {objects}: {}, {}.", count(errors, "error"), count(warnings, "warning"));
        all.iter().map(|diagnostic| diagnostic.line()).chain([summary]).collect()
    });
    super::exit(errors == 0 && !(strict && warnings > 0))
}
