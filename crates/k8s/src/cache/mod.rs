//! A compact cache of the watched objects, which also tracks the clusters that have changed.

mod autoscaler;
mod changes;
mod compact;
mod details;
mod interner;
mod namespace;
mod queries;
mod revisions;
mod store;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt;

use bootbeacon_planner::world;
use bootbeacon_schemas::{Scope, Site};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DynamicObject, ObjectMeta};

pub(crate) use self::details::CurrentPool;
use self::details::machine_set_kind;
use self::namespace::Namespace;
pub(crate) use self::revisions::Keys;
use self::revisions::Revisions;
use crate::{ApiVersion, InfraRef};

/// Stands in a [`ClusterKey`] for a cluster's name, when the status of the namespace's policies may
/// need writing. A namespace can have policies and no Cluster.
#[doc(hidden)]
pub const POLICIES: &str = "";

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClusterKey {
    pub namespace: String,
    pub name: String,
}

impl From<&Scope> for ClusterKey {
    fn from(scope: &Scope) -> Self {
        Self { namespace: scope.namespace.clone(), name: scope.cluster.clone() }
    }
}

impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Kind {
    Machine,
    Cluster,
    HealthCheck,
    Policy,
    Ledger,
    SiteLedger,
    /// A kind that the consumer can work without: a provider's kind, MachineSet or MachineDeployment.
    Infrastructure {
        group: String,
        kind: String,
    },
}

impl From<&InfraRef> for Kind {
    fn from(reference: &InfraRef) -> Self {
        Self::Infrastructure { group: reference.group.clone(), kind: reference.kind.clone() }
    }
}

/// A ledger with the metadata that its next write must carry.
#[derive(Debug, Clone, PartialEq)]
pub struct Stored<T> {
    pub metadata: ObjectMeta,
    pub ledger: T,
}

/// The namespace and name of an object. The namespace is empty for a cluster-scoped object.
pub type ObjectKey = (String, String);

#[derive(Debug)]
pub struct Cache {
    version: ApiVersion,
    namespaces: HashMap<String, Namespace>,
    revisions: Revisions,
    site_name: String,
    site: world::Site,
    /// Every site that has a SiteLedger, and the namespace that the site is limited to, if any.
    site_namespaces: BTreeMap<String, Option<String>>,
    site_metadata: Option<ObjectMeta>,
    /// From the status of the site's consumer.
    webhook_since: Option<Timestamp>,
    infrastructure_kinds: HashSet<Kind>,
    changed: BTreeSet<ClusterKey>,
    /// The clusters in which nothing but these Machines has changed since `take_changed_machines`.
    changed_machines: HashMap<ClusterKey, BTreeSet<String>>,
}

impl Cache {
    pub fn new(version: ApiVersion, site: &Site) -> Self {
        Self {
            version,
            namespaces: HashMap::new(),
            revisions: Revisions::default(),
            site_name: site.to_string(),
            site: world::Site::default(),
            site_namespaces: BTreeMap::new(),
            site_metadata: None,
            webhook_since: None,
            infrastructure_kinds: [machine_set_kind()].into(),
            changed: BTreeSet::new(),
            changed_machines: HashMap::new(),
        }
    }
}

pub fn key_of(object: &DynamicObject) -> ObjectKey {
    (object.namespace().unwrap_or_default(), object.name_any())
}

fn put<T>(map: &mut BTreeMap<String, T>, name: &str, new: Option<T>) -> Option<T> {
    match new {
        Some(new) => map.insert(name.to_owned(), new),
        None => map.remove(name),
    }
}
