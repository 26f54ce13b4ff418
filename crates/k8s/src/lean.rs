//! Parses a Machine without its managed fields. They are about half of its JSON, and bootbeacon
//! reads them only on other kinds of object.

use std::borrow::Cow;

use kube::Resource;
use kube::api::{ApiResource, DynamicObject, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

#[derive(Debug, Clone, Deserialize)]
pub(crate) struct LeanObject {
    metadata: Metadata,
    #[serde(default)]
    spec: Value,
    #[serde(default)]
    status: Value,
}

#[derive(Debug, Clone, Deserialize)]
struct Metadata {
    #[serde(default, rename = "managedFields")]
    _managed_fields: IgnoredAny,
    #[serde(flatten)]
    rest: ObjectMeta,
}

impl From<LeanObject> for DynamicObject {
    fn from(LeanObject { metadata, spec, status }: LeanObject) -> Self {
        let data = Value::from_iter([("spec", spec), ("status", status)]);
        Self { types: None, metadata: metadata.rest, data }
    }
}

impl Resource for LeanObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata.rest
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata.rest
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_managed_fields_are_left_out() {
        let mut object = json!({
            "metadata": {
                "name": "m", "generation": 2, "labels": {"k": "v"},
                "deletionTimestamp": "2030-01-01T00:00:00Z",
                "managedFields": [{"manager": "capi", "fieldsV1": {"f:spec": {}}}],
            },
            "spec": {"clusterName": "c"},
            "status": {"phase": "Running"},
        });
        let lean: LeanObject = serde_json::from_str(&object.to_string()).unwrap();
        object["metadata"].as_object_mut().unwrap().remove("managedFields");
        assert_eq!(json!(DynamicObject::from(lean)), object);
    }
}
