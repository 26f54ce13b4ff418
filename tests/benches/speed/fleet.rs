//! Clusters of Machines on a real API server, each Machine with a guest.
//!
//! The usual fleet has 10,000 Machines in 100 clusters and 10 namespaces. The namespaces are twins,
//! five and five: what bootbeacon writes in one, a baseline writes in the other.

use std::time::Duration;

use anyhow::{Context, Result};
use bootbeacon_sandbox::capi::{ApiVersion, Cluster, Namespace, NewPool, Pool};
use bootbeacon_sandbox::{ApiServer, Process, wait};
use bootbeacon_schemas::{EventType, Keyring, Scope};
use bootbeacon_tests::{Site, chart, servers};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::config::Kubeconfig;
use kube::{Api, Client};
use serde_json::{Value, json};

use crate::events::{self, Guest};
use crate::usage::{cpu_time, cpu_time_of};

pub const NAMESPACES: usize = 10;
pub const PER_NAMESPACE: usize = 1000;
const PER_CLUSTER: usize = 100;
/// Guest `n`'s twin is `n + HALF`.
pub const HALF: usize = NAMESPACES * PER_NAMESPACE / 2;
const VERSION: ApiVersion = ApiVersion::V1Beta2;

pub struct Fleet {
    pub site: Site,
    server: ApiServer,
    server_id: u32,
    pub keyring: Keyring,
    /// For baselines. Its requests are authorised as the consumer's are.
    pub bare: Client,
    pub namespaces: Vec<Namespace>,
    /// By namespace. Each has its Machine's name.
    pub guests: Vec<Guest>,
}

impl Fleet {
    pub async fn create() -> Result<Self> {
        Self::of_namespaces(NAMESPACES).await
    }

    pub async fn of_namespaces(count: usize) -> Result<Self> {
        Self::with_clusters(&vec![&[PER_CLUSTER; PER_NAMESPACE / PER_CLUSTER][..]; count]).await
    }

    /// For each namespace, the sizes of its clusters.
    pub async fn with_clusters(sizes: &[&[usize]]) -> Result<Self> {
        // A server of its own, so that a consumer of all namespaces sees no other fleet.
        let mut server = servers::api_server(VERSION).await?;
        let site = Site::on(&server).await?;
        let (mut namespaces, mut guests) = (Vec::new(), Vec::new());
        for (n, sizes) in sizes.iter().enumerate() {
            let client = server.client().await?;
            let namespace = Namespace::new(client, VERSION, &format!("team-{n}")).await?;
            for (c, &size) in sizes.iter().enumerate() {
                let name = format!("cluster-{c}");
                let cluster = Cluster::create(&namespace, &name).await?;
                let startup_timeout = Duration::from_secs(86_400);
                let new = NewPool { startup_timeout, ..NewPool::named(&format!("{name}-md-0")) };
                let pool = Pool::create(&cluster, new).await?;
                let names: Vec<_> = (0..size).map(|m| format!("{}-{m}", pool.name)).collect();
                let creations = stream::iter(&names).map(|name| pool.add_machine(name));
                creations.buffer_unordered(16).map_ok(drop).try_collect::<()>().await?;
                let scope = Scope::new(&site.name, &namespace.name, &name)?;
                guests.extend(names.into_iter().map(|name| Guest::new(scope.clone(), name)));
            }
            namespaces.push(namespace);
        }
        let kubeconfig = server.kubeconfig_in_group("bare", chart::CONSUMERS);
        let bare = Client::try_from(serde_json::from_str::<Kubeconfig>(&kubeconfig)?)?;
        let (keyring, server_id) = (events::keyring(&site)?, server.process().id());
        Ok(Self { bare, keyring, site, server, server_id, namespaces, guests })
    }

    /// A consumer that logs JSON to a file of this name.
    pub fn serve(&self, log: &str, flags: &[&str]) -> Result<Process> {
        let mut command = self.site.command(&["serve", "--log-format", "json"]);
        Process::spawn(command.args(flags), self.site.path(log))
    }

    /// Returns once the broker has an event of this kind from each guest.
    pub async fn publish(&self, guests: &[Guest], kind: EventType) -> Result<()> {
        let events = guests.iter().map(|guest| guest.report(&self.keyring, kind.clone()));
        events::publish(&self.site.jetstream().await?, &events.collect::<Result<Vec<_>>>()?).await
    }

    /// No health check runs here to act on a release, so each would be taken back after two minutes.
    pub async fn pause_releases(&self) -> Result<()> {
        // The pause is kept on the site's ledger, which the first consumer creates.
        let mut first = self.serve("first.log", &["--namespace", "default"])?;
        until_started(&first).await?;
        first.terminate().await?;
        self.site.run(&["pause", "--all", "--for", "1d", "--reason", "benchmark"]).await.map(drop)
    }

    pub fn api(
        &self,
        group: &str,
        version: &str,
        kind: &str,
        namespace: &str,
    ) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        Api::namespaced_with(self.bare.clone(), namespace, &resource)
    }

    pub fn machines(&self, namespace: &str) -> Api<DynamicObject> {
        self.api("cluster.x-k8s.io", VERSION.name(), "Machine", namespace)
    }

    /// The request that the consumer makes, bare.
    pub async fn apply_conditions(&self, guest: &Guest, conditions: &Value) -> Result<()> {
        let patch = Patch::Apply(json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2", "kind": "Machine",
            "metadata": {"name": guest.hostname}, "status": {"conditions": conditions},
        }));
        let (api, params) =
            (self.machines(&guest.scope.namespace), PatchParams::apply("bootbeacon"));
        api.patch_status(&guest.hostname, &params.force(), &patch).await?;
        Ok(())
    }

    pub fn api_server_cpu(&self) -> Result<Duration> {
        cpu_time_of(self.server_id)
    }

    /// Every write that the consumer has sent, from the API server's audit log.
    pub fn writes(&self) -> Result<Vec<String>> {
        self.server.writes_by(&self.site.name)
    }
}

/// How many times a consumer has written a condition with one of these reasons.
pub fn written(consumer: &Process, reasons: &[&str]) -> usize {
    let reasons = Vec::from_iter(reasons.iter().map(|it| format!(r#""reason":"{it}""#)));
    let has_reason = |line: &&str| reasons.iter().any(|reason| line.contains(reason));
    consumer.log().lines().filter(|it| it.contains("condition changed")).filter(has_reason).count()
}

/// Waits for as long as the consumer makes progress.
pub async fn until_written(consumer: &Process, reasons: &[&str], count: usize) -> Result<()> {
    let mut done = 0;
    while done < count {
        let more = wait::until("more conditions", async || {
            tokio::time::sleep(Duration::from_millis(500)).await;
            Ok(Some(written(consumer, reasons)).filter(|now| *now > done))
        });
        done = more.await.with_context(|| consumer.log_tail())?;
    }
    Ok(())
}

async fn until_started(consumer: &Process) -> Result<()> {
    let has_begun = async || Ok(consumer.log().contains("watching Cluster API").then_some(()));
    wait::until("the consumer to start", has_begun).await.with_context(|| consumer.log_tail())
}

/// Waits until a consumer has begun its work, and then uses next to no CPU for a second.
pub async fn until_idle(consumer: &Process) -> Result<()> {
    until_started(consumer).await?;
    wait::until("the consumer to be idle", async || {
        let before = cpu_time(consumer)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok((cpu_time(consumer)?.saturating_sub(before) < Duration::from_millis(10)).then_some(()))
    })
    .await
}
