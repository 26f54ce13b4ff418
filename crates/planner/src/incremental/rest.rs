//! Plans a few Machines of a cluster that is at rest, which means that its ledger needs no change.
//!
//! Machines affect each other only through the ledger and the choice of which to release. So while a
//! Machine's change leaves those as they are, its own writes are all that the change can need.
//! Such a plan never releases a Machine.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::queues::Queues;
use crate::assessment::{Assessment, Phase};
use crate::context::ClusterContext;
use crate::details::{ClusterDetails, Details};
use crate::health_check::HealthCheck;
use crate::ledger::{Attempt, ClusterLedger};
use crate::matching::hash;
use crate::pass::{self, ClusterDraft, ClusterPlan, Plan};
use crate::policy::{Mode, Policy};
use crate::release::{ReleaseDecision, ReleaseDecisions};
use crate::time::after;
use crate::world::{BusHealth, ClusterState, PauseRequests, SetBy, World};

/// Should a change ever go unnoticed, the next plan after this long finds it.
const MAX_AGE: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone)]
pub struct Rest {
    frame: Frame,
    planned_at: Timestamp,
    requeue_at: Option<Timestamp>,
    /// By a hash of the UID. Empty unless a pool is failing.
    standings: HashMap<u64, Standing>,
    queues: Queues,
    unwritten: BTreeSet<String>,
}

#[derive(Debug, Clone)]
struct Standing {
    influence: u64,
    age_rank: usize,
    /// Without its place, which `queues` has. Machines that wait for one reason then share it.
    release: Option<Arc<ReleaseDecision>>,
}

/// All of the planner's input that is not about one Machine.
#[derive(Debug, Clone, PartialEq)]
struct Frame {
    bus: BusHealth,
    site: (PauseRequests, bool),
    /// A hash. Only a failing pool reads the site's ledger.
    site_ledger: Option<u64>,
    state: ClusterState,
    policy: Policy,
    health_checks: Vec<HealthCheck>,
    /// A hash.
    ledger: u64,
    details: ClusterDetails,
}

impl Frame {
    fn of(ClusterContext { world, cluster, details, .. }: &ClusterContext) -> Self {
        Self {
            bus: world.bus,
            site: (world.site.requests.clone(), world.site.uninstalled),
            site_ledger: (!cluster.ledger.streaks.is_empty())
                .then(|| hash(format!("{:?}", world.site.ledger))),
            state: cluster.state.clone(),
            policy: cluster.policy.clone(),
            health_checks: cluster.health_checks.clone(),
            ledger: hash(format!("{:?}", cluster.ledger)),
            details: ClusterDetails {
                condition_rules: details.condition_rules.clone(),
                pools: details.pools.clone(),
                ledger_is_unwritable: details.ledger_is_unwritable,
                policy: details.policy,
                early_canaries: details.early_canaries.clone(),
                machine_conditions: HashMap::new(),
                injections: HashMap::new(),
                machine_pools: HashMap::new(),
            },
        }
    }
}

impl Rest {
    /// [`pass::plan`], and also the `Rest` if `world` has one cluster and that cluster is at rest.
    pub fn plan_whole(world: &World, details: &Details) -> (Plan, Option<Self>) {
        let Some(context) = only_cluster(world, details) else {
            return (pass::plan(world, details), None);
        };
        let mut site = world.site.ledger.clone();
        let drafts = pass::decide(std::slice::from_ref(&context), &mut site);
        let cluster = context.cluster;
        let is_failing = !cluster.ledger.streaks.is_empty();
        let ranked = context.assessments.iter().enumerate().filter(|_| is_failing);
        let release_of = |it: &Assessment| drafts[0].releases.get(it.machine.uid.as_str());
        let waiting = ranked.clone().filter(|(_, it)| release_of(it).is_some());
        let queues = Queues::new(waiting, &cluster.ledger);
        let mut previous = None::<Arc<ReleaseDecision>>;
        let standings = HashMap::from_iter(ranked.map(|(age_rank, it)| {
            let release = release_of(it).map(|release| {
                let release = ReleaseDecision { place: 0, ..release.clone() };
                previous.take_if(|it| **it != release);
                previous.get_or_insert_with(|| release.into()).clone()
            });
            (
                hash(&it.machine.uid),
                Standing { influence: influence(&context, it), age_rank, release },
            )
        }));
        let plan = Plan {
            site_ledger: (site != world.site.ledger).then_some(site),
            clusters: drafts.into_iter().map(ClusterDraft::finish).collect(),
        };
        let is_at_rest = plan.site_ledger.is_none()
            && plan.clusters[0].ledger.is_none()
            && context.vanished().next().is_none()
            // Observe mode spends tokens that it does not store, so its waits move with the clock.
            && !(is_failing && cluster.policy.mode == Mode::Observe);
        let rest = is_at_rest.then(|| Self {
            frame: Frame::of(&context),
            planned_at: world.now,
            requeue_at: plan.clusters[0].requeue_at,
            standings,
            queues,
            unwritten: unwritten(&plan.clusters[0]),
        });
        (plan, rest)
    }

    /// The names of the Machines that needed a write in the last plan. The next plan must have them.
    pub fn unwritten_machines(&self) -> &BTreeSet<String> {
        &self.unwritten
    }

    /// The places in their pools' queues that have changed, by Machine name. Apply them in order.
    pub fn take_new_places(&mut self) -> Vec<(String, usize)> {
        std::mem::take(&mut self.queues.moves)
    }

    /// Whether time alone has changed nothing.
    pub fn lasts_at(&self, now: Timestamp) -> bool {
        (self.planned_at..after(self.planned_at, MAX_AGE)).contains(&now)
            && self.requeue_at.is_none_or(|at| now < at)
    }

    /// Plans a cluster of which `world` has every Machine that changed, and none may be gone. `None`
    /// if the whole cluster must be planned.
    pub fn plan_part(&mut self, world: &World, details: &Details) -> Option<ClusterPlan> {
        let context = only_cluster(world, details)?;
        if !self.lasts_at(world.now)
            || context.vanished().next().is_some()
            || Frame::of(&context) != self.frame
        {
            return None;
        }
        let ledger @ ClusterLedger { streaks, .. } = &context.cluster.ledger;
        let mut waiting = Vec::new();
        for it in &context.assessments {
            let uid = &it.machine.uid;
            let names_it = |attempt: &Attempt| {
                attempt.machine.uid == *uid
                    || attempt.replacement.as_ref().is_some_and(|new| new.uid == *uid)
            };
            let starts_backoff = it.is_governed() && it.is_due() && !is_in_backoff(&context, it);
            if starts_backoff
                || it.is_newly_leaving()
                || streaks.values().flat_map(|backoff| &backoff.attempts).any(names_it)
            {
                return None;
            }
            if !streaks.is_empty() {
                let known = self.standings.get(&hash(uid))?;
                if known.influence != influence(&context, it) {
                    return None;
                }
                if let Some(release) = known.release.as_deref() {
                    self.queues.update(known.age_rank, it, ledger)?;
                    waiting.push((it, known.age_rank, release));
                }
            }
        }
        let mut releases = ReleaseDecisions::new();
        for (it, age_rank, release) in waiting {
            let place = self.queues.place(age_rank, it)?;
            releases.insert(&it.machine.uid, ReleaseDecision { place, ..release.clone() });
        }
        let mut plan = ClusterDraft::decided(&context, releases).finish();
        // The plan of the whole cluster had the requests that are not about a Machine.
        plan.findings.retain(|finding| finding.machine.is_some());
        plan.requeue_at = plan.requeue_at.into_iter().chain(self.requeue_at).min();
        (self.requeue_at, self.unwritten) = (plan.requeue_at, unwritten(&plan));
        Some(plan)
    }
}

fn only_cluster<'a>(world: &'a World, details: &'a Details) -> Option<ClusterContext<'a>> {
    let [cluster] = &world.clusters[..] else { return None };
    Some(ClusterContext::new(world, cluster, details.get(&cluster.scope)?))
}

fn is_in_backoff(context: &ClusterContext, it: &Assessment) -> bool {
    it.pool.as_ref().is_some_and(|pool| context.cluster.ledger.streaks.contains_key(pool))
}

/// A hash of everything that `reconcile` and `release` read of a Machine that no attempt names,
/// except the time that orders its pool's queue.
fn influence(context: &ClusterContext, it: &Assessment) -> u64 {
    let machine = it.machine;
    let is_counted = !machine.paused && machine.skip != Some(SetBy::Other);
    let is_healthy = machine.has_node && !machine.fails_health_check && !machine.deleting;
    let for_health_checks = (is_counted, is_healthy, it.needs_hold(), &machine.health_checks);
    let for_its_pool = is_in_backoff(context, it).then(|| {
        let requests = [&machine.keep_request, &machine.release_request]
            .map(|it| it.as_ref().map(|it| (&it.by, it.at, it.until, &it.reason)));
        let phase = Some(it.phase).filter(|it| !matches!(it, Phase::Due { .. }));
        let state = (phase, it.is_governed(), machine.deleting, machine.marked);
        let guest = (it.is_cleared(), it.awaits_reports_until());
        (&it.pool, &machine.name, machine.created_at, state, guest, requests, it.is_up_to_date())
    });
    hash((for_health_checks, for_its_pool))
}

fn unwritten(plan: &ClusterPlan) -> BTreeSet<String> {
    let patched = plan.machines.iter().filter(|it| it.has_writes()).map(|it| &it.name);
    patched.chain(plan.machine_records.iter().map(|it| &it.machine)).cloned().collect()
}
