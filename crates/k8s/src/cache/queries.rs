//! What the cache knows about the site, a cluster or a Machine.

use std::collections::{BTreeSet, HashMap};

use bootbeacon_planner::details::ClusterDetails;
use bootbeacon_planner::injection::Injection;
use bootbeacon_planner::ledger::ClusterLedger;
use bootbeacon_planner::world::{self, Machine};
use bootbeacon_schemas::record::MachineFacts;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::api::ObjectMeta;
use serde_json::Value;

use super::compact::CompactMachine;
use super::namespace::{Namespace, vm_kind};
use super::{Cache, ClusterKey, CurrentPool, Kind, Stored};
use crate::capi::{HealthCheckObject, InfraObject, InfraRef, MachineObject};
use crate::names;
use crate::policy::{self, PolicyObject};

impl Cache {
    /// Every cluster that has a Cluster object or a Machine.
    pub fn cluster_keys(&self) -> BTreeSet<ClusterKey> {
        let keys = self.namespaces.iter().flat_map(|(namespace, space)| {
            let names = space.clusters.keys().chain(space.members.keys());
            names.map(|name| ClusterKey { namespace: namespace.clone(), name: name.clone() })
        });
        keys.collect()
    }

    pub fn infrastructure_kinds(&self) -> impl Iterator<Item = &Kind> {
        self.infrastructure_kinds.iter()
    }

    pub fn site(&self) -> &world::Site {
        &self.site
    }

    pub fn site_name(&self) -> &str {
        &self.site_name
    }

    /// The namespace that this site's consumer is limited to.
    pub fn site_namespace(&self) -> Option<&str> {
        self.site_namespaces.get(&self.site_name)?.as_deref()
    }

    /// The other sites whose consumers see some of the same namespaces.
    pub fn rival_sites(&self) -> impl Iterator<Item = &str> {
        let rivals = self.site_namespaces.iter().filter(|(site, theirs)| {
            let apart = self.site_namespace().zip(theirs.as_deref()).is_some_and(|(a, b)| a != b);
            **site != self.site_name && !apart
        });
        rivals.map(|(site, _)| site.as_str())
    }

    #[doc(hidden)]
    pub fn webhook_since(&self) -> Option<Timestamp> {
        self.webhook_since
    }

    pub fn site_metadata(&self) -> Option<&ObjectMeta> {
        self.site_metadata.as_ref()
    }

    pub fn cluster(&self, key: &ClusterKey) -> Option<&world::ClusterState> {
        Some(&self.namespaces.get(&key.namespace)?.clusters.get(&key.name)?.facts)
    }

    /// The site that the Cluster says its guests report under.
    pub fn declared_site(&self, key: &ClusterKey) -> Option<&str> {
        self.namespaces.get(&key.namespace)?.clusters.get(&key.name)?.site.as_deref()
    }

    pub fn ledger(&self, key: &ClusterKey) -> Option<&Stored<ClusterLedger>> {
        self.namespaces.get(&key.namespace)?.ledgers.get(&key.name)
    }

    pub fn machine(&self, key: &ClusterKey, name: &str) -> Option<&MachineObject> {
        Some(self.compact_machine(key, name)?.expanded())
    }

    /// Unlike `machine`, leaves nothing behind in the cache.
    #[doc(hidden)]
    pub fn copy_of_machine(&self, key: &ClusterKey, name: &str) -> Option<MachineObject> {
        Some(self.compact_machine(key, name)?.expand())
    }

    #[doc(hidden)]
    pub fn machine_revision(&self, key: &ClusterKey, name: &str) -> Option<&str> {
        Some(&self.compact_machine(key, name)?.resource_version)
    }

    fn compact_machine(&self, key: &ClusterKey, name: &str) -> Option<&CompactMachine> {
        self.namespaces.get(&key.namespace)?.machine(&key.name, name)
    }

    fn compact_machines(&self, key: &ClusterKey) -> Vec<&CompactMachine> {
        let space = self.namespaces.get(&key.namespace);
        space.into_iter().flat_map(|space| space.machines_of(&key.name)).collect()
    }

    /// What a Machine was made from, for the journal.
    pub fn made_from(&self, key: &ClusterKey, name: &str) -> Option<MachineFacts> {
        Some(
            self.namespaces.get(&key.namespace)?.details.facts_of(self.compact_machine(key, name)?),
        )
    }

    pub fn machine_count(&self, key: &ClusterKey) -> usize {
        let space = self.namespaces.get(&key.namespace);
        space.and_then(|space| space.members.get(&key.name)).map_or(0, BTreeSet::len)
    }

    pub fn infrastructure(&self, namespace: &str, reference: &InfraRef) -> Option<&InfraObject> {
        Some(self.namespaces.get(namespace)?.infrastructure(reference)?.expanded())
    }

    #[doc(hidden)]
    pub fn infrastructure_uid(&self, namespace: &str, reference: &InfraRef) -> Option<String> {
        Some(self.namespaces.get(namespace)?.infrastructure(reference)?.expand().uid)
    }

    pub fn policy(&self, key: &ClusterKey) -> Option<&PolicyObject> {
        let space = self.namespaces.get(&key.namespace)?;
        let policies: Vec<&PolicyObject> = space.policies.values().collect();
        policy::governing(&policies, &space.clusters.get(&key.name)?.labels)
    }

    /// The namespace's policies whose status is out of date, each with its new status.
    pub fn policy_statuses(&self, namespace: &str, now: Timestamp) -> Vec<(String, Value)> {
        let Some(space) = self.namespaces.get(namespace) else { return Vec::new() };
        let policies: Vec<&PolicyObject> = space.policies.values().collect();
        let enrolled = space.clusters.iter().filter(|(_, cluster)| cluster.facts.enrolled);
        let clusters: Vec<_> = enrolled.map(|(name, c)| (name.as_str(), &c.labels)).collect();
        let changes = policies.iter().filter_map(|policy| {
            Some((policy.name.clone(), policy.status_change(&policies, &clusters, now)?))
        });
        changes.collect()
    }

    pub fn health_checks(&self, key: &ClusterKey) -> impl Iterator<Item = &HealthCheckObject> {
        let all =
            self.namespaces.get(&key.namespace).into_iter().flat_map(|s| s.health_checks.values());
        all.filter(|check| check.cluster == key.name)
    }

    /// Whether an enrolled Cluster, or one of its MachineSets or Machines, refers to this kind.
    pub(crate) fn is_used_by_enrolled(&self, kind: &Kind) -> bool {
        let uses = |space: &Namespace, cluster: &str| {
            let infrastructure = space.machines_of(cluster).filter_map(|it| it.infrastructure());
            (infrastructure.flat_map(|it| [Some(Kind::from(&it)), vm_kind(&it)]).flatten())
                .chain(space.details.kinds_of(cluster))
                .any(|used| used == *kind)
        };
        self.namespaces.values().any(|space| {
            space.clusters.iter().any(|(name, it)| it.facts.enrolled && uses(space, name))
        })
    }

    #[doc(hidden)]
    pub fn details(&self, key: &ClusterKey) -> ClusterDetails {
        self.details_of(key, &self.compact_machines(key))
    }

    /// `machines` and `details`, for only those Machines of the cluster that have these names.
    #[doc(hidden)]
    pub fn some_machines(
        &self,
        key: &ClusterKey,
        names: &BTreeSet<String>,
    ) -> (Vec<Machine>, ClusterDetails) {
        let some = Vec::from_iter(names.iter().filter_map(|name| self.compact_machine(key, name)));
        let space = self.namespaces.get(&key.namespace);
        let machines = space.map(|it| it.complete(&key.name, &some)).unwrap_or_default();
        (machines, self.details_of(key, &some))
    }

    /// What the webhook did for each Machine, by Machine UID.
    pub(crate) fn injections(&self, key: &ClusterKey) -> HashMap<&str, Injection> {
        let Some(space) = self.namespaces.get(&key.namespace) else { return HashMap::new() };
        let all =
            space.details.injections(&key.name, space.machines_of(&key.name), self.webhook_since);
        all.map(|(machine, injection)| (&*machine.uid, injection)).collect()
    }

    fn details_of(&self, key: &ClusterKey, machines: &[&CompactMachine]) -> ClusterDetails {
        let checks = self.health_checks(key).map(|check| &check.facts.name);
        let space = self.namespaces.get(&key.namespace);
        let of_objects =
            space.map(|it| it.details.of_cluster(&key.name, checks, machines, self.webhook_since));
        let annotations = self.ledger(key).and_then(|it| it.metadata.annotations.as_ref());
        let early_canaries = annotations.and_then(|it| it.get(names::EARLY_CANARIES));
        ClusterDetails {
            policy: self.policy(key).map(|it| it.details).unwrap_or_default(),
            early_canaries: early_canaries
                .iter()
                .flat_map(|it| it.split(','))
                .map(Into::into)
                .collect(),
            ..of_objects.unwrap_or_default()
        }
    }

    pub(crate) fn current_pools(&self, key: &ClusterKey) -> Vec<CurrentPool<'_>> {
        let space = self.namespaces.get(&key.namespace);
        space.map(|it| it.details.current_pools(&key.name)).unwrap_or_default()
    }

    /// Whether a kubeadm template that the cluster uses does not start the publisher.
    #[doc(hidden)]
    pub fn lacks_publisher(&self, key: &ClusterKey) -> bool {
        let mut templates = self.current_pools(key).into_iter().filter_map(|pool| pool.template);
        templates.any(|(_, template)| !template.has_publisher)
    }

    #[doc(hidden)]
    pub fn pool_object(&self, key: &ClusterKey, machine: &str) -> Option<&ObjectReference> {
        self.namespaces
            .get(&key.namespace)?
            .details
            .pool_object(self.compact_machine(key, machine)?)
    }

    pub(crate) fn unknown_check_fields(&self, key: &ClusterKey, check: &str) -> &[String] {
        let space = self.namespaces.get(&key.namespace);
        space.and_then(|it| it.details.health_rules.get(check)).map_or(&[], |it| &it.unknown_fields)
    }

    /// The cluster's Machines, without the facts that come from other objects.
    pub(crate) fn machine_facts(&self, key: &ClusterKey) -> Vec<Machine> {
        self.compact_machines(key).into_iter().map(CompactMachine::facts).collect()
    }

    /// The cluster's Machines, including the facts that come from other objects.
    pub fn machines(&self, key: &ClusterKey) -> Vec<Machine> {
        self.namespaces
            .get(&key.namespace)
            .map(|space| space.complete(&key.name, &self.compact_machines(key)))
            .unwrap_or_default()
    }
}
