//! The public API of earlier versions that bootbeacon itself no longer uses.

use std::collections::HashSet;

use crate::cache::{Cache, Kind, ObjectKey};

impl Cache {
    /// Drops the cached objects that are missing from a fresh list.
    pub fn retain(&mut self, kind: &Kind, listed: &HashSet<ObjectKey>) {
        let gone = self.keys(kind).into_iter().filter(|key| !listed.contains(key));
        gone.for_each(|key| self.remove(kind, key));
    }
}
