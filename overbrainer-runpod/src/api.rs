//! Sends requests: within the budget, in bounded time, and again where that is safe.

use std::error::Error;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use jiff::Timestamp;
use overbrainer_core::ProviderError;
use reqwest::{Client, Method, Response, Url, header, redirect};
use secrecy::ExposeSecret;
use serde_json::Value;

use crate::access::{Access, is_loopback};
use crate::budget::{Priority, Report};
use crate::clock::Clock;
use crate::gate::Gate;
use crate::reply::Reply;

pub(crate) const USER_AGENT: &str = concat!("overbrainer/", env!("CARGO_PKG_VERSION"));

/// A list echoes each pod's boot script, so a full page can come to tens of megabytes.
const LARGEST_REPLY: usize = 64 << 20;

/// One request.
pub(crate) struct Call {
    pub method: Method,
    pub url: Url,
    pub body: Option<Value>,
    pub priority: Priority,
    pub timeout: Duration,
}

impl Call {
    pub fn query(mut self, name: &str, value: Option<impl ToString>) -> Self {
        if let Some(value) = value {
            self.url.query_pairs_mut().append_pair(name, &value.to_string());
        }
        self
    }

    pub fn json(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }
}

/// Why a request got no whole reply.
pub(crate) enum Lost {
    /// It was not sent, and trying again at once will not help.
    Withheld(ProviderError),
    /// No connection was made, so it had no effect.
    Unconnected(String),
    /// It may have had its effect.
    Unanswered(String),
}

impl From<Lost> for ProviderError {
    fn from(lost: Lost) -> Self {
        match lost {
            Lost::Withheld(error) => error,
            Lost::Unconnected(text) | Lost::Unanswered(text) => Self::Unavailable(text),
        }
    }
}

impl From<reqwest::Error> for Lost {
    fn from(error: reqwest::Error) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
        let cause = causes.last().map(ToString::to_string).unwrap_or_default();
        if error.is_connect() {
            let host = error.url().map(Url::authority).unwrap_or_default();
            Self::Unconnected(format!(
                "Runpod cannot be reached at {host}: {cause}; check the network connection"
            ))
        } else if error.is_timeout() {
            Self::Unanswered("Runpod did not answer in time".into())
        } else {
            Self::Unanswered(format!("the connection to Runpod broke: {cause}"))
        }
    }
}

pub(crate) struct Api {
    pub access: Access,
    client: OnceLock<Result<Client, ProviderError>>,
    gate: Gate,
    clock: Mutex<Clock>,
}

impl Api {
    pub fn new(access: Access) -> Self {
        Self { access, client: OnceLock::new(), gate: Gate::new(), clock: Mutex::default() }
    }

    /// A request to the path of these segments. One that only reads is a poll.
    pub fn call(&self, method: Method, path: &[&str]) -> Result<Call, ProviderError> {
        // All else is escaped, but a URL drops these, which would address another resource.
        let vanishes = |id: &str| matches!(id, "" | "." | "..") || id.contains(char::is_control);
        if let Some(id) = path.iter().find(|id| vanishes(id)) {
            return Err(ProviderError::Refused(format!("{id:?} is not a Runpod id")));
        }
        let mut url = self.access.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let priority = if method == Method::GET { Priority::Poll } else { Priority::Urgent };
        Ok(Call { method, url, body: None, priority, timeout: Duration::from_secs(20) })
    }

    /// Sends a request that is safe to repeat.
    pub async fn ask(&self, call: Call) -> Result<Reply, ProviderError> {
        let passing = |outcome: &Result<Reply, Lost>| match outcome {
            Ok(reply) => reply.is_unclear() || reply.status == 429,
            Err(lost) => !matches!(lost, Lost::Withheld(_)),
        };
        Ok(self.send_while(&call, passing).await?)
    }

    /// Sends a request, and again for a few seconds while `repeat` says so.
    pub async fn send_while(
        &self,
        call: &Call,
        repeat: fn(&Result<Reply, Lost>) -> bool,
    ) -> Result<Reply, Lost> {
        let began = std::time::Instant::now();
        let attempt = || async {
            let outcome = self.send(call).await;
            if repeat(&outcome) { Err(outcome) } else { Ok(outcome) }
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_times(3)
            .with_jitter();
        // After a timeout the caller has waited long enough. A 429 is waited out by the gate.
        let worthwhile = |outcome: &Result<Reply, Lost>| {
            began.elapsed() < Duration::from_secs(5)
                || outcome.as_ref().is_ok_and(|reply| reply.status == 429)
        };
        attempt.retry(pauses).when(worthwhile).await.unwrap_or_else(|last| last)
    }

    async fn send(&self, call: &Call) -> Result<Reply, Lost> {
        self.read(self.open(call).await?).await
    }

    /// Sends a request once, and returns as soon as the head of its reply is there.
    pub async fn open(&self, call: &Call) -> Result<Response, Lost> {
        let client = self.client.get_or_init(|| client(&self.access.url));
        let mut request = client
            .as_ref()
            .map_err(|error| Lost::Withheld(error.clone()))?
            .request(call.method.clone(), call.url.clone())
            .bearer_auth(self.access.key.expose_secret())
            .timeout(call.timeout);
        if let Some(body) = &call.body {
            request = request.json(body);
        }
        let ticket = self.gate.enter(call.priority).await.map_err(Lost::Withheld)?;
        let sent = Timestamp::now();
        let response = request.send().await;
        let status = response.as_ref().ok().map(|response| response.status().as_u16());
        tracing::debug!(method = %call.method, path = call.url.path(), status, "asked Runpod");
        let response = response?;
        ticket.answered(Report::read(response.status().as_u16(), response.headers()));
        if let Some(date) = response.headers().get(header::DATE).and_then(|v| v.to_str().ok()) {
            self.clock().observe(date, sent, Timestamp::now());
        }
        Ok(response)
    }

    pub async fn read(&self, mut response: Response) -> Result<Reply, Lost> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > LARGEST_REPLY {
                return Err(Lost::Unanswered("Runpod's reply is too large to read".into()));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply::new(response.status().as_u16(), response.headers(), &body, &self.access.key))
    }

    /// Our time `ours` on Runpod's clock, if any reply has shown that.
    pub fn server_time(&self, ours: Timestamp) -> Option<Timestamp> {
        self.clock().translate(ours)
    }

    /// The `stopAt` for `after` past our time `from`.
    pub fn stop_at(&self, from: Timestamp, after: Duration) -> Option<String> {
        Some(format!("{:.3}", self.server_time(from)?.checked_add(after).ok()?))
    }

    fn clock(&self) -> MutexGuard<'_, Clock> {
        self.clock.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn client(url: &Url) -> Result<Client, ProviderError> {
    // This fails only if the program has chosen a provider already, which serves as well.
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut builder = Client::builder()
        .user_agent(USER_AGENT)
        .redirect(redirect::Policy::none())
        .connect_timeout(Duration::from_secs(10))
        // A create sent on a connection that died while idle would have an unknown outcome.
        .pool_idle_timeout(Duration::from_secs(20));
    if is_loopback(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        // Loading the system's certificates takes time, and fails where there are none.
        builder = builder.tls_certs_only([]);
    }
    builder.build().map_err(|error| {
        let cause = error.source().unwrap_or(&error);
        ProviderError::NotConfigured(format!(
            "no secure connection to Runpod can be set up: {cause}; check this system's CA \
             certificates"
        ))
    })
}
