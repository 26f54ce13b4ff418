//! The values that many rows have in common. Each is stored once.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::Arc;

use bootbeacon_schemas::Scope;
use bootbeacon_schemas::event::Versions;
use bootbeacon_schemas::record::MachineFacts;
use bootbeacon_schemas::text::cut;

use super::pattern;
use super::row::{Explanation, Fault, Outlook, Place, Software, Trouble};

/// A guest's event can be 64 KiB, which must not stay in memory.
const MAX_NAME_BYTES: usize = 256;
const MAX_LINE_BYTES: usize = 600;
const MIN_SWEEP: usize = 128;

#[derive(Default)]
pub struct Shared {
    /// For each cluster, first its place that has no pool, and then its pools.
    places: HashMap<Scope, Vec<Arc<Place>>>,
    place_count: u32,
    software: Values<Software>,
    facts: Values<MachineFacts>,
    faults: Values<Fault>,
    explanations: Values<Explanation>,
    outlooks: Values<Outlook>,
}

/// A guest can invent a value with each event, so those that nothing uses any more are swept out.
struct Values<T> {
    known: HashSet<Arc<T>>,
    /// How many were left after the last sweep.
    used: usize,
}

impl Shared {
    pub fn place(&mut self, scope: &Scope, pool: Option<&str>) -> Arc<Place> {
        let mut known = self.places.get(scope).into_iter().flatten();
        if let Some(place) = known.find(|place| place.pool.as_deref() == pool) {
            return place.clone();
        }
        let cluster = pool.map(|_| self.place(scope, None).id);
        let (id, pool) = (self.place_count, pool.map(str::to_owned));
        let place =
            Arc::new(Place { id, cluster: cluster.unwrap_or(id), scope: scope.clone(), pool });
        self.place_count += 1;
        self.places.entry(scope.clone()).or_default().push(place.clone());
        place
    }

    /// The cluster's [`Place::cluster`].
    pub fn cluster(&self, scope: &Scope) -> Option<u32> {
        Some(self.places.get(scope)?.first()?.id)
    }

    pub fn software(&mut self, Versions { image, os, kubeadm, .. }: &Versions) -> Arc<Software> {
        let [image, os, kubeadm] = [image, os, kubeadm].map(|it| it.as_deref().map(short));
        self.software.share(Software { image, os, kubeadm })
    }

    pub fn facts(&mut self, facts: MachineFacts) -> Arc<MachineFacts> {
        self.facts.share(facts)
    }

    pub fn explanation(&mut self, reason: String, message: String) -> Arc<Explanation> {
        self.explanations.share(Explanation { reason, message })
    }

    pub fn outlook(&mut self, outlook: Outlook) -> Arc<Outlook> {
        self.outlooks.share(outlook)
    }

    /// `names` are the guest's own, which [`pattern::of`] removes from `line`.
    pub fn trouble(
        &mut self,
        reason: &str,
        cause: Option<&str>,
        line: &str,
        names: &[&str],
    ) -> Arc<Trouble> {
        let line = cut(line, MAX_LINE_BYTES);
        let fault = Fault {
            reason: short(reason),
            cause: cause.map(short),
            pattern: pattern::of(&line, names),
        };
        Arc::new(Trouble { fault: self.faults.share(fault), line: line.into() })
    }
}

pub fn short(text: &str) -> String {
    cut(text, MAX_NAME_BYTES).into_owned()
}

impl<T> Default for Values<T> {
    fn default() -> Self {
        Self { known: HashSet::new(), used: 0 }
    }
}

impl<T: Eq + Hash> Values<T> {
    fn share(&mut self, value: T) -> Arc<T> {
        if let Some(shared) = self.known.get(&value) {
            return shared.clone();
        }
        if self.known.len() >= self.used + self.used / 4 + MIN_SWEEP {
            self.known.retain(|it| Arc::strong_count(it) > 1);
            self.used = self.known.len();
        }
        let shared = Arc::new(value);
        self.known.insert(shared.clone());
        shared
    }
}
