//! The status store: the results of the latest plans, for the metrics and the web page to show.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bootbeacon_planner::budget::{Budget, Tokens};
use bootbeacon_planner::deletions::DeletedBy;
use bootbeacon_planner::pass::{ClusterPlan, MachinePlan};
use bootbeacon_planner::state::{RemediationState, Wait};
use bootbeacon_planner::world::Cluster;
use bootbeacon_schemas::Scope;
use jiff::Timestamp;
use tokio::sync::watch;

use crate::cache::ClusterKey;
use crate::protection::ProblemKind;

/// `None` unless this replica's controller is running.
pub type SharedStatusStore = watch::Sender<Option<StatusStore>>;

pub struct StatusStore {
    /// When the API server last answered while the watches were working.
    pub current_at: Timestamp,
    pub site: TokenBucket,
    /// How many Machines someone else deleted before they joined, since this replica became leader.
    pub deleted_before_join: BTreeMap<DeletedBy, u64>,
    /// How many enrolled clusters have each problem.
    pub problems: BTreeMap<ProblemKind, usize>,
    clusters: BTreeMap<ClusterKey, ClusterStatus>,
}

#[derive(Clone, Copy)]
pub struct TokenBucket {
    pub budget: Budget,
    pub tokens: Tokens,
}

struct ClusterStatus {
    scope: Scope,
    bucket: TokenBucket,
    /// Most Machines have joined, and need only their names.
    joined: BTreeSet<Box<str>>,
    /// Each other Machine's state, and its place in its pool's queue if it waits.
    unjoined: BTreeMap<Box<str>, (Arc<RemediationState>, Option<usize>)>,
}

impl ClusterStatus {
    fn set(&mut self, machines: &[MachinePlan]) {
        // Machines of one age mostly have equal states, and then share one copy.
        let mut previous = None::<Arc<RemediationState>>;
        for MachinePlan { name, state, place, .. } in machines {
            if *state == RemediationState::Joined {
                self.unjoined.remove(name.as_str());
                self.joined.insert(name.as_str().into());
            } else {
                self.joined.remove(name.as_str());
                previous.take_if(|it| **it != *state);
                let state = previous.get_or_insert_with(|| state.clone().into());
                self.unjoined.insert(name.as_str().into(), (state.clone(), *place));
            }
        }
    }
}

impl TokenBucket {
    pub fn left(self, now: Timestamp) -> u32 {
        self.tokens.left(self.budget, now)
    }
}

impl StatusStore {
    pub fn new(budget: Budget, tokens: Tokens) -> Self {
        Self {
            current_at: Timestamp::now(),
            site: TokenBucket { budget, tokens },
            deleted_before_join: BTreeMap::new(),
            problems: BTreeMap::new(),
            clusters: BTreeMap::new(),
        }
    }

    pub fn update(&mut self, cluster: &Cluster, plan: &ClusterPlan) {
        let key = ClusterKey::from(&cluster.scope);
        if plan.machines.is_empty() {
            self.clusters.remove(&key);
            return;
        }
        let tokens = plan.ledger.as_ref().unwrap_or(&cluster.ledger).tokens;
        let mut status = ClusterStatus {
            scope: cluster.scope.clone(),
            bucket: TokenBucket { budget: cluster.policy.budget, tokens },
            joined: BTreeSet::new(),
            unjoined: BTreeMap::new(),
        };
        status.set(&plan.machines);
        self.clusters.insert(key, status);
    }

    /// Like `update`, for a plan of only some of the cluster's Machines. `places` has the new places
    /// of others in their pools' queues.
    #[doc(hidden)]
    pub fn update_some(
        &mut self,
        cluster: &Cluster,
        plan: &ClusterPlan,
        places: &[(String, usize)],
    ) {
        let Some(status) = self.clusters.get_mut(&(&cluster.scope).into()) else {
            return self.update(cluster, plan);
        };
        for (name, new) in places {
            if let Some(it) = status.unjoined.get_mut(name.as_str()) {
                it.1 = it.1.and(Some(*new));
            }
        }
        status.set(&plan.machines);
    }

    pub fn state(&self, scope: &Scope, machine: &str) -> Option<&RemediationState> {
        let status = self.clusters.get(&scope.into()).filter(|status| status.scope == *scope)?;
        let joined = status.joined.contains(machine).then_some(&RemediationState::Joined);
        joined.or_else(|| Some(&*status.unjoined.get(machine)?.0))
    }

    /// Each held Machine's cluster, name and reason for waiting. Observe mode holds no Machine.
    pub fn holds(&self) -> impl Iterator<Item = (&Scope, &str, &Wait)> {
        self.unjoined().filter_map(|(scope, name, state, _)| match state {
            RemediationState::Held(wait) => Some((scope, name, wait)),
            _ => None,
        })
    }

    /// Each Machine that has yet to join: its cluster, name, state and place in its pool's queue.
    pub fn unjoined(
        &self,
    ) -> impl Iterator<Item = (&Scope, &str, &RemediationState, Option<usize>)> {
        self.clusters.values().flat_map(|status| {
            status.unjoined.iter().map(|(name, it)| (&status.scope, &**name, &*it.0, it.1))
        })
    }

    pub fn clusters_out_of_tokens(&self, now: Timestamp) -> usize {
        self.clusters.values().filter(|status| status.bucket.left(now) == 0).count()
    }
}
