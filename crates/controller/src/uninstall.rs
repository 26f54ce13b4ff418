//! Removes bootbeacon's annotations and conditions from a site's objects.

use std::time::Duration;

use anyhow::{Result, ensure};
use bootbeacon_k8s::cache::{Cache, ClusterKey};
use bootbeacon_k8s::names;
use bootbeacon_k8s::watch::Watches;
use bootbeacon_k8s::write::{self, Guard};
use bootbeacon_planner::pass::ClusterPlan;
use bootbeacon_planner::world::{Annotation, Machine};
use bootbeacon_planner::writes::{MachineWrites, Write, Writes};
use futures::future::join_all;
use tokio::time::timeout;

use crate::autoscaler;
use crate::machine_writer::MachineWriter;
use crate::queue::Queue;
use crate::shared_cache::SharedCache;
use crate::snapshot::{Basis, Snapshot};

/// A running consumer does the same work at the same time, so some writes will conflict.
const MAX_FAILED_PASSES: u32 = 10;
/// After a conflict, how long to wait for the watch to bring the change.
const WATCH_WAIT: Duration = Duration::from_secs(1);

/// What an uninstall does, in numbers of Machines.
#[derive(Default)]
pub struct Effect {
    pub cleaned: usize,
    /// Held or released, and past MachineHealthCheck's deadline or already marked.
    pub overdue: usize,
    /// Held or released, with the deadline still to come.
    pub not_yet_due: usize,
    /// Not cleaned, because the Machine or its Cluster is paused.
    pub paused: usize,
}

pub fn effect(cache: &Cache) -> Effect {
    let mut effect = Effect::default();
    for key in cache.cluster_keys() {
        let (snapshot, planned) = plan(cache, &key);
        for plan in &planned.machines {
            let Some(machine) = &cache.copy_of_machine(&key, &plan.name).map(|it| it.facts) else {
                continue;
            };
            effect.cleaned += usize::from(plan.has_writes());
            effect.paused +=
                usize::from(!plan.has_writes() && !machine.deleting && has_our_changes(machine));
            if plan.annotation.is_some() && !machine.has_node {
                let now = snapshot.world.now;
                let overdue = machine.marked || plan.deadline.is_some_and(|at| at <= now);
                effect.overdue += usize::from(overdue);
                effect.not_yet_due += usize::from(!overdue && plan.deadline.is_some());
            }
        }
    }
    effect
}

pub async fn clean(watches: Watches) -> Result<()> {
    let (queue, _) = Queue::new(watches.management.resource("Cluster"));
    let cache = SharedCache::new(watches, queue);
    let writer = MachineWriter::new(cache.clone());
    let (mut failed_passes, mut left_before) = (0, usize::MAX);
    loop {
        let clusters = cache.read(machine_writes);
        let left: usize = clusters.iter().map(|(_, machines)| machines.len()).sum();
        if left == 0 {
            remove_requests(&cache).await?;
            return remove_provision_times(&cache).await;
        }
        failed_passes += u32::from(left >= left_before);
        ensure!(
            failed_passes < MAX_FAILED_PASSES,
            "{left} Machines could not be cleaned; run this again"
        );
        left_before = left;
        let write = async |(snapshot, machines)| {
            writer.write_all(&Basis::of(&snapshot), None, machines).await
        };
        if join_all(clusters.into_iter().map(write)).await.iter().any(|written| written.failed) {
            let _ = timeout(WATCH_WAIT, cache.advance()).await;
        }
    }
}

fn plan(cache: &Cache, key: &ClusterKey) -> (Snapshot, ClusterPlan) {
    let mut snapshot = Snapshot::of_objects(cache, cache.site_name(), key);
    snapshot.world.site.uninstalled = true;
    let plan = snapshot.plan().clusters.remove(0);
    (snapshot, plan)
}

/// An uninstalled site changes no ledger, and this command has no journal, so only Machines remain.
fn machine_writes(cache: &Cache) -> Vec<(Snapshot, Vec<MachineWrites>)> {
    let of_cluster = |key: ClusterKey| {
        let (snapshot, plan) = plan(cache, &key);
        let mut writes = Writes::new(snapshot.cluster(), snapshot.world.now, None, plan);
        let machines = |write| if let Write::Machines(it) = write { Some(it) } else { None };
        let machines = writes.find_map(machines)?;
        Some((snapshot, machines))
    };
    cache.cluster_keys().into_iter().filter_map(of_cluster).collect()
}

/// Removes `pause` and `resume` requests from the Clusters.
async fn remove_requests(cache: &SharedCache) -> Result<()> {
    for key in cache.read(Cache::cluster_keys) {
        let state = cache.read(|cache| cache.cluster(&key).cloned());
        if state.is_some_and(|state| !state.paused && state.requests != Default::default()) {
            let management = &cache.management;
            let api = management.api(&management.resource("Cluster"), Some(&key.namespace));
            let removals = [(names::PAUSE, None), (names::RESUME, None)];
            write::annotate(&api, &key.name, Guard::Any, &removals).await?;
        }
    }
    Ok(())
}

async fn remove_provision_times(cache: &SharedCache) -> Result<()> {
    for key in cache.read(Cache::cluster_keys) {
        let mut failed_passes = 0;
        while !autoscaler::write_provision_times(cache, &key, true).await {
            failed_passes += 1;
            ensure!(
                failed_passes < MAX_FAILED_PASSES,
                "cannot remove the autoscaler's provision time from the pools of {key}; run this again"
            );
            let _ = timeout(WATCH_WAIT, cache.advance()).await;
        }
    }
    Ok(())
}

fn has_our_changes(machine: &Machine) -> bool {
    machine.annotation() != Annotation::None || !machine.conditions.is_empty()
}
