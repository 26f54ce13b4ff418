//! Which clusters, and which of their Machines, have changed since they were last planned.

use std::collections::BTreeSet;

use super::{Cache, ClusterKey};

impl Cache {
    /// With no `machine`, the change may affect every Machine of the cluster.
    #[doc(hidden)]
    pub fn note_change(&mut self, key: ClusterKey, machine: Option<&str>) {
        match self.changed_machines.get_mut(&key).zip(machine) {
            Some((names, machine)) => drop(names.insert(machine.to_owned())),
            None => self.stop_tracking(&key),
        }
        self.changed.insert(key);
    }

    /// The Machines that changed since the last call for this cluster. `None` if more has changed,
    /// and on the first call.
    #[doc(hidden)]
    pub fn take_changed_machines(&mut self, key: &ClusterKey) -> Option<BTreeSet<String>> {
        self.changed_machines.insert(key.clone(), BTreeSet::new())
    }

    /// What `take_changed_machines` would return.
    #[doc(hidden)]
    pub fn changed_machines(&self, key: &ClusterKey) -> Option<&BTreeSet<String>> {
        self.changed_machines.get(key)
    }

    #[doc(hidden)]
    pub fn stop_tracking(&mut self, key: &ClusterKey) {
        self.changed_machines.remove(key);
    }

    /// Has every cluster planned whole next time. A fresh list would otherwise note each Machine's name.
    pub(crate) fn stop_tracking_all(&mut self) {
        self.changed_machines.clear();
    }

    /// The clusters that changed since the last call.
    pub fn take_changed(&mut self) -> BTreeSet<ClusterKey> {
        std::mem::take(&mut self.changed)
    }
}
