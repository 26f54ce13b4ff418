//! Kubernetes Events. A failed Event is not retried: the conditions and the journal have the facts.

use bootbeacon_k8s::{Management, names, write};
use bootbeacon_planner::KubeEvent;
use bootbeacon_planner::writes::MachineWrites;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ApiResource;
use kube::runtime::events::Recorder;
use tracing::{info, warn};
use uuid::Uuid;

const CONCURRENT_EVENTS: usize = 32;

pub fn reference(
    resource: &ApiResource,
    namespace: &str,
    name: &str,
    uid: &str,
) -> ObjectReference {
    ObjectReference {
        api_version: Some(resource.api_version.clone()),
        kind: Some(resource.kind.clone()),
        namespace: Some(namespace.to_owned()),
        name: Some(name.to_owned()),
        uid: Some(uid.to_owned()),
        ..ObjectReference::default()
    }
}

pub async fn publish(management: &Management, regarding: &ObjectReference, notice: &KubeEvent) {
    // Use a new Recorder each time. A long-lived Recorder would keep every Event, search them all
    // on each call, and repeat an earlier message that had the same reason.
    let recorder = Recorder::new(management.client.clone(), names::MANAGER.into());
    if let Err(error) = write::publish(&recorder, regarding, notice).await {
        let ObjectReference { namespace, kind, name, .. } = regarding;
        warn!(namespace, kind, name, "cannot write an Event: {error}");
    }
}

pub async fn publish_all(management: &Management, events: Vec<(ObjectReference, KubeEvent)>) {
    let each = |(regarding, notice)| async move { publish(management, &regarding, &notice).await };
    stream::iter(events).for_each_concurrent(CONCURRENT_EVENTS, each).await;
}

/// The Events that follow a change to one Machine's conditions.
pub struct MachineEvents {
    pub events: Vec<KubeEvent>,
    name: String,
    uid: String,
    /// The guest's event that decided the verdict.
    event_id: Option<Uuid>,
    /// The infrastructure machine and the pool, on which a failure is repeated. Kept only for a failure.
    infrastructure: Option<Box<ObjectReference>>,
    pool: Option<Box<ObjectReference>>,
}

impl MachineEvents {
    pub fn new(
        MachineWrites { name, uid, events, event_id, .. }: MachineWrites,
        infrastructure: Option<ObjectReference>,
        pool: Option<ObjectReference>,
    ) -> Self {
        let has_failure = events.iter().any(|it| it.is_failure);
        let [infrastructure, pool] =
            [infrastructure, pool].map(|it| it.filter(|_| has_failure).map(Box::new));
        Self { events, name, uid, event_id, infrastructure, pool }
    }

    pub fn log(&self, namespace: &str, event: &KubeEvent) {
        let (event_id, reason) = (self.event_id.map(tracing::field::display), &event.reason);
        info!(namespace, machine = self.name, reason, event_id, "condition changed");
    }

    pub async fn publish(&self, management: &Management, namespace: &str, event: &KubeEvent) {
        let machine = reference(&management.resource("Machine"), namespace, &self.name, &self.uid);
        publish(management, &machine, event).await;
        if let Some(infrastructure) = self.infrastructure.as_ref().filter(|_| event.is_failure) {
            publish(management, infrastructure, event).await;
        }
    }

    /// The Event that repeats the Machine's failure on its pool.
    pub fn into_pool_event(self) -> Option<Box<(ObjectReference, KubeEvent)>> {
        let failure = self.events.into_iter().find(|event| event.is_failure)?;
        let message = format!("Machine {}: {}", self.name, failure.message);
        Some(Box::new((*self.pool?, KubeEvent { message, ..failure })))
    }
}
