//! elbow's eyes and hands in the cluster: publishes Services and Nodes, and writes results back.
//!
//! It holds no permission to change the network. [`ledger`] makes every decision, without I/O, and
//! [`leader`] carries them out for as long as [`election`] says that this replica leads.

mod bindings;
mod bus;
mod cluster;
mod election;
mod ingresses;
mod leader;

mod pods;
mod telemetry;
mod watch;

use std::net::SocketAddr;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{Parser, value_parser};
use elbow_core::base::external::Remit;
use elbow_core::base::settings::Mode;
use elbow_features as _;
use elbow_relay_core::notices::Notice;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{sleep, timeout};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use self::bus::Bus;
use self::election::Election;
use self::telemetry::Telemetry;
use crate::cluster::Kinds;
use elbow_relay_core::ledger::Policy;

/// A replica that AWS refused stays unready until it gets a result. A standby gets none, so it is
/// taken to be well again after this long.
const REFUSAL_MEMORY: Duration = Duration::from_secs(5 * 60);

/// Publishes a cluster's Services and Nodes to elbow, and writes the results back.
#[derive(Debug, Parser)]
#[command(version)]
struct Options {
    /// The stack's EventBusName output
    #[arg(long, env = "ELBOW_EVENT_BUS")]
    event_bus: String,
    /// The stack's StatusQueueUrl output
    #[arg(long, env = "ELBOW_STATUS_QUEUE_URL")]
    status_queue_url: String,
    /// enforce, or observe: publish, but write nothing to the cluster except the lease
    #[arg(long, env = "ELBOW_MODE", default_value = "enforce")]
    mode: Mode,
    /// A loadBalancerClass to serve, besides Services that have none
    #[arg(long, env = "ELBOW_LOAD_BALANCER_CLASS")]
    load_balancer_class: Option<String>,
    /// Also serve the AWS Load Balancer Controller's Services, and send their pods
    #[arg(long, env = "ELBOW_EXTERNAL_SERVICES", default_value_t = false, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), action = clap::ArgAction::Set)]
    external_services: bool,
    /// Also serve TargetGroupBindings, and send their pods
    #[arg(long, env = "ELBOW_TARGET_GROUP_BINDINGS", default_value_t = false, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), action = clap::ArgAction::Set)]
    target_group_bindings: bool,
    /// Also serve Ingresses, and send their pods
    #[arg(long, env = "ELBOW_INGRESSES", default_value_t = false, num_args = 0..=1, default_missing_value = "true", value_parser = BoolishValueParser::new(), action = clap::ArgAction::Set)]
    ingresses: bool,
    /// Where /healthz, /readyz and /metrics are served
    #[arg(long, env = "ELBOW_LISTEN", default_value = "127.0.0.1:10270")]
    listen: SocketAddr,
    /// The namespace of the leader's Lease
    #[arg(long, env = "ELBOW_LEASE_NAMESPACE", default_value = "kube-system")]
    lease_namespace: String,
    /// Its name
    #[arg(long, env = "ELBOW_LEASE_NAME", default_value = "elbow-relay")]
    lease_name: String,
    /// This replica's name in the Lease [default: the host name and a random suffix]
    #[arg(long, env = "ELBOW_IDENTITY")]
    identity: Option<String>,
    /// How long a leader that has stopped renewing its Lease is waited for
    #[arg(long, env = "ELBOW_LEASE_SECONDS", default_value_t = 15, value_parser = value_parser!(u16).range(2..))]
    lease_seconds: u16,
    /// The time between listings of the whole cluster
    #[arg(long, env = "ELBOW_SNAPSHOT_SECONDS", default_value_t = 600, value_parser = value_parser!(u16).range(1..))]
    snapshot_seconds: u16,
    /// The time between heartbeats. The stack's RelaySilenceAlarmSeconds should be over twice that
    #[arg(long, env = "ELBOW_HEARTBEAT_SECONDS", default_value_t = 50, value_parser = value_parser!(u16).range(1..))]
    heartbeat_seconds: u16,
    /// How long a result is waited for before its event is sent again
    #[arg(long, env = "ELBOW_RESEND_SECONDS", default_value_t = 30, value_parser = value_parser!(u16).range(1..))]
    resend_seconds: u16,
}

impl Options {
    fn follows_pods(&self) -> bool {
        self.external_services || self.target_group_bindings || self.ingresses
    }

    fn policy(
        &self,
        Kinds {
            bindings,
            ingresses,
            ..
        }: Kinds,
    ) -> Policy<'_> {
        let class = self.load_balancer_class.as_deref();
        let class = class.filter(|class| !class.is_empty());
        Policy {
            enforcing: self.mode == Mode::Enforce,
            remit: Remit {
                class,
                external: self.external_services,
            },
            bindings,
            ingresses,
            resend_after: seconds(self.resend_seconds),
            lease: (&self.lease_namespace, &self.lease_name),
        }
    }
}

fn seconds(count: u16) -> Duration {
    Duration::from_secs(count.into())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    // kube logs its errors as debug dumps. The relay logs each of them itself, in words.
    let ours = Targets::new()
        .with_default(Level::WARN)
        .with_target("kube", LevelFilter::OFF)
        .with_target("elbow", Level::INFO);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().json().flatten_event(true))
        .with(ours)
        .init();
    match run(&options).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(options: &Options) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let client = kube::Client::try_default()
        .await
        .context("cannot reach the cluster; set KUBECONFIG, or run in a pod")?;
    let telemetry = Telemetry::default();
    let bus = Bus::connect(options, &telemetry).await;
    let election = Election::new(client.clone(), options);
    let work = async {
        loop {
            let mut winning = pin!(election.win(&telemetry));
            if timeout(REFUSAL_MEMORY, &mut winning).await.is_err() {
                telemetry.refused.set(0);
                winning.await;
            }
            telemetry.leader.set(1);
            let refused = tokio::select! {
                () = election.keep() => false,
                () = leader::lead(options, &client, &bus, &election, &telemetry) => true,
            };
            telemetry.stand_by();
            if refused {
                tracing::error!(
                    "AWS keeps refusing this replica's calls, so it gives up the lead; check its \
                     credentials and policy"
                );
                telemetry.refused.set(1);
                election.tell(Notice::relay_cut_off()).await;
                election.resign().await;
                sleep(seconds(options.lease_seconds)).await; // Another replica's turn.
            } else {
                tracing::warn!("no longer the leader");
            }
        }
    };
    let outcome = tokio::select! {
        served = telemetry.serve(options.listen) => served.with_context(|| format!("cannot listen on {}; set ELBOW_LISTEN", options.listen)),
        never = work => never,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // Nothing needs flushing: the next leader starts by listing and sending everything.
    election.resign().await;
    outcome
}
