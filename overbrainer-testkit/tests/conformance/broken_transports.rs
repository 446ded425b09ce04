use std::sync::Arc;

use async_trait::async_trait;
use overbrainer_core::{Connection, Endpoint, Streams, Transport, TransportBoot, TransportError};
use overbrainer_testkit::conformance::{Breach, Contract, Suite, local};
use secrecy::{ExposeSecret, SecretString};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use self::Flaw::*;
use crate::support::{assert_names, hurried, pods_in};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    Reserves255,
    MergesOutputs,
    DropsNuls,
    NeverClosesInput,
    BuffersOutput,
    DrainsInput,
    LimitsCommands,
    FourAtOnce,
    KillsTheGroup,
    IgnoresTerminals,
    ForwardsNothing,
    TrustsAnyone,
    MeshDoesNotServe,
    LostLinkIs255,
}

/// The transport of `local`, with one flaw.
struct Flawed<T> {
    sound: T,
    flaw: Flaw,
    cut: Arc<Notify>,
    turns: Arc<Semaphore>,
}

struct Link {
    sound: Box<dyn Connection>,
    flaw: Flaw,
    cut: Arc<Notify>,
    _turn: OwnedSemaphorePermit,
}

#[async_trait]
impl<T: Transport> Transport for Flawed<T> {
    fn credentials(&self) -> Result<SecretString, TransportError> {
        Ok(fastrand::u64(..).to_string().into())
    }

    fn boot(&self, credentials: &SecretString) -> Result<TransportBoot, TransportError> {
        let key = ("OB_KEY".into(), credentials.expose_secret().into());
        let env = (self.flaw == TrustsAnyone).then_some(key).into_iter().collect();
        Ok(TransportBoot { env, ..TransportBoot::default() })
    }

    fn mesh(&self, _: &SecretString) -> Result<Option<SecretString>, TransportError> {
        let script = "mesh_prepare() { :; }; mesh_listen() { echo no sshd; false; }";
        Ok((self.flaw == MeshDoesNotServe).then(|| script.into()))
    }

    async fn connect(
        &self,
        endpoint: &Endpoint,
        credentials: &SecretString,
    ) -> Result<Box<dyn Connection>, TransportError> {
        let _turn = self.turns.clone().acquire_owned().await.unwrap();
        let sound = self.sound.connect(endpoint, credentials).await?;
        Ok(Box::new(Link { sound, flaw: self.flaw, cut: self.cut.clone(), _turn }))
    }
}

#[async_trait]
impl Connection for Link {
    async fn exec<'a>(&mut self, command: &str, io: Streams<'a>) -> Result<i32, TransportError> {
        let command = match self.flaw {
            MergesOutputs => format!("exec 2>&1; {command}"),
            DropsNuls if command == "cat" => r"tr -d '\0'".into(),
            DrainsInput => format!("({command}); code=$?; cat >/dev/null; exit $code"),
            LimitsCommands if command.len() > 16_000 => {
                return Err(TransportError::Rejected("414 URI Too Long".into()));
            }
            KillsTheGroup => format!("({command}); code=$?; trap '' TERM; kill 0; exit $code"),
            _ => command.into(),
        };
        let Streams { input, output, errors, terminal } = io;
        let (_open, silent) = duplex(1);
        let never_ends = u64::from(self.flaw == NeverClosesInput);
        let (input, mut held) = (&mut input.chain(silent.take(never_ends)), Vec::new());
        let streams = Streams {
            input,
            output: if self.flaw == BuffersOutput { &mut held } else { &mut *output },
            errors,
            terminal: terminal.filter(|_| self.flaw != IgnoresTerminals),
        };
        let code = tokio::select! {
            code = self.sound.exec(&command, streams) => code?,
            () = self.cut.notified() => 255,
        };
        output.write_all(&held).await.unwrap();
        match (self.flaw, code) {
            (Reserves255, 255) => Err(TransportError::Unreachable("ssh failed".into())),
            _ => Ok(code),
        }
    }

    async fn forward<'a>(&mut self, port: u16, io: Streams<'a>) -> Result<(), TransportError> {
        if self.flaw == ForwardsNothing { Ok(()) } else { self.sound.forward(port, io).await }
    }
}

/// How the suite fails, having left no pod behind.
async fn breach(flaw: Flaw, adjust: impl FnOnce(Suite) -> Suite) -> Breach {
    let (folder, cut) = (tempfile::tempdir().unwrap(), Arc::new(Notify::new()));
    let turns = Arc::new(Semaphore::new(if flaw == FourAtOnce { 4 } else { 100 }));
    let transport = Flawed { sound: local(folder.path()), flaw, cut: cut.clone(), turns };
    let suite = Suite::new("flawed", local(folder.path()), transport);
    let suite = suite.cut_link_with(move || cut.notify_one());
    let breach = adjust(suite).check_transport().await.unwrap_err();
    assert_eq!(pods_in(&folder).await, [""; 0], "after {breach}");
    breach
}

#[tokio::test]
async fn each_flaw_is_reported_as_the_contract_that_it_breaks_and_leaves_no_pod() {
    let flaws = [
        (Reserves255, Contract::ExitCode, "`exit 255` failed: ssh failed"),
        (MergesOutputs, Contract::Outputs, "and the errors \"\""),
        (DropsNuls, Contract::Bytes, "the output of `cat` has"),
        (LimitsCommands, Contract::LongCommand, "414 URI Too Long"),
        (IgnoresTerminals, Contract::Terminal, "printed \"no terminal"),
        (ForwardsNothing, Contract::Forward, "echo has 0 bytes"),
        (TrustsAnyone, Contract::Stranger, "credentials of another run"),
        (MeshDoesNotServe, Contract::Mesh, "mesh_listen ended: no sshd"),
        (LostLinkIs255, Contract::BrokenLink, "a lost connection gave the exit code 255"),
    ];
    for (flaw, contract, seen) in flaws {
        assert_names(&breach(flaw, |suite| suite).await, contract, seen);
    }
}

#[tokio::test]
async fn a_transport_that_hangs_is_reported_as_the_contract_that_it_breaks() {
    let flaws = [
        (NeverClosesInput, Contract::Bytes),
        (BuffersOutput, Contract::Streaming),
        (DrainsInput, Contract::UnreadInput),
        (FourAtOnce, Contract::Dozen),
        (KillsTheGroup, Contract::Background),
    ];
    let check = async |(flaw, contract)| {
        assert_names(&breach(flaw, |suite| hurried(suite, contract)).await, contract, "after 2s, ");
    };
    futures_util::future::join_all(flaws.map(check)).await;
}
