//! Calls to one API server, and what their failures mean.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use kube::api::{
    DeleteParams, GetParams, ListParams, LogParams, ObjectList, PostParams, Preconditions,
};
use kube::core::Request;
use kube::core::request::Error as BadRequest;
use overbrainer_core::ProviderError;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Place;
use crate::objects::Meta;

const TIMEOUT: Duration = Duration::from_secs(14);

/// How many objects are asked for at a time.
const PAGE: u32 = 500;

type Built = Result<http::Request<Vec<u8>>, BadRequest>;

/// A client for one namespace.
#[derive(Clone)]
pub(crate) struct Api {
    pub place: Place,
    client: kube::Client,
    is_stale: Arc<AtomicBool>,
}

/// A call that failed.
#[derive(Debug)]
pub(crate) struct Failure {
    /// The API server's word for it, such as `NotFound`; empty if it did not answer.
    pub reason: String,
    pub error: ProviderError,
}

impl From<Failure> for ProviderError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// `None` in place of a failure for that reason.
pub(crate) fn unless<T>(reason: &str, outcome: Result<T, Failure>) -> Result<Option<T>, Failure> {
    match outcome {
        Err(failure) if failure.reason == reason => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Api {
    pub(super) fn new(place: Place, client: kube::Client) -> Self {
        Self { place, client, is_stale: Arc::default() }
    }

    pub(super) fn is_usable(&self) -> bool {
        let has_expired = self.client.valid_until().is_some_and(|end| {
            end.as_second() - jiff::Timestamp::now().as_second() < TIMEOUT.as_secs().cast_signed()
        });
        !has_expired && !self.is_stale.load(Relaxed)
    }

    /// Has the next call make a new client: the kubeconfig may have newer credentials, and after one
    /// connection went silent, each of the idle ones would take as long to fail.
    pub fn retire(&self) {
        self.is_stale.store(true, Relaxed);
    }

    /// The objects of a kind of the core group, in our namespace.
    pub fn ours(&self, kind: &str) -> Request {
        Request::new(format!("/api/v1/namespaces/{}/{kind}", self.place.namespace))
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        kind: &Request,
        name: &str,
    ) -> Result<Option<T>, Failure> {
        unless("NotFound", self.json(kind.get(name, &GetParams::default())).await)
    }

    pub async fn list<T: DeserializeOwned + Clone>(
        &self,
        kind: &Request,
        filter: ListParams,
    ) -> Result<Vec<T>, Failure> {
        let (mut filter, mut items) = (filter.limit(PAGE), Vec::new());
        loop {
            let page: ObjectList<T> = self.json(kind.list(&filter)).await?;
            items.extend(page.items);
            filter.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if filter.continue_token.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn create<T: DeserializeOwned>(
        &self,
        kind: &Request,
        object: &Value,
    ) -> Result<T, Failure> {
        self.json(kind.create(&PostParams::default(), object.to_string().into())).await
    }

    /// What creating the object would give.
    pub async fn rehearse<T: DeserializeOwned>(
        &self,
        kind: &Request,
        object: &Value,
    ) -> Result<T, Failure> {
        let params = PostParams { dry_run: true, ..PostParams::default() };
        self.json(kind.create(&params, object.to_string().into())).await
    }

    /// Deletes that very object, and not another that has taken its name since.
    pub async fn delete(&self, kind: &Request, object: &Meta) -> Result<(), Failure> {
        let params = DeleteParams::default()
            // With none, the pod would be struck off while its processes may still run.
            .grace_period(1)
            .preconditions(Preconditions { uid: Some(object.uid.clone()), resource_version: None });
        let deleted = self.text(kind.delete(&object.name, &params)).await;
        unless("Conflict", unless("NotFound", deleted)).map(drop)
    }

    pub async fn log(&self, pod: &str, params: &LogParams) -> Result<String, Failure> {
        self.text(self.ours("pods").logs(pod, params)).await
    }

    pub async fn upgrade(&self, request: Built) -> Result<kube::client::Connection, Failure> {
        self.bounded(async {
            self.client.connect(request.map_err(kube::Error::BuildRequest)?).await
        })
        .await
    }

    async fn json<T: DeserializeOwned>(&self, request: Built) -> Result<T, Failure> {
        let text = self.text(request).await?;
        serde_json::from_str(&text).map_err(|error| self.failure(kube::Error::SerdeError(error)))
    }

    async fn text(&self, request: Built) -> Result<String, Failure> {
        self.bounded(async {
            self.client.request_text(request.map_err(kube::Error::BuildRequest)?).await
        })
        .await
    }

    async fn bounded<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
        let silence = |_| {
            self.retire();
            Err(kube::Error::Service("it did not answer in time".into()))
        };
        let outcome = tokio::time::timeout(TIMEOUT, call).await.unwrap_or_else(silence);
        outcome.map_err(|error| self.failure(error))
    }

    fn failure(&self, error: kube::Error) -> Failure {
        let said = |what: &str| self.place.sentence(what);
        let kube::Error::Api(status) = error else {
            let first = error.source().unwrap_or(&error);
            let causes = std::iter::successors(Some(first), |cause| (*cause).source());
            let is_login = causes.clone().any(|cause| cause.is::<kube::client::AuthError>());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            let error = match error {
                kube::Error::BuildRequest(_) => ProviderError::Refused(said(&cause)),
                _ if is_login => ProviderError::Unauthorized(said(&format!("no login: {cause}"))),
                _ => ProviderError::Unavailable(said(&format!("cannot be reached: {cause}"))),
            };
            return Failure { reason: String::new(), error };
        };
        if status.code == 401 {
            self.retire();
        }
        let error = match status.code {
            401 => ProviderError::Unauthorized(said("the credentials were refused; log in again")),
            403 if status.message.contains("exceeded quota") => {
                ProviderError::NoCapacity(said(&status.message))
            }
            // The authoriser names the user. A policy that dislikes the object answers 403 too.
            403 if status.message.contains("User \"") => {
                ProviderError::Unauthorized(said(&status.message))
            }
            408 | 429 | 500.. => ProviderError::Unavailable(said(&status.message)),
            _ => ProviderError::Refused(said(&status.message)),
        };
        Failure { reason: status.reason, error }
    }
}
