//! Puts objects into the cache, and takes them out.

use bootbeacon_planner::ledger::SiteLedger;
use bootbeacon_planner::world;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::compact::CompactMachine;
use super::details::is_owner_kind;
use super::namespace::vm_kind;
use super::revisions::{Keys, Revision};
use super::{Cache, ClusterKey, Kind, ObjectKey, POLICIES, Stored, key_of, put};
use crate::consumer_status::ConsumerStatus;
use crate::policy::PolicyObject;
use crate::{capi, names};

impl Cache {
    /// Stores an object from a watch event or from the response to our own write. The watch repeats
    /// our writes a little later, so an older revision is ignored, or we would plan the same write
    /// again.
    pub fn update(&mut self, kind: &Kind, object: &DynamicObject) {
        let cached = self.revisions.get(kind, &key_of(object)).flatten();
        if cached.zip(revision_of(object)).is_none_or(|(cached, incoming)| incoming > cached) {
            self.overwrite(kind, object);
        }
    }

    /// Stores a listed object even if its revision is older, as it can be after a restore of etcd.
    pub fn overwrite(&mut self, kind: &Kind, object: &DynamicObject) {
        let (namespace, name) = key_of(object);
        self.store(kind, (namespace.clone(), name.clone()), Some(object));
        let shared = self.namespaces.get(&namespace).map(|space| space.shared_name(&name));
        let name = shared.unwrap_or_else(|| name.into());
        self.revisions.set(kind, &namespace, name, revision_of(object));
    }

    #[doc(hidden)]
    pub fn contains(&self, kind: &Kind, object: &DynamicObject) -> bool {
        self.revisions.get(kind, &key_of(object)).is_some()
    }

    pub(crate) fn keys(&self, kind: &Kind) -> Keys {
        self.revisions.keys(kind)
    }

    pub fn remove(&mut self, kind: &Kind, key: ObjectKey) {
        self.revisions.remove(kind, &key);
        self.store(kind, key, None);
    }

    fn store(&mut self, kind: &Kind, (namespace, name): ObjectKey, object: Option<&DynamicObject>) {
        if *kind == Kind::SiteLedger {
            let limit = object.map(|object| object.annotations().get(names::NAMESPACE).cloned());
            if put(&mut self.site_namespaces, &name, limit.clone()) != limit {
                self.cluster_keys().into_iter().for_each(|key| self.note_change(key, None));
            }
            if name == self.site_name {
                self.store_site(object);
            }
            return;
        }
        let version = self.version;
        let space = self.namespaces.entry(namespace.clone()).or_default();
        let mut affected = Vec::new();
        let wholly_affected: Vec<String> = match kind {
            Kind::Machine => {
                let name = space.shared_name(&name);
                let parts = &mut space.shared_parts;
                let new = object.map(|it| CompactMachine::new(name.clone(), it, version, parts));
                let reference = new.as_ref().and_then(CompactMachine::infrastructure);
                self.infrastructure_kinds.extend(reference.as_ref().map(Kind::from));
                self.infrastructure_kinds.extend(reference.as_ref().and_then(vm_kind));
                affected = space.store_machine(name, new);
                Vec::new()
            }
            Kind::Cluster => {
                let new = object.map(capi::cluster);
                let old = put(&mut space.clusters, &name, new.clone());
                let changed = space.details.store_cluster(&name, object) || old != new;
                self.infrastructure_kinds.extend(space.details.referred_kinds(&name));
                changed.then_some([name, POLICIES.to_owned()]).into_iter().flatten().collect()
            }
            Kind::HealthCheck => {
                let new = object.map(capi::health_check);
                let old = put(&mut space.health_checks, &name, new.clone());
                let changed = space.details.store_check(&name, object) || old != new;
                let both = changed.then_some([old, new]).into_iter().flatten().flatten();
                both.map(|check| check.cluster).collect()
            }
            Kind::Policy => {
                put(&mut space.policies, &name, object.map(PolicyObject::read));
                space.clusters.keys().cloned().chain([POLICIES.to_owned()]).collect()
            }
            Kind::Ledger => {
                put(&mut space.ledgers, &name, object.map(stored));
                vec![name]
            }
            Kind::Infrastructure { kind, .. } if is_owner_kind(kind) => {
                let affected = space.details.store_owner(kind, &name, object);
                self.infrastructure_kinds.extend(space.details.referred_kinds(&name));
                affected
            }
            Kind::SiteLedger | Kind::Infrastructure { .. } => {
                let new = object.map(|object| capi::infrastructure(object, version));
                let label = object.and_then(|object| object.labels().get(names::CLUSTER_NAME));
                affected = space.store_infrastructure((kind, space.shared_name(&name)), new, label);
                Vec::new()
            }
        };
        for (name, machine) in wholly_affected.into_iter().map(|it| (it, None)).chain(affected) {
            self.note_change(ClusterKey { namespace: namespace.clone(), name }, machine.as_deref());
        }
    }

    fn store_site(&mut self, object: Option<&DynamicObject>) {
        let stored = object.map(stored::<SiteLedger>);
        let site = world::Site {
            // If the ledger is deleted, keep the configured budget.
            ledger: stored.as_ref().map_or_else(
                || SiteLedger { budget: self.site.ledger.budget, ..SiteLedger::default() },
                |stored| stored.ledger.clone(),
            ),
            requests: object.map(capi::pace_requests).unwrap_or_default(),
            uninstalled: object.is_some_and(|o| o.annotations().contains_key(names::UNINSTALLED)),
        };
        let consumer = object.and_then(|object| ConsumerStatus::of(&object.metadata));
        let webhook_since = consumer.and_then(|it| it.webhook_since);
        if (&site.requests, site.uninstalled, webhook_since)
            != (&self.site.requests, self.site.uninstalled, self.webhook_since)
        {
            self.cluster_keys().into_iter().for_each(|key| self.note_change(key, None));
        }
        (self.site, self.webhook_since) = (site, webhook_since);
        self.site_metadata = stored.map(|stored| stored.metadata);
    }
}

fn revision_of(object: &DynamicObject) -> Revision {
    object.metadata.resource_version.as_deref()?.parse().ok()
}

fn stored<T: DeserializeOwned + Default>(object: &DynamicObject) -> Stored<T> {
    let ledger = T::deserialize(&object.data["spec"]).unwrap_or_else(|error| {
        warn!(ledger = object.name_any(), "cannot read the ledger, so it starts afresh: {error}");
        T::default()
    });
    Stored { metadata: ObjectMeta { managed_fields: None, ..object.metadata.clone() }, ledger }
}
