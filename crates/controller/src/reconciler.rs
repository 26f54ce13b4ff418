//! Reconciles one cluster in three steps: it plans, writes the ledgers, and patches the Machines.
//!
//! Every cluster may be waiting in the last step at once, and a future is as large as its largest
//! step. So the other steps are boxed, and the plan is freed before the last.

use std::collections::HashMap;
use std::time::Duration;

use bootbeacon_bus::Retry;
use bootbeacon_journal::JournalError;
use bootbeacon_k8s::cache::{ClusterKey, POLICIES};
use bootbeacon_k8s::write::WriteFailure;
use bootbeacon_planner::incremental::Extent;
use bootbeacon_planner::ledger::ClusterLedger;
use bootbeacon_planner::pass::{ClusterPlan, Plan};
use bootbeacon_planner::world::Cluster;
use bootbeacon_planner::writes::{MachineWrites, Write, Writes};
use bootbeacon_schemas::record::Content;
use jiff::Timestamp;
use kube::runtime::controller::Action;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, warn};

use crate::impostors::{self, Refusal};
use crate::ledgers::{self, Mode};
use crate::machine_writer::{MachineWriter, log_failure};
use crate::memory::Memory;
use crate::permits::{Permit, Permits};
use crate::queue::time_until;
use crate::site_budget::SiteBudget;
use crate::snapshot::{Basis, Snapshot};
use crate::sources::Sources;
use crate::{autoscaler, failsafe, guestinfo, policies, records};

/// If the API server refuses a cluster's ledger for this long, the cluster is left to
/// MachineHealthCheck.
const REFUSAL_TIMEOUT: Duration = Duration::from_secs(30);
/// Requeue times are wall-clock times, and that clock can step, so no requeue waits longer.
const LONGEST_REQUEUE: Duration = Duration::from_secs(60);

pub struct Reconciler {
    pub sources: Sources,
    pub site_budget: SiteBudget,
    machines: MachineWriter,
    permits: Permits,
    /// A reconcile takes its cluster's out, and puts it back only if the journal did not fail.
    memories: Mutex<HashMap<ClusterKey, Box<Memory>>>,
    /// The clusters whose last reconcile failed.
    failing: Mutex<HashMap<ClusterKey, Failing>>,
}

#[derive(Default)]
struct Failing {
    retry: Retry,
    /// When the API server first refused a ledger, if no write of it has succeeded since.
    refused_since: Option<Instant>,
}

/// A plan, with what it was made from.
struct Planned<'a> {
    snapshot: Snapshot,
    plan: Plan,
    extent: Extent,
    permit: Permit<'a>,
}

/// What is left of a plan once its ledgers are written.
struct Patches<'a> {
    basis: Basis,
    machines: Vec<MachineWrites>,
    /// The records that no patch depends on.
    records: Vec<Content>,
    ledger: ClusterLedger,
    permit: Permit<'a>,
    refusals: Vec<Refusal>,
    outcome: Outcome,
}

/// What is left to do after a reconcile.
#[derive(Default)]
struct Outcome {
    requeue_at: Option<Timestamp>,
    failed: bool,
}

impl Reconciler {
    pub fn new(sources: Sources, site_budget: SiteBudget) -> Self {
        let machines = MachineWriter::new(sources.cache.clone());
        let (memories, failing) = Default::default();
        Self { sources, site_budget, machines, permits: Permits::new(), memories, failing }
    }

    pub async fn reconcile(&self, key: ClusterKey) -> Action {
        let cache = &self.sources.cache;
        let mut failing = self.failing.lock().remove(&key).unwrap_or_default();
        // One key in each namespace stands for the namespace's policies, and not for a cluster.
        let outcome = if key.name == POLICIES {
            let failed = !Box::pin(policies::write_statuses(cache, &key)).await;
            Outcome { requeue_at: None, failed }
        } else {
            cache.clear_news(&key);
            let mut memory = self.memories.lock().remove(&key).unwrap_or_default();
            match self.reconcile_cluster(&key, &mut memory, &mut failing.refused_since).await {
                Ok(outcome) => {
                    self.memories.lock().insert(key.clone(), memory);
                    outcome
                }
                Err(error) => {
                    warn!(cluster = %key, "cannot plan, and will retry: {error}");
                    match error {
                        JournalError::Damaged(_) => {
                            Box::pin(failsafe::protect_nodes(cache, &key)).await
                        }
                        _ => self.sources.journal_failed.notify_one(),
                    }
                    Outcome { requeue_at: None, failed: true }
                }
            }
        };

        let retry = outcome.failed.then(|| failing.retry.next_delay());
        if outcome.failed {
            self.failing.lock().insert(key.clone(), failing);
        }
        let Some(wait) = outcome.requeue_at.map(time_until).into_iter().chain(retry).min() else {
            if cache.read(|cache| cache.cluster(&key).is_none()) {
                cache.queue.forget(&key);
                cache.with_watches(|watches| watches.cache.stop_tracking(&key));
                self.memories.lock().remove(&key);
            }
            return Action::await_change();
        };
        Action::requeue(wait.min(LONGEST_REQUEUE))
    }

    async fn reconcile_cluster(
        &self,
        key: &ClusterKey,
        memory: &mut Memory,
        refused_since: &mut Option<Instant>,
    ) -> Result<Outcome, JournalError> {
        debug!(cluster = %key, "reconciling");
        let Some(planned) = Box::pin(self.plan(key, memory)).await? else {
            self.site_budget.set_waiting(key, None);
            return Ok(Outcome::default());
        };
        match Box::pin(self.write_ledgers_unless_refused(key, planned, memory, refused_since))
            .await?
        {
            Some(patches) => self.write_patches(key, patches, memory).await,
            None => Ok(Outcome { requeue_at: None, failed: true }),
        }
    }

    /// `None` for a cluster that another consumer manages.
    async fn plan(
        &self,
        key: &ClusterKey,
        memory: &mut Memory,
    ) -> Result<Option<Box<Planned<'_>>>, JournalError> {
        let (planned, extent, permit) = match memory.plan_part(&self.sources, key).await? {
            Some(part) => (Some(part), Extent::Part, self.permits.none()),
            None => {
                let mut permit = self.permits.acquire().await;
                (memory.plan_whole(&self.sources, key, &mut permit).await?, Extent::Whole, permit)
            }
        };
        Ok(planned.map(|(snapshot, plan)| Planned { snapshot, plan, extent, permit }.into()))
    }

    /// `write_ledgers`, with a dry run first once the API server has refused a ledger for
    /// `REFUSAL_TIMEOUT`. If it still refuses, the cluster is planned again as one that cannot have a
    /// ledger. `None` if the dry run fails for another reason.
    async fn write_ledgers_unless_refused<'a>(
        &'a self,
        key: &ClusterKey,
        mut planned: Box<Planned<'a>>,
        memory: &mut Memory,
        refused_since: &mut Option<Instant>,
    ) -> Result<Option<Box<Patches<'a>>>, JournalError> {
        if refused_since.is_some_and(|since| since.elapsed() >= REFUSAL_TIMEOUT) {
            planned.permit = self.permits.none();
            if let Err(failure) = self.dry_run_ledgers(&planned).await {
                warn!(cluster = %key, "still cannot write a ledger: {}", failure.error);
                if !failure.is_refusal {
                    return Ok(None);
                }
                self.site_budget.set_waiting(key, None);
                planned.snapshot.details.values_mut().for_each(|it| it.ledger_is_unwritable = true);
                planned.plan = planned.snapshot.plan();
                let mut patches = self.write_ledgers(key, *planned, memory, &mut None).await?;
                patches.outcome.failed = true;
                return Ok(Some(patches));
            }
        }
        self.write_ledgers(key, *planned, memory, refused_since).await.map(Some)
    }

    /// Asks the API server whether it would accept the ledgers that the cluster needs written.
    async fn dry_run_ledgers(&self, planned: &Planned<'_>) -> Result<(), WriteFailure> {
        let (Planned { snapshot, plan, .. }, cache) = (planned, &self.sources.cache);
        if let Some(ledger) = &plan.site_ledger {
            let metadata = cache.with_watches(ledgers::site_metadata);
            ledgers::write_site(cache, metadata, ledger, Mode::DryRun).await?;
        }
        if let Some(ledger) = &plan.clusters[0].ledger {
            let stored = (ledger, &plan.clusters[0].early_canaries);
            ledgers::write_cluster(cache, snapshot, stored, Mode::DryRun).await?;
        }
        Ok(())
    }

    /// Makes every write that must come before the Machines' patches: the ledgers, and the decisions.
    async fn write_ledgers<'a>(
        &self,
        key: &ClusterKey,
        Planned { mut snapshot, mut plan, extent, mut permit }: Planned<'a>,
        memory: &mut Memory,
        refused_since: &mut Option<Instant>,
    ) -> Result<Box<Patches<'a>>, JournalError> {
        let Sources { cache, signals, .. } = &self.sources;
        let cluster = snapshot.cluster();
        // A cluster that is about to ask for a token keeps its place in line.
        if plan.site_ledger.is_none() && extent == Extent::Whole {
            self.site_budget.set_waiting(key, plan.clusters[0].turn(cluster));
        }
        let mut writes =
            Writes::new(cluster, snapshot.world.now, plan.site_ledger, plan.clusters.remove(0));
        guestinfo::ask_for_undecided(&signals.guestinfo, (cluster, extent), &writes.plan);

        let (mut failed, mut patches, size) = (false, None, cluster.machines.len());
        while let Some(write) = writes.next() {
            let (what, written) = match write {
                // If the journal fails, no later write is made.
                Write::Journal(records) => {
                    let ledger = writes.plan.ledger.as_ref().unwrap_or(&cluster.ledger);
                    records::write(&self.sources, records, ledger).await?;
                    continue;
                }
                Write::Machines(machines) => {
                    patches = Some((machines, writes.after_machines()));
                    break;
                }
                Write::SiteLedger(_) => {
                    let write = self.site_budget.write(snapshot.clone(), &mut writes.plan);
                    let written = permit.during(size, write).await;
                    self.site_budget.set_waiting(key, writes.plan.turn(cluster));
                    ("the site's ledger", written)
                }
                Write::ClusterLedger(ledger, early_canaries) => {
                    let stored = (&ledger, &early_canaries);
                    let write = ledgers::write_cluster(cache, &snapshot, stored, Mode::Write);
                    ("the ledger", permit.during(size, write).await)
                }
            };
            if let Err(failure) = written {
                log_failure(key, what, &failure.error);
                writes.failed();
                failed = true;
                if failure.is_refusal && writes.ledger_failed() {
                    refused_since.get_or_insert_with(Instant::now);
                }
            }
        }
        if !writes.ledger_failed() {
            *refused_since = None;
        }

        let plan = writes.plan;
        self.show_status(cluster, &plan, extent, memory);
        let (machines, records) = patches.unwrap_or_default();
        Ok(Box::new(Patches {
            basis: Basis::of(&snapshot),
            refusals: impostors::find(&snapshot, &plan),
            outcome: Outcome { requeue_at: plan.requeue_at, failed },
            ledger: plan.ledger.unwrap_or(snapshot.world.clusters.remove(0).ledger),
            machines,
            records,
            permit,
        }))
    }

    async fn write_patches(
        &self,
        key: &ClusterKey,
        patches: Box<Patches<'_>>,
        memory: &mut Memory,
    ) -> Result<Outcome, JournalError> {
        let Patches { basis, machines, records, ledger, permit, refusals, outcome } = *patches;
        let patch = self.machines.write_all(&basis, outcome.requeue_at, machines);
        // The permit limits how many clusters' records are in memory. It and the ledger are moved
        // here, so that they are freed once the records are written, while the patches still wait.
        let journal = async move {
            let (mut permit, ledger) = (permit, ledger);
            permit.during(records.len(), records::write(&self.sources, records, &ledger)).await
        };
        let (written, journalled) = tokio::join!(patch, journal);
        journalled?;
        let reject = impostors::reject(&self.sources, &basis.scope, refusals, &mut memory.rejected);
        Box::pin(reject).await?;
        let cache = &self.sources.cache;
        let has_provision_times =
            Box::pin(autoscaler::write_provision_times(cache, key, false)).await;
        Ok(Outcome {
            requeue_at: written.is_unfinished.then(Timestamp::now).or(outcome.requeue_at),
            failed: outcome.failed || written.failed || !has_provision_times,
        })
    }

    fn show_status(
        &self,
        cluster: &Cluster,
        plan: &ClusterPlan,
        extent: Extent,
        memory: &mut Memory,
    ) {
        let site_tokens = self.sources.cache.read(|cache| cache.site().ledger.tokens);
        self.sources.update_status(|store| {
            store.site.tokens = site_tokens;
            match extent {
                Extent::Whole => store.update(cluster, plan),
                Extent::Part => store.update_some(cluster, plan, &memory.take_new_places()),
            }
        });
    }
}
