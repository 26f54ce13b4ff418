//! Limits the bytes that guests' messages take in the journal, for each cluster and in all.
//!
//! A new message is always stored. Older ones make room for it, and a gap says how many went.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bootbeacon_schemas::Scope;
use bootbeacon_schemas::event::MAX_EVENT_BYTES;
use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe, Row};

use crate::engine::Engine;
use crate::sql::{Values, chunks, in_scope, no_scope, same_scope, scope};
use crate::{Gap, GapReason, Journal, JournalError, LOGS_MARKER, Position, Record};

/// What an entry takes besides its body: its other columns, and its place in each index.
const OVERHEAD: i64 = 1024;
/// Far more than a real boot sends, with its logs.
const EVENTS_OF_A_GUEST: u32 = 200;
/// Few enough that ingest never waits long for its turn to write.
const ROWS_AT_A_TIME: usize = 500;

/// In bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quota {
    pub cluster: u64,
    pub total: u64,
}

impl Quota {
    pub const UNLIMITED: Self = Self { cluster: u64::MAX, total: u64::MAX };
    /// Anyone who can publish can have messages rejected, so those have a small quota of their own.
    const REJECTED: Self = Self { cluster: 16 << 20, total: 128 << 20 };
}

/// Changes to `quota_usage`, in bytes for each cluster and kind of entry.
#[derive(Default)]
pub(crate) struct Charges(BTreeMap<(Scope, String), i64>);

/// The bytes that an event or a rejection with this body counts against its quota.
pub(crate) fn charge(body: &[u8]) -> i64 {
    body.len() as i64 + OVERHEAD
}

impl Charges {
    pub(crate) fn of<'a>(new: impl Iterator<Item = &'a Record>) -> Self {
        let (mut charges, mut events) = (Self::default(), HashMap::<&Scope, i64>::new());
        for record in new {
            match record {
                Record::Event(it) => {
                    *events.entry(&it.event.data.scope).or_default() += charge(&it.body);
                }
                Record::Rejected(it) => {
                    charges.add(it.scope().unwrap_or_else(no_scope), "rejected", charge(&it.body));
                }
                _ => {}
            }
        }
        events.into_iter().for_each(|(scope, bytes)| charges.add(scope.clone(), "event", bytes));
        charges
    }

    fn add(&mut self, scope: Scope, kind: &str, bytes: i64) {
        *self.0.entry((scope, kind.to_owned())).or_default() += bytes;
    }

    pub(crate) async fn write(
        self,
        tx: &mut AnyConnection,
        engine: Engine,
    ) -> Result<(), JournalError> {
        let rows: Vec<_> = self.0.into_iter().filter(|(_, bytes)| *bytes != 0).collect();
        for chunk in chunks(&rows) {
            let mut upsert = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO quota_usage VALUES {} ON CONFLICT (site, namespace, cluster, kind) \
                 DO UPDATE SET bytes = quota_usage.bytes + excluded.bytes",
                engine.placeholders(chunk.len(), 5)
            )));
            for ((Scope { site, namespace, cluster }, kind), bytes) in chunk {
                upsert = upsert.bind(site).bind(namespace).bind(cluster).bind(kind).bind(bytes);
            }
            upsert.execute(&mut *tx).await?;
        }
        Ok(())
    }
}

/// Deletes entries, and gives their bytes back. `positions` is an SQL list or subquery.
pub(crate) async fn remove_entries(
    tx: &mut AnyConnection,
    engine: Engine,
    positions: &str,
) -> Result<u64, JournalError> {
    let sql = format!(
        "DELETE FROM entries WHERE position IN ({positions}) \
         RETURNING site, namespace, cluster, kind, charged"
    );
    let rows = Values::default().bind(sql).fetch_all(&mut *tx).await?;
    let mut refunds = Charges::default();
    for row in &rows {
        refunds.add(scope(row)?, row.try_get("kind")?, -row.try_get::<i64, _>("charged")?);
    }
    refunds.write(tx, engine).await?;
    Ok(rows.len() as u64)
}

/// Entries that are about to be removed.
#[derive(Default)]
struct Excess {
    positions: BTreeSet<Position>,
    bytes: u64,
    oldest: Option<Timestamp>,
}

impl Journal {
    /// The database's size in bytes, without the free space inside it.
    #[doc(hidden)]
    pub async fn size(&self) -> Result<u64, JournalError> {
        let size: i64 = sqlx::query_scalar(self.engine.size()).fetch_one(&self.readers).await?;
        Ok(size.unsigned_abs())
    }

    /// The bytes of events of the fullest cluster, and of all clusters.
    #[doc(hidden)]
    pub async fn quota_used(&self) -> Result<Quota, JournalError> {
        let used = self.usage("event").await?.into_iter().map(|(_, bytes)| bytes);
        Ok(Quota { cluster: used.clone().max().unwrap_or(0), total: used.sum() })
    }

    /// Brings whatever is over a quota down to four fifths of it. Safe to interrupt.
    #[doc(hidden)]
    pub async fn enforce(&self, events: Quota) -> Result<(), JournalError> {
        let used = self.usage("event").await?;
        let sizes: Vec<u64> = used.iter().map(|(_, bytes)| *bytes).collect();
        for ((scope, used), bytes) in used.iter().zip(excesses(&sizes, events)) {
            if bytes > 0 {
                let order = self.order_of_removal(scope, used - bytes).await?;
                self.shrink("event", Some(scope), (*used, bytes), &order).await?;
            }
        }

        let (mut total, any) = (0, ["1 = 1".to_owned()]);
        for (scope, bytes) in self.usage("rejected").await? {
            let excess = excess(bytes, Quota::REJECTED.cluster);
            self.shrink("rejected", Some(&scope), (bytes, excess), &any).await?;
            total += bytes - excess;
        }
        // A sender can invent any number of clusters, so these go by age alone.
        self.shrink("rejected", None, (total, excess(total, Quota::REJECTED.total)), &any).await
    }

    async fn usage(&self, kind: &str) -> Result<Vec<(Scope, u64)>, JournalError> {
        let sql = "SELECT site, namespace, cluster, bytes FROM quota_usage WHERE kind = $1";
        let rows = sqlx::query(sql).bind(kind).fetch_all(&self.readers).await?;
        let used = |row| Ok((scope(row)?, row.try_get::<i64, _>("bytes")?.max(0).unsigned_abs()));
        rows.iter().map(used).collect()
    }

    /// Removes `bytes` of one cluster's entries, or of any cluster's, which took `used` bytes when
    /// they were last counted.
    async fn shrink(
        &self,
        kind: &str,
        of: Option<&Scope>,
        (used, bytes): (u64, u64),
        order: &[String],
    ) -> Result<(), JournalError> {
        let excess = self.find_excess(kind, of, bytes, order).await?;
        let Some(last) = excess.positions.last() else { return Ok(()) };
        let (reason, what) = match kind {
            "event" => (GapReason::OverQuota, "events"),
            _ => (GapReason::RejectionsOverQuota, "rejected messages"),
        };
        let count = excess.positions.len() as u64;
        let message = format!(
            "{count} {what} ({} MiB) were removed to keep the journal within its quota.",
            excess.bytes.div_ceil(1 << 20)
        );
        let scope = of.cloned().unwrap_or_else(no_scope);
        let gap = Gap::new(scope, reason, &last.to_string(), message);
        let mut gap = Some(Gap { missing: Some(count), since: excess.oldest, ..gap });

        for chunk in Vec::from_iter(excess.positions).chunks(ROWS_AT_A_TIME) {
            let list = chunk.iter().map(Position::to_string).collect::<Vec<_>>().join(", ");
            let mut tx = self.begin_write().await?;
            // Another replica may have made the room since `used` was read, and new messages may have
            // taken some of it again. So the removal starts only if most of it is still needed.
            let enough = if gap.is_some() { bytes.div_ceil(2) } else { bytes };
            if usage_now(&mut tx, kind, of).await? <= used - enough {
                break;
            }
            if let Some(gap) = gap.take() {
                gap.insert(&mut tx).await?;
            }
            // A guest goes with its last entry, unless its Machine still exists.
            let guests = format!(
                "DELETE FROM guests WHERE (guest_id, site, namespace, cluster) IN (SELECT guest_id, \
                 site, namespace, cluster FROM entries WHERE position IN ({list})) \
                 AND (machine IS NULL OR machine_deleted = 1) AND NOT EXISTS (SELECT 1 FROM entries e \
                 WHERE e.guest_id = guests.guest_id AND {} AND e.position + 0 NOT IN ({list}))",
                same_scope("e", "guests")
            );
            Values::default().bind(guests).execute(&mut *tx).await?;
            remove_entries(&mut tx, self.engine, &list).await?;
            sqlx::query("DELETE FROM quota_usage WHERE bytes <= 0").execute(&mut *tx).await?;
            tx.commit().await?;
        }
        Ok(())
    }

    /// SQL conditions on a cluster's events, for the least valuable first. `kept` bytes will stay.
    async fn order_of_removal(&self, of: &Scope, kept: u64) -> Result<[String; 3], JournalError> {
        // A new guest looks like a flood until the controller has matched it, so the newest events
        // are spared. Even if each has the largest size, they take only half of what stays.
        let spared = kept / 2 / (MAX_EVENT_BYTES as u64 + OVERHEAD.unsigned_abs());
        let mut values = Values::default();
        let sql = format!(
            "SELECT position FROM entries WHERE kind = 'event' AND {} \
             ORDER BY position DESC LIMIT 1 OFFSET {spared}",
            in_scope(of, &mut values)
        );
        let newest = values.bind(sql).fetch_optional(&self.readers).await?;
        let newest: Position = newest.map_or(Ok(0), |row| row.try_get(0))?;
        let flood = format!(
            "NOT EXISTS (SELECT 1 FROM guests g WHERE g.guest_id = e.guest_id AND {} \
             AND g.machine IS NOT NULL) OR EXISTS (SELECT 1 FROM entries o WHERE o.guest_id = \
             e.guest_id AND o.cluster = e.cluster LIMIT 1 OFFSET {EVENTS_OF_A_GUEST})",
            same_scope("g", "e")
        );
        let order = [flood, format!("reason = '{LOGS_MARKER}'"), "1 = 1".to_owned()];
        Ok(order.map(|condition| format!("position <= {newest} AND ({condition})")))
    }

    /// Chooses at least `bytes` of entries: the oldest that meet the first condition, and so on.
    async fn find_excess(
        &self,
        kind: &str,
        of: Option<&Scope>,
        bytes: u64,
        order: &[String],
    ) -> Result<Excess, JournalError> {
        let mut excess = Excess::default();
        for condition in order {
            let mut after = 0;
            while excess.bytes < bytes {
                let mut values = Values::default();
                let cluster = of.map_or("1 = 1".to_owned(), |scope| in_scope(scope, &mut values));
                let sql = format!(
                    "SELECT position, charged, time_us FROM entries e WHERE position > {after} \
                     AND kind = '{kind}' AND {cluster} AND charged > 0 AND ({condition}) \
                     ORDER BY position LIMIT {ROWS_AT_A_TIME}"
                );
                let rows = values.bind(sql).fetch_all(&self.readers).await?;
                for row in &rows {
                    after = row.try_get(0)?;
                    if excess.bytes < bytes && excess.positions.insert(after) {
                        excess.bytes += row.try_get::<i64, _>(1)?.unsigned_abs();
                        let time = Timestamp::from_microsecond(row.try_get(2)?).ok();
                        excess.oldest = excess.oldest.into_iter().chain(time).min();
                    }
                }
                if rows.len() < ROWS_AT_A_TIME {
                    break;
                }
            }
        }
        Ok(excess)
    }
}

/// The bytes that count against the quota of one cluster, or with `None` of all clusters.
async fn usage_now(
    tx: &mut AnyConnection,
    kind: &str,
    of: Option<&Scope>,
) -> Result<u64, JournalError> {
    let mut values = Values::default();
    let cluster = of.map_or("1 = 1".to_owned(), |scope| in_scope(scope, &mut values));
    let sql = format!(
        "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM quota_usage \
         WHERE kind = '{kind}' AND {cluster}"
    );
    let bytes: i64 = values.bind(sql).fetch_one(tx).await?.try_get(0)?;
    Ok(bytes.max(0).unsigned_abs())
}

fn excess(used: u64, limit: u64) -> u64 {
    if used > limit { used - limit / 5 * 4 } else { 0 }
}

/// How many bytes each cluster must lose. Over the total, the largest clusters are cut to one size,
/// so that a small cluster does not pay for a large one.
fn excesses(used: &[u64], quota: Quota) -> Vec<u64> {
    let kept: Vec<u64> = used.iter().map(|it| it - excess(*it, quota.cluster)).collect();
    let total: u64 = kept.iter().sum();
    let (mut room, mut largest) = (total - excess(total, quota.total), u64::MAX);
    let mut ascending = kept.clone();
    ascending.sort_unstable();
    for (index, size) in ascending.into_iter().enumerate() {
        let share = room / (used.len() - index) as u64;
        if size > share {
            largest = share;
            break;
        }
        room -= size;
    }
    used.iter().zip(kept).map(|(used, kept)| used - kept.min(largest)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Cause, Delivery, Filter, Rejection};

    #[tokio::test]
    async fn a_replica_removes_nothing_once_another_has_made_the_room() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open_or_create(&dir.path().join("journal.db")).await.unwrap();
        let rejection = |n: u8| {
            let (subject, origin) = ("s".into(), n.to_string());
            let delivery =
                Delivery { subject, signature: None, received_at: Timestamp::now(), origin };
            let (cause, message, body) = (Cause::NotJson, String::new(), Vec::new());
            Record::Rejected(Rejection { cause, message, delivery, size: 0, body })
        };
        journal.append(&Vec::from_iter((0..10).map(rejection))).await.unwrap();

        // Both replicas read the usage before either removed anything.
        let (one, all) = (OVERHEAD.unsigned_abs(), Filter::default());
        for flood in 10..12 {
            journal.shrink("rejected", None, (10 * one, 4 * one), &["1 = 1".into()]).await.unwrap();
            journal.append(&[rejection(flood)]).await.unwrap();
        }
        assert_eq!(journal.count_rejections(&all).await.unwrap(), 8);
        assert_eq!(journal.gaps(&all, 0, 10).await.unwrap().len(), 1);
    }

    #[test]
    fn only_the_largest_clusters_lose_anything() {
        let quota = Quota { cluster: 100, total: 200 };
        assert_eq!(excesses(&[100, 10, 90], quota), [0, 0, 0]);
        assert_eq!(excesses(&[500, 10, 90], quota), [420, 0, 0]);
        assert_eq!(excesses(&[100, 20, 90], quota), [30, 0, 20]);
    }
}
