//! Reads what `squeue` prints. Pure.

use jiff::Timestamp;

use super::QueueError;
use crate::contract::Needs;
use crate::planner::Job;
use crate::spec::GpuSpec;
use crate::units::Size;

/// The name comes last, since it may hold the `|` that parts the fields.
pub(super) const FIELDS: [&str; 18] = [
    "JobArrayID",
    "Reason",
    "Dependency",
    "EligibleTime",
    "NumNodes",
    "NumTasks",
    "NumCPUs",
    "MinCpus",
    "MinMemory",
    "MinTmpDisk",
    "tres-alloc",
    "tres-per-node",
    "tres-per-socket",
    "tres-per-job",
    "tres-per-task",
    "cpus-per-tres",
    "mem-per-tres",
    "Name",
];

/// How the reasons begin that more nodes would cure. A job behind one that waits for `Resources`
/// says `Priority`.
const WANTS_RESOURCES: [&str; 5] =
    ["Resources", "Priority", "ReqNodeNotAvail", "NodeDown", "Nodes required for job are DOWN"];

/// Eligibility is stamped by the controller's clock, which may be ahead of ours.
const SKEW_SECONDS: i64 = 5;

const MIB: u64 = 1 << 20;

type Row<'a> = [&'a str; FIELDS.len()];

/// The jobs that wait for resources at `now`.
pub(super) fn parse(text: &str, provider: &str, now: Timestamp) -> Result<Vec<Job>, QueueError> {
    let mut jobs = Vec::new();
    for (number, line) in text.lines().filter(|line| !line.trim().is_empty()).enumerate() {
        let unreadable =
            |why: String| QueueError::new(format!("`squeue` printed {why}: {line:.300}"));
        match Row::try_from(Vec::from_iter(line.splitn(FIELDS.len(), '|').map(str::trim))) {
            Ok(row) if waits(row, now) => jobs.push(job(row, provider).map_err(unreadable)?),
            Err(_) if number == 0 => return Err(unreadable("too few fields".into())),
            // A name may hold a line break, and such a line is the rest of one.
            Ok(_) | Err(_) => {}
        }
    }
    Ok(jobs)
}

/// While nodes are down, Slurm gives that as the reason of dependent and scheduled jobs too.
fn waits([_, reason, dependency, eligible, ..]: Row, now: Timestamp) -> bool {
    WANTS_RESOURCES.iter().any(|wanted| reason.starts_with(wanted))
        && matches!(dependency, "" | "(null)" | "N/A")
        && !eligible.parse().is_ok_and(|at: i64| at > now.as_second() + SKEW_SECONDS)
}

fn job(row: Row, provider: &str) -> Result<Job, String> {
    let [id, _, _, _, nodes, tasks, cpus, node_cpus, memory, disk, total, gres @ .., name] = row;
    let [per_node, per_socket, per_job, per_task, cpus_per_gpu, memory_per_gpu] = gres;
    let total = |key| total.split(',').find_map(|entry| entry.strip_prefix(key));

    // `NumNodes` is Slurm's own estimate, or the top of a range, and the total is for the fewest.
    let (cpus, fewest) = (number(cpus)?, total("node=").map_or(Ok(1), number)?.max(1));
    let nodes = number(nodes)?.min(cpus).max(fewest);

    let tasks = if tasks == "N/A" { 1 } else { number(tasks)? };
    let asked = [
        gpus(per_node)?,
        gpus(per_socket)?,
        gpus(per_job)?.map(|(model, count)| (model, count.div_ceil(nodes))),
        gpus(per_task)?.map(|(model, each)| (model, each.saturating_mul(tasks.div_ceil(nodes)))),
    ];
    let gpu = asked.into_iter().flatten().max_by_key(|(_, count)| *count).filter(|(_, n)| *n > 0);
    let gpu = gpu.map_or(GpuSpec::NONE, |(model, count)| model.times(count));
    let for_gpus =
        |field| gpus(field).map(|each| each.map_or(0, |(_, n)| n).saturating_mul(gpu.count()));

    let cores = cpus.div_ceil(nodes).max(number(node_cpus)?).max(for_gpus(cpus_per_gpu)?);
    // `MinMemory` is for a node or for a core, and only the total tells which. Both are rounded.
    let (least, all) = (bytes(memory)?, total("mem=").map_or(Ok(0), bytes)?);
    let is_per_core = all / u64::from(fewest) > least.saturating_add(least / 50);
    let memory = least
        .saturating_mul(if is_per_core { cores.into() } else { 1 })
        .max(u64::from(for_gpus(memory_per_gpu)?) * MIB);

    let stated = |bytes| (bytes > 0).then_some(Size::from_bytes(bytes));
    let needs = Needs {
        gpu: vec![gpu],
        cpus: Some(cores),
        memory: stated(memory),
        disk: stated(bytes(disk)?),
        ..Needs::default()
    };
    let name = format!("{id} ({name})").replace(char::is_control, " ");
    Ok(Job { nodes, ..Job::new(name, provider, needs) })
}

/// A number that may end in a unit, each of which is 1024 times the last. `bare` is the power of
/// 1024 that goes without one.
fn scaled(text: &str, bare: i32) -> Result<u64, String> {
    let unit = ['K', 'M', 'G', 'T', 'P'].into_iter().zip(1..).find_map(|(unit, power)| {
        Some((text.strip_suffix([unit, unit.to_ascii_lowercase()])?, power))
    });
    let (digits, power) = unit.unwrap_or((text, bare));
    match digits.parse::<f64>() {
        Ok(amount @ 0.0..=1e18) => Ok((amount * 1024_f64.powi(power)).ceil() as u64),
        _ => Err(format!("`{text:.40}` for an amount")),
    }
}

/// `1500M`, `4G`, `1.5T`, `1P` or bare megabytes.
fn bytes(text: &str) -> Result<u64, String> {
    scaled(text, 2)
}

/// A count, or the low end of a range.
fn number(text: &str) -> Result<u32, String> {
    let low = text.split_once('-').map_or(text, |(low, _)| low);
    Ok(scaled(low, 0)?.try_into().unwrap_or(u32::MAX))
}

/// The model and the number in a list such as `gres:gpu:a100:2,gres:nic:1`. Later versions of Slurm
/// write `gres/gpu:a100=2`.
fn gpus(list: &str) -> Result<Option<(GpuSpec, u32)>, String> {
    let mut found: Option<(GpuSpec, u32)> = None;
    for entry in list.split(',') {
        let words = Vec::from_iter(entry.split([':', '/', '=']).skip_while(|word| *word == "gres"));
        let (model, count) = match words[..] {
            ["gpu"] => ("any", 1),
            ["gpu", word] => number(word).map_or((word, 1), |count| ("any", count)),
            ["gpu", model, count] => (model, number(count)?),
            _ => continue,
        };
        found = Some(match found {
            // A pod has one model, so a mix can only be planned as so many of any.
            Some((_, earlier)) => (GpuSpec::ANY, earlier.saturating_add(count)),
            None => (model.parse().unwrap_or(GpuSpec::ANY), count),
        });
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = "1|1|1|1|1G|0|cpu=1,mem=1G,node=1|N/A|N/A|N/A|N/A|N/A|N/A";

    fn read(text: &str) -> Result<Vec<Job>, QueueError> {
        parse(text, "cloud", Timestamp::from_second(1000).unwrap())
    }

    /// Nodes, and of each its cores, MiB of memory and GPUs.
    fn shape(numbers: &str, gres: &str) -> String {
        let job = read(&format!("7|Resources|(null)|900|{numbers}|{gres}|x")).unwrap().remove(0);
        let Needs { cpus, memory, gpu, .. } = job.needs;
        let memory = memory.unwrap_or_default().bytes() / MIB;
        format!("{} {} {memory} {}", job.nodes, cpus.unwrap(), gpu[0])
    }

    #[test]
    fn sizes_are_binary_and_bare_ones_are_megabytes() {
        let read = ["1500M", "4G", "1.5T", "1P", "512"].map(|text| bytes(text).unwrap() / MIB);
        assert_eq!(read, [1500, 4096, 3 << 19, 1 << 30, 512]);
        assert!(["", "G", "-1G", "nan", "4X"].iter().all(|text| bytes(text).is_err()));
    }

    #[test]
    fn cores_and_memory_are_those_of_one_node() {
        for (numbers, expected) in [
            ("1|1|4|4|2G|0|cpu=4,mem=8G,node=1", "1 4 8192 none"),
            ("1|8|8|1|1500M|10G|cpu=8,mem=1500M,node=1", "1 8 1500 none"),
            ("1|1|1|1|0|0|cpu=1,mem=2000000M,node=1", "1 1 0 none"),
            ("2|8|8|1|4G|0|cpu=8,mem=8G,node=2", "2 4 4096 none"),
            ("2|1|1|1|1G|0|cpu=1,mem=1G,node=1", "1 1 1024 none"),
            ("2|100|100|1|1G|0|cpu=100,mem=100G,node=1", "2 50 51200 none"),
            ("2|100|100|1|10G|0|cpu=100,mem=10G,node=1", "2 50 10240 none"),
        ] {
            assert_eq!(shape(numbers, "N/A|N/A|N/A|N/A|N/A|N/A"), expected, "{numbers}");
        }
    }

    #[test]
    fn gpus_count_however_they_were_asked_for() {
        for (gres, expected) in [
            ("gres:gpu:a100:2|N/A|N/A|N/A|N/A|N/A", "2 2 0 A100:2"),
            ("gres:nic:4,gres/gpu:a100=2|N/A|N/A|N/A|N/A|N/A", "2 2 0 A100:2"),
            ("gres:gpu|N/A|N/A|N/A|N/A|N/A", "2 2 0 any"),
            ("N/A|N/A|gres:gpu:4|N/A|gres:gpu:3|gres:gpu:3072", "2 6 6144 any:2"),
            ("N/A|N/A|N/A|gres:gpu:2|N/A|N/A", "2 2 0 any:4"),
        ] {
            assert_eq!(shape("2|4|4|1|0|0|cpu=4,node=2", gres), expected, "{gres}");
        }
    }

    #[test]
    fn only_jobs_that_wait_for_resources_count_and_names_stay_text() {
        let down = "ReqNodeNotAvail, UnavailableNodes:n[1-2]";
        let text = format!(
            "1|Resources|(null)|900|{PLAIN}|a|b\n2|Priority||900|{PLAIN}|two\nlines\n\
             3|JobHeldUser|(null)|N/A|{PLAIN}|held\n4|{down}|afterok:1(unfulfilled)|N/A|{PLAIN}|dep\n\
             5|{down}|(null)|5000|{PLAIN}|late\n6_1|{down}|(null)|900|{PLAIN}|\x1b[2J\n"
        );
        let names = Vec::from_iter(read(&text).unwrap().into_iter().map(|job| job.name));
        assert_eq!(names, ["1 (a|b)", "2 (two)", "6_1 ( [2J)"]);
    }

    #[test]
    fn other_output_is_an_error_and_not_an_empty_queue() {
        assert_eq!(read("\n"), Ok(Vec::new()));
        assert!(read("JOBID NAME").unwrap_err().to_string().contains("too few fields"));
        let text = format!("1|Resources||900|{}|x", PLAIN.replace("1G", "lots"));
        assert!(read(&text).unwrap_err().to_string().contains("`lots` for an amount"));
    }
}
