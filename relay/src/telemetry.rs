//! Health, readiness and Prometheus metrics.

use std::io;
use std::net::SocketAddr;

use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

/// Clones share their values.
#[derive(Clone, Debug, Default)]
pub struct Telemetry {
    pub leader: Gauge,
    pub ready: Gauge,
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
    pub fn failed(&self, doing: &str, error: &dyn std::error::Error) {
        let causes: Vec<_> =
            std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
        tracing::warn!(error = causes.join(": "), "could not {doing}");
        self.errors.inc();
    }

    fn metrics(&self) -> String {
        let mut registry = Registry::with_prefix("elbow_relay");
        registry.register("leader", "Whether this replica leads", self.leader.clone());
        registry.register("unanswered", "Events that have had no result yet", self.unanswered.clone());
        registry.register("listings", "Listings of the whole cluster", self.listings.clone());
        registry.register("published", "Events that the bus accepted", self.published.clone());
        registry.register("resent", "Events sent again for want of a result", self.resent.clone());
        registry.register("results", "Results received", self.results.clone());
        registry.register("errors", "Failed calls to AWS or Kubernetes", self.errors.clone());
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }

    pub async fn serve(&self, address: SocketAddr) -> io::Result<()> {
        const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        let (ready, all) = (self.ready.clone(), self.clone());
        let readiness = async move || match ready.get() {
            0 => (StatusCode::SERVICE_UNAVAILABLE, "cannot read the Lease, or list the cluster\n"),
            _ => (StatusCode::OK, "ok\n"),
        };
        let router = Router::new()
            .route("/healthz", get(async || "ok\n"))
            .route("/readyz", get(readiness))
            .route("/metrics", get(async move || ([(header::CONTENT_TYPE, OPEN_METRICS)], all.metrics())));
        axum::serve(tokio::net::TcpListener::bind(address).await?, router).await
    }
}
