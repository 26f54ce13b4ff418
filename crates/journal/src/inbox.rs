//! The inbox makes a backlog durable quickly, and leaves the indexing until later.
//!
//! An entry goes into several indexes at random places, so a commit of one batch rewrites nearly a
//! page of each index for each message. A row of the inbox holds a whole batch and has no index. Many
//! batches then move into `entries` in one transaction, and share the pages that they rewrite.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use futures::future::join;
use serde_json::value::RawValue;
use sqlx::Row;

use crate::bus_state::{self, ProgressChange};
use crate::damage::{Damaged, Fault};
use crate::history::record;
use crate::{Journal, JournalError, Position, Record};

/// Other writers wait while batches move, so a transaction takes no further batch after this long.
const TRANSACTION_TIME: Duration = Duration::from_secs(2);
/// How long a reader leaves the inbox to a running consumer, which logs and counts what it moves.
const CONSUMER_WAIT: Duration = Duration::from_secs(8);
/// With more batches than this, SQLite gets a large page cache while they move.
const LONG_INBOX: Position = 16;
const POLL: Duration = Duration::from_millis(50);

/// A message's kind, its detail, and the length of its body.
type Header<'a> = (&'a str, &'a RawValue, usize);

impl Journal {
    /// Commits messages from the bus to the inbox, together with the site's progress.
    #[doc(hidden)]
    pub async fn enqueue(
        &self,
        messages: &[Record],
        progress: ProgressChange<'_>,
    ) -> Result<(), JournalError> {
        let (headers, bodies) = encode(messages)?;
        let mut tx = self.begin_write().await?;
        let insert =
            sqlx::query("INSERT INTO inbox (messages, headers, bodies) VALUES ($1, $2, $3)");
        insert.bind(messages.len() as i64).bind(headers).bind(bodies).execute(&mut *tx).await?;
        bus_state::change(&mut tx, progress).await?;
        Ok(tx.commit().await?)
    }

    /// Moves the oldest batches into `entries`, and returns the summary of each message that is not
    /// a duplicate. `None` if the inbox is empty.
    #[doc(hidden)]
    pub async fn index_inbox<T>(
        &self,
        summarise: impl Fn(&Record) -> Option<T>,
    ) -> Result<Option<Vec<T>>, JournalError> {
        let Some(oldest) = self.inbox_end("MIN").await? else { return Ok(None) };
        let is_long = self.inbox_end("MAX").await? >= Some(oldest + LONG_INBOX);
        let large_cache = self.engine.large_cache().filter(|_| is_long);
        if let Some([enlarge, _]) = large_cache {
            sqlx::raw_sql(enlarge).execute(&self.writer).await?;
        }
        let index = || async {
            let mut tx = self.begin_write().await?;
            let (mut summaries, began, mut through) = (Vec::new(), Instant::now(), 0);
            let mut next = self.batch_after(0).await?;
            while let Some(Batch { position, records }) = next {
                let (records, no_facts) = (records?, HashMap::new());
                through = position;
                let following = async {
                    if began.elapsed() < TRANSACTION_TIME {
                        self.batch_after(position).await
                    } else {
                        Ok(None)
                    }
                };
                let (added, following) =
                    join(self.add(&mut tx, &records, &no_facts), following).await;
                let new = records.iter().zip(added?).filter(|(_, is_new)| *is_new);
                summaries.extend(new.filter_map(|(record, _)| summarise(record)));
                next = following?;
            }
            let delete = sqlx::query("DELETE FROM inbox WHERE position <= $1");
            delete.bind(through).execute(&mut *tx).await?;
            tx.commit().await?;
            Ok(Some(summaries))
        };
        let indexed = self.repairing(index).await;
        if let Some([_, shrink]) = large_cache {
            // A failure must not hide a commit, and only costs memory.
            let _ = sqlx::raw_sql(shrink).execute(&self.writer).await;
        }
        indexed
    }

    /// Returns once `entries` has every message that was acknowledged before the call. If no
    /// consumer moves them there, as after a crash, this call does.
    #[doc(hidden)]
    pub async fn until_indexed(&self) -> Result<(), JournalError> {
        let Some(newest) = self.inbox_end("MAX").await? else { return Ok(()) };
        let began = Instant::now();
        while self.inbox_end("MIN").await?.is_some_and(|oldest| oldest <= newest) {
            if began.elapsed() < CONSUMER_WAIT {
                tokio::time::sleep(POLL).await;
            } else if let Err(error) = self.index_inbox(|_| None::<()>).await {
                let place = "its inbox, which has messages that no consumer has indexed".to_owned();
                return Err(JournalError::Open { place, cause: error.to_string() });
            }
        }
        Ok(())
    }

    async fn inbox_end(&self, end: &'static str) -> Result<Option<Position>, JournalError> {
        let sql = sqlx::AssertSqlSafe(format!("SELECT COALESCE({end}(position), 0) FROM inbox"));
        let position: Position = sqlx::query_scalar(sql).fetch_one(&self.readers).await?;
        Ok((position > 0).then_some(position))
    }

    async fn batch_after(&self, after: Position) -> Result<Option<Batch>, JournalError> {
        let sql = "SELECT position, headers, bodies FROM inbox WHERE position > $1 \
                   ORDER BY position LIMIT 1";
        let Some(row) = sqlx::query(sql).bind(after).fetch_optional(&self.readers).await? else {
            return Ok(None);
        };
        let position = row.try_get("position")?;
        let contents =
            || Ok::<_, JournalError>((row.try_get::<&[u8], _>(1)?, row.try_get::<&[u8], _>(2)?));
        let records = contents().and_then(|(headers, bodies)| decode(headers, bodies));
        let records = records.map_err(|error| Damaged::Batch(position).because(error));
        Ok(Some(Batch { position, records }))
    }
}

struct Batch {
    position: Position,
    records: Result<Vec<Record>, Fault>,
}

fn encode(messages: &[Record]) -> Result<(Vec<u8>, Vec<u8>), JournalError> {
    let (mut headers, mut bodies) = (Vec::new(), Vec::new());
    for message in messages {
        let (detail, body) = match message {
            Record::Event(it) => (serde_json::value::to_raw_value(&it.delivery)?, &it.body[..]),
            Record::Stated(it) => (serde_json::value::to_raw_value(&it.delivery)?, &it.body[..]),
            Record::Rejected(it) => (serde_json::value::to_raw_value(it)?, &it.body[..]),
            Record::Decision(_) | Record::Life(_) => unreachable!("a message is already signed"),
        };
        headers.push((message.kind(), detail, body.len()));
        bodies.push(body);
    }
    Ok((serde_json::to_vec(&headers)?, bodies.concat()))
}

fn decode(headers: &[u8], mut bodies: &[u8]) -> Result<Vec<Record>, JournalError> {
    let message = |(kind, detail, length): Header| {
        let body = bodies.split_off(..length);
        let body = body.ok_or_else(|| JournalError::Damaged("it is cut short".to_owned()))?;
        Ok(record(kind, detail.get().as_bytes(), body.to_vec())?)
    };
    serde_json::from_slice::<Vec<Header>>(headers)?.into_iter().map(message).collect()
}
