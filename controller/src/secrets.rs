//! Changing secrets. No request ever reads a value back.

use std::io;

use axum::http::StatusCode;
use tactus_model::{Problem, SECRET_NAMES, is_secret_name, show_size};

use crate::wire::{MAX_SECRET_SIZE, Secret};
use crate::{Controller, Fleet};

impl<F: Fleet> Controller<F> {
    pub(crate) async fn secrets(&self) -> Result<Vec<Secret>, Problem> {
        let names = self.replica().vault.names().map_err(broken)?;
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
        let _alone = self.settings.write().await;
        self.fleet.set_secret(&name, Some(value)).await?;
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
        if self.replica().vault.get(&name).map_err(broken)?.is_none() {
            let detail = format!("no secret is named `{name}`");
            return Err(Problem::new(StatusCode::NOT_FOUND, detail));
        }
        self.fleet.set_secret(&name, None).await
    }

    fn secret(&self, name: String) -> Secret {
        let users = self.replica().users_of(&name);
        let workflows = users.iter().map(|release| release.stable.plan.name.clone()).collect();
        Secret { name, workflows }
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

pub(crate) fn broken(error: io::Error) -> Problem {
    Problem::new(
        StatusCode::INSUFFICIENT_STORAGE,
        format!("cannot use the folder of secrets: {error}"),
    )
}
