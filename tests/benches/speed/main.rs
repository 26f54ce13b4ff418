//! The consumer's speed, each figure beside a bare baseline from the same run.
//!
//! `cargo bench --workspace --bench speed [-- PART...]`. docs/measurements.md has the method.

mod cpu;
mod events;
mod fleet;
mod flood;
mod ingest;
mod latency;
mod memory;
mod neighbour;
mod page;
mod replay;
mod scale;
mod storm;
mod table;
mod usage;
mod webhook;

use anyhow::{Result, ensure};

use crate::fleet::Fleet;

/// `fleet` is `latency`, `storm` and `scale`. `memory-100k` runs only if it is named.
const PARTS: [&str; 14] = [
    "ingest",
    "postgres",
    "replay",
    "fleet",
    "latency",
    "storm",
    "scale",
    "cpu",
    "neighbour",
    "flood",
    "memory",
    "memory-100k",
    "webhook",
    "page",
];

#[tokio::main]
async fn main() -> Result<()> {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    ensure!(named.iter().all(|name| PARTS.contains(&&**name)), "choose from {PARTS:?}");
    let wants = |part: &str| named.is_empty() || named.iter().any(|name| name == part);

    table::header();
    if wants("ingest") {
        ingest::run(ingest::Database::Sqlite).await?;
    }
    if wants("postgres") {
        ingest::run(ingest::Database::Postgres).await?;
    }
    if wants("replay") {
        replay::run().await?;
    }
    let [latency, storm, scale] =
        ["latency", "storm", "scale"].map(|it| wants(it) || wants("fleet"));
    if latency || storm || scale {
        // Each leaves the Machines as the next needs them.
        let mut fleet = Fleet::create().await?;
        if latency {
            latency::run(&mut fleet).await?;
        }
        if storm {
            storm::run(&mut fleet).await?;
        }
        if scale {
            scale::run(&mut fleet, storm).await?;
        }
    }
    if wants("cpu") {
        cpu::run().await?;
    }
    if wants("neighbour") {
        neighbour::run().await?;
    }
    if wants("flood") {
        flood::run().await?;
    }
    if wants("memory") {
        memory::while_all_fail().await?;
    }
    if named.iter().any(|name| name == "memory-100k") {
        memory::of_the_largest_fleet().await?;
    }
    if wants("webhook") {
        webhook::run().await?;
    }
    if wants("page") {
        page::run().await?;
    }
    Ok(())
}
