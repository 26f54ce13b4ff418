//! Everything that knows the shape of a Kubernetes object: Cluster API's objects in both versions,
//! bootbeacon's CRDs, the watches, and the cache that the watches fill.

#[doc(hidden)]
pub mod bootstrap;
pub mod cache;
pub mod capi;
mod compat;
#[doc(hidden)]
pub mod consumer_status;
pub mod crds;
mod health_rules;
mod lean;
pub mod lease;
pub mod names;
#[doc(hidden)]
pub mod node_group;
#[doc(hidden)]
pub mod owners;
pub mod policy;
#[doc(hidden)]
pub mod protection;
#[doc(hidden)]
pub mod status_store;
pub mod watch;
pub mod write;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
pub use capi::{ApiVersion, InfraRef};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::core::DynamicResourceScope;
use kube::{Api, Client, Config, Resource};

const CAPI_GROUP: &str = "cluster.x-k8s.io";
/// The client's read timeout must be long enough for watches, so other requests get a shorter
/// limit.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);

/// With no path: `KUBECONFIG`, then `~/.kube/config`, then the pod's service account.
pub async fn client(kubeconfig: Option<&Path>, context: Option<String>) -> Result<Client> {
    let has_context = context.is_some();
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let config = match kubeconfig {
        Some(path) => {
            let file = Kubeconfig::read_from(path).map_err(first_line);
            let file =
                file.with_context(|| format!("cannot use --kubeconfig {}", path.display()))?;
            Config::from_custom_kubeconfig(file, &options).await.map_err(first_line)?
        }
        None if has_context => Config::from_kubeconfig(&options).await.map_err(first_line)?,
        None => Config::infer().await.map_err(|_| {
            anyhow!("found no usable kubeconfig and no service account; give --kubeconfig")
        })?,
    };
    Client::try_from(config).map_err(flatten).context("cannot build a Kubernetes client")
}

/// Keeps only the first line, because the rest of a parse error quotes the file and its
/// credentials.
fn first_line(error: KubeconfigError) -> anyhow::Error {
    anyhow!("{}", error.to_string().lines().next().unwrap_or_default())
}

/// Runs a request with a timeout, and reduces its error to one readable line.
pub async fn request<T>(call: impl Future<Output = kube::Result<T>>) -> Result<T, RequestError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, call).await {
        Ok(Ok(answer)) => Ok(answer),
        Ok(Err(error)) => Err(error.into()),
        Err(_) => Err(RequestError::Failed(format!(
            "no answer from the API server in {REQUEST_TIMEOUT:?}"
        ))),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The object changed since it was read. A watch will deliver the new version.
    #[error("{0}")]
    Conflict(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Failed(String),
}

impl From<kube::Error> for RequestError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => match status.code {
                404 => Self::NotFound(status.message),
                409 => Self::Conflict(status.message),
                _ => Self::Failed(status.message),
            },
            other => Self::Failed(format!("cannot reach the API server: {}", flatten(other))),
        }
    }
}

/// kube's errors repeat their sources, so only the outermost and innermost are kept.
fn flatten(error: impl std::error::Error + Send + Sync + 'static) -> anyhow::Error {
    let error = anyhow::Error::new(error);
    let (outer, root) = (error.to_string(), error.root_cause().to_string());
    if outer.contains(&root) { anyhow!(outer) } else { anyhow!("{outer}: {root}") }
}

/// A management cluster, and the version of Cluster API that it serves.
#[derive(Clone)]
pub struct Management {
    pub client: Client,
    pub version: ApiVersion,
}

impl Management {
    pub async fn discover(client: Client) -> Result<Self> {
        for version in [ApiVersion::V1Beta2, ApiVersion::V1Beta1] {
            let group_version = format!("{CAPI_GROUP}/{}", version.name());
            match request(client.list_api_group_resources(&group_version)).await {
                Ok(list) if list.resources.iter().any(|resource| resource.kind == "Machine") => {
                    return Ok(Self { client, version });
                }
                Ok(_) | Err(RequestError::NotFound(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(anyhow!("this cluster serves no {CAPI_GROUP} Machines; is it a management cluster?"))
    }

    pub fn resource(&self, kind: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(CAPI_GROUP, self.version.name(), kind))
    }

    /// With no `namespace`, the API covers all namespaces.
    pub fn api(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<DynamicObject> {
        self.api_of(resource, namespace)
    }

    fn api_of<K>(&self, resource: &ApiResource, namespace: Option<&str>) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        match namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }
}
