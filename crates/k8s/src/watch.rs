//! Keeps a [`Cache`] current.

use std::collections::HashMap;
use std::fmt::Debug;
use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bootbeacon_bus::Retry;
use bootbeacon_schemas::Site;
use futures::{StreamExt, TryStreamExt};
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use kube::{Api, Resource, discovery};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tracing::{info, warn};

use super::bootstrap;
use super::cache::{Cache, Keys, Kind, key_of};
use super::crds::{RemediationLedger, SiteLedger};
use super::lean::LeanObject;
use super::policy::BootstrapPolicy;
use super::{Management, RequestError, request};

/// With this many events unread, the watches pause, and the API server buffers further events.
const QUEUE: usize = 64;
/// Objects in one page of a list. A parsed object is tens of times the size of its cached facts.
const PAGE_SIZE: u32 = 100;
/// How long the first lists may go without delivering an object. A whole list may take any time.
const STALL_TIMEOUT: Duration = Duration::from_secs(120);
/// A watch that fails after running this long starts again with the shortest delay.
const HEALTHY_RUN: Duration = Duration::from_secs(120);

#[expect(clippy::large_enum_variant, reason = "nearly every message is an event")]
enum Message {
    Discovered(ApiResource),
    Event(watcher::Event<DynamicObject>),
    Failed(String),
}

type Outbox = mpsc::Sender<(Kind, Message)>;

#[derive(Default)]
struct Progress {
    resource: Option<ApiResource>,
    /// While a list is in progress, the cached objects that it has not yet shown to exist.
    unlisted: Option<Keys>,
    has_listed: bool,
    error: Option<String>,
}

pub struct Watches {
    pub management: Management,
    pub cache: Cache,
    namespace: Option<String>,
    progress: HashMap<Kind, Progress>,
    outbox: Outbox,
    inbox: mpsc::Receiver<(Kind, Message)>,
    tasks: JoinSet<()>,
}

impl Watches {
    /// Watches one namespace, or all.
    pub fn start(management: Management, site: &Site, namespace: Option<String>) -> Self {
        let (outbox, inbox) = mpsc::channel(QUEUE);
        let kinds = [
            (Kind::Machine, management.resource("Machine")),
            (Kind::Cluster, management.resource("Cluster")),
            (Kind::HealthCheck, management.resource("MachineHealthCheck")),
            (Kind::Policy, ApiResource::erase::<BootstrapPolicy>(&())),
            (Kind::Ledger, ApiResource::erase::<RemediationLedger>(&())),
            (Kind::SiteLedger, ApiResource::erase::<SiteLedger>(&())),
        ];
        let (mut tasks, mut progress) = (JoinSet::new(), HashMap::new());
        for (kind, resource) in kinds {
            let namespace = namespace.as_deref().filter(|_| kind != Kind::SiteLedger);
            let (watched, outbox) = (kind.clone(), outbox.clone());
            if kind == Kind::Machine {
                let api = management.api_of::<LeanObject>(&resource, namespace);
                tasks.spawn(forward(api, watched, outbox));
            } else {
                tasks.spawn(forward(management.api(&resource, namespace), watched, outbox));
            }
            progress.insert(kind, Progress { resource: Some(resource), ..Progress::default() });
        }
        let cache = Cache::new(management.version, site);
        Self { management, cache, namespace, progress, outbox, inbox, tasks }
    }

    /// Starts the watches and waits for their first lists. Fails at a required watch's first error.
    pub async fn load(
        management: Management,
        site: &Site,
        namespace: Option<String>,
    ) -> Result<Self> {
        let mut watches = Self::start(management, site, namespace);
        while !watches.is_synced() {
            (tokio::time::timeout(STALL_TIMEOUT, watches.advance()).await)
                .map_err(|_| anyhow!("the API server listed no object for {STALL_TIMEOUT:?}"))?;
            let mut required = watches.progress.iter().filter(|(kind, _)| is_required(kind));
            if let Some(error) = required.find_map(|(_, progress)| progress.error.clone()) {
                return Err(anyhow!(error));
            }
        }
        Ok(watches)
    }

    /// Whether the cache is complete enough to plan from. A partial list could show a replacement
    /// but not the deletion before it, and a broken watch could hide a pause. A provider's kind
    /// that cannot be read is skipped: guests can still be matched by name and by the Machine's own
    /// provider ID.
    pub fn is_synced(&self) -> bool {
        self.progress.iter().all(|(kind, progress)| {
            if is_required(kind) {
                progress.has_listed && progress.unlisted.is_none() && progress.error.is_none()
            } else {
                progress.has_listed || progress.error.is_some()
            }
        })
    }

    /// The kinds that enrolled clusters need and whose last list or watch failed, as `Kind.group`.
    #[doc(hidden)]
    pub fn failing(&self) -> Vec<String> {
        let failing = self.progress.iter().filter(|(_, progress)| progress.error.is_some());
        let mut names: Vec<String> = failing
            .filter(|(kind, _)| is_required(kind) || self.cache.is_used_by_enrolled(kind))
            .filter_map(|(kind, progress)| match kind {
                Kind::Infrastructure { group, kind } => Some(format!("{kind}.{group}")),
                _ => progress.resource.as_ref().map(|it| format!("{}.{}", it.kind, it.group)),
            })
            .collect();
        names.sort();
        names
    }

    pub fn namespace(&self) -> Option<&str> {
        self.namespace.as_deref()
    }

    pub fn resource(&self, kind: &Kind) -> Option<&ApiResource> {
        self.progress.get(kind)?.resource.as_ref()
    }

    /// Waits for a watch event, then applies all queued events to the cache. Cancel-safe.
    pub async fn advance(&mut self) {
        poll_fn(|context| self.poll_advance(context)).await;
    }

    /// [`Self::advance`], for a caller that cannot borrow the watches while it waits.
    #[doc(hidden)]
    pub fn poll_advance(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if let Some((kind, message)) = ready!(self.inbox.poll_recv(context)) {
            self.take(kind, message);
        }
        self.catch_up();
        Poll::Ready(())
    }

    /// Applies the queued watch events to the cache, without waiting.
    pub fn catch_up(&mut self) {
        for _ in 0..QUEUE {
            let Ok((kind, message)) = self.inbox.try_recv() else { break };
            self.take(kind, message);
        }
        let unwatched =
            self.cache.infrastructure_kinds().filter(|k| !self.progress.contains_key(k));
        for kind in unwatched.cloned().collect::<Vec<_>>() {
            self.progress.insert(kind.clone(), Progress::default());
            let (management, namespace) = (self.management.clone(), self.namespace.clone());
            self.tasks.spawn(discover_and_forward(
                management,
                namespace,
                kind,
                self.outbox.clone(),
            ));
        }
    }

    fn take(&mut self, kind: Kind, message: Message) {
        let progress = self.progress.entry(kind.clone()).or_default();
        match message {
            Message::Discovered(resource) => progress.resource = Some(resource),
            Message::Failed(error) => {
                warn!("{error}");
                progress.error = Some(error);
            }
            Message::Event(watcher::Event::Init) => {
                progress.unlisted = Some(self.cache.keys(&kind));
                if kind == Kind::Machine {
                    self.cache.stop_tracking_all();
                }
            }
            Message::Event(watcher::Event::InitApply(object)) => {
                progress.unlisted.get_or_insert_default().remove(&key_of(&object));
                self.cache.overwrite(&kind, &object);
            }
            Message::Event(watcher::Event::InitDone) => {
                let gone = progress.unlisted.take().unwrap_or_default();
                gone.into_iter().for_each(|key| self.cache.remove(&kind, key));
                (progress.has_listed, progress.error) = (true, None);
            }
            Message::Event(watcher::Event::Apply(object)) => self.cache.update(&kind, &object),
            Message::Event(watcher::Event::Delete(object)) => {
                self.cache.remove(&kind, key_of(&object))
            }
        }
    }
}

fn is_required(kind: &Kind) -> bool {
    !matches!(kind, Kind::Infrastructure { .. })
}

/// Sends a watch's events to `outbox`, and lists again after an error. A watch that only resumed
/// would give no sign of its recovery, so the cache could not be trusted until an object changed.
async fn forward<K>(api: Api<K>, kind: Kind, outbox: Outbox)
where
    K: Resource + Into<DynamicObject> + DeserializeOwned + Clone + Debug + Send + 'static,
{
    let path = api.resource_url().to_owned();
    let mut retry = Retry::new();
    loop {
        let started = Instant::now();
        let events = watcher(api.clone(), watcher::Config::default().page_size(PAGE_SIZE));
        let mut events = std::pin::pin!(events.map_ok(to_dynamic));
        let error = loop {
            match events.next().await {
                Some(Ok(event)) => drop(outbox.send((kind.clone(), Message::Event(event))).await),
                Some(Err(watcher::Error::WatchError(status))) if status.code == 410 => {
                    info!("the watch of {path} has expired; listing again");
                }
                Some(Err(error)) => break describe(error, &path),
                None => break "it ended".to_owned(),
            }
        };
        let _ = outbox
            .send((kind.clone(), Message::Failed(format!("cannot watch {path}: {error}"))))
            .await;
        if started.elapsed() > HEALTHY_RUN {
            retry.reset();
        }
        tokio::time::sleep(retry.next_delay()).await;
    }
}

fn to_dynamic(event: watcher::Event<impl Into<DynamicObject>>) -> watcher::Event<DynamicObject> {
    use watcher::Event::{Apply, Delete, Init, InitApply, InitDone};
    let event = match event {
        Init => Init,
        InitApply(object) => InitApply(object.into()),
        InitDone => InitDone,
        Apply(object) => Apply(object.into()),
        Delete(object) => Delete(object.into()),
    };
    event.modify(|it| bootstrap::trim_managed_fields(&mut it.metadata))
}

fn describe(error: watcher::Error, path: &str) -> String {
    use watcher::Error::{InitialListFailed, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            match error.into() {
                RequestError::NotFound(_) if path.contains("bootbeacon.io") => {
                    "its CRD is missing; run `bootbeacon init` with --kubeconfig".to_owned()
                }
                error => error.to_string(),
            }
        }
        other => other.to_string(),
    }
}

/// Discovers a kind's API resource, then watches it. Kinds vary by provider, so a kind is watched
/// only once a Machine, MachineSet or Cluster refers to it.
async fn discover_and_forward(
    management: Management,
    namespace: Option<String>,
    watched: Kind,
    outbox: Outbox,
) {
    let Kind::Infrastructure { group, kind } = &watched else { return };
    let mut retry = Retry::new();
    let resource = loop {
        let error = match request(discovery::group(&management.client, group)).await {
            Ok(found) => {
                let resources = found.resources_by_stability().into_iter().map(|(r, _)| r);
                let preferred = found.recommended_kind(kind).map(|(resource, _)| resource);
                match preferred.into_iter().chain(resources).find(|r| r.kind == *kind) {
                    Some(resource) => break resource,
                    None => "it is not served".to_owned(),
                }
            }
            Err(error) => error.to_string(),
        };
        let message = format!("cannot watch {kind}.{group}: {error}");
        if outbox.send((watched.clone(), Message::Failed(message))).await.is_err() {
            return;
        }
        tokio::time::sleep(retry.next_delay()).await;
    };
    let api = management.api(&resource, namespace.as_deref());
    if outbox.send((watched.clone(), Message::Discovered(resource))).await.is_ok() {
        forward(api, watched, outbox).await;
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::AtomicU32;
    use std::sync::atomic::Ordering::Relaxed;

    use hyper::{Request, Response};
    use kube::client::Body;
    use serde_json::json;

    use super::*;
    use crate::ApiVersion;

    /// Loads from a stand-in API server on a paused clock. Its Machines come in five pages.
    async fn load_with_page_time(page_time: Duration) -> Result<Watches> {
        let pages: &AtomicU32 = Box::leak(Box::default());
        let server = tower::service_fn(move |request: Request<Body>| async move {
            let uri = request.uri().to_string();
            if uri.contains("watch=true") {
                std::future::pending::<()>().await;
            }
            let mut list = json!({"metadata": {"resourceVersion": "1"}, "items": []});
            if uri.contains("/machines?") {
                tokio::time::sleep(page_time).await;
                let page = pages.fetch_add(1, Relaxed) + 1;
                let name = page.to_string();
                list["items"] = json!([{"metadata": {"name": name, "namespace": "n"}}]);
                list["metadata"]["continue"] = json!((page < 5).then_some(name));
            } else if !uri.contains('?') {
                list = json!({"groups": []});
            }
            Ok::<_, Infallible>(Response::new(Body::from(list.to_string().into_bytes())))
        });
        let (client, version) = (kube::Client::new(server, "n"), ApiVersion::V1Beta2);
        Watches::load(Management { client, version }, &"site".parse()?, None).await
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_first_list_is_not_thrown_away() {
        let slow = load_with_page_time(STALL_TIMEOUT / 2).await.unwrap();
        let key = slow.cache.cluster_keys().pop_first().unwrap();
        assert_eq!(slow.cache.machine_count(&key), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn a_second_list_drops_only_the_objects_that_were_cached_before_it_and_are_not_in_it() {
        let mut watches = load_with_page_time(Duration::ZERO).await.unwrap();
        let machine = |name| {
            let object = json!({"metadata": {"name": name, "namespace": "n"}});
            serde_json::from_value::<DynamicObject>(object).unwrap()
        };
        watches.take(Kind::Machine, Message::Event(watcher::Event::Init));
        watches.take(Kind::Machine, Message::Event(watcher::Event::InitApply(machine("2"))));
        // As the response to our own write is, when the write creates a ledger.
        watches.cache.update(&Kind::Machine, &machine("new"));
        assert!(!watches.is_synced());
        watches.take(Kind::Machine, Message::Event(watcher::Event::InitDone));

        let key = watches.cache.cluster_keys().pop_first().unwrap();
        let names = Vec::from_iter(watches.cache.machines(&key).into_iter().map(|it| it.name));
        assert_eq!(names, ["2", "new"]);
        assert!(watches.is_synced());
    }
}
