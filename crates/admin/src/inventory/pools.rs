//! Each pool's counts and queue, kept current as rows change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::index::{Index, Key};
use super::rounds::Rounds;
use super::row::{Place, Row, RowId, Second};
use super::views::{Counts, NextAction, PoolView, Step};

#[derive(Default)]
pub struct Pools {
    by_place: HashMap<u32, Pool>,
    /// Each pool's place, by [`Pool::rank`].
    ranked: BTreeMap<u64, Arc<Place>>,
    /// When a Machine last came up in each cluster, and in each pool.
    came_up: HashMap<u32, Second>,
}

#[derive(Default)]
struct Pool {
    machines: Counts,
    held: u64,
    last_failure: Option<Second>,
    /// The Machines that wait for release, by their place in the planner's queue.
    queue: BTreeSet<(usize, RowId)>,
    rounds: Rounds,
}

impl Pool {
    /// Highest for the pools that need attention, and then for the latest failure.
    fn rank(&self, place: u32) -> u64 {
        let Counts { failed, silent, .. } = self.machines;
        let signs = [self.machines.total(), silent, failed];
        let urgency = signs.iter().rposition(|count| *count > 0).map_or(0, |it| it as u64 + 1);
        urgency << Key::BITS | Key::new(self.last_failure.unwrap_or(Second::MIN), place).0
    }
}

impl Pools {
    pub fn replace(&mut self, id: RowId, old: Option<&Row>, new: Option<&Row>) {
        for (row, sign) in [(old, -1), (new, 1)] {
            let Some(row) = row else { continue };
            for place in [row.place.id, row.place.cluster] {
                let latest = self.came_up.get(&place).copied().max(row.came_up());
                self.came_up.extend(latest.map(|at| (place, at)));
            }
            if row.place.pool.is_none() {
                continue;
            }
            let pool = self.by_place.entry(row.place.id).or_default();
            self.ranked.remove(&pool.rank(row.place.id));
            pool.last_failure = pool.last_failure.max(row.failed);
            if row.deleted.is_none() {
                let count = pool.machines.slot(row.state);
                *count = count.saturating_add_signed(sign);
                pool.held = pool.held.saturating_add_signed(sign * i64::from(row.is_held()));
            }
            match row.outlook.as_ref().and_then(|it| it.place) {
                Some(place) if sign > 0 => pool.queue.insert((place, id)),
                Some(place) => pool.queue.remove(&(place, id)),
                None => false,
            };
            self.ranked.insert(pool.rank(row.place.id), row.place.clone());
        }
    }

    pub fn set_rounds(&mut self, place: u32, rounds: Rounds) {
        self.by_place.entry(place).or_default().rounds = rounds;
    }

    /// For the pools that it has itself.
    pub fn copy_rounds(&mut self, from: &Self) {
        for (place, pool) in &mut self.by_place {
            pool.rounds = from.by_place.get(place).map(|it| it.rounds.clone()).unwrap_or_default();
        }
    }

    /// Whether a Machine has joined the pool since `time`. A rollout empties a pool, and then a join
    /// elsewhere in its cluster counts.
    pub fn has_healed(&self, place: &Place, time: Second) -> bool {
        self.by_place.get(&place.id).is_some_and(|pool| {
            let witness = if pool.machines.total() == 0 { place.cluster } else { place.id };
            self.came_up.get(&witness).is_some_and(|at| *at >= time)
        })
    }

    /// The pools that have a Machine, or had a failure since `start`, by falling rank below `after`.
    pub fn ranked(&self, after: Option<u64>, start: Second) -> impl Iterator<Item = (u64, &Place)> {
        let least = Key::new(start, 0).0;
        let below = self.ranked.range(least..after.unwrap_or(u64::MAX).max(least));
        below.rev().map(|(rank, place)| (*rank, &**place))
    }

    pub fn view(&self, place: &Place, index: &Index, start: Timestamp) -> Option<PoolView> {
        let pool = self.by_place.get(&place.id)?;
        let is_replacing = pool.machines.silent + pool.machines.booting + pool.machines.succeeded
            > 0
            && pool.rounds.iter().next_back().is_some_and(|round| round.ended_at.is_none());
        let rounds = pool.rounds.iter().filter(|it| it.ended_at.is_none_or(|end| end >= start));
        Some(PoolView {
            scope: place.scope.clone(),
            pool: place.pool.clone()?,
            machines: pool.machines,
            held: pool.held,
            round: pool.rounds.number.filter(|_| pool.machines.failed > 0 || is_replacing),
            rounds: rounds.cloned().collect(),
            next: self.first(place).and_then(|id| self.next_action(index.row(id)?, index)),
        })
    }

    /// The Machine that the pool releases next.
    pub fn first(&self, place: &Place) -> Option<RowId> {
        Some(self.by_place.get(&place.id)?.queue.first()?.1)
    }

    pub fn next_action(&self, row: &Row, index: &Index) -> Option<NextAction> {
        let (scope, machine) = (row.place.scope.clone(), row.name.to_string());
        Some(NextAction { scope, machine, step: self.step(row, index)? })
    }

    /// The planner gives every waiting Machine its pool's time, at which only the first is released.
    pub fn step(&self, row: &Row, index: &Index) -> Option<Step> {
        let outlook = row.outlook.as_ref()?;
        let first = outlook.place.and_then(|_| index.row(self.first(&row.place)?));
        let behind = first.filter(|first| first.name != row.name).map(|it| it.name.to_string());
        let (message, at) = match &behind {
            Some(first) => (format!("It waits its turn. {first} is first in its pool."), None),
            None => (outlook.why.message.clone(), outlook.until),
        };
        Some(Step { reason: outlook.why.reason.clone(), message, at, behind })
    }
}
