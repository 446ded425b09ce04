//! Runs the verbs of `host.sh` on a host, over connections that are kept for the next call.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

use overbrainer_core::kit::{REMOVE, compact};
use overbrainer_core::{Connection, ProviderError, Streams, TransportError};
use tokio::time::{Instant, timeout};

use super::access::Access;
use super::destination::Destination;
use super::report::Report;
use super::{locked, printable, quote};
use crate::connection::SshConnection;

pub(super) fn functions() -> String {
    compact([REMOVE, include_str!("host.sh")])
}

/// Sets the answer apart from whatever the login shell's start-up files print.
const MARK: &str = "<overbrainer>\n";

const LONGEST_CALL: Duration = Duration::from_secs(90);

/// A connection that has rested longer may have died unnoticed, and finding that out takes 15 s.
const LONGEST_REST: Duration = Duration::from_secs(60);

pub(super) struct Calls {
    pub access: Access,
    resting: Mutex<BTreeMap<Destination, (Instant, SshConnection)>>,
}

/// Why a call gave no report. Each text names the host.
#[derive(Clone)]
pub(super) enum Fault {
    /// The host has not seen the call.
    Unsent(TransportError),
    /// It may have.
    Lost(String),
    /// It said no.
    Failed(String),
}

impl From<Fault> for ProviderError {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Unsent(TransportError::Rejected(cause)) => Self::Unauthorized(cause),
            Fault::Unsent(error) => Self::Unavailable(error.to_string()),
            Fault::Lost(cause) => Self::Unavailable(cause),
            Fault::Failed(cause) => Self::Refused(cause),
        }
    }
}

impl Calls {
    pub fn new(access: Access) -> Self {
        Self { access, resting: Mutex::default() }
    }

    /// `words` are a verb and its arguments. It may be run twice, which each verb allows.
    pub async fn ask(&self, host: &Destination, words: &[&str]) -> Result<Report, Fault> {
        let words = Vec::from_iter(words.iter().map(|word| quote(word))).join(" ");
        // In braces, so that a script which arrives in part does nothing.
        let script = format!(
            "{{\n{}printf '{MARK}'\ntell machine \"$machine\"\nverb_{words} </dev/null\n}}\n",
            functions()
        );
        let rested = locked(&self.resting).remove(host);
        let mut lost = None;
        if let Some((_, connection)) = rested.filter(|(since, _)| since.elapsed() < LONGEST_REST) {
            match self.run(host, connection, &script).await {
                Err(fault @ Fault::Lost(_)) => lost = Some(fault),
                outcome => return outcome,
            }
        }
        match self.access.connect(host).await {
            Ok(connection) => self.run(host, connection, &script).await,
            Err(error) if lost.is_some() => Err(Fault::Lost(error.to_string())),
            Err(error) => Err(Fault::Unsent(error)),
        }
    }

    async fn run(
        &self,
        host: &Destination,
        mut connection: SshConnection,
        script: &str,
    ) -> Result<Report, Fault> {
        let lost = |cause: &str| Fault::Lost(format!("the host {host} did not answer: {cause}"));
        let (mut output, mut errors) = (Vec::new(), Vec::new());
        let streams = Streams {
            input: &mut script.as_bytes(),
            output: &mut output,
            errors: &mut errors,
            terminal: None,
        };
        // As input, which any login shell passes on and no other user can see.
        let ran = timeout(LONGEST_CALL, connection.exec("exec /bin/sh -s", streams)).await;
        let code = ran.map_err(|_| lost("timed out"))?.map_err(|error| lost(&error.to_string()))?;
        locked(&self.resting).insert(host.clone(), (Instant::now(), connection));
        let output = String::from_utf8_lossy(&output);
        match (code, output.split_once(MARK)) {
            (0, Some((_, answer))) => Ok(Report::parse(answer)),
            (128.., _) => Err(lost("the command was killed")),
            (_, Some(_)) => {
                Err(Fault::Failed(format!("on the host {host}: {}", printable(&errors))))
            }
            (_, None) => Err(Fault::Failed(format!(
                "the host {host} does not run commands: {}",
                printable([output.as_bytes(), &errors].concat())
            ))),
        }
    }
}
