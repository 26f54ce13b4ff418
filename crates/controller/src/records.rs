//! Writes a plan's decisions and Machine records to the journal.

use std::collections::HashMap;

use bootbeacon_journal::{JournalError, Record};
use bootbeacon_planner::deletions::DeletedBy;
use bootbeacon_planner::ledger::ClusterLedger;
use bootbeacon_schemas::record::{Content, MachineFacts};
use tracing::info;

use crate::sources::Sources;

/// Few enough that another cluster's report never waits long for the journal's one writer.
const RECORDS_AT_A_TIME: usize = 100;

/// Stopping between two batches is as safe as stopping between two of a plan's writes.
pub async fn write(
    sources: &Sources,
    records: Vec<Content>,
    ledger: &ClusterLedger,
) -> Result<(), JournalError> {
    let mut records = records.into_iter().peekable();
    while records.peek().is_some() {
        let batch = records.by_ref().take(RECORDS_AT_A_TIME).collect();
        Box::pin(append(sources, batch, ledger)).await?;
    }
    Ok(())
}

/// Each decision that is new to the journal is logged and counted.
async fn append(
    sources: &Sources,
    records: Vec<Content>,
    ledger: &ClusterLedger,
) -> Result<(), JournalError> {
    let to_record = |content| match content {
        Content::Decision(decision) => Record::Decision(decision),
        Content::Life(life) => Record::Life(life),
    };
    let records: Vec<Record> = records.into_iter().map(to_record).collect();
    let attempts = ledger.streaks.values().flat_map(|backoff| &backoff.attempts);
    let replaced: HashMap<_, _> =
        attempts.filter_map(|it| Some((&it.replacement.as_ref()?.uid, &it.machine.uid))).collect();
    let facts = sources.cache.read(|cache| {
        let of = |record: &Record| {
            let Record::Life(it) = record else { return None };
            let facts = cache.made_from(&(&it.scope).into(), &it.machine);
            // A new Machine may have taken the name of one that is deleted.
            let facts = facts.filter(|_| it.deleted_at.is_none())?;
            let replaces = replaced.get(&it.uid).map(|uid| uid.to_string());
            Some((it.uid.clone(), MachineFacts { replaces, ..facts }))
        };
        records.iter().filter_map(of).collect()
    });
    let added = sources.journal.append_with_facts(&records, &facts).await?;
    for (record, is_new) in records.iter().zip(added) {
        let (Record::Decision(decision), true) = (record, is_new) else { continue };
        info!(
            cluster = %decision.scope,
            machine = decision.machine,
            action = ?decision.action,
            reason = decision.reason,
            "{}",
            decision.message
        );
        if let Some(by) = DeletedBy::of(decision) {
            sources.update_status(|it| *it.deleted_before_join.entry(by).or_default() += 1);
        }
    }
    Ok(())
}
