//! Brokers that someone else runs: with limits, behind a leaf node, in another account, or with nkeys.

use bootbeacon_sandbox::{Outcome, Port, wait};
use bootbeacon_schemas::config::PublisherConfig;
use bootbeacon_tests::{Site, binaries, servers};
use serde_json::json;

use super::*;

/// More than any of the limits below.
const GUESTS: usize = 25;

async fn enroll(site: &Site, flags: &[&str]) -> Result<PublisherConfig> {
    let enroll = ["enroll", "shop", "-n", "team", "-o", "publisher-config"];
    Ok(serde_saphyr::from_str(&site.run(&[&enroll, flags].concat()).await?)?)
}

/// Runs `init`, `serve` and `replay` with `flags`, on a backlog from guests that were enrolled with
/// `guest_flags`.
pub(super) async fn reads_a_backlog(guest_flags: &[&str], flags: &[&str]) -> Result<()> {
    let mut site = Site::without_kubernetes().await?;
    let with_flags = |args: &[&'static str]| [args, flags].concat();
    // A leaf node's subscriptions take a moment to reach the other server.
    wait::until("init", async || Ok(site.run(&with_flags(&["init"])).await.ok())).await?;

    let guest_config = enroll(&site, guest_flags).await?;
    for number in 0..GUESTS {
        let guest = site.guest(&format!("web-{number}"))?;
        guest.finish(Outcome::Joins)?;
        bootbeacon_publisher::run(guest_config.clone(), guest.root().to_owned()).await?;
    }
    site.serve_with(flags)?;
    let has_all = async || Ok((site.status().await?.len() == GUESTS).then_some(()));
    site.until("every guest's report", has_all).await?;
    site.stop().await?;
    assert!(!site.consumer_log().contains("cannot read the bus"), "{}", site.consumer_log());

    let exported = site.run(&with_flags(&["replay", "--from", "stream", "-o", "jsonl"])).await?;
    assert_eq!(exported.lines().count(), site.history("event").await?.len());
    Ok(())
}

#[tokio::test]
async fn the_consumer_fits_within_a_servers_limits() -> Result<()> {
    for limit in ["max_ack_pending: 10", "max_request_batch: 7"] {
        let nats = servers::nats_with_config(&format!("jetstream {{limits {{{limit}}}}}")).await?;
        reads_a_backlog(&["--guest-bus", &nats.url()], &["--bus", &nats.url()]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_consumer_fits_within_the_least_of_an_accounts_and_a_streams_limits() -> Result<()> {
    let account = "A {jetstream {max_ack_pending: 2}, users: [{user: a, password: a}]}";
    let nats = servers::nats_with_config(&format!("accounts {{{account}}}")).await?;
    let mut stream = bootbeacon_bus::StreamSettings::default().stream_config("BOOTBEACON");
    stream["consumer_limits"] = json!({"max_ack_pending": 20});
    let admin = async_nats::ConnectOptions::with_user_and_password("a".into(), "a".into());
    let admin = admin.connect(nats.url()).await?;
    admin.request("$JS.API.STREAM.CREATE.BOOTBEACON", stream.to_string().into()).await?;

    let url = format!("nats://a:a@{}", nats.port());
    reads_a_backlog(&["--guest-bus", &url], &["--bus", &url]).await
}

#[tokio::test]
async fn a_limit_of_one_unacknowledged_message_is_refused_by_name() -> Result<()> {
    let nats = servers::nats_with_config("jetstream {limits {max_ack_pending: 1}}").await?;
    assert_fails(receiver(&with_stream(&nats).await?).await, ErrorKind::Config, "max_ack_pending");
    Ok(())
}

#[tokio::test]
async fn a_hubs_stream_is_used_through_a_leaf_node_by_its_domain() -> Result<()> {
    let port = Port::claim()?;
    let hub = format!("jetstream {{domain: hub}}\nleafnodes {{listen: \"{port}\"}}");
    let mut hub = servers::nats_with_config(&hub).await?;
    let remote = format!("remotes: [{{url: \"nats://{port}\"}}]");
    let leaf = format!("jetstream {{domain: edge}}\nleafnodes {{{remote}}}");
    let leaf = servers::nats_with_config(&leaf).await?;

    let guests = ["--guest-bus", &leaf.url(), "--guest-nats-domain", "hub"];
    reads_a_backlog(&guests, &["--bus", &leaf.url(), "--nats-domain", "hub"]).await?;
    let on_hub = async_nats::jetstream::new(async_nats::connect(hub.url()).await?);
    assert!(on_hub.get_stream("BOOTBEACON").await?.cached_info().state.messages > 0);

    let elsewhere = config(format!("{}?domain=nowhere", leaf.url()), None);
    assert_fails(receiver(&elsewhere).await, ErrorKind::Unreachable, "$JS.nowhere.API");

    // A stream on the leaf node answers first, and still answers when the hub is gone.
    with_stream(&leaf).await?;
    let guest = enroll(&Site::without_kubernetes().await?, &guests).await?;
    let mut careful = sender(&guest.bus)?;
    careful.send(&event()).await?;
    hub.kill();
    let alone = careful.send(&event()).await;
    assert_fails(alone, ErrorKind::Unreachable, r#"only BOOTBEACON in domain "edge""#);
    sender(&config(leaf.url(), None))?.send(&event()).await?;
    Ok(())
}

#[tokio::test]
async fn another_accounts_stream_is_used_by_its_api_prefix() -> Result<()> {
    let import = |subject: &str| format!("service: {{account: BUS, subject: \"{subject}\"}}");
    let site = Site::without_kubernetes().await?;
    let Scope { namespace, cluster, .. } = scope();
    let print = ["enroll", &cluster, "-n", &namespace, "--site", SITE, "-o", "nats-permissions"];
    let mut print = site.command(&print);
    print.arg("--guest-nats-api-prefix=bus").env_remove("BOOTBEACON_DATA_DIR");
    let permissions = binaries::stdout(print).await?;
    let accounts = format!(
        r#"accounts {{
            BUS {{jetstream: enabled, exports: [
                {{service: "$JS.API.>", response_type: stream}},
                {{service: "$JS.ACK.>"}},
                {{service: "bootbeacon.>"}},
            ]}}
            TEAM {{users: [{{user: team, password: team}}], imports: [
                {{{}, to: "JS.bus.API.>"}}, {{{}}}, {{{}}},
            ]}}
            GUESTS {{users: [{{user: guest, password: guest, permissions: {permissions}}}], imports: [
                {{{}, to: "bus.bootbeacon.>"}},
            ]}}
        }}"#,
        import("$JS.API.>"),
        import("$JS.ACK.>"),
        import("bootbeacon.>"),
        import("bootbeacon.>"),
    );
    let nats = servers::nats_with_config(&accounts).await?;
    let url = format!("nats://team:team@{}", nats.port());
    let guests = ["--guest-bus", &url, "--guest-nats-api-prefix", "JS.bus.API"];
    reads_a_backlog(&guests, &["--bus", &url, "--nats-api-prefix", "JS.bus.API"]).await?;

    // This account has the stream's subjects only under a prefix.
    let renamed = format!("nats://guest:guest@{}", nats.port());
    let unprefixed = sender(&config(renamed.clone(), None))?.ping().await;
    assert_fails(unprefixed, ErrorKind::Missing, "no stream at");
    let guest = enroll(&site, &["--guest-bus", &renamed, "--guest-nats-api-prefix=bus"]).await?;
    sender(&guest.bus)?.ping().await?;
    round_trip(&guest.bus, &config(format!("{url}?apiPrefix=JS.bus.API"), None)).await
}

#[tokio::test]
async fn an_nkey_seed_logs_in() -> Result<()> {
    let [known, unknown] = [(); 2].map(|()| nkeys::KeyPair::new_user());
    let users = format!("authorization {{users: [{{nkey: {}}}]}}", known.public_key());
    let nats = servers::nats_with_config(&users).await?;
    let with = |text: String| config(nats.url(), Some(Auth::Creds(Secret::new(text))));
    let bare = with(known.seed()?);
    let decorated =
        with(format!("-----BEGIN USER NKEY SEED-----\r\n{}\r\n------END", known.seed()?));
    provision(&bare, &Default::default()).await?;
    round_trip(&decorated, &bare).await?;

    let site = Site::without_kubernetes().await?;
    std::fs::write(site.path("guest.nk"), format!("\u{feff}{}\r\n", known.seed()?))?;
    let seed = format!("--guest-nats-creds-file={}", site.path("guest.nk").display());
    round_trip(&enroll(&site, &["--guest-bus", &nats.url(), &seed]).await?.bus, &bare).await?;
    assert_fails(sender(&with(unknown.seed()?))?.ping().await, ErrorKind::Denied, "wrong");

    let own_seed = format!("--nats-creds-file={}", site.path("guest.nk").display());
    reads_a_backlog(&["--guest-bus", &nats.url(), &seed], &["--bus", &nats.url(), &own_seed]).await
}
