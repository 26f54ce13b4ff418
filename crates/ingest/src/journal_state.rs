//! Keeps the metrics of the journal's size, gaps and repairs up to date.

use std::time::Duration;

use bootbeacon_journal::{Filter, Gap, GapReason, Journal, JournalError, Quota};
use jiff::{SignedDuration, Timestamp};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Ingester;
use crate::metrics::{Labels, plain};

const POLL: Duration = Duration::from_secs(5);
const MAX_GAPS: u32 = 10_000;

pub struct JournalState {
    pub bytes: u64,
    pub used: Quota,
    /// Those of the last day. They come from the journal, and not from counters, because a gap is
    /// usually found at the start, before Prometheus has seen a counter at zero.
    pub gaps: Vec<Gap>,
    pub set_aside: Vec<String>,
}

impl JournalState {
    pub async fn read(journal: &Journal) -> Result<Self, JournalError> {
        let since = Timestamp::now() - SignedDuration::from_hours(24);
        let gaps =
            journal.gaps(&Filter { since: Some(since), ..Filter::default() }, 0, MAX_GAPS).await?;
        Ok(Self {
            bytes: journal.size().await?,
            used: journal.quota_used().await?,
            gaps: gaps.into_iter().map(|(_, gap)| gap).collect(),
            set_aside: journal.set_aside_since(since).await?,
        })
    }

    pub(crate) fn register(&self, registry: &mut Registry, quota: Quota) {
        let [gaps, missing] = [(); 2].map(|()| Family::<Labels<1>, Gauge>::default());
        for reason in GapReason::ALL {
            let found = self.gaps.iter().filter(|gap| gap.reason == reason);
            let labels = [("reason", reason.name())];
            gaps.get_or_create(&labels).set(found.clone().count() as i64);
            let messages: u64 = found.filter_map(|gap| gap.missing).sum();
            missing.get_or_create(&labels).set(messages.cast_signed());
        }
        registry.register("journal_recent_gaps", "Gaps found in the last day", gaps);
        let help = "Messages in the last day's gaps, where their number is known";
        registry.register("journal_recent_missing_messages", help, missing);

        let mut gauge = plain(registry);
        let help = "Damaged rows set aside in the last day";
        gauge("journal_recent_damaged_rows", help, self.set_aside.len() as f64);
        gauge("journal_bytes", "The journal's size", self.bytes as f64);
        gauge("journal_quota_bytes", "The value of --journal-quota", quota.total as f64);
        let help = "How much of --journal-quota all clusters' events use";
        gauge("journal_quota_used_ratio", help, self.used.total as f64 / quota.total as f64);
        let help = "How much of --journal-cluster-quota the fullest cluster's events use";
        let used = self.used.cluster as f64 / quota.cluster as f64;
        gauge("journal_cluster_quota_used_ratio", help, used);
    }
}

pub async fn run(ingester: Ingester) -> anyhow::Result<()> {
    loop {
        // The tasks that need the journal report its outages.
        if let Ok(state) = JournalState::read(&ingester.journal).await {
            ingester.metrics.set_journal(state, ingester.quota);
        }
        tokio::time::sleep(POLL).await;
    }
}
