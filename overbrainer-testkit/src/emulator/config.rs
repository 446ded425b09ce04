//! What is fixed when an emulator starts.

use std::time::Duration;

use crate::proxy::Link;

/// Settings of an [`Emulator`](super::Emulator). The default is instant and has Runpod's quotas.
#[derive(Clone, Debug)]
pub struct Config {
    /// The API's loopback port; 0 picks a free one.
    pub port: u16,
    /// The link between the client and both the API and every published port.
    pub link: Link,
    /// How long a new pod pulls its image. This time is billed.
    pub pull: Duration,
    /// How long after a container's start `ssh.direct` shows its port.
    pub port_lag: Duration,
    /// The requests that one key may make.
    pub quota: Quota,
    /// The most pods in one list reply. A page that would be larger gets a 413.
    pub max_page: Option<usize>,
    /// The most pods in one list reply. A page that would be larger is cut short.
    pub page_size: usize,
    /// Whether pod events are printed on stderr.
    pub verbose: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            port: 0,
            link: Link::default(),
            pull: Duration::ZERO,
            port_lag: Duration::ZERO,
            quota: Quota::default(),
            max_page: None,
            page_size: 1000,
            verbose: false,
        }
    }
}

/// Request allowances. Each window opens with its first request.
#[derive(Clone, Copy, Debug)]
pub struct Quota {
    /// Requests per minute.
    pub minute: u32,
    /// Requests per hour.
    pub hour: u32,
    /// Requests per day.
    pub day: u32,
}

impl Default for Quota {
    fn default() -> Self {
        Self { minute: 180, hour: 3600, day: 43200 }
    }
}

/// What a further key of the account may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    /// Only `GET`.
    Read,
    /// All that the account's first key may.
    ReadWrite,
}
