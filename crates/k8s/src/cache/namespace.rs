//! One namespace's objects, and how a Machine's facts are joined from several of them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bootbeacon_planner::ledger::ClusterLedger;
use bootbeacon_planner::world::Machine;
use kube::core::SelectorExt;

use super::compact::{CompactInfra, CompactMachine, SharedParts};
use super::details::Details;
use super::{Kind, Stored};
use crate::capi::{ClusterObject, HealthCheckObject, InfraObject, InfraRef};
use crate::policy::PolicyObject;

/// The kind of the VM object behind an infrastructure machine, if there is such an object.
///
/// vSphere's provider sets a provider ID only once the VM has an address, which a guest with no
/// network never gets. Until then, only the VSphereVM has the BIOS UUID. Supervisor mode, which has
/// its own API group, creates no VSphereVM.
pub(super) fn vm_kind(reference: &InfraRef) -> Option<Kind> {
    let vm =
        || Kind::Infrastructure { group: reference.group.clone(), kind: "VSphereVM".to_owned() };
    (reference.kind == "VSphereMachine" && !reference.group.starts_with("vmware.")).then(vm)
}

/// A cluster that a change affects, and the Machine, if the change affects only one.
pub(super) type Affected = (String, Option<Arc<str>>);

#[derive(Debug, Default)]
pub(super) struct Namespace {
    pub(super) clusters: BTreeMap<String, ClusterObject>,
    machines: HashMap<Arc<str>, Box<CompactMachine>>,
    /// The names of each cluster's Machines.
    pub(super) members: HashMap<String, BTreeSet<Arc<str>>>,
    pub(super) shared_parts: SharedParts,
    pub(super) health_checks: BTreeMap<String, HealthCheckObject>,
    pub(super) policies: BTreeMap<String, PolicyObject>,
    pub(super) ledgers: BTreeMap<String, Stored<ClusterLedger>>,
    pub(super) details: Details,
    infrastructure: HashMap<Kind, HashMap<Arc<str>, Box<CompactInfra>>>,
    /// Infrastructure objects' BIOS UUIDs, keyed by the object's kind and its owner's name.
    bios_uuids: HashMap<(Kind, String), String>,
}

impl Namespace {
    /// A Machine and its infrastructure machine usually have one name, and share its text. Either
    /// can be cached first.
    pub(super) fn shared_name(&self, name: &str) -> Arc<str> {
        let of_machine = self.machines.get_key_value(name).map(|it| it.0);
        let of_other =
            || self.infrastructure.values().find_map(|it| Some(it.get_key_value(name)?.0));
        of_machine.or_else(of_other).map_or_else(|| name.into(), Arc::clone)
    }

    pub(super) fn store_machine(
        &mut self,
        name: Arc<str>,
        new: Option<CompactMachine>,
    ) -> Vec<Affected> {
        let mut affected = Vec::new();
        if let Some(old) = self.machines.remove(&name) {
            let members = self.members.get_mut(old.cluster());
            if members.is_some_and(|it| it.remove(&name) && it.is_empty()) {
                self.members.remove(old.cluster());
            }
            affected.push((old.cluster().clone(), Some(name.clone())));
        }
        if let Some(machine) = new {
            affected.push((machine.cluster().clone(), Some(name.clone())));
            self.members.entry(machine.cluster().clone()).or_default().insert(name.clone());
            self.machines.insert(name, machine.into());
        }
        affected
    }

    /// A change affects the Machine that owns the object and refers to it. Without such a Machine, it
    /// affects the cluster in the object's label, or all clusters if the object has no label.
    pub(super) fn store_infrastructure(
        &mut self,
        (kind, name): (&Kind, Arc<str>),
        new: Option<InfraObject>,
        cluster: Option<&String>,
    ) -> Vec<Affected> {
        let of_kind = self.infrastructure.entry(kind.clone()).or_default();
        let old = of_kind.remove(&name).map(|it| it.expand());
        if let Some(new) = new.clone() {
            of_kind.insert(name.clone(), CompactInfra::new(name.clone(), new).into());
        }
        let bios_uuid = |it: &InfraObject| {
            Some(((kind.clone(), it.owner.clone()?), it.facts.bios_uuid.clone()?))
        };
        if let Some((owner, uuid)) = old.as_ref().and_then(bios_uuid)
            && self.bios_uuids.get(&owner) == Some(&uuid)
        {
            self.bios_uuids.remove(&owner);
        }
        self.bios_uuids.extend(new.as_ref().and_then(bios_uuid));

        let owner = new.as_ref().or(old.as_ref()).and_then(|it| it.owner.as_deref());
        let user = owner.and_then(|owner| self.machines.get(owner)).filter(|machine| {
            machine.infrastructure().is_some_and(|it| *it.name == *name && Kind::from(&it) == *kind)
        });
        match (user, cluster) {
            _ if old == new => Vec::new(),
            (Some(machine), _) => vec![(machine.cluster().clone(), Some(machine.name.clone()))],
            _ if new.is_none() => Vec::new(),
            (None, Some(cluster)) => vec![(cluster.clone(), None)],
            (None, None) => self.members.keys().map(|cluster| (cluster.clone(), None)).collect(),
        }
    }

    pub(super) fn machine(&self, cluster: &str, name: &str) -> Option<&CompactMachine> {
        self.machines.get(name).map(|it| &**it).filter(|it| it.cluster() == cluster)
    }

    /// In the order of their names.
    pub(super) fn machines_of(
        &self,
        cluster: &str,
    ) -> impl Iterator<Item = &CompactMachine> + use<'_> {
        let names = self.members.get(cluster).into_iter().flatten();
        names.filter_map(|name| Some(&**self.machines.get(name)?))
    }

    pub(super) fn infrastructure(&self, reference: &InfraRef) -> Option<&CompactInfra> {
        Some(self.infrastructure.get(&reference.into())?.get(reference.name.as_str())?)
    }

    /// Adds the facts that come from other objects.
    pub(super) fn complete(&self, cluster: &str, machines: &[&CompactMachine]) -> Vec<Machine> {
        let checks: Vec<_> =
            self.health_checks.values().filter(|it| it.cluster == cluster).collect();
        let complete = |stored: &&CompactMachine| {
            let (mut machine, labels) = (stored.facts(), &stored.common.object.labels);
            machine.health_checks = (checks.iter())
                .filter(|check| check.selector.as_ref().is_some_and(|s| s.matches(labels)))
                .map(|check| check.facts.name.clone())
                .collect();
            let Some(reference) = &stored.infrastructure() else { return machine };
            if let Some(found) = self.infrastructure(reference) {
                machine.infrastructure = found.facts();
            }
            if !machine.has_node && machine.infrastructure.bios_uuid.is_none() {
                let of_vm = |kind| self.bios_uuids.get(&(kind, reference.name.clone())).cloned();
                machine.infrastructure.bios_uuid = vm_kind(reference).and_then(of_vm);
            }
            machine
        };
        machines.iter().map(complete).collect()
    }
}
