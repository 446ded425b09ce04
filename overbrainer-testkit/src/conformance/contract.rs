//! The contracts that are checked, and what a suite says of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use overbrainer_core::PodName;

macro_rules! contracts {
    ($($name:ident: $text:literal,)*) => {
        /// One clause of the documentation of `Provider`, `Transport` or a type that they use.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Contract {
            $(#[doc = $text] $name,)*
        }

        impl Contract {
            /// Every contract.
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }

        impl fmt::Display for Contract {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self { $(Self::$name => $text,)* })
            }
        }
    };
}

contracts! {
    Account: "`Provider::account` is always the same for the same credentials",
    Site: "`Provider::site` is always the same for a name, with a folder for that pod alone",
    UnknownPod: "`Provider::inspect` finds no pod that was never made, and `delete` succeeds without one",
    Offers: "`Provider::offers` has something that fits the job",
    Create: "`Provider::create` makes a pod, and reports the request's name and marker",
    Boot: "a pod runs the request's script with its variables, both unchanged, and becomes reachable",
    Inspect: "`Provider::inspect` reports a pod's id, name and marker",
    List: "`Provider::list` has each pod once, with its name and marker",
    InUse: "`Provider::is_in_use` is true for a provider that has a pod",
    PodInspect: "`pod_inspect` of `Site::script` succeeds, and prints `AGE PRICE`",
    Extras: "`Provider::postpone`, `console`, `spot_price`, `bill` and `machines` succeed, even with nothing to do",
    NameTaken: "`Provider::create` leaves alone what has the pod's name without its marker",
    Park: "`Provider::park` stops a pod and keeps its folder, and `resume` runs its script again",
    PodPark: "`pod_park` of `Site::script` stops a pod and keeps its folder",
    Delete: "`Provider::delete` may be repeated, and ends in `inspect` answering `None`",
    PodDelete: "`pod_delete` of `Site::script` ends a pod whose offer says that it ends itself",
    Network: "pods of an offer with a `Network` reach each other at `PodInfo::address`",
    Job: "the engine runs a job, brings its results home and sees its pod go",
    ExitCode: "`Connection::exec` runs each command through a shell, and returns its exit code",
    Outputs: "`Connection::exec` keeps standard output and standard error apart",
    Bytes: "`Connection::exec` carries any bytes unchanged, and closes the command's input at its end",
    Streaming: "`Connection::exec` passes input and output on as they come",
    UnreadInput: "`Connection::exec` returns although the command has not read its input to the end",
    LongCommand: "`Connection::exec` takes a command of 24 kB",
    Dozen: "`Transport::connect` serves a dozen connections at once",
    Background: "a process that a command leaves in the background outlives the connection",
    Terminal: "`Connection::exec` gives a command the `Terminal` that is asked for",
    Resize: "`Connection::exec` passes on changes of `Terminal::size`",
    Forward: "`Connection::forward` reaches a port on the pod's loopback, until that side closes",
    Stranger: "`Transport::connect` fails on a pod that was booted for other credentials",
    Mesh: "the functions of `Transport::mesh` run commands, for the pods of one run alone",
    BrokenLink: "`Connection::exec` fails within 15 s of its link breaking or going silent",
    LostPod: "`Connection::exec` makes up no exit code for a command whose pod goes away",
}

impl Contract {
    /// Whether its check waits for a pod to start.
    pub(super) fn boots(self) -> bool {
        use Contract::{Boot, Create, Job, Network, Park, PodPark};
        matches!(self, Create | Boot | Park | PodPark | Network | Job)
    }
}

/// What a suite that passed has shown.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The contracts that were seen to hold.
    pub kept: BTreeSet<Contract>,
    /// Those that were not checked, each with the reason.
    pub unchecked: BTreeMap<Contract, String>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} contracts are kept", self.kept.len())?;
        let mut unchecked = self.unchecked.iter();
        unchecked.try_for_each(|(contract, why)| write!(f, "\n{contract:?} is unchecked: {why}"))
    }
}

/// A contract that was broken.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Breach {
    /// Which one.
    pub contract: Contract,
    /// What happened instead.
    pub seen: String,
    /// The suite's pods that were not seen to go, and so may still bill.
    pub left: Vec<PodName>,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { contract, seen, left } = self;
        write!(f, "broken contract ({contract:?}): {contract}\nseen: {seen}")?;
        left.iter().try_for_each(|pod| write!(f, "\npod {pod} may still be billing: delete it"))
    }
}

/// The same as `Display`, since this is what `unwrap` and a test that returns an error print.
impl fmt::Debug for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Breach {}
