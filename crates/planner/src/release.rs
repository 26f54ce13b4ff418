//! Chooses which of a pool's due Machines are released now, and why each of the others waits.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::assessment::{Assessment, Phase};
use crate::budget::Tokens;
use crate::context::ClusterContext;
use crate::details::EarlyCanaries;
use crate::health_check::{HealthCheck, MachineCounts};
use crate::ledger::{Attempt, ClusterLedger, PoolBackoff, ReleaseReason, SiteLedger};
use crate::reconcile::MARK_TIMEOUT;
use crate::rounds::BackoffState;
use crate::state::Wait;
use crate::time::{RequeueTime, after};
use crate::world::{BusHealth, SetBy};

/// The most released Machines of a pool that may await deletion. An owner that has stalled deletes
/// them all at once when it recovers.
const MAX_UNDELETED: usize = 10;
/// Deleting a VM takes minutes. A deletion that takes longer than this is stuck.
const DELETION_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

/// The decision to release or hold one due Machine, with the backoff and tokens that led to it.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct ReleaseDecision {
    pub(crate) backoff_state: BackoffState,
    /// The guest sent `cleared`, and the pool may still release a canary early for that.
    pub(crate) is_cleared: bool,
    pub(crate) tokens: Tokens,
    pub(crate) result: Result<ReleaseReason, Wait>,
    /// The Machine's place in its pool's queue, from 0.
    pub(crate) place: usize,
}

/// By Machine UID.
pub(crate) type ReleaseDecisions<'a> = HashMap<&'a str, ReleaseDecision>;

/// Decides on each due Machine of `pool`. Each release is added to the ledger as an `Attempt`, and
/// charged to the budgets.
pub(crate) fn decide_pool<'a>(
    context: &'a ClusterContext<'a>,
    pool: &str,
    (ledger, early_canaries): (&mut ClusterLedger, &mut EarlyCanaries),
    site: &mut SiteLedger,
    requeue: &mut RequeueTime,
) -> ReleaseDecisions<'a> {
    let counts = count_targets(context, ledger);
    let Some(backoff) = ledger.streaks.get_mut(pool) else { return ReleaseDecisions::new() };
    backoff.attempts.iter().for_each(|attempt| requeue.set(stuck_from(context, attempt)));
    let stuck = backoff.attempts.iter().find(|attempt| is_stuck(context, attempt));
    let is_undeleted = |attempt: &&Attempt| {
        let released = context.assessment(&attempt.machine.uid);
        released.is_some_and(|it| it.pool.as_deref() == Some(pool) && !it.machine.deleting)
    };
    let mut gate = ReleaseGate {
        context,
        stuck: stuck.map(|attempt| attempt.machine.name.clone()),
        undeleted: backoff.attempts.iter().filter(is_undeleted).count(),
        counts,
    };

    let mut queue: Vec<&Assessment> = (context.members(pool))
        .filter(|it| it.needs_hold() && it.is_due())
        .filter(|it| backoff.attempt_on(&it.machine.uid).is_none())
        .collect();
    queue.sort_by_key(|assessment| queue_key(assessment, backoff));

    let losing_ground = queue.iter().any(|assessment| {
        backoff.failed_at.is_some_and(|failed_at| failed_at < assessment.machine.created_at)
            && assessment.checks.iter().all(|check| check.limit.needs_healthy_ones())
    });
    let mut releases = ReleaseDecisions::new();
    for (place, assessment) in queue.into_iter().enumerate() {
        let backoff_state = BackoffState { losing_ground, ..BackoffState::of(backoff) };
        let tokens = ledger.tokens;
        let is_cleared = assessment.is_cleared() && !early_canaries.contains(pool);
        let result = (gate.admit(assessment, backoff, backoff_state, is_cleared))
            .and_then(|basis| take_tokens(context, assessment, basis, &mut ledger.tokens, site));
        if let Ok(basis) = result {
            let on_schedule =
                backoff_state.next_release(&context.cluster.policy, context.now, false);
            if basis == ReleaseReason::Canary && on_schedule.is_err() {
                early_canaries.insert(pool.to_owned());
            }
            let wall_time = Some(context.world.now).filter(|wall| *wall < context.now);
            backoff.open_attempt(assessment.reference(), basis, context.now, wall_time);
            gate.count_release(assessment);
            requeue.set(after(context.world.now, MARK_TIMEOUT));
        }
        let decision = ReleaseDecision { backoff_state, is_cleared, tokens, result, place };
        releases.insert(&assessment.machine.uid, decision);
    }
    releases
}

/// The lowest key is released first. Of equal keys, that of the oldest Machine is.
pub(crate) type QueueKey = Option<(bool, bool, Timestamp)>;

pub(crate) fn queue_key(assessment: &Assessment, backoff: &PoolBackoff) -> QueueKey {
    let Phase::Due { since } = assessment.phase else { return None };
    // A join earns a release for each cleared Machine, so those Machines get the releases.
    let has_earned = backoff.earned > 0 && assessment.is_cleared();
    Some((!is_requested(assessment, backoff), !has_earned, since))
}

pub(crate) fn is_stuck(context: &ClusterContext, attempt: &Attempt) -> bool {
    stuck_from(context, attempt).is_some_and(|from| from <= context.now)
}

/// The time from which a marked or deleting Machine counts as stuck.
fn stuck_from(context: &ClusterContext, attempt: &Attempt) -> Option<Timestamp> {
    let machine = context.assessment(&attempt.machine.uid)?.machine;
    match (machine.deleting, machine.marked) {
        _ if attempt.replacement.is_some() => None,
        (true, _) => Some(after(attempt.at, DELETION_TIMEOUT)),
        (false, true) => Some(after(attempt.at, MARK_TIMEOUT)),
        (false, false) => None,
    }
}

/// Whether an operator's `release` request applies. A request gets one try: if the release stalls,
/// the Machine waits its turn like any other.
fn is_requested(assessment: &Assessment, backoff: &PoolBackoff) -> bool {
    let request = assessment.machine.release_request.as_ref();
    request.is_some_and(|request| backoff.stalled_at.is_none_or(|stalled| stalled < request.at))
}

/// Takes a token from both budgets, or from neither.
fn take_tokens(
    context: &ClusterContext,
    assessment: &Assessment,
    basis: ReleaseReason,
    tokens: &mut Tokens,
    site: &mut SiteLedger,
) -> Result<ReleaseReason, Wait> {
    let budget = context.cluster.policy.budget;
    if basis.costs_a_token() {
        if let Some(until) = tokens.empty_until(budget, context.now) {
            return Err(Wait::ClusterBudget { until });
        }
        site.reserve(&assessment.machine.uid, context.world.now)
            .map_err(|until| Wait::SiteBudget { until })?;
        tokens.take(budget, context.now);
    }
    Ok(basis)
}

/// One MachineHealthCheck's Machines. `actual` includes held Machines, and `visible` does not.
#[derive(Debug, Clone, Copy, Default)]
struct Counts {
    actual: MachineCounts,
    visible: MachineCounts,
}

fn count_targets<'a>(
    context: &'a ClusterContext,
    ledger: &ClusterLedger,
) -> HashMap<&'a str, Counts> {
    let mut counts: HashMap<&str, Counts> = HashMap::new();
    let attempts = ledger.streaks.values().flat_map(|backoff| &backoff.attempts);
    let released: HashSet<&String> = attempts.map(|attempt| &attempt.machine.uid).collect();
    for assessment in &context.assessments {
        let machine = assessment.machine;
        if machine.paused || machine.skip == Some(SetBy::Other) {
            continue;
        }
        let healthy = machine.has_node && !machine.fails_health_check && !machine.deleting;
        let held = assessment.needs_hold() && !released.contains(&machine.uid);
        for check in &assessment.checks {
            let count = counts.entry(&check.name).or_default();
            count.actual = count.actual.with(healthy);
            if !held {
                count.visible = count.visible.with(healthy);
            }
        }
    }
    counts
}

/// Checks everything that can block a due Machine's release, except the budgets.
struct ReleaseGate<'a> {
    context: &'a ClusterContext<'a>,
    stuck: Option<String>,
    undeleted: usize,
    counts: HashMap<&'a str, Counts>,
}

impl ReleaseGate<'_> {
    fn admit(
        &self,
        assessment: &Assessment,
        backoff: &PoolBackoff,
        backoff_state: BackoffState,
        is_cleared: bool,
    ) -> Result<ReleaseReason, Wait> {
        let context = self.context;
        if let Some(wait) = context.blocker(assessment) {
            return Err(wait);
        }
        let basis = if is_requested(assessment, backoff) {
            ReleaseReason::Requested
        } else {
            let expired =
                assessment.awaits_reports_until().is_some_and(|at| at <= context.world.now);
            if let Some(machine) = self.stuck.clone() {
                return Err(Wait::DeletionStuck { machine });
            }
            let basis =
                backoff_state.next_release(&context.cluster.policy, context.now, is_cleared)?;
            // An unreachable bus counts as lagging: the connection may have dropped during a
            // backlog.
            if context.world.bus != BusHealth::Current && !expired {
                return Err(Wait::BusLagging);
            }
            basis
        };
        if self.undeleted >= MAX_UNDELETED {
            return Err(Wait::ReplacementBooting);
        }
        // The release works if any one of the Machine's MachineHealthChecks would mark it.
        let mut answers = assessment.checks.iter().map(|check| self.accepts(check, backoff_state));
        let first = answers.next().unwrap_or(Ok(()));
        first.or_else(|wait| answers.find(Result::is_ok).unwrap_or(Err(wait))).map(|()| basis)
    }

    fn accepts(&self, check: &HealthCheck, backoff_state: BackoffState) -> Result<(), Wait> {
        let Counts { actual, visible } = self.counts.get(&*check.name).copied().unwrap_or_default();
        if check.paused {
            return Err(Wait::HealthCheckPaused { name: check.name.clone() });
        }
        // Holds hide an outage from MachineHealthCheck's own limit. So while the true count is over
        // that limit, replace one Machine at a time.
        if backoff_state.replacing && !check.limit.allows(actual) {
            return Err(Wait::ReplacementBooting);
        }
        if !check.limit.allows(visible.with(false)) {
            let (name, setting) = (check.name.clone(), check.limit_setting.clone());
            return Err(Wait::HealthCheckLimit { name, setting });
        }
        Ok(())
    }

    fn count_release(&mut self, assessment: &Assessment) {
        self.undeleted += 1;
        for check in &assessment.checks {
            if let Some(count) = self.counts.get_mut(&*check.name) {
                count.visible = count.visible.with(false);
            }
        }
    }
}
