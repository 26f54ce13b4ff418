//! Tests of races that cannot be reproduced reliably on a real API server. The stand-in server here
//! never answers a list or a watch, and counts every other request.

use std::convert::Infallible;
use std::sync::Arc;

use bootbeacon_k8s::cache::{ClusterKey, Kind};
use bootbeacon_k8s::watch::Watches;
use bootbeacon_k8s::{ApiVersion, Management, names};
use bootbeacon_planner::writes::{Write, Writes};
use hyper::{Method, Request, Response};
use kube::api::DynamicObject;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::machine_writer::MachineWriter;
use crate::queue::Queue;
use crate::shared_cache::SharedCache;
use crate::snapshot::{Basis, Snapshot};

fn object(name: &str, annotations: Value, spec: Value) -> DynamicObject {
    let metadata = json!({"name": name, "namespace": "n", "uid": name, "annotations": annotations});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap()
}

/// Plans the removal of a hold, and writes it. `change` runs before the write, and `during` before
/// the reply. Returns how many patches were sent, and whether the Machine is then in the cache.
async fn write_after(change: impl FnOnce(&mut Watches), during: fn(&mut Watches)) -> (usize, bool) {
    let machine =
        object("m", json!({names::SKIP_REMEDIATION: names::MANAGER}), json!({"clusterName": "c"}));
    let (patches, shared) = (Arc::new(Mutex::new(0)), Arc::new(Mutex::new(None::<SharedCache>)));
    let (count, cache, reply) = (patches.clone(), shared.clone(), json!(machine).to_string());
    let server = tower::service_fn(move |request: Request<Body>| {
        let (count, cache, reply) = (count.clone(), cache.clone(), reply.clone());
        async move {
            if request.method() == Method::GET {
                std::future::pending::<()>().await;
            }
            *count.lock() += 1;
            cache.lock().as_ref().unwrap().with_watches(during);
            Ok::<_, Infallible>(Response::new(Body::from(reply.into_bytes())))
        }
    });
    let management =
        Management { client: kube::Client::new(server, "n"), version: ApiVersion::V1Beta2 };
    let (queue, _) = Queue::new(management.resource("Cluster"));
    let mut watches = Watches::start(management, &"site".parse().unwrap(), None);
    watches.cache.update(&Kind::Cluster, &object("c", json!({}), json!({})));
    watches.cache.update(&Kind::Machine, &machine);

    let key = ClusterKey { namespace: "n".into(), name: "c".into() };
    let snapshot = Snapshot::of_objects(&watches.cache, "site", &key);
    let plan = snapshot.plan().clusters.remove(0);
    let machines = Writes::new(snapshot.cluster(), snapshot.world.now, None, plan)
        .find_map(|write| if let Write::Machines(it) = write { Some(it) } else { None });
    change(&mut watches);
    let cache = shared.lock().insert(SharedCache::new(watches, queue)).clone();
    MachineWriter::new(cache.clone())
        .write_all(&Basis::of(&snapshot), None, machines.unwrap())
        .await;
    (*patches.lock(), cache.read(|cache| cache.machine(&key, "m").is_some()))
}

#[tokio::test]
async fn a_cluster_that_was_paused_after_planning_is_not_written() {
    assert_eq!(write_after(|_| {}, |_| {}).await, (1, true));
    let paused = object("c", json!({}), json!({"paused": true}));
    assert_eq!(write_after(|it| it.cache.update(&Kind::Cluster, &paused), |_| {}).await, (0, true));
}

#[tokio::test]
async fn a_machine_that_is_deleted_during_a_patch_stays_deleted() {
    let delete = |it: &mut Watches| it.cache.remove(&Kind::Machine, ("n".into(), "m".into()));
    assert_eq!(write_after(|_| {}, delete).await, (1, false));
}
