//! Writes one Machine's plan. Each step carries the revision that the one before it produced, so
//! any change by someone else stops the rest.

use bootbeacon_planner::MachinePlan;
use bootbeacon_planner::world::{Annotation, Author, Machine};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::events::Recorder;
use tracing::{info, warn};

use crate::k8s::cache::{ClusterKey, Kind};
use crate::k8s::watch::Watches;
use crate::k8s::write::{self, Guard, MachineRevision};
use crate::k8s::{InfraRef, RequestError, names};

pub struct MachineWriter<'a> {
    pub watches: &'a Watches,
}

pub struct Outcome {
    pub written: Vec<(Kind, DynamicObject)>,
    pub error: Option<RequestError>,
}

/// An infrastructure machine that the watch has seen.
struct Infra<'a> {
    reference: &'a InfraRef,
    resource: &'a ApiResource,
    uid: &'a str,
}

impl MachineWriter<'_> {
    pub async fn write(&self, key: &ClusterKey, plan: &MachinePlan) -> Outcome {
        let mut written = Vec::new();
        let error = self.steps(key, plan, &mut written).await.err();
        Outcome { written, error }
    }

    async fn steps(
        &self,
        key: &ClusterKey,
        plan: &MachinePlan,
        written: &mut Vec<(Kind, DynamicObject)>,
    ) -> Result<(), RequestError> {
        let Watches { management, cache, .. } = self.watches;
        let Some(machine) = cache.machine(key, &plan.name) else { return Ok(()) };
        let infra = machine.infrastructure.as_ref().and_then(|reference| {
            let uid = &cache.infrastructure(&key.namespace, reference)?.uid;
            Some(Infra { reference, resource: self.watches.resource(&reference.into())?, uid })
        });
        let (namespace, name) = (key.namespace.as_str(), plan.name.as_str());
        let mut revision = plan.resource_version.clone();

        // The hold goes first: it is the write that races with MachineHealthCheck.
        let wanted = plan.annotation.map(|wanted| annotation_changes(&machine.facts, wanted));
        let mut annotations = wanted.unwrap_or_default();
        if plan.clear_requests {
            annotations.extend([(names::KEEP, None), (names::RELEASE, None)]);
        }
        if !annotations.is_empty() {
            let api = management.api(&management.resource("Machine"), Some(namespace));
            let object =
                write::annotate(&api, name, Guard::Revision(&revision), &annotations).await?;
            revision = object.resource_version().unwrap_or_default();
            written.push((Kind::Machine, object));
        }
        if let Some(conditions) = &plan.conditions {
            let generation = machine.generation;
            let at = MachineRevision { namespace, name, resource_version: &revision, generation };
            written.push((Kind::Machine, management.apply_conditions(at, conditions).await?));
            self.announce(namespace, plan, infra.as_ref()).await;
        }
        if let (Some(fields), Some(Infra { reference, resource, uid })) =
            (&plan.failure_fields, infra)
        {
            let api = management.api(resource, Some(namespace));
            let object = write::set_failure_fields(&api, (&reference.name, uid), fields).await?;
            written.push((reference.into(), object));
        }
        Ok(())
    }

    /// Events are a courtesy: the condition and the journal are the record, so none is retried.
    async fn announce(&self, namespace: &str, plan: &MachinePlan, infra: Option<&Infra<'_>>) {
        let reference = |resource: &ApiResource, name: &str, uid: &str| ObjectReference {
            api_version: Some(resource.api_version.clone()),
            kind: Some(resource.kind.clone()),
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        };
        let machine =
            reference(&self.watches.management.resource("Machine"), &plan.name, &plan.uid);
        let infra = infra.map(|infra| reference(infra.resource, &infra.reference.name, infra.uid));
        // One that lasted would keep every Event, search them all each time, and repeat an earlier
        // message for the same reason.
        let recorder = Recorder::new(self.watches.management.client.clone(), names::MANAGER.into());
        for notice in &plan.notices {
            let event_id = plan.event_id.map(tracing::field::display);
            info!(
                namespace,
                machine = plan.name,
                reason = notice.reason,
                event_id,
                "condition changed"
            );
            for regarding in
                [&machine].into_iter().chain(infra.iter().filter(|_| notice.is_failure))
            {
                if let Err(error) = write::publish(&recorder, regarding, notice).await {
                    warn!(namespace, machine = plan.name, "cannot write an Event: {error}");
                }
            }
        }
    }
}

/// Only annotations that are ours are ever removed.
pub fn annotation_changes(
    machine: &Machine,
    wanted: Annotation,
) -> Vec<(&'static str, Option<&'static str>)> {
    let keys = [
        (names::SKIP_REMEDIATION, machine.skip, Annotation::Hold),
        (names::REMEDIATE_MACHINE, machine.remediate, Annotation::Release),
    ];
    let change = |(key, author, meaning)| match (author, wanted == meaning) {
        (None, true) => Some((key, Some(names::MANAGER))),
        (Some(Author::Us), false) => Some((key, None)),
        _ => None,
    };
    keys.into_iter().filter_map(change).collect()
}
