//! A consumer of 10,000 Machines and a million journalled events, against one of a tenth of each.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bootbeacon_sandbox::{Process, Scratch, wait};
use bootbeacon_tests::port::{METRICS, Port};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection};

use crate::fleet::{Fleet, HALF, NAMESPACES, PER_NAMESPACE, until_idle};
use crate::table::{self, Goal};
use crate::usage::{cpu_time, peak_mb};
use crate::{events, storm};

const IDLE: Duration = Duration::from_secs(20);

struct Cost {
    start_cpu_ms: f64,
    peak_mb: f64,
    idle_cpu_ms: f64,
}

pub async fn run(fleet: &mut Fleet, follows_storm: bool) -> Result<()> {
    bring_to_rest(fleet, if follows_storm { HALF } else { 0 }).await?;
    let folders = [Scratch::new("whole")?, Scratch::new("tenth")?];
    let [whole, tenth] = folders.each_ref().map(Scratch::path);
    let namespace = &fleet.namespaces[1].name;
    add_history(&fleet.site.data_dir(), whole, "%", 1_000_000).await?;
    add_history(&fleet.site.data_dir(), tenth, namespace, 1_000_000 / NAMESPACES as u64).await?;

    let earlier_writes = fleet.writes()?.len();
    let large = measure(fleet, whole, &[], NAMESPACES).await?;
    fleet.site.run(&["replay", "-o", "json"]).await?;
    let writes = fleet.writes()?.len() - earlier_writes;
    let small = measure(fleet, tenth, &["--namespace", namespace], 1).await?;

    let linear = Goal::AtMost(NAMESPACES as f64);
    table::figure("writes on restart, at rest and on replay", writes as f64, Goal::AtMost(0.0));
    table::figure("10,000 Machines, 1,000,000 events: peak MB", large.peak_mb, Goal::AtMost(100.0));
    table::ratio("  against a tenth: peak MB", large.peak_mb, small.peak_mb, linear);
    table::ratio("  CPU from start to idle, ms", large.start_cpu_ms, small.start_cpu_ms, linear);
    table::ratio("  CPU while idle, ms a minute", large.idle_cpu_ms, small.idle_cpu_ms, linear);
    Ok(())
}

/// Gives the guests from `first` on their reports too, and pauses releases, so that no timer fires.
async fn bring_to_rest(fleet: &Fleet, first: usize) -> Result<()> {
    let verdicts = storm::verdicts(fleet, first..2 * HALF)?;
    events::publish(&fleet.site.jetstream().await?, &verdicts).await?;
    fleet.pause_releases().await?;
    let mut consumer = fleet.serve("settle.log", &METRICS)?;
    until_failures_are_held(&consumer, NAMESPACES).await?;
    consumer.terminate().await.map(drop)
}

/// Idleness alone could be that of a consumer which has not begun to plan.
pub async fn until_failures_are_held(consumer: &Process, namespaces: usize) -> Result<()> {
    let port = Port::logged("metrics", || consumer.log()).await?;
    let failures = (0..namespaces * PER_NAMESPACE).filter(|n| storm::fails(*n)).count();
    let line = format!("held_machines{{reason=\"Paused\"}} {failures}\n");
    let is_shown = async || Ok(port.get("/metrics").await?.body.contains(&line).then_some(()));
    wait::until(&line, is_shown).await.with_context(|| consumer.log_tail())?;
    until_idle(consumer).await
}

async fn measure(fleet: &Fleet, data: &Path, flags: &[&str], namespaces: usize) -> Result<Cost> {
    let data = ["--data-dir", &data.to_string_lossy()];
    let mut consumer =
        fleet.serve(&format!("{namespaces}.log"), &[flags, &data, &METRICS].concat())?;
    until_failures_are_held(&consumer, namespaces).await?;
    let started = cpu_time(&consumer)?;
    tokio::time::sleep(IDLE).await;
    let idle = cpu_time(&consumer)?.saturating_sub(started);
    let peak_mb = peak_mb(&consumer)?;
    consumer.terminate().await?;
    Ok(Cost {
        start_cpu_ms: started.as_secs_f64() * 1000.0,
        peak_mb,
        idle_cpu_ms: idle.as_secs_f64() * 60_000.0 / IDLE.as_secs_f64(),
    })
}

/// Copies a data folder with only the namespaces that are `LIKE` this, and gives each of their
/// Machines deleted predecessors until there are this many events.
async fn add_history(from: &Path, to: &Path, namespaces: &str, events: u64) -> Result<()> {
    for name in ["keys.json", "site", "journal.db"] {
        fs::copy(from.join(name), to.join(name))?;
    }
    let mut database =
        SqliteConnectOptions::new().filename(to.join("journal.db")).connect().await?;
    let mut script =
        "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -3000000;"
            .to_owned();
    for table in ["entries", "guests", "lives"] {
        script += &format!("DELETE FROM {table} WHERE namespace NOT LIKE '{namespaces}';");
    }
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut database).await?;

    let count = || sqlx::query_scalar("SELECT COUNT(*) FROM entries WHERE kind = 'event'");
    let present: u64 = count().fetch_one(&mut database).await?;
    // Indexes are quicker made anew than kept up.
    let indexes = "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL";
    let indexes: Vec<(String, String)> = sqlx::query_as(indexes).fetch_all(&mut database).await?;
    let (drop, create): (String, String) = indexes
        .iter()
        .map(|(name, sql)| (format!("DROP INDEX {name};"), format!("{sql};")))
        .unzip();
    let script = format!("{drop} {}; {create}", copies(events.div_ceil(present)));
    sqlx::raw_sql(AssertSqlSafe(script)).execute(&mut database).await?;
    ensure!(count().fetch_one(&mut database).await? >= events, "too few events");
    Ok(database.close().await?)
}

/// SQL that makes `times` as many events, guests and lives under new keys, which is far quicker than signing
/// and appending. The copies are of Machines that are gone.
fn copies(times: u64) -> String {
    let each = format!(
        "WITH RECURSIVE copies(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < {times})"
    );
    format!(
        "{each} INSERT INTO entries
             (kind, id, time_us, site, namespace, cluster, guest_id, name, reason, detail, body)
         SELECT kind, id || '.' || n, time_us, site, namespace, cluster, guest_id || '.' || n,
             name || '.' || n, reason, detail, body FROM copies CROSS JOIN entries WHERE kind = 'event';
         {each} INSERT INTO guests (site, namespace, cluster, guest_id, hostname, first_seen_us,
             active_us, machine, machine_deleted, bound_here, retired, state)
         SELECT site, namespace, cluster, guest_id || '.' || n, hostname || '.' || n, first_seen_us,
             active_us, machine || '.' || n, 1, 1, 1, state FROM copies CROSS JOIN guests;
         {each} INSERT INTO lives SELECT site, namespace, cluster, uid || '.' || n,
             machine || '.' || n, own, 1, active_us, state FROM copies CROSS JOIN lives"
    )
}
