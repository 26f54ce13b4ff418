//! The consumer's CPU time for changes in a cluster of 3,000 Machines, against one of 300.

use std::time::Duration;

use anyhow::Result;
use bootbeacon_sandbox::Process;
use bootbeacon_sandbox::capi::{Kind, Namespace};
use bootbeacon_schemas::{EventType, Reason};
use bootbeacon_tests::{BOOTSTRAP, shows};
use tokio::time::sleep;

use crate::events::{self, Guest};
use crate::fleet::{Fleet, until_idle, until_written};
use crate::table::{self, Goal};
use crate::usage::cpu_time;

const SIZES: [usize; 2] = [3000, 300];
const CHANGES: usize = 100;
/// Between changes, so that each is planned by itself.
const REST: Duration = Duration::from_millis(30);

pub async fn run() -> Result<()> {
    let fleet = Fleet::with_clusters(&[&SIZES[..1], &SIZES[1..]]).await?;
    fleet.pause_releases().await?;
    let (large, small) = fleet.guests.split_at(SIZES[0]);
    let large = measure(&fleet, &fleet.namespaces[0], large).await?;
    let small = measure(&fleet, &fleet.namespaces[1], small).await?;
    let rows = [
        ("3,000 against 300, CPU ms: one Machine's report", 2.0),
        ("  another controller's change to one Machine", 2.0),
        ("  all fail at once", 12.0),
        ("  then, one Machine's report", 2.0),
        ("  then, another controller's change", 2.0),
    ];
    for ((what, most), (large, small)) in rows.into_iter().zip(large.into_iter().zip(small)) {
        table::ratio(what, large, small, Goal::AtMost(most));
    }
    Ok(())
}

async fn measure(fleet: &Fleet, namespace: &Namespace, guests: &[Guest]) -> Result<[f64; 5]> {
    fleet.publish(guests, EventType::Started).await?;
    let log = format!("{}.log", namespace.name);
    let mut consumer = fleet.serve(&log, &["--namespace", &namespace.name])?;
    until_written(&consumer, &["BootstrapInProgress"], guests.len()).await?;
    until_idle(&consumer).await?;

    let (stream, some) = (fleet.site.jetstream().await?, &guests[..CHANGES]);
    let report = async |guest: &Guest, kind: EventType, shown| {
        let event = guest.report_with(&fleet.keyring, kind, |data| {
            (data.sequence, data.reason) = (3, Some(Reason::ApiServerUnreachable));
        });
        events::publish(&stream, &[event?]).await?;
        let is_shown = async || {
            Ok(shows(&namespace.machine(&guest.hostname).await?, BOOTSTRAP, shown).then_some(()))
        };
        fleet.site.until(shown, is_shown).await
    };
    let touch = async |guest: &Guest, holds| {
        namespace.set_condition(Kind::Machine, &guest.hostname, "Ready", holds).await
    };

    let stall = async |it: &Guest| report(it, EventType::Stalled, "Unknown/BootstrapStalled").await;
    let reported = cpu_for_each(&consumer, some, stall).await?;
    let touched = cpu_for_each(&consumer, some, async |it| touch(it, true).await).await?;

    let before = cpu_time(&consumer)?;
    consumer.signal("STOP")?;
    fleet.publish(guests, EventType::Failed).await?;
    consumer.signal("CONT")?;
    until_written(&consumer, &["TokenInvalid"], guests.len()).await?;
    until_idle(&consumer).await?;
    let all_fail = cpu_time(&consumer)?.saturating_sub(before).as_secs_f64() * 1000.0;

    let fail = async |it: &Guest| report(it, EventType::Failed, "False/ApiServerUnreachable").await;
    let reported_again = cpu_for_each(&consumer, some, fail).await?;
    let touched_again = cpu_for_each(&consumer, some, async |it| touch(it, false).await).await?;
    consumer.terminate().await?;
    Ok([reported, touched, all_fail, reported_again, touched_again])
}

/// The mean, in milliseconds, of all the CPU time that the consumer uses meanwhile.
async fn cpu_for_each(
    consumer: &Process,
    guests: &[Guest],
    change: impl AsyncFn(&Guest) -> Result<()>,
) -> Result<f64> {
    let before = cpu_time(consumer)?;
    for guest in guests {
        change(guest).await?;
        sleep(REST).await;
    }
    until_idle(consumer).await?;
    Ok(cpu_time(consumer)?.saturating_sub(before).as_secs_f64() * 1000.0 / guests.len() as f64)
}
