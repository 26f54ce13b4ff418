//! The inbox, the quotas and the repair of rows, on both databases.

use bootbeacon_journal::{GapReason, JournalError, Quota, ReadProgress};
use bootbeacon_sandbox::wait;
use sqlx::{AnyConnection, AssertSqlSafe, Connection};

use super::*;

on_both_databases!(
    batches_in_the_inbox_become_entries_once_and_in_order,
    what_cannot_be_rebuilt_leaves_a_gap,
    a_quota_removes_the_oldest_events_with_their_guests,
    a_quota_spares_a_new_guest_that_is_not_matched_yet,
);

async fn tamper(store: &Store, sql: &str) {
    let url = match store {
        Store::Sqlite(dir) => format!("sqlite://{}", dir.join("journal.db").display()),
        Store::Postgres(url) => url.clone(),
    };
    let mut database = AnyConnection::connect(&url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut database).await.unwrap();
}

async fn enqueue(journal: &Journal, records: &[Record]) {
    let count = |progress: &mut ReadProgress| progress.checkpoint.delivery += records.len() as u64;
    journal.enqueue(records, ("site", &count)).await.unwrap();
}

async fn records(journal: &Journal) -> Vec<Record> {
    let entries = journal.history(&Filter::default(), 0, 100).await.unwrap();
    entries.into_iter().map(|entry| entry.record).collect()
}

async fn batches_in_the_inbox_become_entries_once_and_in_order(store: Store) {
    let journal = store.open().await;
    let all = [event("a", 1, EventType::Started), rejection("7"), event("a", 2, EventType::Failed)];
    journal.append(&all[..1]).await.unwrap();
    enqueue(&journal, &all[..2]).await;
    enqueue(&journal, &all[1..]).await;
    assert_eq!(journal.read_progress("site").await.unwrap().checkpoint.delivery, 4);
    assert_eq!(records(&journal).await, all[..1]);
    journal.close().await;

    // As after a crash: no consumer is there to index the inbox, so the next reader does.
    let journal = store.open().await;
    assert_eq!(records(&journal).await, all);
    assert_eq!(journal.current_guests(&scope("a")).await.unwrap()[0].verdict(), Verdict::Failed);
    assert_eq!(journal.index_inbox(|_| Some(())).await.unwrap(), None);
}

async fn what_cannot_be_rebuilt_leaves_a_gap(store: Store) {
    let (reader, consumer) = (store.open().await, store.open().await.with_repairs());
    let all = [1, 2, 3, 4].map(|sequence| event("a", sequence, EventType::Started));
    consumer.append(&all[..2]).await.unwrap();
    enqueue(&consumer, &all[2..3]).await;
    let damage = "UPDATE entries SET detail = '' WHERE position = 1; UPDATE guests SET state = ''; \
                  UPDATE inbox SET bodies = ''";
    tamper(&store, damage).await;
    let error = reader.history(&Filter::default(), 0, 100).await.unwrap_err();
    assert!(matches!(&error, JournalError::Damaged(row) if row.starts_with("entry 1:")), "{error}");

    enqueue(&consumer, &all[3..]).await;
    assert_eq!(consumer.index_inbox(|_| Some(())).await.unwrap(), Some(vec![()]));
    assert_eq!(records(&consumer).await, [all[1].clone(), all[3].clone()]);
    assert_eq!(reader.current_guests(&scope("a")).await.unwrap()[0].report.data.sequence, 4);
    let gaps = reader.gaps(&Filter::default(), 0, 10).await.unwrap();
    let gaps: Vec<_> = gaps.iter().map(|(_, gap)| (gap.reason, gap.missing)).collect();
    assert_eq!(gaps, [(GapReason::DamagedEntry, Some(1)); 2]);
    assert_eq!(reader.set_aside_since(Timestamp::UNIX_EPOCH).await.unwrap().len(), 3);
}

async fn a_quota_removes_the_oldest_events_with_their_guests(store: Store) {
    let journal = store.open().await;
    let all = [("a", 1), ("b", 1), ("b", 2), ("b", 3), ("b", 4)];
    let all = all.map(|(cluster, sequence)| event(cluster, sequence, EventType::Started));
    journal.append(&all).await.unwrap();
    let one = journal.quota_used().await.unwrap().total / 5;
    assert!(journal.size().await.unwrap() > one);

    journal.enforce(Quota { cluster: 3 * one, ..Quota::UNLIMITED }).await.unwrap();
    assert_eq!(records(&journal).await, [&all[..1], &all[3..]].concat());
    assert_eq!(journal.guests(&Filter::default()).await.unwrap().len(), 2);
    journal.enforce(Quota { total: one, ..Quota::UNLIMITED }).await.unwrap();
    assert_eq!(journal.guests(&Filter::default()).await.unwrap(), []);
    assert_eq!(journal.quota_used().await.unwrap().total, 0);
}

async fn a_quota_spares_a_new_guest_that_is_not_matched_yet(store: Store) {
    let journal = store.open().await;
    let mut records: Vec<_> = (1..=200).map(|n| event("a", n, EventType::Started)).collect();
    records.push(Record::Life(machine_of_the_guest()));
    let Record::Event(mut new) = event("a", 999, EventType::Failed) else { unreachable!() };
    new.event.data.guest_id = Uuid::max();
    new.body = serde_json::to_vec(&new.event).unwrap();
    records.push(Record::Event(new));
    journal.append(&records).await.unwrap();

    let used = journal.quota_used().await.unwrap().total;
    journal.enforce(Quota { cluster: used - 1, ..Quota::UNLIMITED }).await.unwrap();
    assert!(journal.quota_used().await.unwrap().total < used);
    assert_eq!(journal.current_guests(&scope("a")).await.unwrap().len(), 2);
}

#[tokio::test]
async fn postgres_finds_the_keys_of_a_batch_without_reading_a_whole_table() {
    let url = servers::postgres_database().await.unwrap();
    let journal = Journal::connect(&url).await.unwrap();
    let of_new_guest = |_| {
        let Record::Event(mut it) = event("a", 1, EventType::Started) else { unreachable!() };
        (it.event.id, it.event.data.guest_id) = (Uuid::new_v4(), Uuid::new_v4());
        Record::Event(it)
    };
    for _ in 0..2 {
        journal.append(&Vec::from_iter((0..256).map(of_new_guest))).await.unwrap();
    }
    // A connection reports its counts when it ends.
    journal.close().await;
    let mut database = AnyConnection::connect(&url).await.unwrap();
    let sql = "SELECT seq_tup_read FROM pg_stat_user_tables \
               WHERE relname IN ('entries', 'guests') AND n_tup_ins = 512";
    let scanned = wait::until("PostgreSQL's counts", async || {
        let counts: Vec<i64> = sqlx::query_scalar(sql).fetch_all(&mut database).await?;
        Ok((counts.len() == 2).then_some(counts))
    });
    assert_eq!(scanned.await.unwrap(), [0, 0]);
}
