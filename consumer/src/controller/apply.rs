//! Carries a plan out, in the one order that is safe to interrupt: journal what was seen, swap the
//! site's ledger, then each cluster's, journal what was decided, and only then patch Machines.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bootbeacon_journal::{Journal, JournalError, Record};
use bootbeacon_planner::conditions::{self, BOOTSTRAP_SUCCEEDED, Status};
use bootbeacon_planner::outlook::Outlook;
use bootbeacon_planner::world::Machine;
use bootbeacon_planner::{ClusterPlan, MachinePlan, Plan};
use bootbeacon_schemas::record::Action;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use kube::api::ApiResource;
use tracing::{debug, info, warn};

use super::ledgers;
use super::machine_writer::MachineWriter;
use crate::k8s::cache::{ClusterKey, Kind};
use crate::k8s::policy::BootstrapPolicy;
use crate::k8s::watch::Watches;
use crate::k8s::{RequestError, write};

const CONCURRENT_WRITES: usize = 32;
/// A storm is written in slices, so that a hold which falls due meanwhile does not wait behind it.
const SLICE: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct Applied {
    /// A write was refused or lost. Plan these again after a wait.
    pub failed: BTreeSet<ClusterKey>,
    /// Urgent writes were left for the next pass.
    pub unfinished: BTreeSet<ClusterKey>,
    /// How many routine writes were left.
    pub postponed: BTreeMap<ClusterKey, usize>,
}

impl Applied {
    fn fail(&mut self, key: ClusterKey, what: &str, error: &RequestError) {
        let (namespace, cluster) = (&key.namespace, &key.name);
        match error {
            RequestError::Failed(_) => warn!(namespace, cluster, "cannot write {what}: {error}"),
            _ => debug!(namespace, cluster, "{what} changed, so it is planned again: {error}"),
        }
        self.failed.insert(key);
    }
}

pub async fn apply(
    watches: &mut Watches,
    journal: Option<&Journal>,
    plan: &Plan,
) -> Result<Applied, JournalError> {
    let mut applied = Applied::default();
    record(journal, plan.clusters.iter().flat_map(observations).collect()).await?;

    let site_written = match &plan.site_ledger {
        Some(ledger) => ledgers::write_site(watches, ledger).await,
        None => Ok(()),
    };
    let mut booked = Vec::new();
    for cluster in &plan.clusters {
        let key = ClusterKey::from(&cluster.scope);
        match (&cluster.ledger, &site_written) {
            (None, _) => {}
            (Some(_), Err(error)) => applied.fail(key, "the site's ledger", error),
            (Some(ledger), Ok(())) => {
                if let Err(error) = ledgers::write_cluster(watches, &key, ledger).await {
                    applied.fail(key, "the ledger", &error);
                }
            }
        }
        booked.push((cluster, !applied.failed.contains(&ClusterKey::from(&cluster.scope))));
    }

    let (mut first, mut meanwhile) = (Vec::new(), Vec::new());
    for (plan, is_booked) in &booked {
        let decided: BTreeSet<_> = plan.decisions.iter().flat_map(|it| &it.machine).collect();
        for record in decisions(plan, *is_booked) {
            match &record {
                // No patch rests on the life of a Machine about which nothing was decided.
                Record::Life(life) if !decided.contains(&life.machine) => meanwhile.push(record),
                _ => first.push(record),
            }
        }
    }
    record(journal, first).await?;
    // The pass cannot end before the journal is done, so the slice does not either.
    let (began, is_journalled) = (Instant::now(), AtomicBool::new(false));
    let has_time = || began.elapsed() < SLICE || !is_journalled.load(Relaxed);
    let journalling = record(journal, meanwhile).inspect(|_| is_journalled.store(true, Relaxed));
    tokio::join!(write_machines(watches, &booked, has_time, &mut applied), journalling).1?;
    Ok(applied)
}

async fn write_machines(
    watches: &mut Watches,
    clusters: &[(&ClusterPlan, bool)],
    has_time: impl Fn() -> bool,
    applied: &mut Applied,
) {
    let mut queue: Vec<(ClusterKey, MachinePlan)> = Vec::new();
    for (cluster, is_booked) in clusters {
        let key = ClusterKey::from(&cluster.scope);
        let writable =
            cluster.machines.iter().filter(|plan| plan.has_writes()).filter_map(|plan| {
                if *is_booked || !matches!(plan.outlook, Outlook::Released(_)) {
                    return Some(plan.clone());
                }
                diagnosis_only(plan, &watches.cache.machine(&key, &plan.name)?.facts)
            });
        queue.extend(writable.map(|plan| (key.clone(), plan)));
    }
    queue.sort_by_key(|(_, machine)| urgency(machine));

    let writer = MachineWriter { watches };
    let mut later = queue.into_iter();
    let write = async |(key, machine): (ClusterKey, MachinePlan)| {
        let outcome = writer.write(&key, &machine).await;
        (key, machine, outcome)
    };
    let (mut under_way, mut outcomes) = (FuturesUnordered::new(), Vec::new());
    loop {
        let room = if has_time() { CONCURRENT_WRITES - under_way.len() } else { 0 };
        under_way.extend(later.by_ref().take(room).map(write));
        let Some(outcome) = under_way.next().await else { break };
        outcomes.push(outcome);
    }
    drop(under_way);
    let mut progressed = false;
    for (key, machine, outcome) in outcomes {
        for (kind, object) in &outcome.written {
            watches.cache.update(kind, object);
        }
        match outcome.error {
            Some(error) => applied.fail(key, &format!("Machine {}", machine.name), &error),
            None => progressed = true,
        }
    }
    for (key, machine) in later {
        match (progressed, urgency(&machine)) {
            // With nothing going through, going on at once would only hammer the API server.
            (false, _) => drop(applied.failed.insert(key)),
            (true, Urgency::Routine) => *applied.postponed.entry(key).or_default() += 1,
            (true, _) => drop(applied.unfinished.insert(key)),
        }
    }
}

/// Brings the status of these clusters' policies up to date, and returns the clusters to try again.
pub async fn write_policies(
    watches: &mut Watches,
    clusters: &BTreeSet<ClusterKey>,
) -> BTreeSet<ClusterKey> {
    let (mut seen, mut applied) = (BTreeSet::new(), Applied::default());
    let resource = ApiResource::erase::<BootstrapPolicy>(&());
    for key in clusters.iter().filter(|key| seen.insert(&key.namespace)) {
        let api = watches.management.api(&resource, Some(&key.namespace));
        for (name, status) in watches.cache.policy_statuses(&key.namespace, Timestamp::now()) {
            match write::merge_status(&api, &name, &status).await {
                Ok(written) => watches.cache.update(&Kind::Policy, &written),
                Err(error) => applied.fail(key.clone(), &format!("BootstrapPolicy {name}"), &error),
            }
        }
    }
    applied.failed
}

/// What is left of a release that the ledgers did not take. It is not held in its place: with no
/// ledger nothing could release it, and MachineHealthCheck alone is better than that.
fn diagnosis_only(plan: &MachinePlan, machine: &Machine) -> Option<MachinePlan> {
    let diagnosis = conditions::find(plan.conditions.as_ref()?, BOOTSTRAP_SUCCEEDED)?;
    let others =
        machine.conditions.iter().filter(|condition| condition.kind != BOOTSTRAP_SUCCEEDED);
    (!machine.conditions.contains(diagnosis)).then(|| MachinePlan {
        annotation: None,
        failure_fields: None,
        conditions: Some(others.chain([diagnosis]).cloned().collect()),
        notices: plan.notices.iter().filter(|notice| notice.is_failure).cloned().collect(),
        ..plan.clone()
    })
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    /// It races with MachineHealthCheck.
    Annotation,
    Failure,
    Routine,
}

fn urgency(machine: &MachinePlan) -> Urgency {
    let failing = machine.conditions.iter().flatten().any(|c| c.status == Status::False);
    match (machine.annotation, failing) {
        (Some(_), _) => Urgency::Annotation,
        (None, true) => Urgency::Failure,
        (None, false) => Urgency::Routine,
    }
}

/// A Node once seen must be remembered whatever else fails.
fn observations(plan: &ClusterPlan) -> impl Iterator<Item = Record> {
    let lives =
        plan.lives.iter().filter(|life| life.deleted_at.is_none() && life.joined_at.is_some());
    lives.cloned().map(Record::Life).chain(plan.findings.iter().cloned().map(Record::Decision))
}

/// The planner takes a new or a closed life as counted, so those wait for the ledger too.
fn decisions(plan: &ClusterPlan, is_booked: bool) -> impl Iterator<Item = Record> {
    let lives = (plan.lives.iter())
        .filter(move |life| is_booked && (life.deleted_at.is_some() || life.joined_at.is_none()));
    let decisions = plan
        .decisions
        .iter()
        .filter(move |decision| is_booked || decision.action != Action::Release);
    lives.cloned().map(Record::Life).chain(decisions.cloned().map(Record::Decision))
}

async fn record(journal: Option<&Journal>, records: Vec<Record>) -> Result<(), JournalError> {
    let Some(journal) = journal else { return Ok(()) };
    for (record, is_new) in records.iter().zip(journal.append(&records).await?) {
        if let (Record::Decision(decision), true) = (record, is_new) {
            info!(
                cluster = %decision.scope,
                machine = decision.machine,
                action = ?decision.action,
                reason = decision.reason,
                "{}",
                decision.message
            );
        }
    }
    Ok(())
}
