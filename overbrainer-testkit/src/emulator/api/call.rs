//! One request, and what its key may see.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::Query;
use hyper::http::request::Parts;
use jiff::Timestamp;

use super::reply::Problem;
use crate::emulator::cloud::{Cloud, State};
use crate::emulator::pod::Volume;
use crate::emulator::{Actor, KeyKind, PodStatus};

pub(super) struct Call {
    pub cloud: Arc<Cloud>,
    pub method: String,
    pub path: String,
    pub body: Bytes,
    /// Empty if there was none.
    pub key: String,
    /// The first key of the account that it stands for; else the same as `key`.
    pub account: String,
    pub kind: KeyKind,
    pub user_agent: String,
    pub last_event_id: Option<String>,
    query: HashMap<String, String>,
}

impl Call {
    pub fn new(cloud: Arc<Cloud>, head: &Parts, body: Bytes) -> Self {
        let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
        let key = header("authorization")
            .and_then(|value| value.strip_prefix("Bearer "))
            .unwrap_or_default();
        let kind = if key == cloud.key {
            KeyKind::Account
        } else if key == cloud.other_key {
            KeyKind::OtherAccount
        } else if cloud.state().extra_keys.contains_key(key) {
            KeyKind::Extra
        } else if cloud
            .state()
            .pods
            .iter()
            .any(|pod| pod.key == key && pod.status() != PodStatus::Terminated)
        {
            KeyKind::Pod
        } else {
            KeyKind::Unknown
        };
        Self {
            account: if kind == KeyKind::Extra { &cloud.key } else { key }.to_owned(),
            cloud,
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            body,
            key: key.to_owned(),
            kind,
            user_agent: header("user-agent").unwrap_or_default().to_lowercase(),
            last_event_id: header("last-event-id").map(str::to_owned),
            query: Query::try_from_uri(&head.uri).map(|Query(query)| query).unwrap_or_default(),
        }
    }

    /// The path's parts after `/v2`; none if it is outside the API.
    pub fn segments(&self) -> Vec<&str> {
        self.path.strip_prefix("/v2/").map(|rest| rest.split('/').collect()).unwrap_or_default()
    }

    /// The index of a pod that this key can see.
    pub fn find(&self, state: &State, id: &str) -> Result<usize, Problem> {
        let visible = |index: &usize| {
            [&state.pods[*index].owner, &state.pods[*index].key].contains(&&self.account)
        };
        state.find(id).filter(visible).ok_or_else(|| Problem::usual(404))
    }

    /// The index of a pod that this key can see, and that is not changed through its cluster.
    pub fn find_standalone(&self, state: &State, id: &str) -> Result<usize, Problem> {
        let index = self.find(state, id)?;
        match state.pods[index].order.member {
            Some(_) => Err(Problem::new(409, "pod is a member of a cluster")),
            None => Ok(index),
        }
    }

    pub fn actor(&self) -> Actor {
        match self.kind {
            KeyKind::Pod => Actor::PodKey,
            KeyKind::Extra => Actor::ExtraKey,
            _ => Actor::AccountKey,
        }
    }

    /// The volumes that this key can see.
    pub fn volumes<'a>(&self, all: &'a [Volume]) -> &'a [Volume] {
        if self.account == self.cloud.key { all } else { &[] }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.query.get(name).map(String::as_str)
    }

    pub fn list(&self, name: &str) -> Vec<String> {
        self.parameter(name).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    pub fn choice(
        &self,
        name: &str,
        allowed: &[&'static str],
    ) -> Result<Option<&'static str>, Problem> {
        self.parsed(name, |text| allowed.iter().copied().find(|allowed| *allowed == text))
    }

    pub fn number(
        &self,
        name: &str,
        range: RangeInclusive<usize>,
    ) -> Result<Option<usize>, Problem> {
        self.parsed(name, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    pub fn time(&self, name: &str) -> Result<Option<Timestamp>, Problem> {
        self.parsed(name, |text| text.parse().ok())
    }

    fn parsed<T>(
        &self,
        name: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let check = |text| {
            parse(text).ok_or_else(|| Problem::invalid([format!("{name}: invalid value '{text}'")]))
        };
        self.parameter(name).map(check).transpose()
    }
}
