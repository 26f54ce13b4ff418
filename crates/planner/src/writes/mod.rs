//! The writes that carry out one cluster's plan: their order, and what happens when each fails.
//!
//! The controller and the simulation both execute this list. Stopping between any two writes is
//! safe, because the next plan continues from whatever was written.

mod machine;

use std::collections::HashSet;

use bootbeacon_schemas::record::{Action, Content, MachineRecord};
use jiff::Timestamp;

pub use self::machine::{MachineWrites, Patch, Urgency};
use crate::conditions::{self, BOOTSTRAP_SUCCEEDED};
use crate::details::EarlyCanaries;
use crate::ledger::{ClusterLedger, SiteLedger};
use crate::pass::{ClusterPlan, MachinePlan};
use crate::state::RemediationState;
use crate::world::{Annotation, Cluster, SetBy};

#[derive(Debug, Clone, Copy)]
enum Step {
    /// Journals what has already happened. That a Machine had a Node must be remembered even if
    /// every later write fails.
    Observations,
    /// Pays the site's tokens.
    SiteLedger,
    /// Pays the cluster's tokens, and stores each pool's backoff.
    ClusterLedger,
    /// Journals what is about to be done to Machines, so that the history is never missing a patch.
    Decisions,
    Machines,
    /// Journals the Machine records that no patch depends on. No patch waits for them.
    OtherRecords,
}

const ORDER: [Step; 6] = [
    Step::Observations,
    Step::SiteLedger,
    Step::ClusterLedger,
    Step::Decisions,
    Step::Machines,
    Step::OtherRecords,
];

#[derive(Debug)]
pub enum Write {
    Journal(Vec<Content>),
    /// Both ledgers are written by compare-and-swap, against the copy that the plan was made from.
    SiteLedger(SiteLedger),
    ClusterLedger(ClusterLedger, EarlyCanaries),
    /// Most urgent first. They are independent of each other, so they may be sent concurrently.
    Machines(Vec<MachineWrites>),
}

/// Yields each write in turn. Call [`Writes::failed`] if a write fails, before taking the next.
pub struct Writes<'a> {
    /// The cluster as the planner saw it.
    seen: &'a Cluster,
    now: Timestamp,
    site_ledger: Option<SiteLedger>,
    pub plan: ClusterPlan,
    /// The names of the Machines that have a decision. Set once the decisions have been yielded.
    decided: HashSet<String>,
    steps_taken: usize,
    ledger_failed: bool,
}

impl<'a> Writes<'a> {
    pub fn new(
        seen: &'a Cluster,
        now: Timestamp,
        site_ledger: Option<SiteLedger>,
        plan: ClusterPlan,
    ) -> Self {
        Self {
            seen,
            now,
            site_ledger,
            plan,
            decided: HashSet::new(),
            steps_taken: 0,
            ledger_failed: false,
        }
    }

    /// Applies the rule for the failure of the latest write.
    pub fn failed(&mut self) {
        match ORDER[self.steps_taken.saturating_sub(1)] {
            // The journal write failed, so skip all remaining writes.
            Step::Observations | Step::Decisions => self.steps_taken = ORDER.len(),
            // Holds and conditions are still written. Releases, and the records of creations and
            // deletions, wait for the retry.
            Step::SiteLedger | Step::ClusterLedger => {
                self.ledger_failed = self.plan.ledger.is_some()
            }
            Step::Machines | Step::OtherRecords => {}
        }
    }

    /// The writes after the Machines' patches. They do not depend on the patches, so a caller can
    /// make them meanwhile, and free the plan while the patches wait for their turn.
    pub fn after_machines(&self) -> Vec<Content> {
        self.lifecycle_records(false).collect()
    }

    /// Whether the cluster's ledger needed a write that was not made.
    pub fn ledger_failed(&self) -> bool {
        self.ledger_failed
    }

    fn write(&mut self, step: Step) -> Option<Write> {
        let journal = |records: Vec<_>| (!records.is_empty()).then_some(Write::Journal(records));
        match step {
            Step::Observations => {
                let joined =
                    self.plan.machine_records.iter().filter(|record| is_observation(record));
                let findings = self.plan.findings.iter().cloned().map(Content::Decision);
                journal(joined.cloned().map(Content::Life).chain(findings).collect())
            }
            Step::SiteLedger => self.site_ledger.clone().map(Write::SiteLedger),
            Step::ClusterLedger => {
                let ledger = self.plan.ledger.clone().filter(|_| !self.ledger_failed)?;
                Some(Write::ClusterLedger(ledger, self.plan.early_canaries.clone()))
            }
            Step::Decisions => {
                // They are moved, because they are the largest part of a failing cluster's plan.
                let mut made = std::mem::take(&mut self.plan.decisions);
                self.decided = made.iter().filter_map(|it| it.machine.clone()).collect();
                made.retain(|it| !self.ledger_failed || it.action != Action::Release);
                let made = made.into_iter().map(Content::Decision);
                journal(self.lifecycle_records(true).chain(made).collect())
            }
            Step::Machines => {
                let mut machines: Vec<_> =
                    self.by_deadline().into_iter().filter_map(|plan| self.machine(plan)).collect();
                machines.sort_by_key(|machine| machine.urgency);
                (!machines.is_empty()).then_some(Write::Machines(machines))
            }
            Step::OtherRecords => journal(self.after_machines()),
        }
    }

    /// The Machines to patch, in the order in which their annotations are needed. Releases, and
    /// patches that take a release back, are few and cannot wait. Holds follow, by their deadlines.
    fn by_deadline(&self) -> Vec<&MachinePlan> {
        let released = self.seen.machines.iter().filter(|it| it.remediate == Some(SetBy::Us));
        let released: HashSet<&String> = released.map(|it| &it.uid).collect();
        let mut plans = Vec::from_iter(self.plan.machines.iter().filter(|it| it.has_writes()));
        plans.sort_by_key(|plan| match plan.annotation {
            Some(Annotation::Release) => Timestamp::MIN,
            Some(_) if released.contains(&plan.uid) => Timestamp::MIN,
            Some(Annotation::Hold) => plan.deadline.unwrap_or(Timestamp::MAX),
            _ => Timestamp::MAX,
        });
        plans
    }

    /// Records of creations and deletions, for Machines with or without a decision in this plan.
    /// Empty if the ledger write failed, so that the retry still counts them.
    fn lifecycle_records(&self, has_decision: bool) -> impl Iterator<Item = Content> {
        let counted = self
            .plan
            .machine_records
            .iter()
            .filter(|it| !self.ledger_failed && !is_observation(it));
        let chosen = counted.filter(move |it| self.decided.contains(&it.machine) == has_decision);
        chosen.cloned().map(Content::Life)
    }

    fn machine(&self, plan: &MachinePlan) -> Option<MachineWrites> {
        if !self.ledger_failed || !matches!(plan.state, RemediationState::Released(_)) {
            return Some(MachineWrites::new(plan.clone(), self.now));
        }
        // The ledger write failed, so write only the diagnosis, and not the release. The Machine is
        // not held either, because without a ledger nothing could release it.
        let shown = &self.seen.machines.iter().find(|it| it.uid == plan.uid)?.conditions;
        let diagnosis = conditions::find(plan.conditions.as_ref()?, BOOTSTRAP_SUCCEEDED)?;
        let others = shown.iter().filter(|condition| condition.kind != BOOTSTRAP_SUCCEEDED);
        let reduced = MachinePlan {
            annotation: None,
            failure_fields: None,
            conditions: Some(others.chain([diagnosis]).cloned().collect()),
            events: plan.events.iter().filter(|event| event.is_failure).cloned().collect(),
            ..plan.clone()
        };
        (!shown.contains(diagnosis)).then(|| MachineWrites::new(reduced, self.now))
    }
}

impl Iterator for Writes<'_> {
    type Item = Write;

    fn next(&mut self) -> Option<Write> {
        loop {
            let step = *ORDER.get(self.steps_taken)?;
            self.steps_taken += 1;
            if let Some(write) = self.write(step) {
                return Some(write);
            }
        }
    }
}

/// Whether the record is of a Machine that has joined and still exists.
fn is_observation(record: &MachineRecord) -> bool {
    record.joined_at.is_some() && record.deleted_at.is_none()
}
