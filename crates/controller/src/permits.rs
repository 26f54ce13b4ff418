//! Limits how many clusters are in memory at once, so that a restart or an outage of the whole site
//! does not load the whole fleet.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout_at};

/// How many clusters may be read and planned at once.
const CONCURRENT_PLANS: usize = 3;
/// How many Machines the plans that wait for a ledger or the journal may have in all.
const WAITING_MACHINES: usize = 300;
/// Past that number, a cluster keeps its permit while it waits. It does so for only this long, so
/// that a ledger whose writes hang does not stop other clusters.
const LONGEST_WAIT: Duration = Duration::from_millis(500);

pub struct Permits {
    planning: Semaphore,
    waiting: Semaphore,
}

pub struct Permit<'a> {
    permits: &'a Permits,
    planning: Option<SemaphorePermit<'a>>,
    waiting: Option<SemaphorePermit<'a>>,
    give_up_at: Option<Instant>,
}

impl Permits {
    pub fn new() -> Self {
        let [planning, waiting] = [CONCURRENT_PLANS, WAITING_MACHINES].map(Semaphore::new);
        Self { planning, waiting }
    }

    pub async fn acquire(&self) -> Permit<'_> {
        Permit { planning: self.planning.acquire().await.ok(), ..self.none() }
    }

    /// For a plan that is too small to count.
    pub fn none(&self) -> Permit<'_> {
        Permit { permits: self, planning: None, waiting: None, give_up_at: None }
    }
}

impl Permit<'_> {
    pub fn release(&mut self) {
        self.planning = None;
    }

    /// Waits for a write to a ledger or the journal, with a plan of this many Machines.
    pub async fn during<T>(&mut self, machines: usize, request: impl Future<Output = T>) -> T {
        let mut request = pin!(request);
        if self.planning.is_some() {
            let machines = u32::try_from(machines).unwrap_or(u32::MAX);
            self.waiting = self.permits.waiting.try_acquire_many(machines).ok();
            let give_up_at = *self.give_up_at.get_or_insert(Instant::now() + LONGEST_WAIT);
            if self.waiting.is_none()
                && let Ok(answer) = timeout_at(give_up_at, &mut request).await
            {
                return answer;
            }
            self.planning = None;
        }
        request.await
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    /// How long a cluster waits for a permit while others, of this size, have all the permits and wait
    /// for writes that never end.
    async fn wait_behind_hung_writes(machines: usize) -> Duration {
        let (permits, start) = (Permits::new(), Instant::now());
        let mut others = Vec::new();
        for _ in 0..CONCURRENT_PLANS {
            others.push(permits.acquire().await);
        }
        let writes = others.iter_mut().map(|it| it.during(machines, pending::<()>()));
        tokio::select! {
            _ = futures::future::join_all(writes) => unreachable!(),
            _ = permits.acquire() => start.elapsed(),
            () = tokio::time::sleep(10 * LONGEST_WAIT) => Duration::MAX,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_that_hangs_delays_other_clusters_only_briefly() {
        assert_eq!(wait_behind_hung_writes(WAITING_MACHINES).await, Duration::ZERO);
        assert_eq!(wait_behind_hung_writes(WAITING_MACHINES + 1).await, LONGEST_WAIT);
    }
}
