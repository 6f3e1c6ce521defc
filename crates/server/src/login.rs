//! Who is behind an HTTP or gRPC request.

use crate::listener::{ANONYMOUS, Listener};
use crate::sasl::{Users, check_password, refused};
use base64::{Engine, prelude::BASE64_STANDARD};
use minikafka_node::Caller;
use minikafka_types::{Result, ensure, error, scram::same_secret};
use std::sync::Arc;

/// Passwords are checked a few at a time, so that guessing cannot take the threads that serve the disk.
static CHECKS: tokio::sync::Semaphore = tokio::sync::Semaphore::const_new(2);

pub async fn slowly<T: Send + 'static>(check: impl FnOnce() -> T + Send + 'static) -> T {
    let _turn = CHECKS.acquire().await;
    minikafka_runtime::blocking(check).await
}

/// A header that was found good, while these were the users.
struct Proven(Vec<u8>, Arc<Users>, Arc<Caller>);

pub struct Login {
    pub listener: Arc<Listener>,
    /// As far as the connection itself tells.
    pub connection: Arc<Caller>,
    proven: parking_lot::Mutex<Option<Proven>>,
}

impl Listener {
    pub fn users(&self) -> Result<Arc<Users>> {
        let image = self.node.image();
        ensure!(
            image.version > 0,
            NotController,
            "this node has not reached a quorum since it started, so it knows no user"
        );
        let known = &mut *self.known_users.lock();
        if !Arc::ptr_eq(&known.of_cluster, &image.users) {
            let both = self.options.listed_users.iter().chain(&*image.users);
            known.all = Arc::new(both.map(|(name, user)| (name.clone(), user.clone())).collect());
            known.of_cluster = image.users.clone();
        }
        Ok(known.all.clone())
    }
}

impl Login {
    pub fn new(listener: Arc<Listener>, connection: Caller) -> Self {
        Self { listener, connection: Arc::new(connection), proven: Default::default() }
    }

    pub fn host(&self) -> &str {
        &self.connection.host
    }

    pub async fn caller(&self, authorization: &[u8]) -> Result<Arc<Caller>> {
        if self.listener.options.mechanisms.is_empty() {
            return Ok(self.connection.clone());
        }
        let users = self.listener.users()?;
        if let Some(Proven(header, known, caller)) = &*self.proven.lock()
            && Arc::ptr_eq(known, &users)
            && header == authorization
        {
            return Ok(caller.clone());
        }
        let encoded = authorization
            .strip_prefix(b"Basic ")
            .ok_or_else(|| error!(AuthenticationFailed, "this listener needs a user and password"))?;
        let pair =
            BASE64_STANDARD.decode(encoded).ok().and_then(|pair| String::from_utf8(pair).ok()).ok_or_else(refused)?;
        let (name, password) =
            pair.split_once(':').map(|(name, password)| (name.to_owned(), password.to_owned())).ok_or_else(refused)?;
        let caller = self.by_password(name, password).await?;
        *self.proven.lock() = Some(Proven(authorization.into(), users, caller.clone()));
        Ok(caller)
    }

    pub async fn by_password(&self, name: String, password: String) -> Result<Arc<Caller>> {
        let users = self.listener.users()?;
        let caller = self.as_user(&name);
        slowly(move || check_password(&users, &name, password.as_bytes())).await.map(|()| caller)
    }

    /// For one who has proven to be that.
    pub fn as_user(&self, name: &str) -> Arc<Caller> {
        Arc::new(Caller { principal: format!("User:{name}"), ..Caller::clone(&self.connection) })
    }

    pub fn introduce(&self, user_agent: &str) {
        self.connection.introduce(user_agent.split(' ').next().unwrap_or_default());
    }

    /// All traffic between nodes passes this one check. No password opens it.
    pub fn member(&self, authorization: &[u8]) -> Result<Arc<Caller>> {
        let (Some(secret), principal) = (&self.listener.options.cluster_secret, &self.connection.principal) else {
            return Ok(self.connection.clone());
        };
        let certified = principal != ANONYMOUS
            && self.listener.node.config().access.as_ref().is_some_and(|access| access.super_users.contains(principal));
        let knows_secret =
            authorization.strip_prefix(b"Bearer ").is_some_and(|given| same_secret(given, secret.as_bytes()));
        ensure!(
            certified || knows_secret,
            ClusterAuthorizationFailed,
            "only nodes may call this: the cluster.secret is wrong or missing"
        );
        Ok(self.connection.clone())
    }
}
