//! Reconciles one cluster: takes a snapshot, plans, and executes the plan's writes.
//!
//! Every cluster may be waiting to patch its Machines at once, and a future is as large as its largest
//! step. So the other steps are boxed, and the plan is freed before that wait.

use std::collections::HashMap;
use std::time::Duration;

use bootbeacon_bus::Retry;
use bootbeacon_journal::{JournalError, Record};
use bootbeacon_k8s::cache::{ClusterKey, POLICIES};
use bootbeacon_k8s::write::WriteFailure;
use bootbeacon_planner::deletions::DeletedBy;
use bootbeacon_planner::incremental::Extent;
use bootbeacon_planner::ledger::ClusterLedger;
use bootbeacon_planner::pass::{ClusterPlan, Plan};
use bootbeacon_planner::world::Cluster;
use bootbeacon_planner::writes::{Write, Writes};
use bootbeacon_schemas::record::{Content, MachineFacts};
use jiff::Timestamp;
use kube::runtime::controller::Action;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use crate::ledgers::{self, Mode};
use crate::machine_writer::{MachineWriter, log_failure};
use crate::memory::Memory;
use crate::permits::{Permit, Permits};
use crate::queue::time_until;
use crate::site_budget::SiteBudget;
use crate::snapshot::Snapshot;
use crate::sources::Sources;
use crate::{autoscaler, failsafe, guestinfo, impostors, policies};

/// Few enough that another cluster's report never waits long for the journal's one writer.
const RECORDS_AT_A_TIME: usize = 100;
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
    memories: Mutex<HashMap<ClusterKey, Memory>>,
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
        let Some(mut planned) = Box::pin(self.plan(key, memory)).await? else {
            self.site_budget.set_waiting(key, None);
            return Ok(Outcome::default());
        };
        if refused_since.is_none_or(|since| since.elapsed() < REFUSAL_TIMEOUT) {
            return self.execute(key, planned, memory, refused_since).await;
        }
        planned.permit = self.permits.none();
        let Err(failure) = Box::pin(self.dry_run_ledgers(&planned)).await else {
            return self.execute(key, planned, memory, refused_since).await;
        };
        warn!(cluster = %key, "still cannot write a ledger: {}", failure.error);
        let mut requeue_at = None;
        if failure.is_refusal {
            self.site_budget.set_waiting(key, None);
            planned.snapshot.details.values_mut().for_each(|it| it.ledger_is_unwritable = true);
            planned.plan = planned.snapshot.plan();
            requeue_at = self.execute(key, planned, memory, &mut None).await?.requeue_at;
        }
        Ok(Outcome { requeue_at, failed: true })
    }

    /// `None` for a cluster that another consumer manages.
    async fn plan(
        &self,
        key: &ClusterKey,
        memory: &mut Memory,
    ) -> Result<Option<Planned<'_>>, JournalError> {
        let (planned, extent, permit) = match memory.plan_part(&self.sources, key).await? {
            Some(part) => (Some(part), Extent::Part, self.permits.none()),
            None => {
                let mut permit = self.permits.acquire().await;
                (memory.plan_whole(&self.sources, key, &mut permit).await?, Extent::Whole, permit)
            }
        };
        Ok(planned.map(|(snapshot, plan)| Planned { snapshot, plan, extent, permit }))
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

    async fn execute(
        &self,
        key: &ClusterKey,
        Planned { mut snapshot, mut plan, extent, mut permit }: Planned<'_>,
        memory: &mut Memory,
        refused_since: &mut Option<Instant>,
    ) -> Result<Outcome, JournalError> {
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
                    self.journal(records, ledger).await?;
                    continue;
                }
                Write::Machines(machines) => {
                    patches = Some((machines, writes.after_machines()));
                    break;
                }
                Write::SiteLedger(_) => {
                    let write = self.site_budget.write(snapshot.clone(), &mut writes.plan);
                    let written = permit.during(size, Box::pin(write)).await;
                    self.site_budget.set_waiting(key, writes.plan.turn(cluster));
                    ("the site's ledger", written)
                }
                Write::ClusterLedger(ledger, early_canaries) => {
                    let stored = (&ledger, &early_canaries);
                    let write = ledgers::write_cluster(cache, &snapshot, stored, Mode::Write);
                    ("the ledger", permit.during(size, Box::pin(write)).await)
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

        let mut plan = writes.plan;
        let refusals = impostors::find(&snapshot, &plan);
        self.show_status(cluster, &plan, extent, memory);
        let (mut ledger, mut requeue_at) = (snapshot.shrink(), plan.requeue_at);
        ledger = plan.ledger.take().unwrap_or(ledger);
        drop(plan);
        let cluster = snapshot.cluster();
        let (machines, records) = patches.unwrap_or_default();
        let patch = self.machines.write_all(&snapshot, requeue_at, machines);
        let journal = async move {
            // The permit limits how many clusters' records are in memory. Both values are moved here,
            // so that they are freed once the records are written, while the patches still wait.
            let (mut permit, ledger) = (permit, ledger);
            permit.during(records.len(), self.journal(records, &ledger)).await
        };
        let (written, journalled) = tokio::join!(patch, journal);
        journalled?;
        failed |= written.failed;
        requeue_at = written.is_unfinished.then(Timestamp::now).or(requeue_at);
        Box::pin(impostors::reject(&self.sources, &cluster.scope, refusals, &mut memory.rejected))
            .await?;
        failed |= !Box::pin(autoscaler::write_provision_times(cache, key, false)).await;
        Ok(Outcome { requeue_at, failed })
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

    /// Stopping between two batches is as safe as stopping between two of a plan's writes.
    async fn journal(
        &self,
        records: Vec<Content>,
        ledger: &ClusterLedger,
    ) -> Result<(), JournalError> {
        let mut records = records.into_iter().peekable();
        while records.peek().is_some() {
            let batch = records.by_ref().take(RECORDS_AT_A_TIME).collect();
            Box::pin(self.append(batch, ledger)).await?;
        }
        Ok(())
    }

    /// Each decision that is new to the journal is logged and counted.
    async fn append(
        &self,
        records: Vec<Content>,
        ledger: &ClusterLedger,
    ) -> Result<(), JournalError> {
        let to_record = |content| match content {
            Content::Decision(decision) => Record::Decision(decision),
            Content::Life(life) => Record::Life(life),
        };
        let records: Vec<Record> = records.into_iter().map(to_record).collect();
        let attempts = ledger.streaks.values().flat_map(|backoff| &backoff.attempts);
        let replaced: HashMap<_, _> = attempts
            .filter_map(|it| Some((&it.replacement.as_ref()?.uid, &it.machine.uid)))
            .collect();
        let facts = self.sources.cache.read(|cache| {
            let of = |record: &Record| {
                let Record::Life(it) = record else { return None };
                let facts = cache.made_from(&(&it.scope).into(), &it.machine);
                // A new Machine may have taken the name of one that is deleted.
                let facts = facts.filter(|_| it.deleted_at.is_none())?;
                let replaces = replaced.get(&it.uid).map(|uid| uid.to_string());
                Some((it.uid.clone(), MachineFacts { replaces, ..facts }))
            };
            records.iter().filter_map(of).collect()
        });
        let added = self.sources.journal.append_with_facts(&records, &facts).await?;
        for (record, is_new) in records.iter().zip(added) {
            let (Record::Decision(decision), true) = (record, is_new) else { continue };
            info!(
                cluster = %decision.scope,
                machine = decision.machine,
                action = ?decision.action,
                reason = decision.reason,
                "{}",
                decision.message
            );
            if let Some(by) = DeletedBy::of(decision) {
                self.sources
                    .update_status(|it| *it.deleted_before_join.entry(by).or_default() += 1);
            }
        }
        Ok(())
    }
}
