//! Users as one cluster hands them to another: by what it has stored of their passwords.

use crate::{Draft, Image};
use minikafka_types::api::{ImportUsersRequest, ImportUsersResponse, Mechanism, ScramCredential};
use minikafka_types::internal::{Credential, User, metadata_record::Change};
use minikafka_types::{Error, Result, ensure, scram::ITERATIONS};
use std::collections::BTreeMap;

pub fn users_of(credentials: &[ScramCredential]) -> BTreeMap<String, User> {
    let mut users = BTreeMap::<String, User>::new();
    for ScramCredential { user: name, mechanism, iterations, salt, stored_key, server_key } in
        credentials.iter().cloned()
    {
        let user = users.entry(name.clone()).or_insert(User { name, ..User::default() });
        user.credentials.insert(mechanism, Credential { iterations, salt, stored_key, server_key });
    }
    users
}

fn check(mechanism: i32, credential: &Credential) -> Result<()> {
    let mechanism = Mechanism::try_from(mechanism).unwrap_or_default();
    let key_bytes = mechanism.hash(b"").len();
    let is_sound = mechanism != Mechanism::Unknown
        && ITERATIONS.contains(&credential.iterations)
        && (1..=256).contains(&credential.salt.len())
        && [&credential.stored_key, &credential.server_key].iter().all(|key| key.len() == key_bytes);
    ensure!(is_sound, UnacceptableCredential, "it is no credential of SCRAM-SHA-256 or SCRAM-SHA-512");
    Ok(())
}

impl Image {
    pub fn credentials(&self) -> impl Iterator<Item = ScramCredential> {
        self.users.values().flat_map(|user| {
            user.credentials.clone().into_iter().map(
                |(mechanism, Credential { iterations, salt, stored_key, server_key })| ScramCredential {
                    user: user.name.clone(),
                    mechanism,
                    iterations,
                    salt,
                    stored_key,
                    server_key,
                },
            )
        })
    }
}

impl Draft {
    /// One without credentials is removed.
    pub(crate) fn put_user(&mut self, user: User) -> Result<()> {
        self.image.check_user(&user.name)?;
        for (mechanism, credential) in &user.credentials {
            check(*mechanism, credential)?;
        }
        let what = if user.credentials.is_empty() {
            "was deleted at a mirror's source"
        } else {
            "has a password from another cluster"
        };
        self.add_event("user_changed", "", || format!("user {} {what}", user.name));
        self.put(Change::User(user));
        Ok(())
    }

    pub fn import_users(&mut self, request: &ImportUsersRequest) -> Result<ImportUsersResponse> {
        let mut response = ImportUsersResponse::default();
        for (name, user) in users_of(&request.credentials) {
            let differs_here = self.image.users.get(&name).is_some_and(|known| known.credentials != user.credentials);
            if differs_here && !request.replace {
                response.kept.push(name);
                continue;
            }
            self.put_user(user).map_err(|cause| Error { message: format!("user {name:?}: {cause}"), ..cause })?;
            response.imported.push(name);
        }
        Ok(response)
    }
}
