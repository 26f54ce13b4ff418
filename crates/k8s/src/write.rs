//! The requests that change Kubernetes objects. Each returns the updated object.

use bootbeacon_planner::KubeEvent;
use bootbeacon_planner::conditions::Condition;
use bootbeacon_schemas::text::cut;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::{ApiResource, DynamicObject, ObjectMeta, Patch, PatchParams, PostParams, TypeMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::events::{Event, EventType, Recorder};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::lean::LeanObject;
use super::{Management, RequestError, names, request};

const MAX_NOTE_BYTES: usize = 1024;

pub type Written = Result<DynamicObject, RequestError>;

fn as_us() -> PatchParams {
    PatchParams { field_manager: Some(names::MANAGER.to_owned()), ..PatchParams::default() }
}

/// A patch's precondition: the UID or resourceVersion that the named object must have.
#[derive(Clone, Copy)]
pub enum Guard<'a> {
    Any,
    Uid(&'a str),
    Revision(&'a str),
}

/// Sets annotations, and removes those given as `None`, in one patch.
pub async fn annotate(
    api: &Api<DynamicObject>,
    name: &str,
    guard: Guard<'_>,
    annotations: &[(&str, Option<&str>)],
) -> Written {
    let annotations: Map<String, Value> =
        annotations.iter().map(|(key, value)| ((*key).to_owned(), json!(value))).collect();
    let mut metadata = json!({ "annotations": annotations });
    match guard {
        Guard::Any => {}
        Guard::Uid(uid) => metadata["uid"] = json!(uid),
        Guard::Revision(revision) => metadata["resourceVersion"] = json!(revision),
    }
    request(api.patch(name, &as_us(), &Patch::Merge(json!({ "metadata": metadata })))).await
}

/// One revision of a Machine. `/status` ignores a UID, so only the resourceVersion stops a write
/// from reaching a newer Machine of the same name.
pub struct MachineRevision<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    pub resource_version: &'a str,
    pub generation: Option<i64>,
}

impl Management {
    /// Replaces all the conditions that we own in the Machine's status with `conditions`.
    pub async fn apply_conditions(
        &self,
        at: MachineRevision<'_>,
        conditions: &[Condition],
    ) -> Written {
        self.apply_conditions_as(at, conditions).await
    }

    /// `apply_conditions`, whose answer has only what the cache reads.
    #[doc(hidden)]
    pub async fn apply_conditions_for_cache(
        &self,
        at: MachineRevision<'_>,
        conditions: &[Condition],
    ) -> Written {
        self.apply_conditions_as::<LeanObject>(at, conditions).await.map(Into::into)
    }

    async fn apply_conditions_as<K>(
        &self,
        at: MachineRevision<'_>,
        conditions: &[Condition],
    ) -> Result<K, RequestError>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope> + DeserializeOwned,
    {
        let observed = conditions.iter().map(|condition| {
            let mut condition = json!(condition);
            condition["observedGeneration"] = json!(at.generation.unwrap_or(1));
            condition
        });
        let resource = self.resource("Machine");
        let patch = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": { "name": at.name, "resourceVersion": at.resource_version },
            "status": self.version.status_with(observed.collect()),
        });
        let params = PatchParams::apply(names::MANAGER).force();
        let api = self.api_of(&resource, Some(at.namespace));
        request(api.patch_status(at.name, &params, &Patch::Apply(patch))).await
    }

    /// Compare-and-swap: replaces the object at the resourceVersion in `metadata`, or creates the
    /// object if `metadata` has no resourceVersion.
    pub async fn swap_spec(
        &self,
        resource: &ApiResource,
        metadata: ObjectMeta,
        spec: &impl Serialize,
    ) -> Written {
        self.try_swap_spec(resource, metadata, spec, false).await.map_err(|failure| failure.error)
    }

    #[doc(hidden)]
    pub async fn try_swap_spec(
        &self,
        resource: &ApiResource,
        metadata: ObjectMeta,
        spec: &impl Serialize,
        dry_run: bool,
    ) -> Result<DynamicObject, WriteFailure> {
        let api = self.api(resource, metadata.namespace.as_deref());
        let (api_version, kind) = (resource.api_version.clone(), resource.kind.clone());
        let types = Some(TypeMeta { api_version, kind });
        let object = DynamicObject { types, metadata, data: json!({ "spec": spec }) };
        let params = PostParams { field_manager: Some(names::MANAGER.to_owned()), dry_run };
        let mut is_refusal = false;
        let swap = async {
            let answer = match (&object.metadata.resource_version, &object.metadata.name) {
                (Some(_), Some(name)) => api.replace(name, &params, &object).await,
                _ => api.create(&params, &object).await,
            };
            is_refusal =
                matches!(&answer, Err(kube::Error::Api(it)) if refuses(it.code, &it.message));
            answer
        };
        request(swap).await.map_err(|error| WriteFailure { error, is_refusal })
    }
}

#[derive(Debug)]
#[doc(hidden)]
pub struct WriteFailure {
    pub error: RequestError,
    /// The API server is working, and would refuse the same write again.
    pub is_refusal: bool,
}

/// True for a refusal by RBAC, a quota, validation or an admission webhook. False for a conflict,
/// throttling or an outage.
fn refuses(code: u16, message: &str) -> bool {
    matches!(code, 400 | 403 | 413 | 422) || message.contains("webhook")
}

pub async fn merge_status(api: &Api<DynamicObject>, name: &str, status: &Value) -> Written {
    request(api.patch_status(name, &as_us(), &Patch::Merge(json!({ "status": status })))).await
}

/// These fields cannot be undone, so the UID is checked: a re-created object must not get them.
pub async fn set_failure_fields(
    api: &Api<DynamicObject>,
    (name, uid): (&str, &str),
    (reason, message): &(String, String),
) -> Written {
    let current = request(api.get(name)).await?.metadata;
    if current.uid.as_deref() != Some(uid) {
        return Err(RequestError::Conflict(format!("{name} was re-created")));
    }
    let patch = json!({
        "metadata": { "resourceVersion": current.resource_version },
        "status": { "failureReason": reason, "failureMessage": message },
    });
    request(api.patch_status(name, &as_us(), &Patch::Merge(patch))).await
}

pub async fn publish(
    recorder: &Recorder,
    regarding: &ObjectReference,
    notice: &KubeEvent,
) -> Result<(), RequestError> {
    let event = Event {
        type_: if notice.warning { EventType::Warning } else { EventType::Normal },
        reason: notice.reason.clone(),
        note: Some(cut(&notice.message, MAX_NOTE_BYTES).into_owned()),
        action: "Bootstrap".to_owned(),
        secondary: None,
    };
    request(recorder.publish(&event, regarding)).await
}

#[cfg(test)]
mod tests {
    use super::refuses;

    #[test]
    fn an_outage_is_no_refusal() {
        assert!(
            refuses(403, "exceeded quota") && refuses(500, "failed calling webhook \"policy\"")
        );
        for (code, message) in
            [(409, "modified"), (429, "try later"), (500, "etcdserver: request timed out")]
        {
            assert!(!refuses(code, message), "{code}");
        }
    }
}
