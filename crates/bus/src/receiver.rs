//! The consumer's side of the bus.

use std::path::Path;

use bootbeacon_schemas::Site;
use jiff::Timestamp;

#[cfg(feature = "servicebus")]
use crate::servicebus;
use crate::transport::Transport;
use crate::{BusConfig, BusError, jetstream};

/// A message as the broker holds it. Nothing in it has been verified.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Received {
    /// Whose message it claims to be. A foreign message may have anything here, or nothing.
    pub subject: String,
    pub signature: Option<String>,
    pub body: Vec<u8>,
    /// When the broker stored it, by the broker's clock.
    pub received_at: Timestamp,
    /// The same for each delivery of one stored message, and different for any other.
    pub origin: String,
}

/// Messages that come again unless the batch is acknowledged.
pub struct Batch {
    pub messages: Vec<Received>,
    /// Whether the receiver is still behind the broker.
    pub more_waiting: bool,
    pub(crate) receipts: Receipts,
}

impl Batch {
    /// Whether the next batch may be asked for before this one is acknowledged. Not on Service Bus,
    /// where it would only hold more locks, nor after a batch that was fetched around a malformed
    /// message, which comes again until it is acknowledged.
    pub fn allows_reading_ahead(&self) -> bool {
        self.more_waiting && self.last_delivery() > 0
    }

    /// The [`Point::delivery`] of its last message. Zero if it has none, and on Service Bus.
    pub fn last_delivery(&self) -> u64 {
        match &self.receipts {
            Receipts::JetStream(receipts) => receipts.last_delivery,
            #[cfg(feature = "servicebus")]
            Receipts::ServiceBus(_) => 0,
        }
    }
}

/// How far a subscription has come, over all the receivers that share it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Progress {
    /// Changes when the stream or its durable consumer is made anew, and the counts start again.
    pub epoch: String,
    pub delivered: Point,
    /// Everything up to here is acknowledged.
    pub acknowledged: Point,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Deserialize)]
pub struct Point {
    /// Counts the subscription's deliveries, repeated ones too.
    #[serde(rename = "consumer_seq")]
    pub delivery: u64,
    /// The place in the stream.
    #[serde(rename = "stream_seq")]
    pub sequence: u64,
}

pub(crate) enum Receipts {
    JetStream(Box<jetstream::Receipts>),
    #[cfg(feature = "servicebus")]
    ServiceBus(servicebus::Locks),
}

/// Who reads which site. On Service Bus the URL alone says that.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Subscription {
    /// The reading installation's own site.
    pub reader: Site,
    /// The site whose messages are read. Each of its readers gets them all.
    pub site: Site,
    /// The same for the replicas of one installation, and different for any other.
    pub installation: String,
}

/// Receives one site's messages. Receivers of the same subscription share them out.
pub struct Receiver(Inner);

enum Inner {
    JetStream(Box<jetstream::Receiver>),
    #[cfg(feature = "servicebus")]
    ServiceBus(Box<servicebus::Receiver>),
}

impl Receiver {
    /// Refuses a stream that can drop messages, and a reader's name that another installation has.
    pub async fn connect(
        config: &BusConfig,
        subscription: &Subscription,
    ) -> Result<Self, BusError> {
        Ok(Self(match Transport::new(config, Path::new("/"))? {
            Transport::JetStream(endpoint) => Inner::JetStream(
                jetstream::Receiver::connect(*endpoint, subscription).await?.into(),
            ),
            #[cfg(feature = "servicebus")]
            Transport::ServiceBus(client) => {
                Inner::ServiceBus(servicebus::Receiver::connect(client).await?.into())
            }
        }))
    }

    /// Returns as soon as there are messages. With none, the first call returns an empty batch at
    /// once, and later calls after a few seconds. After an error, the next call connects again.
    ///
    /// Cancelling it loses nothing.
    pub async fn next_batch(&mut self) -> Result<Batch, BusError> {
        match &mut self.0 {
            Inner::JetStream(receiver) => receiver.next_batch().await,
            #[cfg(feature = "servicebus")]
            Inner::ServiceBus(receiver) => receiver.next_batch().await,
        }
    }

    /// `None` on Service Bus. It fails if the subscription is gone, or no longer this installation's.
    pub async fn progress(&mut self) -> Result<Option<Progress>, BusError> {
        match &mut self.0 {
            Inner::JetStream(receiver) => receiver.progress().await.map(Some),
            #[cfg(feature = "servicebus")]
            Inner::ServiceBus(_) => Ok(None),
        }
    }

    /// Call it only once the messages are safe elsewhere. After an error they may come again.
    pub async fn acknowledge(&mut self, batch: Batch) -> Result<(), BusError> {
        match batch.receipts {
            Receipts::JetStream(receipts) => receipts.acknowledge().await,
            #[cfg(feature = "servicebus")]
            Receipts::ServiceBus(locks) => locks.complete().await,
        }
    }
}
