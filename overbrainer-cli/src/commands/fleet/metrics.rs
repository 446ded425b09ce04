//! The snapshot in Prometheus's text format.

use overbrainer_core::Reason;
use overbrainer_core::overview::Activity;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, Result, TextEncoder};

use super::snapshot::Snapshot;

struct Sheet(Registry);

fn options(name: &str, help: &str) -> Opts {
    Opts::new(name, help).namespace("overbrainer")
}

impl Sheet {
    fn gauge(&self, name: &str, labels: &[&str], help: &str) -> Result<GaugeVec> {
        let gauge = GaugeVec::new(options(name, help), labels)?;
        self.0.register(Box::new(gauge.clone())).map(|()| gauge)
    }

    fn single(&self, name: &str, help: &str, value: f64) -> Result<()> {
        self.gauge(name, &[], help)?.with_label_values(&[""; 0]).set(value);
        Ok(())
    }

    fn counter(&self, name: &str, label: &str, help: &str) -> Result<IntCounterVec> {
        let counter = IntCounterVec::new(options(name, help), &[label])?;
        self.0.register(Box::new(counter.clone())).map(|()| counter)
    }
}

pub fn metrics(Snapshot { overview, spend, counters, .. }: &Snapshot) -> Result<String> {
    let sheet = Sheet(Registry::new());
    let rate = overview.total_per_hour.hourly().into();
    sheet.single("spend_rate_usd_per_hour", "What the known pods cost now.", rate)?;
    // A gauge, since an estimate falls when a pod turns out to have stopped earlier.
    sheet.single("spend_usd", "The spend on record.", spend.total_usd.into())?;
    sheet.single("pending_jobs", "Jobs without a pod.", overview.pending.len() as f64)?;

    let pods = sheet.gauge("pods", &["state"], "Our pods, by state.")?;
    Activity::ALL.iter().for_each(|state| pods.with_label_values(&[state.to_string()]).set(0.0));
    let each = sheet.gauge(
        "pod_usd_per_hour",
        &["pod", "provider", "gpu_type", "group"],
        "What each pod costs now.",
    )?;
    for pod in &overview.pods {
        pods.with_label_values(&[pod.state.to_string()]).inc();
        let group = pod.group.as_ref().map(|group| group.label()).unwrap_or_default();
        let gpu_type = pod.gpu_type.as_deref().unwrap_or_default();
        each.with_label_values(&[pod.name.as_str(), &pod.provider, gpu_type, group])
            .add(pod.cost_per_hour.hourly().into());
    }

    let up = sheet.gauge("provider_up", &["provider"], "Whether its pods are known.")?;
    let providers = overview.settings.providers.iter();
    for provider in providers.filter(|name| !overview.not_configured.contains(name)) {
        up.with_label_values(&[provider]).set(1.0);
    }
    overview.unknown.iter().for_each(|down| up.with_label_values(&[&down.provider]).set(0.0));

    let deletes = sheet.counter("pod_deletes_total", "reason", "Pods deleted.")?;
    for (reason, count) in &counters.deletes {
        let reason = serde_json::json!(reason);
        deletes.with_label_values(&[reason.as_str().unwrap_or_default()]).inc_by(*count);
    }
    let failed = sheet.counter(
        "failed_starts_total",
        "gpu_type",
        "Starts that failed for lack of resources.",
    )?;
    for (gpu_type, count) in &counters.failed_starts {
        failed.with_label_values(&[gpu_type]).inc_by(*count);
    }
    let runs = sheet.counter("failed_runs_total", "reason", "Runs that failed, by error code.")?;
    let to_start = [(&Reason::InsufficientResources, &0), (&Reason::PodFailed, &0)];
    for (reason, count) in to_start.into_iter().chain(&counters.failed_runs) {
        runs.with_label_values(&[reason.to_string()]).inc_by(*count);
    }
    TextEncoder::new().encode_to_string(&sheet.0.gather())
}
