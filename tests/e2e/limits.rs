//! Past each limit of docs/reference.md comes a clear refusal, within a cap on memory.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use bootbeacon_sandbox::capi::{ApiVersion, NewMachine, NewPool};
use bootbeacon_sandbox::{Guest, Outcome, Process, Scratch};
use bootbeacon_schemas::{Event, EventData, EventType, Identity, Keyring, Scope};
use bootbeacon_tests::port::Port;
use bootbeacon_tests::{BOOTSTRAP, Management, Site, binaries};
use jiff::Timestamp;
use uuid::Uuid;

/// The heap that the kernel lets a command have.
const MEMORY_CAP_KIB: u32 = 256 << 10;
/// What the chart lets the consumer have.
const CHART_MEMORY_KIB: u32 = 512 << 10;
const ENDLESS: &str = "/dev/zero";

fn capped(command: &Command) -> Command {
    capped_at(MEMORY_CAP_KIB, command)
}

fn capped_at(kib: u32, command: &Command) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", &format!(r#"ulimit -d {kib} && exec "$0" "$@""#)]);
    shell.arg(command.get_program()).args(command.get_args()).env_clear();
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

async fn assert_refused(command: &Command, says: &str) -> Result<()> {
    let output = binaries::output(capped(command)).await?;
    let error = String::from_utf8_lossy(&output.stderr);
    let is_refusal =
        matches!(output.status.code(), Some(1 | 2)) && error.contains(says) && error.len() < 1000;
    assert!(is_refusal, "{:?}: {}: {error}", command.get_args(), output.status);
    Ok(())
}

#[tokio::test]
async fn a_file_with_no_end_is_refused_wherever_it_is_named() -> Result<()> {
    let site = Site::without_kubernetes().await?;
    for (line, says) in [
        ("diagnose", "over 64 MiB"),
        ("diagnose /dev/null --rules", "over 1 MiB"),
        ("simulate --policy", "over 1 MiB"),
        ("replay --from", "over 4194304 bytes"),
        ("enroll shop --publisher-baked --without-secret -f", "over 32 MiB"),
        ("enroll shop -o publisher-config --publisher-settings", "over 1 MiB"),
        ("enroll shop -o publisher-config --keys-file", "over 1 MiB"),
        ("init --bus-ca-file", "over 1 MiB"),
        ("init --nats-creds-file", "over 1 MiB"),
        ("init --connection-string-file", "over 1 MiB"),
        ("serve --no-kubernetes --listen 127.0.0.1:0 --listen-token-file", "over 1 MiB"),
    ] {
        assert_refused(site.command(&line.split(' ').collect::<Vec<_>>()).arg(ENDLESS), says)
            .await?;
    }
    let mut publisher = binaries::publisher();
    publisher.args(["ping", "--config", ENDLESS]);
    assert_refused(&publisher, "1 MiB").await
}

#[tokio::test]
async fn yaml_that_swells_or_nests_without_end_is_refused() -> Result<()> {
    let site = Site::without_kubernetes().await?;
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let swelling =
        format!("kind: BootstrapPolicy\na0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    for text in [swelling, "[".repeat(500_000), format!("a:\n{}", "- ".repeat(200_000))] {
        std::fs::write(site.path("yaml"), text)?;
        for line in [
            "simulate --policy",
            "diagnose /dev/null --rules",
            "enroll shop --publisher-baked --without-secret -f",
            "enroll shop -o publisher-config --publisher-settings",
        ] {
            assert_refused(
                site.command(&line.split(' ').collect::<Vec<_>>()).arg(site.path("yaml")),
                "yaml",
            )
            .await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_log_that_is_one_huge_line_still_gives_a_small_verdict() -> Result<()> {
    let dir = Scratch::new("guest")?;
    let guest = Guest::boot(dir.path(), "node")?;
    guest.finish(Outcome::BadToken)?;
    let log = std::fs::File::options()
        .append(true)
        .open(guest.root().join("var/log/cloud-init-output.log"))?;
    log.set_len(2 << 30)?;
    let mut check = binaries::publisher();
    check.args(["check", "-o", "json", "--root"]).arg(guest.root());
    let output = binaries::output(capped(&check)).await?;
    assert!(output.status.code() == Some(1) && output.stdout.len() < 16 << 10, "{output:?}");
    assert!(String::from_utf8(output.stdout)?.contains("failed"));
    Ok(())
}

#[tokio::test]
async fn a_request_with_a_huge_head_is_refused_and_the_next_is_served() -> Result<()> {
    let mut site = Site::without_kubernetes().await?;
    site.serve_with(&["--listen", "127.0.0.1:0"])?;
    let port = Port::of(&site, "the web page").await?;
    let padded = |bytes| format!("Host: localhost\r\nPadding: {}", "x".repeat(bytes));
    // The refusal can be lost to the reset that the unread rest causes.
    let refused = port.send("GET /", &padded(200 << 10)).await.map_or(431, |reply| reply.status);
    assert_eq!((refused, port.send("GET /", &padded(32 << 10)).await?.status), (431, 200));
    assert_eq!(port.get("/api/v1/history?limit=99999999999").await?.status, 400);
    Ok(())
}

/// The `flood` benchmark sends more. This flood is large enough to show whether it stays in memory.
#[tokio::test]
async fn a_flood_of_guests_stays_out_of_memory_and_real_reports_find_their_machines() -> Result<()>
{
    const GUESTS: usize = 300;
    const BYTES_EACH: usize = 60_000;
    let site = Management::new(ApiVersion::V1Beta2).await?;
    let pool = site.pool("shop", NewPool::named("web")).await?;
    let serve = || {
        let command = site.command(&["serve", "--namespace", &site.name]);
        Process::spawn(&mut capped_at(CHART_MEMORY_KIB, &command), site.path("capped.log"))
    };
    let mut consumer = serve()?;
    pool.add_machine("claimed").await?;
    pool.add_machine("during").await?;
    site.settle(&pool.cluster).await?;
    let at_rest = peak_bytes(&consumer)?;

    let (early, bios_uuid) = (site.guest("early")?, Uuid::new_v4());
    early.on_vsphere(bios_uuid)?;
    early.finish(Outcome::BadToken)?;
    site.publish("shop", &early).await?;
    let keyring = Keyring::from_json(&std::fs::read_to_string(site.data_dir().join("keys.json"))?)?;
    let scope = Scope::new(&site.name, &site.name, "shop")?;
    for n in 0..GUESTS {
        // Half of the guests match no Machine, and the other half all match the same Machine.
        let hostname = if n % 2 == 0 { format!("nobody-{n}") } else { "claimed".to_owned() };
        let identity = Identity { hostname, ..Identity::default() };
        let mut data = EventData::new(scope.clone(), Uuid::new_v4(), 1, identity);
        data.evidence = vec!["x".repeat(BYTES_EACH)];
        let event = Event::new(EventType::Started, data, Timestamp::now());
        let signed = keyring.cluster_key(&scope).seal(&event)?;
        site.send_raw(&scope.subject(), Some(&signed.signature), signed.body.as_bytes()).await?;
        if n == GUESTS / 2 {
            site.boot("shop", "during", Outcome::Joins).await?;
        }
    }
    site.until_shows("during", BOOTSTRAP, "True/BootstrapSucceeded").await?;
    site.until_drained().await?;
    let provider_id = Some(format!("vsphere://{bios_uuid}"));
    pool.cluster.add_machine(NewMachine { provider_id, ..NewMachine::named("late") }).await?;
    site.until_shows("late", BOOTSTRAP, "False/TokenInvalid").await?;

    // After a restart, the memory that ingest used for the flood no longer counts.
    consumer.terminate().await?;
    let consumer = serve()?;
    site.boot("shop", "claimed", Outcome::Joins).await?;
    site.until_shows("claimed", BOOTSTRAP, "True/BootstrapSucceeded").await?;
    let growth = peak_bytes(&consumer)?.saturating_sub(at_rest);
    println!("the consumer grew by {growth} bytes");
    ensure!(growth < GUESTS * BYTES_EACH, "the flood stays in memory");
    Ok(())
}

fn peak_bytes(process: &Process) -> Result<usize> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id()))?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(peak.context("no peak in /proc")?.trim().parse::<usize>()? << 10)
}
