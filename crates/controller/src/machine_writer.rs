//! Sends Machine patches, and shares the API server fairly between clusters.
//!
//! All clusters share a fixed number of write slots. Each cluster queues for one slot at a time, so
//! busy clusters take turns, and a quiet cluster waits for at most one write of each busy cluster.

use std::collections::{BTreeSet, HashMap};
use std::future::ready;
use std::time::Duration;

use bootbeacon_k8s::cache::{ClusterKey, Kind};
use bootbeacon_k8s::watch::Watches;
use bootbeacon_k8s::write::{self, Guard, MachineRevision};
use bootbeacon_k8s::{InfraRef, RequestError, names};
use bootbeacon_planner::KubeEvent;
use bootbeacon_planner::world::{Annotation, Machine, SetBy};
use bootbeacon_planner::writes::{MachineWrites, Patch};
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use kube::api::ApiResource;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};
use tracing::{debug, warn};

use crate::events::{self, MachineEvents, reference};
use crate::queue::time_until;
use crate::shared_cache::SharedCache;
use crate::snapshot::Basis;

/// The number of concurrent writes of each urgency. Each urgency has its own slots, so that one
/// cluster's routine writes never delay another cluster's hold.
const SLOTS: usize = 32;
/// Events have slots of their own, so that they delay no patch while they keep up.
const EVENT_SLOTS: usize = 16;
/// A cluster looks for news this often, and is planned again if it has any. Otherwise a new failure
/// would wait behind all of the cluster's own routine writes.
const NEWS_INTERVAL: Duration = Duration::from_secs(2);
/// Even with no news, a cluster stops queueing for slots after this long, and is planned again.
const MAX_QUEUEING: Duration = Duration::from_secs(20);
/// How many Machines' writes all clusters together keep in memory. A cluster takes at most half of
/// the room that is left, so that a large one leaves some for its neighbours. With no room, it keeps
/// the first tenth of its writes, or [`MIN_QUEUED`]. It plans the rest again afterwards.
const MAX_QUEUED: usize = 3000;
const MIN_QUEUED: usize = 8;
/// A release must be sent within a minute of taking its token. To leave a margin, a plan that is
/// older than this is made again.
const MAX_RELEASE_AGE: SignedDuration = SignedDuration::from_secs(30);

pub struct MachineWriter {
    cache: SharedCache,
    /// Indexed by `Urgency`.
    slots: [Semaphore; 3],
    event_slots: Semaphore,
    queue_space: Semaphore,
}

/// The resourceVersion that each Machine's patches left, by name. `None` while they are under way.
type OwnRevisions = Mutex<HashMap<String, Option<String>>>;

/// Held by the one write of a cluster that is queueing for an Event's slot.
type EventTurn = tokio::sync::Mutex<()>;

pub struct Written {
    pub failed: bool,
    /// Some writes were not started. The cluster should be planned again at once.
    pub is_unfinished: bool,
}

/// What the cache knows about a Machine that is about to be patched.
struct Target {
    facts: Machine,
    generation: Option<i64>,
    /// Its infrastructure machine, with that object's resource and UID.
    infrastructure: Option<(InfraRef, ApiResource, String)>,
    pool: Option<ObjectReference>,
}

#[derive(Default)]
struct Outcome {
    failed: bool,
    /// The Event that repeats the Machine's failure on its pool.
    pool_event: Option<Box<(ObjectReference, KubeEvent)>>,
}

impl MachineWriter {
    pub fn new(cache: SharedCache) -> Self {
        let [event_slots, queue_space] = [EVENT_SLOTS, MAX_QUEUED].map(Semaphore::new);
        Self { cache, slots: [SLOTS; 3].map(Semaphore::new), event_slots, queue_space }
    }

    /// Stops waiting for a slot at `requeue_at`, because a hold may be due then.
    pub async fn write_all(
        &self,
        basis: &Basis,
        requeue_at: Option<Timestamp>,
        mut machines: Vec<MachineWrites>,
    ) -> Written {
        let (stop_at, count) = (Instant::now() + MAX_QUEUEING, machines.len());
        let (kept, counted) = share_of_queue(count, self.queue_space.available_permits());
        machines.truncate(kept);
        machines.shrink_to_fit();
        let _space = self.queue_space.try_acquire_many(counted as u32);
        let (key, own) = (&ClusterKey::from(&basis.scope), &OwnRevisions::default());
        let turn = &EventTurn::default();
        let mut look_at = Instant::now() + NEWS_INTERVAL;
        let outcomes: Vec<Outcome> = stream::iter(machines)
            .take_while(|_| {
                let now = Instant::now();
                if now >= look_at && !self.has_news(key, own) {
                    look_at = now + NEWS_INTERVAL;
                }
                ready(now < look_at.min(stop_at))
            })
            .then(|it| async { (self.slots[it.urgency as usize].acquire().await, it) })
            .take_until(sleep(requeue_at.map_or(Duration::MAX, time_until)))
            .take_while(|(_, machine)| {
                let age = Timestamp::now().duration_since(basis.taken_at);
                let is_late = machine.is_release && age > MAX_RELEASE_AGE;
                ready(!is_late && self.cache.read(|cache| basis.is_current(cache)))
            })
            .map(|(slot, machine)| self.write(key, machine.into(), slot.ok(), (own, turn)))
            .buffer_unordered(SLOTS + EVENT_SLOTS)
            .boxed()
            .collect()
            .await;
        let failures = outcomes.iter().filter(|it| it.failed).count();
        let written = Written {
            failed: failures > 0,
            // If every write failed, going on at once would only add load to the API server.
            is_unfinished: outcomes.len() < count && failures < outcomes.len().max(1),
        };

        // A pool outlives its Machines, and is where users look first. Machines of one pool that
        // fail together for the same reason share an Event.
        let mut seen = BTreeSet::new();
        let mut on_pools: Vec<_> =
            outcomes.into_iter().filter_map(|it| Some(*it.pool_event?)).collect();
        on_pools.retain(|(pool, event)| seen.insert((pool.uid.clone(), event.reason.clone())));
        Box::pin(events::publish_all(&self.cache.management, on_pools)).await;
        written
    }

    /// Whether anything but the cluster's own patches has changed since its plan.
    fn has_news(&self, key: &ClusterKey, own: &OwnRevisions) -> bool {
        let own = own.lock();
        let has_only_own_changes = self.cache.read(|cache| {
            let is_own = |name: &String| match own.get(name) {
                Some(Some(revision)) => cache.machine_revision(key, name) == Some(revision),
                under_way => under_way.is_some(),
            };
            cache.changed_machines(key).is_some_and(|names| names.iter().all(is_own))
        });
        !has_only_own_changes || self.cache.has_news(key)
    }

    /// Thousands of these can wait for an Event's slot. The requests are boxed to keep each small.
    async fn write(
        &self,
        key: &ClusterKey,
        writes: Box<MachineWrites>,
        slot: Option<SemaphorePermit<'_>>,
        (own, turn): (&OwnRevisions, &EventTurn),
    ) -> Outcome {
        let (failed, pending) = Box::pin(self.send_patches(key, writes, own)).await;
        drop(slot);
        let Some(pending) = pending else { return Outcome { failed, pool_event: None } };
        for event in &pending.events {
            pending.log(&key.namespace, event);
            let queueing = turn.lock().await;
            let _slot = self.event_slots.acquire().await;
            drop(queueing);
            Box::pin(pending.publish(&self.cache.management, &key.namespace, event)).await;
        }
        Outcome { failed, pool_event: pending.into_pool_event() }
    }

    /// Returns whether a patch failed, and the Events to publish if the conditions were written.
    async fn send_patches(
        &self,
        key: &ClusterKey,
        writes: Box<MachineWrites>,
        own: &OwnRevisions,
    ) -> (bool, Option<MachineEvents>) {
        let target = self.cache.with_watches(|watches| Target::find(watches, key, &writes.name));
        let Some(target) = target.filter(|it| it.facts.uid == writes.uid) else {
            return (false, None);
        };
        own.lock().insert(writes.name.clone(), None);
        let mut revision = writes.resource_version.clone();
        let (mut failed, mut wrote_conditions) = (false, false);
        for patch in &writes.patches {
            let Err(error) = self.patch(&key.namespace, &target, patch, &mut revision).await else {
                wrote_conditions |= matches!(patch, Patch::Conditions(_));
                continue;
            };
            if writes.continues_after(patch, !matches!(error, RequestError::Failed(_))) {
                warn!(machine = writes.name, "releasing it without its conditions: {error}");
                continue;
            }
            log_failure(key, &format!("Machine {}", writes.name), &error);
            failed = true;
            break;
        }
        own.lock().insert(writes.name.clone(), Some(revision));
        let infrastructure = (target.infrastructure)
            .map(|(it, resource, uid)| reference(&resource, &key.namespace, &it.name, &uid));
        (failed, wrote_conditions.then(|| MachineEvents::new(*writes, infrastructure, target.pool)))
    }

    /// Sends one patch at `revision`, and updates `revision` to the Machine's new resourceVersion.
    async fn patch(
        &self,
        namespace: &str,
        Target { facts, generation, infrastructure, .. }: &Target,
        patch: &Patch,
        revision: &mut String,
    ) -> Result<(), RequestError> {
        let (management, name) = (&self.cache.management, &facts.name);
        let machine = match patch {
            Patch::Conditions(conditions) => {
                let (resource_version, generation) = (revision.as_str(), *generation);
                let at = MachineRevision { namespace, name, resource_version, generation };
                management.apply_conditions_for_cache(at, conditions).await?
            }
            Patch::Annotations { remediation, clear_requests } => {
                let changes = remediation.map(|wanted| annotation_changes(facts, wanted));
                let requests =
                    clear_requests.then_some([(names::KEEP, None), (names::RELEASE, None)]);
                let changes: Vec<_> =
                    changes.into_iter().flatten().chain(requests.into_iter().flatten()).collect();
                let api = management.api(&management.resource("Machine"), Some(namespace));
                write::annotate(&api, name, Guard::Revision(revision), &changes).await?
            }
            Patch::FailureFields(fields) => {
                if let Some((reference, resource, uid)) = infrastructure {
                    let api = management.api(resource, Some(namespace));
                    let written = write::set_failure_fields(&api, (&reference.name, uid), fields);
                    self.cache.store(&reference.into(), &written.await?);
                }
                return Ok(());
            }
        };
        *revision = machine.resource_version().unwrap_or_default();
        self.cache.store(&Kind::Machine, &machine);
        Ok(())
    }
}

impl Target {
    fn find(watches: &Watches, key: &ClusterKey, name: &str) -> Option<Self> {
        let (cache, machine) = (&watches.cache, watches.cache.copy_of_machine(key, name)?);
        let infrastructure = machine.infrastructure.as_ref().and_then(|reference| {
            let uid = cache.infrastructure_uid(&key.namespace, reference)?;
            Some((reference.clone(), watches.resource(&reference.into())?.clone(), uid))
        });
        let pool = cache.pool_object(key, name).cloned();
        Some(Self { facts: machine.facts, generation: machine.generation, infrastructure, pool })
    }
}

/// How many of its writes a cluster keeps, and how many of those count against [`MAX_QUEUED`].
fn share_of_queue(writes: usize, room: usize) -> (usize, usize) {
    let kept = writes.min((room / 2).max(writes / 10).max(MIN_QUEUED));
    (kept, kept.min(room / 2))
}

/// A conflict is routine, because the watch brings the change and the cluster is planned again.
pub fn log_failure(
    ClusterKey { namespace, name: cluster }: &ClusterKey,
    what: &str,
    error: &RequestError,
) {
    match error {
        RequestError::Failed(_) => warn!(namespace, cluster, "cannot write {what}: {error}"),
        _ => debug!(namespace, cluster, "{what} changed, so it is planned again: {error}"),
    }
}

/// The annotations to set or remove to reach `wanted`. Someone else's annotation is never removed.
pub fn annotation_changes(
    machine: &Machine,
    wanted: Annotation,
) -> Vec<(&'static str, Option<&'static str>)> {
    let keys = [
        (names::SKIP_REMEDIATION, machine.skip, Annotation::Hold),
        (names::REMEDIATE_MACHINE, machine.remediate, Annotation::Release),
    ];
    let change = |(key, author, meaning)| match (author, wanted == meaning) {
        (None, true) => Some((key, Some(names::MANAGER))),
        (Some(SetBy::Us), false) => Some((key, None)),
        _ => None,
    };
    keys.into_iter().filter_map(change).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_cluster_leaves_room_in_the_queue_and_a_full_queue_stops_no_cluster() {
        assert_eq!(share_of_queue(5000, 3000), (1500, 1500));
        assert_eq!(share_of_queue(100, 1500), (100, 100));
        assert_eq!(share_of_queue(5000, 200), (500, 100));
        assert_eq!(share_of_queue(20, 0), (MIN_QUEUED, 0));
    }
}
