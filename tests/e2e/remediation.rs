//! Holds and releases. The tests play MachineHealthCheck and the MachineSet; `tests/controllers`
//! has the real ones.

use std::time::Duration;

use anyhow::Result;
use bootbeacon_sandbox::Outcome;
use bootbeacon_sandbox::capi::{
    ApiVersion, ENROLLED_LABEL, HOLD, Kind, NewPool, Pool, controlled_by,
};
use bootbeacon_tests::{BOOTSTRAP, HELD, Management};
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

on_both_api_versions!(
    the_first_failure_goes_at_once_and_the_next_waits_even_across_a_restart,
    a_node_lifts_a_hold_and_takes_back_a_release,
    a_silent_guest_is_held_ahead_of_the_deadline_and_released_at_it,
    nothing_is_released_while_the_workload_cluster_is_unreachable,
);

async fn the_first_failure_goes_at_once_and_the_next_waits_even_across_a_restart(
    version: ApiVersion,
) -> Result<()> {
    let backoff = SignedDuration::from_secs(12);
    let (mut site, pool) = Management::serving(version).await?;
    site.policy("slow", json!({"backoff": {"initial": "1h"}})).await?;
    site.fail(&pool, "web-0").await?;
    site.until_released("web-0").await?;
    pool.cluster.delete_machine("web-0").await?;

    let before_the_failure = Timestamp::now();
    site.fail(&pool, "web-1").await?;
    let held = site.until_shows("web-1", HELD, "True/Backoff").await?;
    assert!(held.annotation(HOLD).unwrap().contains("bootbeacon") && !held.is_released());

    site.serve()?;
    site.settle(&pool.cluster).await?;
    assert_eq!(site.namespace.machine("web-1").await?, held, "the restart moved the hold");

    // An hour made the above safe on any machine. Now let the wait run out.
    let shorter = json!({"spec": {"backoff": {"initial": format!("{}s", backoff.as_secs())}}});
    site.namespace.patch(Kind::BootstrapPolicy, "slow", shorter).await?;
    site.until_released("web-1").await?;
    assert!(Timestamp::now().duration_since(before_the_failure) >= backoff);

    let decisions = site.history("decision").await?;
    let releases = decisions.iter().filter(|decision| decision["action"] == "release");
    assert_eq!(
        releases.map(|decision| &decision["machine"]).collect::<Vec<_>>(),
        ["web-0", "web-1"]
    );
    Ok(())
}

async fn a_node_lifts_a_hold_and_takes_back_a_release(version: ApiVersion) -> Result<()> {
    let (site, web) = Management::serving(version).await?;
    site.fail_twice(&web, ["web-0", "held"]).await?;
    let api = Pool::create(&web.cluster, NewPool::named("api")).await?;
    site.fail(&api, "released").await?;
    site.until_released("released").await?;

    for name in ["held", "released"] {
        web.cluster.register_node(name).await?;
        site.until_machine(name, "to be free of us", |machine| {
            !machine.is_held() && !machine.is_released() && machine.condition(HELD).is_none()
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn each_reason_for_a_hold_has_an_event_with_its_own_message() -> Result<()> {
    let (site, pool) = Management::serving(ApiVersion::V1Beta2).await?;
    site.policy("slow", json!({"backoff": {"initial": "1h"}})).await?;
    site.fail_twice(&pool, ["web-0", "web-1"]).await?;
    site.until_event(Kind::Machine, "web-1", HELD).await?;

    site.operate(&["pause", "shop", "--for", "1h", "--reason", "a storage upgrade"]).await?;

    site.until("an Event about the pause", async || {
        let events = site.events(Kind::Machine, "web-1").await?;
        Ok(events.into_iter().find(|it| it["message"].to_string().contains("a storage upgrade")))
    })
    .await
    .map(drop)
}

async fn a_silent_guest_is_held_ahead_of_the_deadline_and_released_at_it(
    version: ApiVersion,
) -> Result<()> {
    // The hold comes a quarter of this ahead, which is all the slack that a busy machine gets.
    let startup_timeout = Duration::from_secs(20);
    let (site, web) = Management::serving(version).await?;
    let pool = |name, startup_timeout| {
        Pool::create(&web.cluster, NewPool { startup_timeout, ..NewPool::named(name) })
    };
    let (timed, untimed) =
        (pool("timed", startup_timeout).await?, pool("untimed", Duration::ZERO).await?);
    site.settle(&web.cluster).await?;
    untimed.add_machine("untimed-0").await?;
    let deadline = timed.add_machine("timed-0").await?.created_at()? + startup_timeout;

    site.until_shows("timed-0", BOOTSTRAP, "Unknown/NoReport").await?;
    site.until_released("timed-0").await?;
    assert!(Timestamp::now() >= deadline, "released sooner than the health check would have");
    site.until_event(Kind::SandboxMachine, "timed-0", "NoReport").await?;

    // Its replacement is silent too, and goes through the same rounds as any failure.
    web.cluster.delete_machine("timed-0").await?;
    let sooner = version.pick(
        json!({"nodeStartupTimeout": "2s"}),
        json!({"checks": {"nodeStartupTimeoutSeconds": 2}}),
    );
    site.namespace.patch(Kind::MachineHealthCheck, "timed", json!({"spec": sooner})).await?;
    timed.add_machine("timed-1").await?;
    assert!(site.until_shows("timed-1", HELD, "True/Backoff").await?.is_held());

    let decisions = site.history("decision").await?;
    let first = decisions.iter().find(|decision| decision["machine"] == "timed-0").unwrap();
    assert_eq!([&first["action"], &first["reason"]], ["hold", "AwaitingDeadline"]);
    site.assert_untouched(&web.cluster, &["untimed-0"]).await
}

#[tokio::test]
async fn a_guest_is_not_blamed_for_silence_while_the_bus_is_down() -> Result<()> {
    let (mut site, web) = Management::serving(ApiVersion::V1Beta2).await?;
    let new = NewPool { startup_timeout: Duration::from_secs(4), ..NewPool::named("timed") };
    let timed = Pool::create(&web.cluster, new).await?;
    site.settle(&web.cluster).await?;

    site.nats.kill();
    timed.add_machine("timed-0").await?;

    site.until_machine("timed-0", "to blame the bus", |machine| {
        machine.condition(BOOTSTRAP).is_some_and(|c| c.message.contains("bus is unreachable"))
    })
    .await
    .map(drop)
}

async fn nothing_is_released_while_the_workload_cluster_is_unreachable(
    version: ApiVersion,
) -> Result<()> {
    let mut site = Management::new(version).await?;
    let pool = site.pool("shop", NewPool::named("web")).await?;
    let probe = "RemoteConnectionProbe";
    site.namespace.set_condition(Kind::Cluster, "shop", probe, false).await?;
    site.serve()?;

    site.fail(&pool, "web-0").await?;
    assert!(site.until_shows("web-0", HELD, "True/ClusterUnreachable").await?.is_held());

    site.namespace.set_condition(Kind::Cluster, "shop", probe, true).await?;
    site.until_released("web-0").await.map(drop)
}

#[tokio::test]
async fn unenrolling_lifts_our_holds_and_nobody_elses() -> Result<()> {
    let (site, pool) = Management::serving(ApiVersion::V1Beta2).await?;
    site.fail_twice(&pool, ["web-0", "ours"]).await?;
    pool.add_machine("theirs").await?;
    let theirs = json!({"metadata": {"annotations": {HOLD: "debugging"}}});
    site.namespace.patch(Kind::Machine, "theirs", theirs).await?;
    site.boot("shop", "theirs", Outcome::BadToken).await?;
    site.until_shows("theirs", BOOTSTRAP, "False/TokenInvalid").await?;

    let unenrolled = json!({"metadata": {"labels": {ENROLLED_LABEL: null}}});
    site.namespace.patch(Kind::Cluster, "shop", unenrolled).await?;

    site.until_machine("ours", "to lose its hold", |machine| !machine.is_held()).await?;
    site.assert_untouched(&pool.cluster, &["ours"]).await?;
    let theirs = site.namespace.machine("theirs").await?;
    assert_eq!((theirs.annotation(HOLD), theirs.is_released()), (Some("debugging"), false));
    Ok(())
}

/// `clusterctl move` creates each object anew from its name, labels, annotations and `spec`.
#[tokio::test]
async fn the_backoff_survives_a_move() -> Result<()> {
    let (mut site, pool) = Management::serving(ApiVersion::V1Beta2).await?;
    site.policy("slow", json!({"backoff": {"initial": "1h"}})).await?;
    site.fail_twice(&pool, ["web-0", "web-1"]).await?;
    site.stop().await?;

    let namespace = &site.namespace.clone();
    let mut ledger = namespace.get(Kind::RemediationLedger, "shop").await?.unwrap();
    assert_eq!(ledger["metadata"]["ownerReferences"][0]["kind"], "Cluster", "it would not move");
    // A move refuses Machines that lack a Node, so an operator deletes them first.
    pool.cluster.delete_machine("web-1").await?;
    namespace.delete(Kind::RemediationLedger, "shop").await?;
    namespace.delete(Kind::Cluster, "shop").await?;
    for kind in [Kind::MachineSet, Kind::MachineHealthCheck, Kind::SandboxMachineTemplate] {
        namespace.delete(kind, "web").await?;
    }
    let pool = site.pool("shop", NewPool::named("web")).await?;
    let owner = controlled_by(&namespace.get(Kind::Cluster, "shop").await?.unwrap());
    let labels = ledger["metadata"]["labels"].take();
    ledger["metadata"] = json!({"name": "shop", "labels": labels, "ownerReferences": [owner]});
    namespace.create(Kind::RemediationLedger, ledger).await?;
    site.fail(&pool, "web-2").await?;
    site.serve()?;

    // With the ledger lost, this would be a first failure, and released at once.
    assert!(site.until_shows("web-2", HELD, "True/Backoff").await?.is_held());
    Ok(())
}
