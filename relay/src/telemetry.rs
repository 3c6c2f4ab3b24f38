//! Health, readiness and Prometheus metrics.

use std::error::Error;
use std::io;
use std::net::SocketAddr;

use aws_sdk_sqs::error::ErrorMetadata;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use kube::core::Status;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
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
}

impl Telemetry {
    pub fn stand_by(&self) {
        self.leader.set(0);
        self.unanswered.set(0);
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
