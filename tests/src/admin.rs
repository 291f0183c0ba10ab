//! Writes and reads plain JSON on a real or fake server, without the cache.
#![allow(clippy::missing_errors_doc, reason = "each fails as its request does")]

use std::time::Duration;

use anyhow::{Result, bail};
use http::Method;
use kube_client::Client;
use kubecache::{Connect, Discovery};
use serde_json::{Value, json};
use xtask::cluster::Access;

/// The client of `admin` or of `user-N`.
pub async fn client_of(cluster: &Access, user: &str) -> Result<Client> {
    Ok(Connect::new().kubeconfig(cluster.kubeconfig(user)).client().await?)
}

/// A client with all rights. Objects are addressed by their own JSON.
#[derive(Clone)]
pub struct Admin(pub Client);

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn collection_path(object: &Value) -> String {
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let builtin = Discovery::builtin().resolve(kind);
    let regular = || format!("{}s", kind.to_lowercase().trim_end_matches('s'));
    let plural = builtin.map_or_else(|_| regular(), |resource| resource.plural().into());
    let namespace = object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
    let root = if api_version.contains('/') { "apis" } else { "api" };
    format!("/{root}/{api_version}{}/{plural}", namespace.unwrap_or_default())
}

fn object_path(object: &Value) -> String {
    format!("{}/{}", collection_path(object), text(&object["metadata"]["name"]))
}

impl Admin {
    /// Connects to a real cluster as `admin`.
    pub async fn of(cluster: &Access) -> Result<Self> {
        client_of(cluster, "admin").await.map(Self)
    }

    async fn send(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let content_type =
            if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        Ok(self.0.request(request.body(body.map(Value::to_string).unwrap_or_default().into_bytes())?).await?)
    }

    /// Sends a GET to any API path.
    pub async fn get(&self, path: &str) -> Result<Value> {
        self.send(Method::GET, path, None).await
    }

    /// Lists the collection at `path`, and returns its items.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(self.get(path).await?["items"].as_array().cloned().unwrap_or_default())
    }

    /// Creates an object. A 404 is retried for ten seconds, since a new kind or namespace takes a moment to
    /// appear.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        for _ in 0..100 {
            match self.send(Method::POST, &collection_path(object), Some(object)).await {
                Err(error) if matches!(error.downcast_ref(), Some(kube_client::Error::Api(status)) if status.code == 404) =>
                {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                done => return done,
            }
        }
        bail!("{} stays unknown", collection_path(object))
    }

    /// Creates an object with its status, unless it exists.
    pub async fn plant(&self, object: &Value) -> Result<()> {
        match self.create(object).await {
            Err(error) if matches!(error.downcast_ref(), Some(kube_client::Error::Api(status)) if status.code == 409) => {
                Ok(())
            }
            Ok(created) if object.get("status").is_some_and(|status| *status != created["status"]) => {
                self.patch_status(object, object["status"].clone()).await.map(drop)
            }
            done => done.map(drop),
        }
    }

    /// Applies a JSON merge patch to an object.
    pub async fn patch(&self, object: &Value, patch: Value) -> Result<Value> {
        self.send(Method::PATCH, &object_path(object), Some(&patch)).await
    }

    /// Applies a JSON merge patch to an object's status subresource.
    pub async fn patch_status(&self, object: &Value, status: Value) -> Result<Value> {
        self.send(Method::PATCH, &format!("{}/status", object_path(object)), Some(&json!({"status": status})))
            .await
    }

    /// Deletes an object.
    pub async fn delete(&self, object: &Value) -> Result<Value> {
        self.send(Method::DELETE, &object_path(object), None).await
    }

    /// Lets `user` use `verbs` on a core resource in one namespace, or in all. Delete the result to revoke.
    pub async fn grant(
        &self,
        user: &str,
        namespace: Option<&str>,
        resource: &str,
        verbs: &[&str],
    ) -> Result<Value> {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let name = format!("{user}-{resource}-{}", verbs.join("-"));
        let rules = json!([{"apiGroups": [""], "resources": [resource], "verbs": verbs}]);
        self.plant(&json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})).await?;
        self.create(&json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
            "metadata": {"name": name, "namespace": namespace},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
        }))
        .await
    }
}

impl std::fmt::Debug for Admin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Admin")
    }
}
