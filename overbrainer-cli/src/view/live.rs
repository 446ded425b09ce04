//! The live line at the foot of a terminal: phase, time, spend, and the bar of a transfer.

use indicatif::{ProgressBar, ProgressStyle};
use overbrainer_core::{Progress, RunPhase, RunStatus, Transfer, Usd, span};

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

    pub fn draw(&mut self, status: &RunStatus) {
        let transfer = match status.phase {
            RunPhase::Uploading => Some(Transfer::Upload),
            RunPhase::Collecting => Some(Transfer::Download),
            _ => None,
        };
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
        bar.set_message(text(status));
        bar.tick();
    }
}

impl Drop for LiveLine {
    fn drop(&mut self) {
        self.clear();
    }
}

fn text(status: &RunStatus) -> String {
    let of = |limit: Option<String>| limit.map(|limit| format!(" of {limit}")).unwrap_or_default();
    let billed = std::time::Duration::from_secs(status.billed.as_secs());
    let mut text =
        format!("{} · {}{}", status.phase, span(billed), of(status.limits.time.map(span)));
    if status.estimated_spend > Usd::ZERO {
        text += &format!(
            " · {}{}",
            status.estimated_spend,
            of(status.limits.cost.map(|cost| cost.to_string()))
        );
    }
    text
}
