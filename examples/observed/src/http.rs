//! What an orchestrator and Prometheus ask a service.

use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Json, Router};
use leveret::{Handle, Snapshot};
use metrics_exporter_prometheus::{BuildError, PrometheusBuilder, PrometheusHandle};

const BUCKETS_SECONDS: [f64; 10] = [0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 60.0];
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const PROMETHEUS_TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn install_recorder() -> Result<PrometheusHandle, BuildError> {
    let metrics = PrometheusBuilder::new().set_buckets(&BUCKETS_SECONDS)?.install_recorder()?;
    // The recorder keeps every sample until a scrape or an upkeep sorts it into its bucket.
    let upkept = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(UPKEEP_INTERVAL).await;
            upkept.run_upkeep();
        }
    });
    Ok(metrics)
}

pub(crate) fn routes(service: Handle, metrics: PrometheusHandle) -> Router {
    let render = move || async move { ([(CONTENT_TYPE, PROMETHEUS_TEXT)], metrics.render()) };
    Router::new()
        .route("/live", get(live))
        .route("/ready", get(ready))
        .route("/snapshot", get(snapshot))
        .route("/metrics", get(render))
        .with_state(service)
}

/// A restart does not help while the broker is down, and a terminal error ends the process anyway.
/// So liveness only checks that the executor, which also runs the handlers, still answers.
async fn live() -> &'static str {
    "live\n"
}

async fn ready(State(service): State<Handle>) -> (StatusCode, String) {
    if service.is_ready() {
        (StatusCode::OK, "ready\n".into())
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, format!("not ready\n{}", service.snapshot()))
    }
}

async fn snapshot(State(service): State<Handle>) -> Json<Snapshot> {
    Json(service.snapshot())
}
