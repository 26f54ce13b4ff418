//! 5,000 verdicts at once, against bare requests that make the same writes on the Machines' twins.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bootbeacon_sandbox::capi::{Kind, Machine};
use bootbeacon_schemas::EventType;
use bootbeacon_schemas::signature::SignedEvent;
use bootbeacon_tests::{BOOTSTRAP, shows};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, PostParams};
use serde_json::{Value, json};

use crate::events;
use crate::fleet::{Fleet, HALF, PER_NAMESPACE, until_idle, until_written};
use crate::table::{self, Goal};
use crate::usage::cpu_time;

/// The baseline does a namespace at each, and its best rate counts.
const CONCURRENCIES: [usize; 5] = [4, 8, 16, 32, 64];

pub fn fails(guest: usize) -> bool {
    guest % 10 == 9
}

pub fn verdicts(fleet: &Fleet, guests: std::ops::Range<usize>) -> Result<Vec<SignedEvent>> {
    let kind = |n| if fails(n) { EventType::Failed } else { EventType::Succeeded };
    guests.map(|n| fleet.guests[n].report(&fleet.keyring, kind(n))).collect()
}

pub async fn run(fleet: &mut Fleet) -> Result<()> {
    let mut consumer = fleet.serve("storm.log", &[])?;
    until_idle(&consumer).await?;
    let earlier_writes = fleet.writes()?.len();
    // Stopped meanwhile, so that publishing neither counts for it nor competes with it.
    consumer.signal("STOP")?;
    events::publish(&fleet.site.jetstream().await?, &verdicts(fleet, 0..HALF)?).await?;
    let server_before = fleet.api_server_cpu()?;
    consumer.signal("CONT")?;
    let (start, cpu_before) = (Timestamp::now(), cpu_time(&consumer)?);
    until_written(&consumer, &[BOOTSTRAP, "TokenInvalid"], HALF).await?;
    until_idle(&consumer).await?;
    let cpu = cpu_time(&consumer)?.saturating_sub(cpu_before);
    let server_cpu = fleet.api_server_cpu()?.saturating_sub(server_before);
    consumer.terminate().await?;

    let changes = condition_changes(&consumer.log())?;
    let (end, _) = changes.last().context("no condition changed")?;
    let ours = HALF as f64 / end.duration_since(start).as_secs_f64();
    let mut bare = Vec::new();
    for (namespace, concurrency) in CONCURRENCIES.into_iter().enumerate() {
        bare.push(repeat_on_twins(fleet, namespace, concurrency, start).await?);
    }
    bare.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    let (median, best) = (&bare[bare.len() / 2], &bare[bare.len() - 1]);
    table::ratio("a storm of 5,000, verdicts/s", ours, best.rate, Goal::AtLeast(0.85));
    table::detail("the median concurrency", None, Some(median.rate));
    let each = |cpu: Duration, verdicts| Some(cpu.as_secs_f64() * 1e6 / verdicts as f64);
    table::detail("the consumer's CPU for each verdict, µs", each(cpu, HALF), None);
    let of_bare = each(best.server_cpu, PER_NAMESPACE);
    table::detail("the API server's CPU for each verdict, µs", each(server_cpu, HALF), of_bare);
    let of_all = each(bare.iter().map(|it| it.server_cpu).sum(), HALF);
    table::detail("  at all five concurrencies", None, of_all);
    let (writes, bare_writes) = (fleet.writes()?, bare.iter().map(|it| it.writes).sum::<usize>());
    table::detail("writes", Some((writes.len() - earlier_writes) as f64), Some(bare_writes as f64));

    let last_failure = changes.iter().rposition(|(_, reason)| reason == "TokenInvalid");
    let early = &changes[..last_failure.context("no failure was written")?];
    let overtakers = early.iter().filter(|(_, reason)| reason == BOOTSTRAP).count();
    table::detail(
        "of 4,500 successes, written before the last failure",
        Some(overtakers as f64),
        None,
    );
    table::figure(
        "status patches for a healthy boot",
        most_patches(fleet, &writes),
        Goal::AtMost(2.0),
    );
    Ok(())
}

/// The time and the reason of each, in order.
pub fn condition_changes(log: &str) -> Result<Vec<(Timestamp, String)>> {
    let lines = log.lines().filter(|line| line.contains("condition changed"));
    let change = |line: &str| {
        let line: Value = serde_json::from_str(line)?;
        let field = |name: &str| line[name].as_str().unwrap_or_default();
        Ok((field("timestamp").parse()?, field("reason").to_owned()))
    };
    lines.map(change).collect()
}

/// Over the guests that sent both `started` and `succeeded`.
fn most_patches(fleet: &Fleet, writes: &[String]) -> f64 {
    let healthy = fleet.guests[..PER_NAMESPACE].iter().enumerate().filter(|(n, _)| !fails(*n));
    let patches = healthy.map(|(_, guest)| {
        let patch = format!("patch machines {}/{}", guest.scope.namespace, guest.hostname);
        writes.iter().filter(|write| **write == patch).count()
    });
    patches.max().unwrap_or_default() as f64
}

struct Baseline {
    /// Machines a second.
    rate: f64,
    writes: usize,
    server_cpu: Duration,
}

/// Checks one namespace's Machines, and copies their annotations, conditions and Events to its twin.
async fn repeat_on_twins(
    fleet: &Fleet,
    namespace: usize,
    concurrency: usize,
    since: Timestamp,
) -> Result<Baseline> {
    let (own, twin) =
        (&fleet.namespaces[namespace], &fleet.namespaces[namespace + HALF / PER_NAMESPACE]);
    let machines: HashMap<String, Machine> =
        own.machines().await?.into_iter().map(|it| (it.name().to_owned(), it)).collect();
    let mut events: HashMap<String, Vec<Value>> = HashMap::new();
    let resource = ApiResource::erase::<Event>(&());
    let own_events =
        Api::<DynamicObject>::namespaced_with(own.client.clone(), &own.name, &resource);
    let listed = own_events.list(&Default::default()).await?;
    for mut event in listed.iter().map(|event| json!(event)) {
        if serde_json::from_value::<Timestamp>(event["eventTime"].clone())? >= since {
            event["metadata"] = json!({"name": event["metadata"]["name"]});
            event["regarding"]["namespace"] = json!(twin.name);
            let name = event["regarding"]["name"].as_str().unwrap_or_default().to_owned();
            events.entry(name).or_default().push(event);
        }
    }

    let (machines, events) = (&machines, &events);
    let twin_events = &fleet.api("events.k8s.io", "v1", "Event", &twin.name);
    let repeat = async |n: usize| {
        let guest = &fleet.guests[n + HALF];
        let machine = &machines[&guest.hostname];
        let verdict = if fails(n) { "False/TokenInvalid" } else { "True/BootstrapSucceeded" };
        ensure!(shows(machine, BOOTSTRAP, verdict), "{} is not {verdict}", guest.hostname);
        let annotations = &machine.0["metadata"]["annotations"];
        if annotations.is_object() {
            let patch = json!({"metadata": {"annotations": annotations}});
            twin.patch(Kind::Machine, &guest.hostname, patch).await?;
        }
        fleet.apply_conditions(guest, &machine.0["status"]["conditions"]).await?;
        let events = events.get(&guest.hostname).context("a verdict has no Event")?;
        for event in events {
            twin_events
                .create(&PostParams::default(), &serde_json::from_value(event.clone())?)
                .await?;
        }
        Ok(usize::from(annotations.is_object()) + 1 + events.len())
    };
    let (server_before, start) = (fleet.api_server_cpu()?, Instant::now());
    let guests = stream::iter(namespace * PER_NAMESPACE..(namespace + 1) * PER_NAMESPACE);
    let writes: Vec<usize> = guests.map(repeat).buffer_unordered(concurrency).try_collect().await?;
    Ok(Baseline {
        rate: PER_NAMESPACE as f64 / start.elapsed().as_secs_f64(),
        writes: writes.iter().sum(),
        server_cpu: fleet.api_server_cpu()?.saturating_sub(server_before),
    })
}
