//! A machine as users name it, and a pod id that says on which machine the pod is.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use overbrainer_core::{PodId, PodName};
use serde::{Deserialize, Serialize};

/// `[user@]name[:port]`. What it leaves out comes from the SSH config.
///
/// Its parts go into a `ProxyCommand`, so none holds what a shell or `ssh` would act on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Destination {
    pub user: Option<String>,
    pub name: String,
    pub port: Option<u16>,
}

/// Whether `text` is letters, digits, `-_.` and the `others`, and is no option or hidden file.
pub(super) fn is_word(text: &str, others: &str) -> bool {
    let fits = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c) || others.contains(c);
    !text.is_empty() && !text.starts_with(['-', '.']) && text.chars().all(fits)
}

impl Destination {
    /// Whether `other` is this one, with or without more of its parts spelt out.
    pub fn is_short_for(&self, other: &Self) -> bool {
        self.name.eq_ignore_ascii_case(&other.name)
            && (self.user.is_none() || self.user == other.user)
            && (self.port.is_none() || self.port == other.port)
    }

    /// The arguments by which `ssh` goes there.
    pub fn arguments(&self) -> Vec<String> {
        let user = self.user.iter().flat_map(|user| ["-l".into(), user.clone()]);
        let port = self.port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
        user.chain(port).chain([self.name.clone()]).collect()
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let refuse = |why| format!("{typed:?} is not a host such as \"ada@lab1:2222\": {why}");
        let text = typed.trim();
        let text = text.strip_prefix("ssh://").map_or(text, |rest| rest.trim_end_matches('/'));
        let (user, place) = text.rsplit_once('@').map_or((None, text), |(a, b)| (Some(a), b));
        let is_ipv6 = |text: &str| text.parse::<Ipv6Addr>().is_ok();
        let (name, port) = match place.rsplit_once(':') {
            Some((name, port)) if !is_ipv6(place) && !place.ends_with(']') => (name, Some(port)),
            _ => (place, None),
        };
        let name = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
        if !is_word(name, "+") && !is_ipv6(name) {
            return Err(refuse("its name must be an alias, a host name or an IP address"));
        }
        if user.is_some_and(|user| !is_word(user, "@")) {
            return Err(refuse("a user with such a name has to be set in the SSH config"));
        }
        let port = port.map(|port| match port.parse() {
            Ok(port @ 1..) => Ok(port),
            _ => Err(refuse("its port must be a number from 1 to 65535")),
        });
        Ok(Self { user: user.map(String::from), name: name.into(), port: port.transpose()? })
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        match self.name.contains(':') {
            true => write!(f, "[{}]", self.name)?,
            false => f.write_str(&self.name)?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

impl From<Destination> for String {
    fn from(destination: Destination) -> Self {
        destination.to_string()
    }
}

impl TryFrom<String> for Destination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

/// Where a pod is. Its id is `<destination>/<name>`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub host: Destination,
    pub pod: PodName,
}

impl Place {
    /// `None` for an id that no pod of this provider can have.
    pub fn of(id: &str) -> Option<Self> {
        let (host, pod) = id.rsplit_once('/').filter(|(_, pod)| is_word(pod, ""))?;
        Some(Self { host: host.parse().ok()?, pod: pod.into() })
    }

    pub fn id(&self) -> PodId {
        format!("{}/{}", self.host, self.pod).as_str().into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_destination_reads_back_as_it_is_stored() {
        for (typed, stored) in [
            (" lab1 ", "lab1"),
            ("ssh://ada@lab1:2222/", "ada@lab1:2222"),
            ("ada@uni.example@10.0.0.7", "ada@uni.example@10.0.0.7"),
            ("fd00::7", "[fd00::7]"),
            ("ada@[fd00::7]:22", "ada@[fd00::7]:22"),
        ] {
            let destination: Destination = typed.parse().unwrap();
            assert_eq!(destination.to_string(), stored);
            assert_eq!(stored.parse(), Ok(destination));
        }
    }

    #[test]
    fn what_ssh_or_a_shell_would_act_on_is_refused() {
        for typed in ["", "-v", "a b", "$(id)@a", "a;b", "@a", "a:", "a:0", "a:/data", "a/b"] {
            assert!(typed.parse::<Destination>().is_err(), "{typed}");
        }
        assert_eq!(["lab1/..", "lab1/", "pod"].map(Place::of), [None, None, None]);
    }
}
