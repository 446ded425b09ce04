//! What a sweep is asked to do, and how that divides into jobs and kinds of pod.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{JobState, SweepJob};
use crate::contract::Offer;
use crate::lifecycle::policy::Limits;
use crate::planner::Bounds;
use crate::spec::{Command, JobSpec, SpecError};

const MOST_JOBS: usize = 100_000;

/// How much of a job's name and parameters goes into the name of its results folder.
const LONGEST_LABEL: usize = 100;

/// Jobs to run on pods that are reused.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct SweepSpec {
    /// The jobs, in order. One with a `matrix` stands for each of its combinations. The lowest
    /// `max_hours` and the lowest `max_cost_usd` among them bound the whole sweep.
    pub jobs: Vec<JobSpec>,
    /// How many pods may run at once, and at what price.
    pub bounds: Bounds,
    /// The folder that gets a results folder for each job. By default
    /// `overbrainer-results/<sweep-id>` in the current folder.
    pub out: Option<PathBuf>,
}

/// All that never changes about a sweep.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scheme {
    pub bounds: Bounds,
    pub limits: Limits,
    pub classes: Vec<Class>,
    /// The job files, each with its class.
    pub templates: Vec<(JobSpec, usize)>,
}

/// A kind of pod, prepared in one way. Any job of the class can run on any such pod.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Class {
    /// A worker's own job.
    pub recipe: JobSpec,
    /// Best first. Empty if the class cannot be had.
    pub offers: Vec<Offer>,
}

impl SweepSpec {
    /// A sweep of these jobs on at most `max_pods` pods at once.
    pub fn new(jobs: Vec<JobSpec>, max_pods: u32) -> Self {
        Self { jobs, bounds: Bounds { max_pods: Some(max_pods), max_fleet_price: None }, out: None }
    }

    /// The scheme, as yet without offers, and every job.
    pub(crate) fn divide(self) -> Result<(Scheme, Vec<SweepJob>), SpecError> {
        self.validate()?;
        let limits = Limits {
            time: self.jobs.iter().filter_map(|job| job.max_hours).min(),
            cost: self.jobs.iter().filter_map(|job| job.max_cost_usd).min(),
        };
        let mut scheme =
            Scheme { bounds: self.bounds, limits, classes: Vec::new(), templates: Vec::new() };
        let (mut jobs, has_names) = (Vec::new(), self.jobs.len() > 1);
        let width = self.jobs.iter().map(JobSpec::combinations).sum::<usize>().to_string().len();
        for (template, spec) in self.jobs.into_iter().enumerate() {
            for parameters in combinations(&spec.matrix) {
                let (number, name) = (jobs.len() + 1, spec.name.clone().filter(|_| has_names));
                let folder =
                    folder_name(&format!("{number:0width$}"), name.as_deref(), &parameters);
                jobs.push(SweepJob {
                    number,
                    name,
                    parameters,
                    folder,
                    template,
                    attempts: 0,
                    state: JobState::Queued,
                });
            }
            let mut recipe = recipe(&spec, limits, self.out.clone());
            recipe
                .exclude
                .extend(self.out.iter().flat_map(|out| own_results(&spec.project, out, width)));
            let class =
                scheme.classes.iter().position(|class| class.recipe == recipe).unwrap_or_else(
                    || {
                        scheme.classes.push(Class { recipe, offers: Vec::new() });
                        scheme.classes.len() - 1
                    },
                );
            scheme.templates.push((JobSpec { matrix: BTreeMap::new(), ..spec }, class));
        }
        Ok((scheme, jobs))
    }

    fn validate(&self) -> Result<(), SpecError> {
        self.jobs.iter().try_for_each(JobSpec::validate)?;
        let count = self.jobs.iter().map(JobSpec::combinations).fold(0, usize::saturating_add);
        let refusal = match count {
            0 => "a sweep needs at least one job",
            1..=MOST_JOBS if self.bounds.max_pods == Some(0) => "a sweep needs at least one pod",
            1..=MOST_JOBS if self.jobs.iter().any(|job| job.keep_pod) => {
                "a sweep deletes its pods, so it cannot have `keep_pod`"
            }
            1..=MOST_JOBS if self.jobs.iter().any(|job| job.pods() > 1) => {
                "each job of a sweep has one pod, so it cannot have `nodes` or `launcher_gpu`"
            }
            1..=MOST_JOBS if self.jobs.iter().any(|job| job.restarts > 0) => {
                "a sweep runs a job that loses its pod again by itself, so it cannot have `restarts`"
            }
            1..=MOST_JOBS => return Ok(()),
            _ => "a sweep can have 100,000 jobs at most",
        };
        Err(SpecError::new(refusal))
    }
}

/// What of a job decides which pods it can run on.
fn recipe(job: &JobSpec, limits: Limits, out: Option<PathBuf>) -> JobSpec {
    JobSpec {
        out,
        name: None,
        max_hours: limits.time,
        max_cost_usd: limits.cost,
        run: Some(Command::Script(":".into())),
        outputs: Vec::new(),
        ports: Vec::new(),
        env: if job.setup.is_some() { job.env.clone() } else { BTreeMap::new() },
        matrix: BTreeMap::new(),
        ..job.clone()
    }
}

/// Patterns for the jobs' results folders, if those are within the project. A pod that is rented
/// late must not be sent what earlier jobs brought home.
fn own_results(project: &Path, out: &Path, digits: usize) -> Vec<String> {
    let real = |path: &Path| {
        let (there, rest) = path
            .ancestors()
            .find_map(|above| Some((above.canonicalize().ok()?, path.strip_prefix(above).ok()?)))?;
        Some(there.join(rest))
    };
    let (Some(project), Some(out)) = (real(project), real(out)) else { return Vec::new() };
    let Ok(within) = out.strip_prefix(project) else { return Vec::new() };
    let literal = |name: &std::ffi::OsStr| {
        String::from_iter(name.to_string_lossy().chars().flat_map(|c| ['\\', c]))
    };
    let folder = String::from_iter(within.iter().map(|name| format!("/{}", literal(name))));
    ["", "-*"].map(|rest| format!("{folder}/{}{rest}/", "[0-9]".repeat(digits))).into()
}

/// The last variable changes fastest.
fn combinations(
    matrix: &BTreeMap<String, Vec<String>>,
) -> impl Iterator<Item = BTreeMap<String, String>> {
    (0..matrix.values().map(Vec::len).product()).map(|mut rest: usize| {
        let pick = |(name, values): (&String, &Vec<String>)| {
            let value = values[rest % values.len()].clone();
            rest /= values.len();
            (name.clone(), value)
        };
        matrix.iter().rev().map(pick).collect()
    })
}

/// `07-LR=0.1,SEED=2`. The number alone makes it unique.
fn folder_name(number: &str, name: Option<&str>, parameters: &BTreeMap<String, String>) -> String {
    let parameters =
        Vec::from_iter(parameters.iter().map(|(name, value)| format!("{name}={value}"))).join(",");
    let parts = [Some(number), name, Some(parameters.as_str()).filter(|text| !text.is_empty())];
    let tame = |c: char| if c.is_ascii_alphanumeric() || "=,._+-".contains(c) { c } else { '_' };
    Vec::from_iter(parts.into_iter().flatten())
        .join("-")
        .chars()
        .map(tame)
        .take(LONGEST_LABEL)
        .collect()
}

impl Scheme {
    pub fn class_of(&self, job: &SweepJob) -> usize {
        self.templates[job.template].1
    }

    /// The job as it runs, with its parameters as variables.
    pub fn spec_of(&self, job: &SweepJob) -> JobSpec {
        let mut spec = JobSpec { setup: None, ..self.templates[job.template].0.clone() };
        spec.env.extend(job.parameters.clone());
        spec.env.insert("OVERBRAINER_JOB".into(), job.number.to_string());
        spec
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn divide(files: &[&str]) -> Result<(Scheme, Vec<SweepJob>), SpecError> {
        SweepSpec::new(files.iter().map(|text| text.parse().unwrap()).collect(), 2).divide()
    }

    #[test]
    fn a_matrix_gives_each_combination_a_folder_that_stays_in_its_place() {
        let (scheme, jobs) =
            divide(&["run = 'x'\n[matrix]\nLR = [0.1, '../up']\nSEED = [1, 2]"]).unwrap();
        let folders = Vec::from_iter(jobs.iter().map(|job| job.folder.as_str()));
        assert_eq!(
            folders,
            ["1-LR=0.1,SEED=1", "2-LR=0.1,SEED=2", "3-LR=.._up,SEED=1", "4-LR=.._up,SEED=2"]
        );
        assert_eq!(scheme.spec_of(&jobs[2]).env["LR"], "../up");
    }

    #[test]
    fn jobs_share_pods_unless_these_would_differ_and_the_lowest_limit_binds() {
        let files = [
            "run = 'a'\nmax_hours = 2",
            "run = 'b'\nenv = { A = 1 }\nmax_hours = 1",
            "run = 'a'\ngpu = 'h100'",
            "run = 'a'\nsetup = 's'",
        ];
        let (scheme, _) = divide(&files).unwrap();
        assert_eq!(Vec::from_iter(scheme.templates.iter().map(|(_, class)| *class)), [0, 0, 1, 2]);
        assert_eq!(scheme.limits.time, Some(std::time::Duration::from_secs(3600)));
    }

    #[test]
    fn a_matrix_past_the_limit_is_refused_without_being_expanded() {
        let rows = String::from_iter((0..100).map(|n| format!("V{n} = [1, 2, 3]\n")));
        assert!(
            divide(&[&format!("run = 'x'\n[matrix]\n{rows}")])
                .unwrap_err()
                .to_string()
                .contains("100,000")
        );
    }
}
