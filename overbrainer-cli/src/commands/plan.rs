//! `plan`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use overbrainer_core::planner::{Bounds, Job, PodSize, Slurm, Source, Unsatisfied, Wish, Wishlist};
use overbrainer_core::{Engine, Error, JobSpec, Rate, Usd};
use serde_json::json;

use super::listings::offer_json;
use crate::job::{JOB_FILE, default_file};
use crate::problem::{BAD_USAGE, Outcome, Problem};
use crate::view::{Format, count, local_time, or_dash, print, print_json, say, table};

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The job files [default: overbrainer.toml, unless --slurm is given]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Plan for the jobs that Slurm holds pending for want of resources
    #[arg(long)]
    slurm: bool,
    /// Keep polling, and print the wishlist whenever it changes
    #[arg(long)]
    watch: bool,
    /// The pause between polls
    #[arg(long, value_name = "TIME", requires = "watch", default_value = "30s", value_parser = interval)]
    interval: Duration,
    /// Whose sizes to plan with [default: each job file's own, and runpod for Slurm]
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The most pods at one time
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_pods: Option<u32>,
    /// The most that the pods at one time may cost per hour
    #[arg(long, value_name = "USD")]
    max_fleet_price: Option<Usd>,
}

/// A span such as `30s` or `2m`, or bare seconds.
fn interval(text: &str) -> Result<Duration, &'static str> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let span = format!("{text}{unit}").parse::<jiff::SignedDuration>().ok();
    span.and_then(|span| span.try_into().ok())
        .filter(|span| *span >= Duration::from_millis(100))
        .ok_or("expected a span of at least 0.1s, such as 30s or 2m")
}

impl PlanArgs {
    /// The job of `file`, or one with every default, at the provider that the flag names.
    fn spec(&self, file: Option<&Path>) -> Result<JobSpec, Problem> {
        let mut spec = match file {
            Some(folder) if folder.is_dir() => JobSpec::load(folder.join(JOB_FILE))?,
            Some(file) => JobSpec::load(file)?,
            None => JobSpec::default(),
        };
        self.provider.iter().try_for_each(|name| spec.set("provider", &[name]))?;
        Ok(spec)
    }

    fn sources(&self) -> Result<Vec<Box<dyn Source>>, Problem> {
        let mut files = Vec::from_iter(self.files.iter().map(PathBuf::as_path));
        if files.is_empty() && !self.slurm {
            files.push(default_file().ok_or_else(|| {
                Problem::new(BAD_USAGE, format!("there is no {JOB_FILE} here to plan for"))
                    .hint("name some job files, or add `--slurm`")
            })?);
        }
        let job = |file: &Path| {
            let spec = self.spec(Some(file))?;
            let name = spec.name.clone().unwrap_or_else(|| file.display().to_string());
            Ok(Job::from_spec(name, &spec))
        };
        let jobs: Vec<Job> = files.into_iter().map(job).collect::<Result<_, Problem>>()?;
        let mut sources: Vec<Box<dyn Source>> = vec![Box::new(jobs)];
        if self.slurm {
            sources.push(Box::new(Slurm::new(self.spec(None)?.provider)));
        }
        Ok(sources)
    }
}

pub async fn plan(engine: &Engine, args: PlanArgs, format: Format) -> Outcome {
    let sources = args.sources()?;
    let max_fleet_price = args.max_fleet_price.map(Rate::per_hour);
    let bounds = Bounds { max_pods: args.max_pods, max_fleet_price };
    // An empty queue asks no provider, and would hide a misspelt one.
    engine.check_provider(&args.spec(None)?.provider)?;
    let mut reported = BTreeSet::new();
    if !args.watch {
        let jobs = sources.jobs().await.map_err(Error::from)?;
        show(&engine.wishlist(&jobs, bounds).await?, &mut reported, format);
        return Ok(0);
    }
    let mut watch = engine.watch(sources, bounds, args.interval);
    while let Some(update) = watch.next().await {
        let now = jiff::Timestamp::now();
        match (update, format) {
            (Ok(wishlist), _) => {
                if format == Format::Text {
                    print(format_args!("At {}:", local_time(now)));
                }
                show(&wishlist, &mut reported, format);
            }
            (Err(error), Format::Text) => say(format_args!("warning: {error}; still watching")),
            (Err(error), Format::Json) => {
                print_json(&json!({"at": now, "event": "warning", "message": error.to_string()}))
            }
        }
    }
    Err(Problem::failed("the queue can no longer be watched"))
}

/// As text, a job that was `reported` with the last wishlist is counted but not explained again.
fn show(wishlist: &Wishlist, reported: &mut BTreeSet<String>, format: Format) {
    if format == Format::Json {
        return print_json(&wishlist_json(wishlist));
    }
    let row = |wish: &Wish| {
        let PodSize { offer, price, rentable, .. } = &*wish.size;
        [
            wish.provider.clone(),
            format!("{offer}{}", if *rentable { "" } else { " (planning only)" }),
            or_dash(offer.cpus),
            or_dash(offer.memory),
            wish.count.to_string(),
            price.to_string(),
            wish.price().to_string(),
        ]
    };
    if !wishlist.pods.is_empty() {
        let header = ["PROVIDER", "TYPE", "CPUS", "MEMORY", "COUNT", "EACH", "PRICE"];
        print(table(header, wishlist.pods.iter().map(row)));
    }
    let pods = wishlist.pods.iter().map(|wish| wish.count).fold(0, u64::saturating_add);
    let left_out = match wishlist.unsatisfied.iter().map(|job| u64::from(job.copies)).sum() {
        0 => String::new(),
        jobs => format!("; no pod for {}", count(jobs, "job")),
    };
    print(format_args!("Total: {} at {}{left_out}", count(pods, "pod"), wishlist.price()));
    let lines = Vec::from_iter(wishlist.unsatisfied.iter().map(explanation));
    lines.iter().filter(|line| !reported.contains(*line)).for_each(print);
    *reported = BTreeSet::from_iter(lines);
}

fn explanation(Unsatisfied { job, copies, reason, nearest, .. }: &Unsatisfied) -> String {
    let copies = if *copies > 1 { format!(" ({copies} jobs)") } else { String::new() };
    let nearest = nearest.as_ref().map(|size| {
        let has = [
            size.offer.cpus.map(|cpus| format!(", {}", count(cpus.into(), "core"))),
            size.offer.memory.map(|memory| format!(", {memory}")),
        ];
        format!(
            " (nearest: {size}{} at {})",
            String::from_iter(has.into_iter().flatten()),
            size.price
        )
    });
    format!("  {job}{copies}: {reason}{}", nearest.unwrap_or_default())
        .replace(char::is_control, " ")
}

fn size_json(size: &PodSize) -> serde_json::Value {
    let mut fields = offer_json(&size.offer);
    fields["price"] = json!(size.price);
    fields["rentable"] = json!(size.rentable);
    fields
}

fn wishlist_json(wishlist: &Wishlist) -> serde_json::Value {
    let pods = wishlist.pods.iter().map(|wish| {
        let mut fields = size_json(&wish.size);
        fields["provider"] = json!(wish.provider);
        fields["count"] = json!(wish.count);
        fields
    });
    let unsatisfied = wishlist.unsatisfied.iter().map(|job| {
        json!({
            "job": job.job,
            "copies": job.copies,
            "reason": job.reason.to_string(),
            "nearest": job.nearest.as_deref().map(size_json),
        })
    });
    json!({
        "at": jiff::Timestamp::now(),
        "event": "wishlist",
        "pods": Vec::from_iter(pods),
        "cost_per_hour": wishlist.price(),
        "unsatisfied": Vec::from_iter(unsatisfied),
    })
}
