//! The resourceVersion of every cached object.

use std::collections::{HashMap, HashSet};
use std::num::NonZeroU64;
use std::sync::Arc;

use super::{Kind, ObjectKey};

/// `None` for a resourceVersion that is not a number, and so has no order.
pub(super) type Revision = Option<NonZeroU64>;

/// By kind, then by namespace, then by name.
#[derive(Debug, Default)]
pub(super) struct Revisions(HashMap<Kind, HashMap<String, HashMap<Arc<str>, Revision>>>);

impl Revisions {
    pub(super) fn get(&self, kind: &Kind, (namespace, name): &ObjectKey) -> Option<Revision> {
        self.0.get(kind)?.get(namespace)?.get(name.as_str()).copied()
    }

    pub(super) fn set(&mut self, kind: &Kind, namespace: &str, name: Arc<str>, revision: Revision) {
        let of_kind = self.0.entry(kind.clone()).or_default();
        of_kind.entry(namespace.to_owned()).or_default().insert(name, revision);
    }

    pub(super) fn remove(&mut self, kind: &Kind, (namespace, name): &ObjectKey) {
        let names = self.0.get_mut(kind).and_then(|it| it.get_mut(namespace));
        names.map(|names| names.remove(name.as_str()));
    }

    pub(super) fn keys(&self, kind: &Kind) -> Keys {
        let namespaces = self.0.get(kind).into_iter().flatten();
        Keys(namespaces.map(|(it, names)| (it.clone(), names.keys().cloned().collect())).collect())
    }
}

/// A set of objects of one kind, by namespace. It shares the text of their names with the cache.
#[derive(Default)]
pub(crate) struct Keys(HashMap<String, HashSet<Arc<str>>>);

impl Keys {
    pub(crate) fn remove(&mut self, (namespace, name): &ObjectKey) {
        self.0.get_mut(namespace).map(|names| names.remove(name.as_str()));
    }

    pub(crate) fn into_iter(self) -> impl Iterator<Item = ObjectKey> {
        self.0.into_iter().flat_map(|(namespace, names)| {
            names.into_iter().map(move |name| (namespace.clone(), name.to_string()))
        })
    }
}
