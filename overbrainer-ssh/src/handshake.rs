//! From an address to an authenticated session with the run's own pod, in steps that `hosts` shares.

use std::time::Duration;

use overbrainer_core::{Endpoint, TransportError};
use secrecy::ExposeSecret;
use ssh2::{ErrorCode, MethodType};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::keys::Keys;
use crate::wire::{Wire, ready};

const TO_CONNECT: Duration = Duration::from_secs(15);
const IN_ALL: Duration = Duration::from_secs(20);

/// Opens a session. Each error names the address.
pub(crate) async fn connect(endpoint: &Endpoint, keys: &Keys) -> Result<Wire, TransportError> {
    let opening = async {
        let wire = timeout(TO_CONNECT, dial(&endpoint.host, endpoint.port)).await;
        let mut wire = wire.map_err(|_| unreachable("no answer"))??;
        if exchange_keys(&mut wire, "ssh-ed25519").await? != keys.host_public {
            return Err(rejected("its host key is not the one made for this run"));
        }
        log_in(&mut wire, &endpoint.user, keys).await?;
        Ok(wire)
    };
    let opened = timeout(IN_ALL, opening).await.unwrap_or_else(|_| Err(unreachable("timed out")));
    let about = |cause| format!("SSH to {}:{} failed: {cause}", endpoint.host, endpoint.port);
    opened.map_err(|error| match error {
        TransportError::Rejected(cause) => TransportError::Rejected(about(cause)),
        error => TransportError::Unreachable(about(error.to_string())),
    })
}

pub(crate) async fn dial(host: &str, port: u16) -> Result<Wire, TransportError> {
    let opening = async {
        let socket = TcpStream::connect((host, port)).await?;
        socket.set_nodelay(true)?;
        socket.into_std()
    };
    Wire::new(opening.await.map_err(|error| unreachable(&error.to_string()))?.into())
}

/// Returns the server's key, which is of the first of `algorithms` that it has.
pub(crate) async fn exchange_keys(
    wire: &mut Wire,
    algorithms: &str,
) -> Result<Vec<u8>, TransportError> {
    let preferred = wire.session.method_pref(MethodType::HostKey, algorithms);
    preferred.map_err(|error| rejected(error.message()))?;
    // libssh2 skips whatever precedes a greeting, so the first bytes are judged here. Waiting for
    // them before our own greeting goes out would cost a round trip.
    let mut greeted = false;
    loop {
        wire.check()?;
        let mut first = [0; 32];
        if !greeted && let Some(count @ 1..) = wire.peek(&mut first) {
            judge_greeting(&first[..count])?;
            greeted = true;
        }
        let step = ready(wire.session.handshake());
        if let Some(line) = wire.session.banner_bytes() {
            judge_greeting(line)?;
            greeted = true;
        }
        if step.map_err(|error| failure(wire, &error))?.is_some() {
            break;
        }
        let read = !wire.is_sending();
        wire.wait(read, false).await;
    }
    wire.session
        .host_key()
        .map(|(key, _)| key.to_vec())
        .ok_or_else(|| rejected("it has no host key"))
}

fn judge_greeting(bytes: &[u8]) -> Result<(), TransportError> {
    let begins = |text: &str| text.bytes().zip(bytes).all(|(expected, &byte)| expected == byte);
    if begins("SSH-") {
        Ok(())
    } else if begins("Exceeded MaxStartups") || begins("Not allowed at this time") {
        Err(unreachable("sshd is too busy"))
    } else {
        Err(rejected("what answers there is not an SSH server"))
    }
}

async fn log_in(wire: &mut Wire, user: &str, keys: &Keys) -> Result<(), TransportError> {
    let (public, private) =
        (Some(keys.client_public.as_str()), keys.client_private.expose_secret());
    let outcome =
        wire.outcome(|session| session.userauth_pubkey_memory(user, public, private, None));
    outcome.await?.map_err(|error| failure(wire, &error))
}

fn failure(wire: &Wire, error: &ssh2::Error) -> TransportError {
    const KEY_REFUSED: ErrorCode = ErrorCode::Session(-18);
    const DISCONNECTED: ErrorCode = ErrorCode::Session(-13);
    match error.code() {
        KEY_REFUSED => rejected("it refused this run's key"),
        // libssh2 mostly reports a broken socket as a failure of the step that it was in.
        code if code == DISCONNECTED || wire.peek(&mut [0]) == Some(0) => {
            unreachable("the connection was closed")
        }
        _ => rejected(error.message()),
    }
}

pub(crate) fn unreachable(cause: &str) -> TransportError {
    TransportError::Unreachable(cause.to_owned())
}

pub(crate) fn rejected(cause: &str) -> TransportError {
    TransportError::Rejected(cause.to_owned())
}
