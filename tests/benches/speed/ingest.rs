//! A backlog into the journal, against the slower of its two bare halves.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use async_nats::jetstream::consumer::{AckPolicy, pull};
use async_nats::jetstream::stream::Stream;
use bootbeacon_bus::BATCH_MESSAGES;
use bootbeacon_journal::Journal;
use bootbeacon_schemas::Event;
use bootbeacon_schemas::signature::SignedEvent;
use bootbeacon_tests::Site;
use futures::StreamExt;
use jiff::Timestamp;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions, Connection, QueryBuilder, SqliteConnection};

use crate::events::{self, BACKLOG};
use crate::table::{self, Goal, median};

const ROUNDS: usize = 3;

pub async fn run() -> Result<()> {
    let [mut ours, mut pulls, mut inserts, mut indexed] = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        let (mut site, events) = events::site_with_backlog().await?;
        let stream = events::stream(&site).await?;
        let rate = |took: Duration| BACKLOG as f64 / took.as_secs_f64();
        pulls.push(rate(pull_and_acknowledge(&stream).await?));
        inserts.push(rate(insert(&site.path("bare.db"), &events).await?));
        indexed.push(rate(insert_indexed(&site.path("indexed.db"), &events).await?));
        ours.push(rate(serve(&mut site, &stream).await?));
    }
    let [ours, pulls, inserts, indexed] =
        [ours, pulls, inserts, indexed].map(|rates| median(&rates));
    table::ratio("ingest, events/s", ours, pulls.min(inserts), Goal::AtLeast(0.7));
    table::detail("bare pull and acknowledge", None, Some(pulls));
    table::detail("bare durable inserts", None, Some(inserts));
    table::detail("bare durable inserts, with the journal's indexes", None, Some(indexed));
    Ok(())
}

/// From the consumer's start.
async fn serve(site: &mut Site, stream: &Stream) -> Result<Duration> {
    let start = Instant::now();
    site.serve()?;
    until_acknowledged(stream, &format!("bootbeacon-{}", site.name)).await?;
    let took = start.elapsed();
    site.stop().await?;

    let options = SqliteConnectOptions::new().filename(site.data_dir().join("journal.db"));
    let count = sqlx::query_scalar("SELECT COUNT(*) FROM entries WHERE kind = 'event'");
    let journalled: u64 = count.fetch_one(&mut options.connect().await?).await?;
    ensure!(journalled == BACKLOG as u64, "the journal has {journalled} events");
    Ok(took)
}

async fn pull_and_acknowledge(stream: &Stream) -> Result<Duration> {
    let start = Instant::now();
    let config = pull::Config {
        durable_name: Some("bare".into()),
        ack_policy: AckPolicy::Explicit,
        max_ack_pending: 8 * BATCH_MESSAGES as i64,
        ..pull::Config::default()
    };
    let consumer = stream.create_consumer(config).await?;
    let mut messages = consumer.stream().max_messages_per_batch(BATCH_MESSAGES).messages().await?;
    for _ in 0..BACKLOG {
        let message = messages.next().await.context("the stream ended")??;
        message.ack().await.map_err(anyhow::Error::from_boxed)?;
    }
    until_acknowledged(stream, "bare").await?;
    Ok(start.elapsed())
}

async fn until_acknowledged(stream: &Stream, durable: &str) -> Result<()> {
    let wait = async {
        let info = async || stream.consumer_info(durable).await;
        while !info().await.is_ok_and(|info| info.ack_floor.stream_sequence == BACKLOG as u64) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_secs(300), wait).await;
    waited.with_context(|| format!("{durable} did not acknowledge everything"))
}

async fn insert(path: &Path, events: &[SignedEvent]) -> Result<Duration> {
    let mut database = BareJournal::create(path).await?;
    let start = Instant::now();
    for batch in events.chunks(BATCH_MESSAGES) {
        database.commit(batch).await?;
    }
    let took = start.elapsed();
    database.0.close().await?;
    Ok(took)
}

/// What SQLite alone needs for the journal's table of entries: no broker, no verifying, and no table
/// of guests. Ingest cannot be quicker.
async fn insert_indexed(path: &Path, events: &[SignedEvent]) -> Result<Duration> {
    Journal::open_or_create(path).await?.close().await;
    let options = (SqliteConnectOptions::new().filename(path))
        .synchronous(SqliteSynchronous::Full)
        // As the journal's writer has them.
        .pragma("cache_size", "-32768")
        .pragma("wal_autocheckpoint", "16384")
        .pragma("temp_store", "MEMORY");
    let mut database = options.connect().await?;
    let rows = events.iter().map(|it| Ok((serde_json::from_str::<Event>(&it.body)?.data, it)));
    let rows: Vec<_> = rows.collect::<Result<_>>()?;

    let start = Instant::now();
    for batch in rows.chunks(BATCH_MESSAGES) {
        let mut insert = QueryBuilder::new(
            "INSERT OR FAIL INTO entries (id, time_us, site, namespace, cluster, guest_id, name, \
             body, kind, reason, detail) ",
        );
        insert.push_values(batch, |mut row, (data, event)| {
            row.push_bind(event.id.to_string()).push_bind(Timestamp::now().as_microsecond());
            row.push_bind(&data.scope.site).push_bind(&data.scope.namespace);
            row.push_bind(&data.scope.cluster).push_bind(data.guest_id.to_string());
            row.push_bind(&data.identity.hostname).push_bind(event.body.as_bytes());
            row.push("'event', '', ''");
        });
        insert.build().execute(&mut database).await?;
    }
    let took = start.elapsed();
    database.close().await?;
    Ok(took)
}

/// The events' bytes under one unique key, as durable as the journal.
pub struct BareJournal(SqliteConnection);

impl BareJournal {
    pub async fn create(path: &Path) -> Result<Self> {
        let options = (SqliteConnectOptions::new().filename(path).create_if_missing(true))
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let mut database = options.connect().await?;
        let table = "CREATE TABLE events (id TEXT NOT NULL UNIQUE, body BLOB NOT NULL)";
        sqlx::raw_sql(table).execute(&mut database).await?;
        Ok(Self(database))
    }

    pub async fn commit(&mut self, events: &[SignedEvent]) -> Result<()> {
        let mut insert = QueryBuilder::new("INSERT INTO events ");
        insert.push_values(events, |mut row, event| {
            row.push_bind(event.id.to_string()).push_bind(event.body.as_bytes());
        });
        insert.build().execute(&mut self.0).await?;
        Ok(())
    }
}
