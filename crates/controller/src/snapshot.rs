//! Combines Kubernetes objects and the journal's reports into the planner's input.

use std::collections::HashSet;

use bootbeacon_diagnosis::Rules;
use bootbeacon_ingest::report;
use bootbeacon_journal::{Journal, JournalError};
use bootbeacon_k8s::cache::{Cache, ClusterKey};
use bootbeacon_planner::World;
use bootbeacon_planner::details::{ClusterDetails, Details};
use bootbeacon_planner::ledger::ClusterLedger;
use bootbeacon_planner::pass::{self, Plan};
use bootbeacon_planner::world::{BusHealth, Cluster, Machine, Report};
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

    /// False if the Cluster, or the site's pause or uninstall, has changed since the snapshot. A
    /// Machine's resourceVersion does not guard a patch against those changes.
    pub(crate) fn is_current(&self, cache: &Cache) -> bool {
        let (cluster, site) = (self.cluster(), &self.world.site);
        cache.cluster(&(&cluster.scope).into()).cloned().unwrap_or_default() == cluster.state
            && cache.site().requests == site.requests
            && (site.uninstalled || !cache.site().uninstalled)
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

    /// Frees what [`is_current`](Self::is_current) does not read, and returns the cluster's ledger.
    pub(crate) fn shrink(&mut self) -> ClusterLedger {
        let cluster = &mut self.world.clusters[0];
        (cluster.machines, cluster.reports, cluster.lives, self.details) = Default::default();
        (self.world.site.ledger, self.ledger_metadata) = Default::default();
        std::mem::take(&mut cluster.ledger)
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
