//! One planning pass: reconciles each cluster's ledger, shares out scarce tokens, and returns the
//! writes to make.

use std::collections::HashSet;

use bootbeacon_schemas::Scope;
use bootbeacon_schemas::record::{Decision, MachineRecord};
use jiff::Timestamp;

use crate::context::ClusterContext;
use crate::details::{ClusterDetails, Details, EarlyCanaries};
use crate::ledger::{ClusterLedger, PoolBackoff, SiteLedger, ledger_time};
pub use crate::matching::Impostor;
pub use crate::outcome::MachinePlan;
use crate::policy::Mode;
use crate::release::{self, ReleaseDecisions};
use crate::state::Wait;
use crate::time::RequeueTime;
use crate::world::{Cluster, World};
use crate::{deletions, matching, outcome, reconcile, records};

/// What to write. [`crate::writes`] has the order.
#[derive(Debug, Clone, PartialEq)]
pub struct Plan {
    /// `None` if the ledger is unchanged.
    pub site_ledger: Option<SiteLedger>,
    pub clusters: Vec<ClusterPlan>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterPlan {
    pub scope: Scope,
    /// `None` if the ledger is unchanged.
    pub ledger: Option<ClusterLedger>,
    /// To store with `ledger`. It changes only when `ledger` does.
    pub early_canaries: EarlyCanaries,
    /// The Machine records that changed.
    pub machine_records: Vec<MachineRecord>,
    /// Journal records of what has already happened. They are true even if the plan is not applied.
    /// Operators' requests appear in every plan, so the journal stores each id only once.
    pub findings: Vec<Decision>,
    /// Journal records of what this plan does to Machines.
    pub decisions: Vec<Decision>,
    /// Every Machine, oldest first.
    pub machines: Vec<MachinePlan>,
    /// When to plan again if nothing changes.
    pub requeue_at: Option<Timestamp>,
}

impl ClusterPlan {
    /// Whether a token returned to the site's budget could let this cluster release a Machine.
    pub fn waits_for_site(&self) -> bool {
        self.machines.iter().any(|m| matches!(m.state.wait(), Some(Wait::SiteBudget { .. })))
    }

    /// The turn of the cluster's first pool that waits for one of the site's tokens.
    pub fn turn(&self, cluster: &Cluster) -> Option<Turn> {
        let waits = |it: &&MachinePlan| matches!(it.state.wait(), Some(Wait::SiteBudget { .. }));
        let waiting: HashSet<&String> =
            self.machines.iter().filter(waits).map(|it| &it.uid).collect();
        let streaks = &self.ledger.as_ref().unwrap_or(&cluster.ledger).streaks;
        let machines = cluster.machines.iter().filter(|it| waiting.contains(&it.uid));
        machines.filter_map(|it| streaks.get(&it.owner.pool()?)).map(turn_of).min()
    }
}

/// Scarce tokens go to the pool in the lowest round, then to the pool that has waited longest.
pub type Turn = (u32, Timestamp);

fn turn_of(backoff: &PoolBackoff) -> Turn {
    (backoff.round, backoff.failed_at.unwrap_or(backoff.since))
}

/// The most tokens that a plan can give out, from the site's ledger before and after the plan of
/// the cluster that asks. Each waiting cluster takes at least one, so a cluster that is further back
/// in line than this gets none, and need not be planned.
pub fn tokens_at_stake(world: &World, after: &SiteLedger) -> usize {
    let before = &world.site.ledger;
    let returned = before.reservations.keys().filter(|it| !after.reservations.contains_key(*it));
    let now = ledger_time(before.clock, world.now);
    before.tokens.left(before.budget, now) as usize + returned.count()
}

pub fn plan(world: &World, details: &Details) -> Plan {
    let (mut site, none) = (world.site.ledger.clone(), ClusterDetails::default());
    let contexts: Vec<ClusterContext> = (world.clusters.iter())
        .map(|cluster| {
            ClusterContext::new(world, cluster, details.get(&cluster.scope).unwrap_or(&none))
        })
        .collect();
    let drafts = decide(&contexts, &mut site);
    Plan {
        site_ledger: (site != world.site.ledger).then_some(site),
        clusters: drafts.into_iter().map(ClusterDraft::finish).collect(),
    }
}

pub(crate) fn decide<'a>(
    contexts: &'a [ClusterContext<'a>],
    site: &mut SiteLedger,
) -> Vec<ClusterDraft<'a>> {
    let mut drafts: Vec<ClusterDraft> =
        contexts.iter().map(|context| ClusterDraft::new(context, site)).collect();

    let mut turns = Vec::new();
    for (i, draft) in drafts.iter().enumerate().filter(|(_, it)| it.is_active) {
        for (pool, backoff) in &draft.ledger.streaks {
            turns.push((turn_of(backoff), i, pool.clone()));
        }
    }
    turns.sort();
    // Visit every pool twice. A release can change why an earlier pool waits, and the second visit
    // updates that reason, so that planning again changes nothing.
    for (_, i, pool) in turns.iter().chain(&turns) {
        drafts[*i].decide_pool(pool, site);
    }
    drafts
}

/// The guests whose reports [`plan`] gives to no Machine, because they are signed with the wrong key.
pub fn impostors<'a>(cluster: &'a Cluster, details: &ClusterDetails) -> Vec<Impostor<'a>> {
    matching::assign(cluster, details).impostors
}

pub(crate) struct ClusterDraft<'a> {
    context: &'a ClusterContext<'a>,
    /// Whether this pass may change the cluster's ledger.
    is_active: bool,
    ledger: ClusterLedger,
    early_canaries: EarlyCanaries,
    findings: Vec<Decision>,
    pub(crate) releases: ReleaseDecisions<'a>,
    requeue: RequeueTime,
}

impl<'a> ClusterDraft<'a> {
    fn new(context: &'a ClusterContext<'a>, site: &mut SiteLedger) -> Self {
        let state = &context.cluster.state;
        let exists = !state.uid.is_empty() && !state.deleting;
        let is_ours = exists && !state.paused && !context.world.site.uninstalled;
        let is_active = is_ours && !context.details.ledger_is_unwritable;
        let mut requeue = RequeueTime::new(context.world.now);
        let (mut ledger, mut findings) = (context.cluster.ledger.clone(), Vec::new());
        let mut early_canaries = context.details.early_canaries.clone();
        if is_active {
            let stored = (&mut ledger, &mut early_canaries);
            findings = reconcile::ledger(context, stored, site, &mut requeue);
        }
        if context.details.ledger_is_unwritable {
            refund_unrecorded(context, site);
        }
        if is_ours && state.enrolled {
            findings.extend(deletions::find(context));
        }
        let releases = ReleaseDecisions::new();
        Self { context, is_active, ledger, early_canaries, findings, releases, requeue }
    }

    /// Leaves the ledger as it is, and takes `releases` as decided.
    pub(crate) fn decided(context: &'a ClusterContext<'a>, releases: ReleaseDecisions<'a>) -> Self {
        Self {
            context,
            is_active: false,
            ledger: context.cluster.ledger.clone(),
            early_canaries: context.details.early_canaries.clone(),
            findings: Vec::new(),
            releases,
            requeue: RequeueTime::new(context.world.now),
        }
    }

    fn decide_pool(&mut self, pool: &str, site: &mut SiteLedger) {
        let (stored, site) = match self.context.cluster.policy.mode {
            Mode::Enforce => ((&mut self.ledger, &mut self.early_canaries), site),
            Mode::Observe => {
                ((&mut self.ledger.clone(), &mut self.early_canaries.clone()), &mut site.clone())
            }
        };
        let releases = release::decide_pool(self.context, pool, stored, site, &mut self.requeue);
        self.releases.extend(releases);
    }

    pub(crate) fn finish(mut self) -> ClusterPlan {
        let context = self.context;
        let mut machines = Vec::with_capacity(context.assessments.len());
        let mut decisions = Vec::new();
        for assessment in &context.assessments {
            let uid = assessment.machine.uid.as_str();
            let backoff = assessment.pool.as_ref().and_then(|pool| self.ledger.streaks.get(pool));
            let attempt = backoff.and_then(|backoff| backoff.attempt_on(uid));
            let release = self.releases.get(uid);
            let plan = outcome::machine_plan(context, assessment, attempt, release);
            decisions.extend(records::decision(context, assessment, &plan, attempt, release));

            self.requeue.set(plan.state.wait().and_then(Wait::until));
            if !assessment.has_joined() {
                self.requeue.set(assessment.silent_from);
                self.requeue.set(assessment.awaits_logs_until(context.world.now));
                self.requeue.set(assessment.expires_at());
                self.requeue.set(assessment.awaits_reports_until());
            }
            machines.push(plan);
        }

        self.findings.extend(records::requests(context));
        ClusterPlan {
            scope: context.cluster.scope.clone(),
            ledger: self.is_active.then(|| stamp_if_changed(context, self.ledger)).flatten(),
            early_canaries: self.early_canaries,
            machine_records: records::machines(context),
            findings: self.findings,
            decisions,
            machines,
            requeue_at: self.requeue.earliest(),
        }
    }
}

fn stamp_if_changed(context: &ClusterContext, ledger: ClusterLedger) -> Option<ClusterLedger> {
    (ledger != context.cluster.ledger || context.was_moved()).then(|| ClusterLedger {
        clock: Some(context.now),
        cluster_uid: context.cluster.state.uid.clone(),
        ..ledger
    })
}

/// Gives back the site's tokens for releases that could not be written to the cluster's ledger.
fn refund_unrecorded(context: &ClusterContext, site: &mut SiteLedger) {
    let streaks = &context.cluster.ledger.streaks;
    for machine in &context.cluster.machines {
        if streaks.values().all(|backoff| backoff.attempt_on(&machine.uid).is_none()) {
            site.refund(&machine.uid);
        }
    }
}
