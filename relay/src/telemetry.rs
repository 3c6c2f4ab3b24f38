//! Health, readiness and Prometheus metrics.

use std::error::Error;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use aws_sdk_sqs::error::ErrorMetadata;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use elbow_core::event::report::{Outcome, Report};
use elbow_relay_core::ledger::Live;
use kube::core::Status;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub struct Telemetry {
    pub leader: Gauge,
    pub ready: Gauge,
    /// AWS kept refusing this replica when it last led.
    pub refused: Gauge,
    pub unanswered: Gauge,
    pub listings: Counter,
    pub published: Counter,
    pub resent: Counter,
    pub results: Counter,
    pub errors: Counter,
    services: Arc<Mutex<Vec<ServiceFigures>>>,
}

/// What the last result said of one Service.
#[derive(Clone, Debug)]
struct ServiceFigures {
    namespace: String,
    name: String,
    outcome: Option<Outcome>,
    /// The healthy and the registered targets of the listener that is worst off.
    targets: Option<(usize, usize)>,
}

type PerService = Family<Vec<(&'static str, String)>, Gauge>;

impl Telemetry {
    pub fn stand_by(&self) {
        self.leader.set(0);
        self.unanswered.set(0);
        self.show_services(std::iter::empty());
    }

    pub fn show_services<'a>(&self, services: impl Iterator<Item = (&'a Live, Option<Report>)>) {
        let figures = |(live, report): (&Live, Option<Report>)| ServiceFigures {
            namespace: live.namespace().unwrap_or_default().into(),
            name: live.name().into(),
            outcome: report.as_ref().map(|report| report.outcome),
            targets: report
                .and_then(|report| report.health)
                .map(|health| (health.healthy, health.registered)),
        };
        if let Ok(mut shown) = self.services.lock() {
            *shown = services.map(figures).collect();
        }
    }

    /// Prometheus gives the labels `namespace` and `service` to the relay's own pod, so these have other names.
    fn register_services(&self, registry: &mut Registry) {
        let [results, healthy, registered] = std::array::from_fn(|_| PerService::default());
        for service in self
            .services
            .lock()
            .iter()
            .flat_map(|services| services.iter())
        {
            let mut labels = vec![
                ("service_namespace", service.namespace.clone()),
                ("service_name", service.name.clone()),
            ];
            for (family, count) in service
                .targets
                .into_iter()
                .flat_map(|(up, all)| [(&healthy, up), (&registered, all)])
            {
                family
                    .get_or_create(&labels)
                    .set(count.try_into().unwrap_or(i64::MAX));
            }

            labels.push((
                "result",
                service.outcome.map_or("pending", Outcome::as_str).into(),
            ));
            results.get_or_create(&labels).set(1);
        }

        registry.register(
            "service_result",
            "1 for the result of a Service's latest version",
            results,
        );
        registry.register(
            "service_healthy_targets",
            "Healthy targets of a Service's worst listener",
            healthy,
        );
        registry.register(
            "service_registered_targets",
            "Registered targets of that listener",
            registered,
        );
    }

    /// Logs and counts a failure that is going to be retried.
    pub fn failed(&self, doing: &str, error: &(dyn Error + 'static)) {
        tracing::warn!(error = explain(error), "could not {doing}");
        self.errors.inc();
    }

    /// The same, for a failure that is about one object or a few.
    pub fn failed_for(&self, doing: &str, object: &str, error: &(dyn Error + 'static)) {
        tracing::warn!(object, error = explain(error), "could not {doing}");
        self.errors.inc();
    }

    fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("elbow_relay");
        registry.register("leader", "Whether this replica leads", self.leader.clone());
        let help = "Events that have had no result yet";
        registry.register("unanswered", help, self.unanswered.clone());
        for (name, counter, help) in [
            ("listings", &self.listings, "Listings of the whole cluster"),
            ("published", &self.published, "Events that the bus accepted"),
            (
                "resent",
                &self.resent,
                "Events sent again for want of a result",
            ),
            ("results", &self.results, "Results received"),
            ("errors", &self.errors, "Failed calls to AWS or Kubernetes"),
        ] {
            registry.register(name, help, counter.clone());
        }
        self.register_services(&mut registry);

        let mut text = String::new();
        encode(&mut text, &registry)
            .map(|()| text)
            .unwrap_or_default()
    }

    pub async fn serve(&self, address: SocketAddr) -> io::Result<()> {
        const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        let (ready, refused, all) = (self.ready.clone(), self.refused.clone(), self.clone());
        let unready = StatusCode::SERVICE_UNAVAILABLE;
        let readiness = async move || match (ready.get(), refused.get()) {
            (_, 1) => (unready, "AWS keeps refusing the relay's calls\n"),
            (0, _) => (unready, "cannot read the Lease, or list the cluster\n"),
            _ => (StatusCode::OK, "ok\n"),
        };
        let router = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route(
                "/metrics",
                get(async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], all.metrics())),
            );
        axum::serve(tokio::net::TcpListener::bind(address).await?, router).await
    }
}

/// An error in one line. kube prints a whole `Status` as Rust sees it, so only its message is taken.
pub fn explain(error: &(dyn Error + 'static)) -> String {
    let causes: Vec<_> = std::iter::successors(Some(error), |&error| error.source()).collect();
    let status = causes.iter().find_map(|cause| {
        let boxed = || cause.downcast_ref::<Box<Status>>().map(AsRef::as_ref);
        cause.downcast_ref::<Status>().or_else(boxed)
    });
    if let Some(status) = status {
        return format!(
            "the API server answered {}: {}",
            status.code, status.message
        );
    }
    // The SDK ends a chain with the error's metadata, and prints that as Rust sees it too.
    let text = |cause: &&(dyn Error + 'static)| match cause.downcast_ref::<ErrorMetadata>() {
        Some(metadata) => metadata.message().unwrap_or_default().into(),
        None => cause.to_string(),
    };
    let mut texts: Vec<_> = causes.iter().map(text).collect();
    texts.dedup_by(|cause, effect| effect.contains(cause.as_str()));
    texts.join(": ")
}
