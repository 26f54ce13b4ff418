//! The consumer's peak memory while a whole fleet needs writes. It serves metrics, as in the chart,
//! so the inventory counts.

use anyhow::Result;
use bootbeacon_schemas::EventType;
use bootbeacon_tests::BOOTSTRAP;
use bootbeacon_tests::port::METRICS;

use crate::fleet::{Fleet, until_written};
use crate::table::{self, Goal};
use crate::usage::peak_mb;
use crate::{events, scale, storm};

/// Every Machine needs a decision, a hold, conditions and Events. It ends when half have them.
pub async fn while_all_fail() -> Result<()> {
    let fleet = Fleet::create().await?;
    fleet.publish(&fleet.guests, EventType::Failed).await?;
    let mut consumer = fleet.serve("memory.log", &METRICS)?;
    until_written(&consumer, &["TokenInvalid"], fleet.guests.len() / 2).await?;
    table::figure(
        "10,000 Machines that all fail: peak MB",
        peak_mb(&consumer)?,
        Goal::AtMost(100.0),
    );
    consumer.terminate().await.map(drop)
}

pub async fn of_the_largest_fleet() -> Result<()> {
    let fleet = Fleet::of_namespaces(100).await?;
    let (count, goal) = (fleet.guests.len(), Goal::AtMost(300.0));
    events::publish(&fleet.site.jetstream().await?, &storm::verdicts(&fleet, 0..count)?).await?;
    fleet.pause_releases().await?;
    let mut consumer = fleet.serve("verdicts.log", &METRICS)?;
    until_written(&consumer, &[BOOTSTRAP, "TokenInvalid"], count).await?;
    table::figure("100,000 Machines that all need a write: peak MB", peak_mb(&consumer)?, goal);
    consumer.terminate().await?;

    let mut consumer = fleet.serve("restart.log", &METRICS)?;
    scale::until_failures_are_held(&consumer, 100).await?;
    table::figure("  after a restart", peak_mb(&consumer)?, goal);
    consumer.terminate().await.map(drop)
}
