//! `elbow init`: finds the stack's parameters, and writes them down for `sam deploy`.

use std::io::IsTerminal;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, anyhow, ensure};
use clap::Args;
use elbow_core::base::message::quoted;
use elbow_core::base::message::{Message, printable};
use elbow_core::plan::guardrails::parameters;
use elbow_core::plan::setup::{self, Answers, Choice, Question, Survey};
use futures::try_join;
use serde_json::json;

use crate::Place;
use crate::input::live::Cluster;
use crate::samconfig::{self, FILE, Target};
use crate::screen::{BOLD, PLAIN, Screen, aside, ask, finding, paint, table};
use crate::site::{self, Site, variable_name};

const NEXT: [&str; 4] = [
    "sam deploy",
    "elbow helm-values > values.yaml",
    "helm upgrade --install elbow-relay dist/elbow-relay-*.tgz -n kube-system -f values.yaml --wait",
    "elbow doctor",
];

#[derive(Debug, Args)]
pub struct Options {
    /// The kubeconfig context of the cluster
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The template that `make dist` built
    #[arg(long, value_name = "FILE", default_value = "dist/template.yaml")]
    template: String,
    /// The SNS topic for alarms, or none [default: ask]
    #[arg(long, value_name = "ARN")]
    alarm_topic: Option<String>,
    /// The IAM role that the relay will run as, or none [default: ask]
    #[arg(long, value_name = "NAME")]
    relay_role: Option<String>,
    /// The NAME in the instances' kubernetes.io/cluster/NAME tag [default: find it]
    #[arg(long, value_name = "NAME")]
    cluster_name: Option<String>,
    /// The cluster's pod ranges, or none if pods need no VPC routes [default: find them]
    #[arg(long, value_name = "CIDRS")]
    pod_cidrs: Option<String>,
    /// Overwrite samconfig.toml
    #[arg(long)]
    force: bool,
}

pub async fn run(mut place: Place, options: Options, screen: &Screen) -> anyhow::Result<ExitCode> {
    ensure!(
        options.force || !Path::new(FILE).exists(),
        "{FILE} exists, and was left alone; edit it, or pass --force to write it afresh"
    );
    // A file that is beyond reading is one reason to write it afresh.
    let written = samconfig::read().unwrap_or_default();
    if place.stack.is_none() || place.stack == written.stack_name {
        place = place.or(&written);
    }
    let stack = place.stack.clone().unwrap_or("elbow".into());
    ensure!(
        stack.starts_with(|c: char| c.is_ascii_alphabetic())
            && stack.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'),
        "--stack is {}; use letters, digits and hyphens, with a letter first",
        quoted(&stack)
    );
    let cluster = Cluster::connect(options.context.clone()).await?;
    let listing = async {
        try_join!(
            cluster.nodes(),
            cluster.services(),
            cluster.bindings(),
            cluster.ingresses(),
            cluster.programs()
        )
    };
    let (nodes, services, bindings, ingresses, programs) =
        screen.during("Reading the cluster", listing).await?;

    ensure!(
        !nodes.is_empty(),
        "the cluster has no Node to go by; check --context, or wait for the first"
    );
    place.region = place.region.or(setup::region(&nodes));
    let config = site::connect(&place).await?;
    let account = screen
        .during("Reading AWS", elbow_aws::survey(&config, &nodes))
        .await;
    let (machines, vpc) = account.context("cannot read the cluster's instances")?;
    let survey = Survey {
        region: config.region().map(ToString::to_string).unwrap_or_default(),
        nodes,
        services,
        has_bindings: !bindings.is_empty(),
        has_ingresses: !ingresses.is_empty(),
        programs,
        machines,
        vpc,
    };

    let given = Answers {
        alarm_topic: options.alarm_topic,
        relay_role: options.relay_role,
        cluster_name: options.cluster_name,
        pod_cidrs: options.pod_cidrs,
    };
    let mut choices = survey
        .choices(given, &mut |question| {
            answer(question).map_err(|error| error.to_string())
        })
        .map_err(|text| anyhow!(text))?;
    let variables = choices
        .iter()
        .filter(|choice| !choice.value.is_empty())
        .map(|choice| (variable_name(choice.parameter), choice.value.clone()));
    let target = Target {
        stack_name: Some(stack.clone()),
        region: config.region().map(ToString::to_string),
        profile: place.profile,
        ..Target::default()
    };
    let deployed = site::describe_stack(&config, &stack).await?;
    let mut guardrails = super::guardrails::suggested(
        Site::new(config, variables.collect())?,
        &[],
        options.context,
        screen,
    )
    .await?;
    guardrails.node_ports = guardrails
        .node_ports
        .map(|range| survey.with_node_ports(range));
    choices.extend(parameters(&guardrails).map(Choice::of_guardrail));

    let kept = match deployed {
        Some(deployed) => setup::yield_to_stack(&mut choices, &stack, |parameter| {
            deployed.get(&variable_name(parameter)).cloned()
        })
        .map_err(|text| anyhow!(text))?,
        None => None,
    };
    std::fs::write(FILE, samconfig::text(&target, &options.template, &choices))
        .with_context(|| format!("cannot write {FILE}"))?;
    let mut warnings = kept.map_or_else(|| survey.warnings(&choices), |warning| vec![warning]);
    warnings.extend((!Path::new(&options.template).exists()).then(|| {
        Message::warning(
            "",
            format!(
                "there is no {} yet; run `make dist` before you deploy",
                options.template
            ),
        )
    }));
    warnings.iter().for_each(|warning| aside(&finding(warning)));
    screen.show(
        &json!({"file": FILE, "parameters": choices, "warnings": warnings}),
        || summary(&choices),
    );
    Ok(ExitCode::SUCCESS)
}

fn answer(question: &Question) -> anyhow::Result<String> {
    if let Some(complaint) = &question.complaint {
        // A script's next line is the answer to another question.
        ensure!(std::io::stdin().is_terminal(), "{complaint}");
        aside(&finding(&Message::error("", complaint)));
    }
    let usual = question
        .usual
        .as_ref()
        .map(|usual| format!(" [Enter for {usual}]"))
        .unwrap_or_default();
    let typed = ask(&printable(&format!("{}{usual}", question.text)))?;
    typed.with_context(|| {
        format!(
            "that needs an answer, so nothing was written; give one, or pass {}",
            question.flag
        )
    })
}

fn summary(choices: &[Choice]) -> Vec<String> {
    let set = choices.iter().filter(|choice| !choice.value.is_empty());
    let rows = Vec::from_iter(set.map(|choice| {
        [
            (PLAIN, choice.parameter.into()),
            (PLAIN, choice.value.clone()),
        ]
    }));
    let mut lines = table(["PARAMETER", "VALUE"], &rows);
    lines.extend([
        String::new(),
        format!("Wrote {FILE}, which explains each value. Next, run:"),
    ]);
    lines.extend(NEXT.map(|command| format!("  {}", paint(BOLD, command))));
    lines
}
