//! The consumer's peak memory while a tenant sends validly signed events that match no Machine.

use anyhow::Result;
use bootbeacon_sandbox::Process;
use bootbeacon_schemas::{EventData, EventType};
use bootbeacon_tests::BOOTSTRAP;

use crate::events::{self, Guest};
use crate::fleet::{Fleet, until_written, written};
use crate::table::{self, Goal};
use crate::usage::peak_mb;

/// The chart's limit of 512 MiB.
const LIMIT_MB: f64 = 536.0;

pub async fn run() -> Result<()> {
    flood("4,000 events of 60 kB", 4000, 59_000).await?;
    flood("60,000 events of 1 kB", 60_000, 0).await
}

async fn flood(what: &str, count: usize, padding: usize) -> Result<()> {
    // Two clusters, because the stream holds only 50,000 events of one.
    let fleet = Fleet::with_clusters(&[&[3, 3]]).await?;
    let stream = fleet.site.jetstream().await?;
    let mut consumer = fleet.serve("flood.log", &[])?;
    let mut peaks = Vec::new();
    for (round, numbers) in [0..count / 4, count / 4..count].into_iter().enumerate() {
        let event = |n: usize| {
            let guest = Guest::new(fleet.guests[n % 6].scope.clone(), format!("nobody-{n}"));
            let pad = |data: &mut EventData| data.evidence.push("x".repeat(padding));
            guest.report_with(&fleet.keyring, EventType::Failed, pad)
        };
        events::publish(&stream, &numbers.map(event).collect::<Result<Vec<_>>>()?).await?;
        peaks.push(peak_after_real_reports(&fleet, &consumer, round).await?);
    }
    consumer.terminate().await?;
    let mut consumer = fleet.serve("restart.log", &[])?;
    let restarted = peak_after_real_reports(&fleet, &consumer, 2).await?;

    table::figure(&format!("a flood of {what}: peak MB"), peaks[1], Goal::AtMost(LIMIT_MB));
    table::detail("after a quarter of the flood", Some(peaks[0]), None);
    table::detail("after a restart", Some(restarted), None);
    consumer.terminate().await.map(drop)
}

/// A Machine of each cluster reports, behind all that was sent before.
async fn peak_after_real_reports(fleet: &Fleet, consumer: &Process, machine: usize) -> Result<f64> {
    let before = written(consumer, &[BOOTSTRAP]);
    for cluster in fleet.guests.chunks(3) {
        fleet.publish(&cluster[machine..=machine], EventType::Succeeded).await?;
    }
    until_written(consumer, &[BOOTSTRAP], before + 2).await?;
    peak_mb(consumer)
}
