//! Errors as the user meets them: what happened, what it costs now, and what to do.

use overbrainer_core::planner::Misfit;
use overbrainer_core::{Error, ProviderError, Reason, SpecError};

use crate::view::{Format, print_json, say};

pub const BAD_USAGE: u8 = 2;
pub const LIMIT: u8 = 124;
pub const FAILED: u8 = 125;
pub const INTERRUPTED: u8 = 130;

/// How a command ends: with an exit code, or with something to report first.
pub type Outcome = Result<u8, Problem>;

#[derive(Debug)]
pub struct Problem {
    pub code: u8,
    pub message: String,
    /// What bills at the moment.
    pub cost: Option<String>,
    pub hint: Option<String>,
    /// The error code of a run that failed.
    pub reason: Option<Reason>,
}

impl Problem {
    pub fn new(code: u8, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), cost: None, hint: None, reason: None }
    }

    pub fn failed(message: impl ToString) -> Self {
        Self::new(FAILED, message)
    }

    pub fn cost(self, cost: impl ToString) -> Self {
        Self { cost: Some(cost.to_string()), ..self }
    }

    pub fn hint(self, hint: impl ToString) -> Self {
        Self { hint: Some(hint.to_string()), ..self }
    }

    /// Prints it as something that does not make the command fail.
    pub fn warn(self) {
        say(format_args!("warning: {}", self.message));
        self.hint.iter().for_each(|hint| say(format_args!("hint: {hint}")));
    }

    /// Prints it, and returns the exit code.
    pub fn report(self, format: Format) -> u8 {
        let Self { code, message, cost, hint, reason } = self;
        say(format_args!("error: {message}"));
        cost.iter().for_each(say);
        hint.iter().for_each(|hint| say(format_args!("hint: {hint}")));
        if format == Format::Json {
            let at = jiff::Timestamp::now();
            print_json(
                &serde_json::json!({"at": at, "event": "error", "code": reason, "message": message, "hint": hint, "exit_code": code}),
            );
        }
        code
    }
}

impl From<SpecError> for Problem {
    fn from(error: SpecError) -> Self {
        Self::new(BAD_USAGE, error)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let usage = Self::new(BAD_USAGE, &error);
        match &error {
            Error::Spec(_) | Error::Project(_) | Error::AmbiguousRun(..) => usage,
            Error::Matrix => usage.hint("run it with `overbrainer sweep --max-pods 4`"),
            Error::Sweep(id) => usage.hint(format_args!(
                "`overbrainer status {id}` lists its jobs, `overbrainer ls` the runs of its pods, and `overbrainer cancel {id}` ends it"
            )),
            Error::NoLimit => usage.hint("add `--max-hours 2` or `--max-cost-usd 5`"),
            Error::MissingSecret(name) => usage.hint(format_args!("run `export {name}=...` first")),
            Error::ResultsFolder { .. } => usage.hint("choose another folder with `--out`"),
            Error::Misfit(Misfit::TooDear { .. }) => Self::failed(error).hint("raise `max_price`, or ask for less"),
            Error::Misfit(_) => usage.hint("`overbrainer offers`, with the same `--provider`, lists what can be had"),
            Error::NoSuchRun(_) => usage.hint("`overbrainer ls` lists the runs"),
            Error::Uncollected { run, whole } => usage.hint(format_args!(
                "`overbrainer cancel {whole}` collects them and deletes the pod; `overbrainer pod rm {run} --force` gives them up"
            )),
            Error::NoPod(run) => Self::failed(&error).hint(format_args!("`overbrainer status {run}` shows where it stands")),
            Error::Provider(ProviderError::NotConfigured(_)) => Self::failed(error).hint("`--provider local` needs no account"),
            Error::Provider(ProviderError::Refused(_)) => usage,
            Error::Store(_) => Self::failed(error).cost("Pods of earlier runs may still be billing.").hint(
                "`overbrainer gc` finds them even without this store, if OVERBRAINER_HOME names an empty folder",
            ),
            _ => Self::failed(error),
        }
    }
}
