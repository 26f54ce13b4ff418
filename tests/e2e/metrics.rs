//! The port for metrics and probes.

use anyhow::Result;
use bootbeacon_sandbox::Process;
use bootbeacon_schemas::Reason;
use bootbeacon_tests::Site;
use bootbeacon_tests::port::{MARKUP, METRICS, Port};
use serde_json::json;

use crate::audit::Guests;

#[tokio::test]
async fn metrics_count_each_message_once_and_take_no_label_from_a_guest() -> Result<()> {
    let mut site = Site::without_kubernetes().await?;
    let guests = Guests::of(&site, "shop").await?;
    guests.report(&site, "good", |data| data.durations.uptime_ms = Some(40_000)).await?;
    guests.report(&site, "odd", |data| data.reason = Some(Reason::Other(MARKUP.into()))).await?;
    let twice = guests.sign("full", |data| data.reason = Some(Reason::DiskFull))?;
    for signature in [Some(&*twice.signature), Some(&*twice.signature), None] {
        site.send_raw(&twice.scope.subject(), signature, twice.body.as_bytes()).await?;
    }
    site.serve_with(&METRICS)?;
    let port = Port::of(&site, "metrics").await?;
    site.until_drained().await?;

    let metrics = port.until_says(&site, "/metrics", "bootbeacon_stream_bytes ").await?;
    metrics.assert_has(&[
        r#"bootbeacon_verdicts_total{verdict="succeeded",reason=""} 1"#,
        r#"bootbeacon_verdicts_total{verdict="failed",reason="DiskFull"} 1"#,
        r#"bootbeacon_verdicts_total{verdict="failed",reason="Other"} 1"#,
        r#"bootbeacon_verdicts_total{verdict="failed",reason="DnsFailure"} 0"#,
        r#"bootbeacon_rejections_total{cause="Unsigned"} 1"#,
        r#"bootbeacon_boot_duration_seconds_bucket{le="30.0"} 0"#,
        r#"bootbeacon_boot_duration_seconds_bucket{le="45.0"} 1"#,
        &format!(r#"bootbeacon_bus_health{{site="{}",state="current"}} 1"#, site.name),
        &format!(r#"bootbeacon_bus_lag_seconds{{site="{}"}} 0"#, site.name),
        "bootbeacon_stream_quota_used_ratio 0.0001\n",
        "bootbeacon_leader 1",
    ]);
    assert!(!metrics.body.contains("onerror"));
    assert!(metrics.head.contains("text/plain; version=0.0.4"));
    let newer = port.send("GET /metrics", "Accept: application/openmetrics-text").await?;
    assert!(newer.head.contains("application/openmetrics-text") && newer.body.ends_with("# EOF\n"));
    assert_eq!(port.get("/").await?.status, 404);
    site.stop().await
}

#[tokio::test]
async fn readiness_follows_the_bus_and_not_kubernetes() -> Result<()> {
    let mut site = Site::without_kubernetes().await?;
    // An API server that never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0")?;
    let kubeconfig = json!({
        "current-context": "it",
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", silent.local_addr()?)}}],
    });
    std::fs::write(site.path("silent"), kubeconfig.to_string())?;
    let mut command = site.command(&["serve"]);
    command.args(METRICS).arg("--kubeconfig").arg(site.path("silent"));
    let consumer = Process::spawn(&mut command, site.path("log"))?;
    let port = Port::logged("metrics", || consumer.log()).await?;
    assert_eq!(port.until_says(&site, "/readyz", "ok").await?.status, 200);

    site.nats.kill();
    assert_eq!(port.until_says(&site, "/readyz", "the bus is unreachable").await?.status, 503);
    assert_eq!(port.get("/healthz").await?.status, 200);
    port.get("/metrics").await?.assert_has(&[r#"state="unreachable"} 1"#]);

    site.nats.restart().await?;
    port.until_says(&site, "/readyz", "ok").await.map(drop)
}
