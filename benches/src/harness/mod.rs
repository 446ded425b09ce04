//! Picks the measures, runs them and prints their rows.

mod billing;
mod host;
mod listings;
mod logs;
mod measures;
mod ours;
mod peers;
mod stock;
mod sweeps;
mod table;
mod transfers;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use overbrainer_benches::data::Data;
use tempfile::TempDir;

/// Measures overbrainer through the Runpod emulator and its delay link, beside rsync, scp and
/// rclone. The table goes to stdout, and each of our runs' timelines to stderr.
#[derive(Parser)]
struct Args {
    /// Run only the measures whose names contain one of these
    filters: Vec<String>,
    /// Print the names of the measures, and run nothing
    #[arg(long)]
    list: bool,
    /// Take the median of N samples [default: 3; 1 for measures that take minutes]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: Option<u32>,
    /// Multiply the amount of data by this
    #[arg(long, value_name = "F", default_value_t = 1.0)]
    scale: f64,
    /// Peers to leave out. scp and rclone take minutes over many files
    #[arg(long, value_name = "PEER", value_delimiter = ',')]
    without: Vec<peers::Tool>,
    /// The binary to measure [default: the `overbrainer` beside this program]
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

/// What every measure works with.
struct Bench {
    binary: PathBuf,
    scale: f64,
    without: Vec<peers::Tool>,
    /// The number of samples for the present measure.
    repeat: u32,
    projects: TempDir,
}

impl Bench {
    /// A folder whose `data` holds the files. They are made on first use.
    fn project(&self, data: Data) -> Result<PathBuf> {
        let project = self.projects.path().join(format!("{data:?}"));
        if !project.exists() {
            // The files themselves, a copy on the pod and one at home.
            host::require_room(self.projects.path(), 3 * data.footprint(self.scale))?;
            let draft = tempfile::tempdir_in(&self.projects)?;
            data.write(&draft.path().join("data"), self.scale)?;
            std::fs::rename(&draft, &project)?;
        }
        Ok(project)
    }

    /// The median of each figure that `sample` gives. It is told how many samples came before.
    fn medians<const N: usize>(
        &self,
        sample: impl FnMut(u32) -> Result<[f64; N]>,
    ) -> Result<[f64; N]> {
        let samples: Vec<_> = (0..self.repeat).map(sample).collect::<Result<_>>()?;
        Ok(std::array::from_fn(|at| median(samples.iter().map(|sample| sample[at]).collect())))
    }

    fn median(&self, mut sample: impl FnMut(u32) -> Result<f64>) -> Result<f64> {
        self.medians(|index| Ok([sample(index)?])).map(|[median]| median)
    }
}

/// There must be at least one value.
fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

pub fn main() -> Result<()> {
    let args = Args::parse();
    ensure!(args.scale > 0.0 && args.scale.is_finite(), "--scale must be above 0");
    let mut measures = measures::all();
    if !args.filters.is_empty() {
        let unknown = |filter: &&String| !measures.iter().any(|one| one.name.contains(*filter));
        if let Some(filter) = args.filters.iter().find(unknown) {
            anyhow::bail!("no measure's name contains `{filter}`; --list shows them");
        }
        measures.retain(|one| args.filters.iter().any(|filter| one.name.contains(filter)));
    }
    if args.list {
        measures.iter().for_each(|measure| println!("{}", measure.name));
        return Ok(());
    }
    let binary = args.binary.unwrap_or(std::env::current_exe()?.with_file_name("overbrainer"));
    let mut bench = Bench {
        binary: binary.canonicalize().with_context(|| format!("finding {}", binary.display()))?,
        scale: args.scale,
        without: args.without.clone(),
        repeat: 1,
        projects: tempfile::tempdir()?,
    };
    println!("{}\n\n{}", host::describe(&bench)?, table::HEADER);
    let mut failures = 0;
    for measure in measures {
        eprintln!("{}", measure.name);
        bench.repeat = args.repeat.unwrap_or(if measure.is_long { 1 } else { 3 });
        match (measure.run)(&bench) {
            Ok(rows) => rows.iter().for_each(|row| println!("{}", row.line(&measure.name))),
            Err(error) => {
                failures += 1;
                eprintln!("  {error:#}");
                println!("{}", table::failure(&measure.name));
            }
        }
    }
    ensure!(failures == 0, "{failures} of the measures failed");
    Ok(())
}
