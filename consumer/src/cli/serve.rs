use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use bootbeacon_admin::tenants::Reviews;
use bootbeacon_admin::web::Listen;
use bootbeacon_bus::Retry;
use bootbeacon_controller as controller;
use bootbeacon_enroll::secret_reconciler;
use bootbeacon_journal::{Journal, JournalError};
use bootbeacon_planner::budget::Budget;
use bootbeacon_schemas::Secret;
use clap::value_parser;
use jiff::Timestamp;
use kube::Client;
use tracing::warn;

use super::UsageError;
use super::args::{JournalUrlArg, KeysArgs, RulesArg, parse_file};
use super::guest_args::GuestArgs;
use super::kube_args::KubeArgs;
use super::quota_args::QuotaArgs;
use super::stream_args::StreamArgs;
use super::time_args::RetentionArgs;
use super::vcenter_args::VcenterArgs;
use super::webhook_args::WebhookArgs;
use crate::serve;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    keys: KeysArgs,
    #[command(flatten)]
    journal: JournalUrlArg,
    #[command(flatten)]
    rules: RulesArg,
    /// The size of the site's token bucket. Most releases of a failed Machine take one token
    #[arg(long, env = "BOOTBEACON_SITE_BURST", value_name = "N")]
    #[arg(default_value_t = Budget::SITE.burst, value_parser = value_parser!(u32).range(1..=1_000_000))]
    site_burst: u32,
    /// How many tokens are added to the site's bucket each hour
    #[arg(long, env = "BOOTBEACON_SITE_PER_HOUR", value_name = "N")]
    #[arg(default_value_t = Budget::SITE.per_hour, value_parser = value_parser!(u32).range(1..=1_000_000))]
    site_per_hour: u32,
    /// Create and renew the Secret of every labelled Cluster, using the --guest-* flags
    #[arg(long, env = "BOOTBEACON_KEEP_SECRETS", conflicts_with = "no_kubernetes")]
    keep_secrets: bool,
    /// Serve the read-only web page and its API on this address, such as 127.0.0.1:8080
    #[arg(long, env = "BOOTBEACON_LISTEN", value_name = "ADDR")]
    listen: Option<SocketAddr>,
    /// Require the token in this file from visitors. Needed unless --listen is a loopback address, or with --tenants
    #[arg(long, env = "BOOTBEACON_LISTEN_TOKEN_FILE", value_name = "FILE", requires = "listen")]
    listen_token_file: Option<PathBuf>,
    /// Require a Kubernetes token from visitors, and show each only the namespaces where they may list Machines
    #[arg(long, env = "BOOTBEACON_TENANTS", requires = "listen", conflicts_with = "no_kubernetes")]
    tenants: bool,
    /// Serve /metrics, /healthz and /readyz on this address, such as 0.0.0.0:9090
    #[arg(long, env = "BOOTBEACON_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    #[command(flatten)]
    guests: GuestArgs,
    #[command(flatten)]
    kube: KubeArgs,
    /// Act only on this namespace [default: all]
    #[arg(long, short, env = "BOOTBEACON_NAMESPACE")]
    namespace: Option<String>,
    /// Only store reports in the journal. Do not connect to Kubernetes
    #[arg(long, env = "BOOTBEACON_NO_KUBERNETES", conflicts_with = "kubeconfig")]
    no_kubernetes: bool,
    #[command(flatten)]
    vcenters: VcenterArgs,
    #[command(flatten)]
    retention: RetentionArgs,
    #[command(flatten)]
    quota: QuotaArgs,
    /// Create the stream whenever it is missing
    #[arg(long, env = "BOOTBEACON_CREATE_STREAM", help_heading = "A new stream")]
    create_stream: bool,
    #[command(flatten)]
    stream: StreamArgs,
    #[command(flatten)]
    webhook: WebhookArgs,
}

pub async fn run(args: Args) -> Result<()> {
    // By default, the allocator keeps freed memory for some seconds, which adds to the peak.
    #[cfg(target_os = "linux")]
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    let bus = args.guests.bus.consumer.for_consumer()?;
    let vcenters = args.vcenters.load()?;
    let rules = args.rules.load()?;
    let client = if args.no_kubernetes { None } else { Some(args.kube.client().await?) };
    let web = web_listener(&args, client.as_ref())?;
    let (guests, namespace) = (Arc::new(args.guests), args.namespace);
    let has_webhook = args.webhook.is_on();
    let secret_reconciler = match client.clone().filter(|_| args.keep_secrets) {
        Some(client) => {
            guests.checked_issuer().await?;
            let guests = guests.clone();
            let issuer = Box::new(move || guests.issuer());
            Some(secret_reconciler::Settings {
                client,
                namespace: namespace.clone(),
                has_webhook,
                issuer,
            })
        }
        None => None,
    };
    let keys = args.keys.load()?;
    let webhook = match &client {
        Some(client) => args.webhook.servers(guests, client, &namespace, &keys).await?,
        None => None,
    };
    let controller = client.map(|client| controller::Settings {
        client,
        namespace,
        site_budget: Budget { burst: args.site_burst, per_hour: args.site_per_hour },
        rules: rules.clone(),
        webhook_since: has_webhook.then(Timestamp::now),
    });

    let (data_dir, url) = (&args.keys.data_dir, args.journal.url()?);
    let _claim = url.is_none().then(|| data_dir.claim()).transpose()?;
    let journal = async {
        match url {
            // The webhook must go on answering while PostgreSQL is down.
            Some(url) => connect(url, has_webhook).await,
            None => {
                if !data_dir.journal_path().exists() {
                    warn!("the journal is missing, and starts afresh from what the bus still has");
                }
                data_dir.journal_for_consumer().await
            }
        }
    };
    let retention = args.retention.into();
    let settings = serve::Settings {
        keys,
        bus,
        new_stream: args.create_stream.then(|| (&args.stream).into()),
        retention,
        quota: args.quota.into(),
        vcenters,
        controller,
        secret_reconciler,
        metrics_listen: args.metrics_listen,
        web,
        rules,
        webhook,
    };
    serve::run(settings, journal).await
}

/// With `is_patient`, retries until the database answers.
async fn connect(url: &str, is_patient: bool) -> Result<Journal> {
    let mut retry = Retry::new();
    loop {
        match Journal::connect_for_consumer(url).await {
            Err(error @ (JournalError::Open { .. } | JournalError::Database(_))) if is_patient => {
                warn!("only the webhook runs until the journal answers: {error}");
                tokio::time::sleep(retry.next_delay()).await;
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn web_listener(args: &Args, client: Option<&Client>) -> Result<Option<Listen>> {
    let Some(address) = args.listen else { return Ok(None) };
    let read = |path| parse_file("--listen-token-file", path, |text| Ok(Secret::new(text.trim())));
    let token = args.listen_token_file.as_deref().map(read).transpose()?;
    let reviews = match client.filter(|_| args.tenants) {
        Some(client) => Some(Reviews::new(client.clone(), args.keys.load()?.own_site().clone())),
        None => None,
    };
    Ok(Some(Listen::new(address, token, reviews).map_err(|error| UsageError(error.to_string()))?))
}
