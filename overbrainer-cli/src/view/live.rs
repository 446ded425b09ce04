//! The live line at the foot of a terminal: phase, time, spend, and the bar of a transfer.

use indicatif::{ProgressBar, ProgressStyle};
use overbrainer_core::{Progress, RunPhase, RunStatus, SweepStatus, Transfer, Usd, span};

use super::{count, sweep};

const PLAIN: &str = "{spinner:.cyan} {wide_msg}";
const TRANSFER: &str = "{spinner:.cyan} {msg} {wide_bar:.cyan/dim} {decimal_bytes}/{decimal_total_bytes} {decimal_bytes_per_sec}";

#[derive(Default)]
pub struct LiveLine {
    bar: Option<ProgressBar>,
    pub progress: Option<Progress>,
}

impl LiveLine {
    pub fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    pub fn draw(&mut self, Live { text, transfer }: Live) {
        let progress = self
            .progress
            .filter(|progress| Some(progress.transfer) == transfer && progress.total > 0);
        let style = ProgressStyle::with_template(if progress.is_some() { TRANSFER } else { PLAIN });
        let bar = self.bar.get_or_insert_with(ProgressBar::no_length);
        bar.set_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if let Some(Progress { done, total, .. }) = progress {
            bar.set_length(total);
            bar.set_position(done);
        }
        bar.set_message(text);
        bar.tick();
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        self.clear();
    }
}

/// What the line says, and which transfer it has a bar for.
pub struct Live {
    text: String,
    transfer: Option<Transfer>,
}

impl Live {
    pub fn of_run(run: &RunStatus) -> Self {
        let of =
            |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
        let billed = std::time::Duration::from_secs(run.billed.as_secs());
        let mut text = format!("{} · {}{}", run.phase, span(billed), of(run.limits.time.map(span)));
        if run.estimated_spend > Usd::ZERO {
            text += &format!(
                " · {}{}",
                run.estimated_spend,
                of(run.limits.cost.map(|cost| cost.to_string()))
            );
        }
        let transfer = match run.phase {
            RunPhase::Uploading => Some(Transfer::Upload),
            RunPhase::Collecting => Some(Transfer::Download),
            _ => None,
        };
        Self { text, transfer }
    }

    pub fn of_sweep(status: &SweepStatus) -> Self {
        let pods =
            status.workers.iter().filter(|worker| worker.phase != RunPhase::Done).count() as u64;
        Self {
            text: format!(
                "{} · {} · {}",
                sweep::progress(status),
                count(pods, "pod"),
                sweep::spend(status)
            ),
            transfer: None,
        }
    }
}
