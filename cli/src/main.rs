//! The `elbow` command.

mod commands;
mod input;
mod samconfig;
mod screen;
mod site;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};
use elbow_core::model::replacement;

use self::screen::{Format, Screen};
use self::site::Site;

const GLOBAL: &str = "Global options";

/// Checks, plans and inspects the load balancers and pod routes of a Kubernetes cluster on AWS.
#[derive(Debug, Parser)]
#[command(name = "elbow", version, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    place: Place,
    /// How to print results
    #[arg(short, long, global = true, value_enum, default_value_t, value_name = "FORMAT", help_heading = GLOBAL)]
    output: Format,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Debug, Args)]
struct Place {
    /// The CloudFormation stack to take settings from [default: the ELBOW_* variables, or else the stack in samconfig.toml]
    #[arg(long, global = true, env = "ELBOW_STACK", value_name = "NAME", help_heading = GLOBAL)]
    stack: Option<String>,
    /// The AWS profile [default: the SDK's]
    #[arg(long, global = true, value_name = "NAME", help_heading = GLOBAL)]
    profile: Option<String>,
    /// The AWS region [default: the SDK's]
    #[arg(long, global = true, value_name = "NAME", help_heading = GLOBAL)]
    region: Option<String>,
}

#[derive(Debug, Args)]
struct Files {
    /// YAML or JSON manifests: files, directories, or - for standard input
    #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1.., required = true)]
    paths: Vec<PathBuf>,
}

#[derive(Debug, Args)]
struct Waiting {
    /// Show progress until there is a result
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "SECONDS", default_value_t = 900, requires = "wait")]
    timeout: u32,
}

#[derive(Debug, Args)]
struct Consent {
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Look at the cluster and its VPC, and write a samconfig.toml that deploys an observing stack
    Init(commands::init::Options),
    /// Print the relay's Helm values for a deployed stack
    HelmValues(commands::helm_values::Options),
    /// List every error and warning in manifests of Services, Ingresses, bindings and kops, offline
    Check {
        #[command(flatten)]
        files: Files,
        /// Fail on warnings too
        #[arg(long)]
        strict: bool,
    },
    /// Show what elbow would change in AWS, using only read calls
    Plan {
        /// Manifests of Services, Ingresses, bindings, Nodes or a kops cluster [default: the live cluster]
        #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
        paths: Vec<PathBuf>,
        /// The kubeconfig context of the live cluster
        #[arg(long, value_name = "NAME", conflicts_with = "paths")]
        context: Option<String>,
        /// Also show the targets and routes that would go only after `elbow approve`
        #[arg(long)]
        approved: bool,
        /// Exit with 0 for no changes, 1 for an error and 2 for changes
        #[arg(long)]
        detailed_exitcode: bool,
    },
    /// Print guardrails that the cluster satisfies, with room to grow, as parameters for `sam deploy`
    Guardrails {
        /// Manifests of all the Services, Ingresses, bindings and Nodes [default: the live cluster]
        #[arg(short = 'f', long = "filename", value_name = "FILE", num_args = 1..)]
        paths: Vec<PathBuf>,
        /// The kubeconfig context of the live cluster
        #[arg(long, value_name = "NAME", conflicts_with = "paths")]
        context: Option<String>,
    },
    /// Show every load balancer and the routes, or one load balancer in detail
    Status {
        /// NAMESPACE/NAME, api, or a URL, to see which Ingress and Service it reaches
        name: Option<String>,
        /// Compare with AWS now, instead of showing what the stack last saw
        #[arg(long)]
        live: bool,
    },
    /// Show recent writes, repairs, refusals and approvals, and who was behind each
    History {
        /// NAMESPACE/NAME, api or routes [default: all]
        name: Option<String>,
        /// How many of the latest entries to show
        #[arg(long, value_name = "COUNT", default_value = "50")]
        limit: NonZeroUsize,
    },
    /// Have the stack compare with AWS and repair now, and wait for the result
    Sync {
        /// NAMESPACE/NAME, api or routes [default: all]
        name: Option<String>,
        /// How long to wait
        #[arg(long, value_name = "SECONDS", default_value_t = 300)]
        timeout: u32,
    },
    /// Check the account, the stack and its load balancers, and look for a second controller
    Doctor {
        /// Also read the live cluster, through the kubeconfig
        #[arg(long)]
        live: bool,
        /// The kubeconfig context; implies --live
        #[arg(long, value_name = "NAME")]
        context: Option<String>,
    },
    /// Create or change the API server's load balancer, from `kops get all -o yaml`
    Apply {
        #[command(flatten)]
        files: Files,
        /// If AWS cannot make the edit in place, build a new load balancer beside the old one
        #[arg(long)]
        replace: bool,
        /// Remove the load balancer that was replaced, once DNS and the certificate have moved
        #[arg(long, value_name = "HOSTNAME", conflicts_with = "replace")]
        remove_old: Option<String>,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        consent: Consent,
    },
    /// Delete the API server's load balancer
    Delete {
        #[command(flatten)]
        files: Files,
        #[command(flatten)]
        waiting: Waiting,
        #[command(flatten)]
        consent: Consent,
    },
    /// Let go of a load balancer, and leave it in AWS as it is
    Forget {
        /// api, NAMESPACE/NAME, or a key that `status` shows
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    /// Release a removal that is being held
    Approve {
        /// NAMESPACE/NAME, routes or snapshot [default: all that is held]
        name: Option<String>,
        #[command(flatten)]
        consent: Consent,
    },
    /// Send dead letters back to their functions
    Redrive(commands::redrive::Choice),
    /// List resources that were made for the cluster and belong to no known Service or Ingress
    Orphans,
    /// Remove everything that elbow owns, once the cluster is gone
    Teardown {
        #[command(flatten)]
        consent: Consent,
        /// Go on even though the cluster seems to be alive
        #[arg(long)]
        force: bool,
        /// How long to wait for AWS to let go of security groups
        #[arg(long, value_name = "SECONDS", default_value_t = 900)]
        timeout: u32,
    },
    /// Print a completion script for a shell
    Completions {
        /// The shell to complete for
        shell: clap_complete::Shell,
    },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // clap would exit with 2, which `plan --detailed-exitcode` gives another meaning.
        Err(error) => {
            error.print().ok();
            return if error.use_stderr() {
                ExitCode::FAILURE
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    let screen = Screen::new(cli.output);
    Box::pin(run(cli, &screen)).await.unwrap_or_else(|error| {
        screen.fail(&error);
        ExitCode::FAILURE
    })
}

async fn run(Cli { place, command, .. }: Cli, screen: &Screen) -> anyhow::Result<ExitCode> {
    let site = async || Site::open(&place).await;
    match command {
        Command::Init(options) => commands::init::run(place, options, screen).await,
        Command::HelmValues(options) => {
            commands::helm_values::run(&site().await?, options, screen).await
        }
        Command::Check { files, strict } => {
            commands::check::run(&place, &files.paths, strict, screen).await
        }
        Command::Plan {
            paths,
            context,
            approved,
            detailed_exitcode,
        } => {
            let site = site().await?;
            commands::plan::run(&site, &paths, context, approved, detailed_exitcode, screen).await
        }
        Command::Guardrails { paths, context } => {
            commands::guardrails::run(site().await?, &paths, context, screen).await
        }
        Command::Status { name, live } => {
            commands::status::run(&site().await?, name.as_deref(), live, screen).await
        }
        Command::Doctor { live, context } => {
            let cluster = (live || context.is_some()).then_some(context);
            commands::doctor::run(&Site::open_unchecked(&place).await?, cluster, screen).await
        }
        Command::Apply {
            files,
            replace,
            remove_old,
            waiting,
            consent,
        } => {
            let allowed = replacement::Consent {
                replace,
                remove: remove_old,
                keep_seconds: None,
            };
            let site = site().await?;
            commands::api::apply(&site, &files.paths, allowed, &waiting, consent.yes, screen).await
        }
        Command::Delete {
            files,
            waiting,
            consent,
        } => {
            commands::api::delete(&site().await?, &files.paths, &waiting, consent.yes, screen).await
        }
        Command::Forget { name, consent } => {
            commands::forget::run(&site().await?, &name, consent.yes, screen).await
        }
        Command::Approve { name, consent } => {
            commands::approve::run(&site().await?, name.as_deref(), consent.yes, screen).await
        }
        Command::History { name, limit } => {
            commands::history::run(&site().await?, name.as_deref(), limit.get(), screen).await
        }
        Command::Sync { name, timeout } => {
            commands::sync::run(&site().await?, name.as_deref(), timeout, screen).await
        }
        Command::Redrive(choice) => commands::redrive::run(&site().await?, &choice, screen).await,
        Command::Orphans => commands::orphans::run(&site().await?, screen).await,
        Command::Teardown {
            consent,
            force,
            timeout,
        } => {
            let mut site = site().await?;
            // Protection holds against the cluster, not against the person who takes it apart.
            site.settings.guardrails.protected_services = Default::default();
            commands::teardown::run(&site, consent.yes, force, timeout, screen).await
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "elbow", &mut script);
            screen::print(&String::from_utf8_lossy(&script));
            Ok(ExitCode::SUCCESS)
        }
    }
}
