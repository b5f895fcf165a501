//! Changing secrets. No request ever reads a value back.

use std::io::{self, ErrorKind};

use axum::http::StatusCode;
use tactus_model::{Problem, SECRET_NAMES, is_secret_name, show_size};
use tokio::task::spawn_blocking;

use crate::wire::{MAX_SECRET_SIZE, Secret};
use crate::{Controller, Node, Release, Vault};

impl<N: Node> Controller<N> {
    pub(crate) async fn secrets(&self) -> Result<Vec<Secret>, Problem> {
        let names = self.in_vault(Vault::names).await.map_err(broken)?;
        Ok(names.into_iter().map(|name| self.secret(name)).collect())
    }

    /// Returns once the workflows that use it have workers with the new value.
    pub(crate) async fn set_secret(&self, name: String, value: Vec<u8>) -> Result<Secret, Problem> {
        check_name(&name)?;
        let is_fit =
            |text: &String| (1..=MAX_SECRET_SIZE).contains(&text.len()) && !text.contains('\0');
        let value = String::from_utf8(value).ok().filter(is_fit).ok_or_else(|| {
            let most = show_size(MAX_SECRET_SIZE);
            let detail = format!("a secret is UTF-8 text with no NUL, from 1 byte to {most}; encode other bytes as base64");
            Problem::new(StatusCode::BAD_REQUEST, detail)
        })?;
        let (_alone, key) = (self.settings.write().await, name.clone());
        self.in_vault(move |vault| vault.set(&key, &value)).await.map_err(broken)?;
        self.node.refresh(self.users_of(&name)).await.map_err(|why| {
            let detail = format!("the secret was stored, but some workers still have the old value; mend them and set it again{why}");
            Problem::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
        })?;
        Ok(self.secret(name))
    }

    pub(crate) async fn remove_secret(&self, name: String) -> Result<(), Problem> {
        check_name(&name)?;
        let _alone = self.settings.write().await;
        let Secret { name, workflows } = self.secret(name);
        if !workflows.is_empty() {
            let detail = format!(
                "`{name}` is needed by `{}`; deploy without it first",
                workflows.join("`, `")
            );
            return Err(Problem::new(StatusCode::CONFLICT, detail));
        }
        let absent = Problem::new(StatusCode::NOT_FOUND, format!("no secret is named `{name}`"));
        let removed = self.in_vault(move |vault| vault.remove(&name)).await;
        removed.map_err(
            |error| if error.kind() == ErrorKind::NotFound { absent } else { broken(error) },
        )
    }

    fn secret(&self, name: String) -> Secret {
        let workflows =
            self.users_of(&name).iter().map(|release| release.stable.plan.name.clone()).collect();
        Secret { name, workflows }
    }

    fn users_of(&self, name: &str) -> Vec<Release> {
        let uses = |release: &Release| {
            release.versions().any(|one| one.plan.secrets().any(|used| used == name))
        };
        self.catalogue.all().into_iter().filter(uses).collect()
    }

    async fn in_vault<T: Send + 'static>(
        &self,
        act: impl FnOnce(&Vault) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let vault = self.vault.clone();
        spawn_blocking(move || act(&vault)).await?
    }
}

fn check_name(name: &str) -> Result<(), Problem> {
    let wrong = || {
        Problem::new(
            StatusCode::BAD_REQUEST,
            format!("{name:?} cannot name a secret; {SECRET_NAMES}"),
        )
    };
    is_secret_name(name).then_some(()).ok_or_else(wrong)
}

fn broken(error: io::Error) -> Problem {
    Problem::new(
        StatusCode::INSUFFICIENT_STORAGE,
        format!("cannot use the folder of secrets: {error}"),
    )
}
