//! A pull: one request to a JetStream consumer for messages, and the replies.

use std::time::SystemTime;

use async_nats::jetstream::consumer::Info;
use async_nats::{Message, StatusCode, Subject, Subscriber, jetstream};
use bootbeacon_schemas::signature::SIGNATURE_HEADER;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use serde_json::json;

use super::connection::{Connection, REPLY_TIMEOUT};
use super::limits::{IDLE_WAIT, Limits};
use crate::{BusError, Delivered, Received};

/// Messages, and the subjects that acknowledge them.
#[derive(Default)]
pub(super) struct Taken {
    pub(super) messages: Vec<Received>,
    pub(super) receipts: Vec<Subject>,
    /// Empty for leftovers, which have no delivery numbers.
    pub(super) deliveries: Vec<Delivered>,
    pub(super) more_waiting: bool,
}

/// Identifies a stored message. The time is included because a re-created stream reuses sequence
/// numbers.
pub(super) fn origin(stream: &str, sequence: u64, stored: Timestamp) -> String {
    format!("{stream}/{sequence}@{stored}")
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Demand {
    /// The messages that are waiting now, up to one batch.
    Backlog,
    /// One message of any size, waiting up to `IDLE_WAIT` for it.
    NextMessage,
}

pub(super) struct Puller {
    pub(super) connection: Connection,
    context: jetstream::Context,
    subject: String,
    limits: Limits,
    /// The pull in progress. It is kept here so that a cancelled call's messages go to the next
    /// call.
    under_way: Option<Pull>,
}

impl Puller {
    pub(super) fn new(connection: Connection, consumer: &Info) -> Self {
        let Info { stream_name, name, config, .. } = consumer;
        Self {
            context: jetstream::new(connection.client.clone()),
            subject: format!("{}.CONSUMER.MSG.NEXT.{stream_name}.{name}", connection.api_subject),
            connection,
            limits: Limits::of(config),
            under_way: None,
        }
    }

    /// Finishes the pull in progress, or else starts a pull for `demand`. During a backlog, the
    /// next pull starts before this call returns, so that the server and the caller work at the
    /// same time.
    pub(super) async fn pull(&mut self, demand: Demand) -> Result<Pull, BusError> {
        let (connection, subject, limits) = (&self.connection, &self.subject, self.limits);
        let start = |demand| async move {
            connection
                .within(REPLY_TIMEOUT, Pull::start(connection, subject.clone(), demand, limits))
                .await?
        };
        let pull = match &mut self.under_way {
            Some(pull) => pull,
            none => none.insert(start(demand).await?),
        };
        let mut spare_context = None;
        while !pull.is_complete {
            let message = match pull.inbox.next().now_or_never() {
                Some(message) => message,
                None => connection.within(IDLE_WAIT + REPLY_TIMEOUT, pull.inbox.next()).await?,
            };
            let message = message.ok_or_else(|| connection.unreachable("the connection closed"))?;
            // The context goes from one message to the next, because a copy of it is costly.
            let context = spare_context.take().unwrap_or_else(|| self.context.clone());
            let message = jetstream::Message { message, context };
            pull.take(&message).map_err(|status| connection.unreachable(status))?;
            spare_context = Some(message.context);
        }
        let is_behind = pull.taken.more_waiting && pull.demand == Demand::Backlog;
        let next = if is_behind { Some(start(Demand::Backlog).await?) } else { None };
        let done = std::mem::replace(&mut self.under_way, next);
        done.ok_or_else(|| connection.unreachable("a pull went missing"))
    }
}

pub(super) struct Pull {
    pub(super) demand: Demand,
    batch: usize,
    inbox: Subscriber,
    pub(super) taken: Taken,
    pub(super) left_on_server: u64,
    is_complete: bool,
}

impl Pull {
    async fn start(
        via: &Connection,
        subject: String,
        demand: Demand,
        limits: Limits,
    ) -> Result<Self, BusError> {
        let batch = if demand == Demand::Backlog { limits.messages } else { 1 };
        let request = match demand {
            Demand::Backlog => {
                json!({ "batch": batch, "max_bytes": limits.bytes, "no_wait": true })
            }
            Demand::NextMessage => json!({ "batch": batch, "expires": limits.wait.as_nanos() }),
        };
        let reply = via.client.new_inbox();
        let inbox = via.client.subscribe(reply.clone()).await.map_err(|e| via.unreachable(e))?;
        let sent = via.client.publish_with_reply(subject, reply, request.to_string().into()).await;
        sent.map_err(|error| via.unreachable(error))?;
        Ok(Self {
            demand,
            batch,
            inbox,
            taken: Taken::default(),
            left_on_server: 0,
            is_complete: false,
        })
    }

    /// Handles one reply: a stored message, or a status that ends the pull. The reply subject tells
    /// them apart, because a publisher can forge a status line but not a reply subject.
    fn take(&mut self, message: &jetstream::Message) -> Result<(), String> {
        let (Some(receipt), Ok(info)) = (&message.reply, message.info()) else {
            self.is_complete = true;
            return end_of_pull(message);
        };
        let stored = Timestamp::try_from(SystemTime::from(info.published));
        let received_at = stored.map_err(|error| format!("a message's time is wrong: {error}"))?;
        let signature = message.headers.as_ref().and_then(|headers| headers.get(SIGNATURE_HEADER));
        self.taken.messages.push(Received {
            subject: message.subject.to_string(),
            signature: signature.map(ToString::to_string),
            body: message.payload.to_vec(),
            received_at,
            origin: origin(info.stream, info.stream_sequence, received_at),
        });
        self.taken.receipts.push(receipt.clone());
        self.taken.more_waiting = info.pending > 0;
        self.taken.deliveries.push(Delivered {
            number: info.consumer_sequence,
            sequence: info.stream_sequence,
            stored_at: received_at,
            earlier_deliveries: info.delivered.unsigned_abs().saturating_sub(1),
        });
        self.left_on_server = info.pending;
        self.is_complete = self.taken.messages.len() == self.batch;
        Ok(())
    }
}

fn end_of_pull(message: &Message) -> Result<(), String> {
    let description = message.description.as_deref().unwrap_or_default();
    let met_a_limit =
        ["MaxBytes", "Batch Completed", "MaxAckPending"].iter().any(|s| description.contains(s));
    match message.status {
        Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT) => Ok(()),
        _ if met_a_limit => Ok(()),
        Some(StatusCode::NO_RESPONDERS) => Err("the stream or its consumer is gone".into()),
        _ => Err(format!("the server ended a pull: {description}")),
    }
}
