//! Combines Kubernetes objects and the journal's reports into the planner's input.

use std::collections::HashSet;

use bootbeacon_diagnosis::Rules;
use bootbeacon_ingest::report;
use bootbeacon_journal::{Journal, JournalError};
use bootbeacon_k8s::cache::{Cache, ClusterKey};
use bootbeacon_planner::World;
use bootbeacon_planner::details::{ClusterDetails, Details};
use bootbeacon_planner::pass::{self, Plan};
use bootbeacon_planner::world::{BusHealth, Cluster, ClusterState, Machine, PauseRequests, Report};
use bootbeacon_schemas::Scope;
use bootbeacon_schemas::record::MachineRecord;
use jiff::Timestamp;
use kube::api::ObjectMeta;

/// One cluster at one moment.
#[derive(Clone)]
pub struct Snapshot {
    pub world: World,
    pub details: Details,
    /// The metadata of the cluster's ledger, whose resourceVersion guards the ledger's next write.
    pub ledger_metadata: ObjectMeta,
}

impl Snapshot {
    /// From Kubernetes objects only, with nothing from the journal.
    pub fn of_objects(cache: &Cache, site: &str, key: &ClusterKey) -> Self {
        Self::of(cache, site, key, (cache.machines(key), cache.details(key)))
    }

    /// Like `of_objects`, with only these Machines.
    pub(crate) fn of(
        cache: &Cache,
        site: &str,
        key: &ClusterKey,
        (machines, details): (Vec<Machine>, ClusterDetails),
    ) -> Self {
        let ledger = cache.ledger(key);
        let cluster = Cluster {
            scope: scope(site, key),
            state: cache.cluster(key).cloned().unwrap_or_default(),
            policy: cache.policy(key).map(|object| object.policy.clone()).unwrap_or_default(),
            health_checks: cache.health_checks(key).map(|check| check.facts.clone()).collect(),
            machines,
            reports: Vec::new(),
            lives: Vec::new(),
            ledger: ledger.map(|stored| stored.ledger.clone()).unwrap_or_default(),
        };
        let (now, site) = (Timestamp::now(), cache.site().clone());
        Self {
            details: [(cluster.scope.clone(), details)].into(),
            world: World { now, bus: BusHealth::Current, site, clusters: vec![cluster] },
            ledger_metadata: ledger.map(|stored| stored.metadata.clone()).unwrap_or_default(),
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.world.clusters[0]
    }

    pub fn plan(&self) -> Plan {
        pass::plan(&self.world, &self.details)
    }

    /// While the journal is catching up, ignores Machines that are gone, and their reports. The
    /// ledger may already have counted their deletion, and must not count it again. Returns whether
    /// there were any.
    pub(crate) fn leave_out_vanished(&mut self) -> bool {
        if self.world.bus == BusHealth::Current {
            return false;
        }
        let cluster = &mut self.world.clusters[0];
        let present: HashSet<&str> = cluster.machines.iter().map(|machine| &*machine.uid).collect();
        let vanished =
            Vec::from_iter(cluster.lives.extract_if(.., |it| !present.contains(&*it.uid)));
        let guests: HashSet<_> = vanished.iter().flat_map(|life| &life.guests).collect();
        cluster.reports.retain(|report| !guests.contains(&report.guest.id()));
        !vanished.is_empty()
    }
}

/// The parts of a snapshot that must still hold when a Machine is patched. A Machine's resourceVersion
/// does not guard a patch against a change to them.
pub(crate) struct Basis {
    pub(crate) scope: Scope,
    pub(crate) taken_at: Timestamp,
    cluster: ClusterState,
    site_requests: PauseRequests,
    is_uninstalled: bool,
}

impl Basis {
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let (cluster, world) = (snapshot.cluster(), &snapshot.world);
        Self {
            scope: cluster.scope.clone(),
            taken_at: world.now,
            cluster: cluster.state.clone(),
            site_requests: world.site.requests.clone(),
            is_uninstalled: world.site.uninstalled,
        }
    }

    /// False if the Cluster, or the site's pause or uninstall, has changed since the snapshot.
    pub(crate) fn is_current(&self, cache: &Cache) -> bool {
        cache.cluster(&(&self.scope).into()).cloned().unwrap_or_default() == self.cluster
            && cache.site().requests == self.site_requests
            && (self.is_uninstalled || !cache.site().uninstalled)
    }
}

/// The reports and Machine records of the cluster's current Machines.
pub async fn read_journal(
    journal: &Journal,
    scope: &Scope,
    rules: &Rules,
) -> Result<(Vec<Report>, Vec<MachineRecord>), JournalError> {
    let reports = journal.current_guests(scope).await?.into_iter().map(|it| report::of(it, rules));
    Ok((reports.collect(), journal.current_machines(scope).await?))
}

pub(crate) fn scope(site: &str, key: &ClusterKey) -> Scope {
    Scope { site: site.to_owned(), namespace: key.namespace.clone(), cluster: key.name.clone() }
}
