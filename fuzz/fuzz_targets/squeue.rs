//! Whatever `squeue` prints, each job has a node, and no name or error steers the terminal.
#![no_main]

use overbrainer_core::planner::Slurm;

libfuzzer_sys::fuzz_target!(|text: &str| {
    match Slurm::new("cloud").parse(text, Default::default()) {
        Ok(jobs) => {
            assert!(jobs.iter().all(|job| job.nodes > 0 && !job.name.contains(char::is_control)))
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
