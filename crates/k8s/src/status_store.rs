//! The status store: the results of the latest plans, for the metrics and the web page to show.

use std::collections::BTreeMap;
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

/// How many of a plan's latest states are searched for one that a Machine can share.
const RECENT_STATES: usize = 4;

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
    /// Sorted by name.
    machines: Vec<MachineStatus>,
}

struct MachineStatus {
    name: Box<str>,
    state: Arc<RemediationState>,
    /// Its place in its pool's queue, if it waits.
    place: Option<u32>,
}

impl ClusterStatus {
    fn find(&self, name: &str) -> Result<usize, usize> {
        self.machines.binary_search_by(|it| (*it.name).cmp(name))
    }

    fn set(&mut self, plans: &[MachinePlan]) {
        // Machines of one age mostly have one of a few states, and share those.
        let mut states = Vec::<Arc<RemediationState>>::new();
        let mut added = Vec::with_capacity(plans.len());
        for MachinePlan { name, state, place, .. } in plans {
            let known = states.iter().rev().take(RECENT_STATES).find(|it| ***it == *state).cloned();
            let state = known.unwrap_or_else(|| states.push_mut(state.clone().into()).clone());
            let place = place.map(|it| it as u32);
            let status = MachineStatus { name: name.as_str().into(), state, place };
            match self.find(name) {
                Ok(i) => self.machines[i] = status,
                Err(_) => added.push(status),
            }
        }
        if !added.is_empty() {
            self.machines.reserve_exact(added.len());
            self.machines.extend(added);
            self.machines.sort_unstable_by(|a, b| a.name.cmp(&b.name));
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
            machines: Vec::new(),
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
            if let Ok(i) = status.find(name) {
                status.machines[i].place = status.machines[i].place.and(Some(*new as u32));
            }
        }
        status.set(&plan.machines);
    }

    pub fn state(&self, scope: &Scope, machine: &str) -> Option<&RemediationState> {
        let status = self.clusters.get(&scope.into()).filter(|status| status.scope == *scope)?;
        Some(&status.machines[status.find(machine).ok()?].state)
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
            let unjoined =
                status.machines.iter().filter(|it| *it.state != RemediationState::Joined);
            unjoined
                .map(|it| (&status.scope, &*it.name, &*it.state, it.place.map(|it| it as usize)))
        })
    }

    pub fn clusters_out_of_tokens(&self, now: Timestamp) -> usize {
        self.clusters.values().filter(|status| status.bucket.left(now) == 0).count()
    }
}
