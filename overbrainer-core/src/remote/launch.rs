//! The job as the shell text that `runner.sh` describes, with what each node must know of the others.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::scripts::{INSTALL, common, quote_path};
use crate::ids::{Marker, RunId};
use crate::kit::{compact, quote};
use crate::remote::workload::Lineup;
use crate::spec::{Command, JobSpec};
use crate::transfer::Digest;

/// The longest that a node may be silent before its peers take it for lost.
const PATIENCE: Duration = Duration::from_secs(120);

/// Each run takes a block of ports from here on, so that several can share a machine. The last is
/// below those that Kubernetes and the kernel hand out.
const PORTS: (u16, u16, u16) = (20_000, 100, 100);

/// What lets a bare `mpirun` of Open MPI 4 or 5 find the nodes and run as root. Told to stop, it
/// waits for the timeout, sends SIGTERM and waits again, which by default leaves 1 s to checkpoint.
const MPI: &str = r#"export OMPI_MCA_orte_default_hostfile="$OVERBRAINER_HOSTFILE"
export PRTE_MCA_prte_default_hostfile="$OVERBRAINER_HOSTFILE"
export OMPI_MCA_orte_keep_fqdn_hostnames=1 PRTE_MCA_prte_keep_fqdn_hostnames=1
export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
export OMPI_MCA_odls_base_sigkill_timeout=10
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
"#;

pub(super) struct Script<'a> {
    pub spec: &'a JobSpec,
    pub run: &'a RunId,
    pub marker: &'a Marker,
    /// Whether it only prepares the pod for the jobs of a sweep.
    pub has_tasks: bool,
    pub restart: u32,
    pub secrets: &'a BTreeMap<String, SecretString>,
    pub lineup: &'a Lineup,
    /// The transport's, for a group.
    pub mesh: Option<SecretString>,
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "1" } else { "" }
}

impl Script<'_> {
    pub fn text(&self) -> SecretString {
        let Self { spec, lineup, .. } = self;
        let is_worker = lineup.launcher.is_some_and(|launcher| launcher != lineup.rank);
        let command = match &spec.run {
            _ if is_worker => "group_serve".into(),
            Some(Command::Script(script)) => format!("ob_script {}", quote(script)),
            Some(Command::Words(words)) => {
                words.iter().fold("ob_exec".into(), |line, word| format!("{line} {}", quote(word)))
            }
            None => "exit 125".into(),
        };
        // Nodes that share a machine must not take each other's processes for their own.
        let tag = match lineup.seats.len() {
            1 => self.marker.to_string(),
            _ => format!("{}:{}.{}:", self.marker, self.restart, lineup.rank),
        };
        format!(
            "ob_environment() {{\n{}}}\nob_setup() {{ ob_script {}; }}\nob_run() {{ {command}; }}\n\
             ob_hosts={} ob_workers={} ob_group={}\n\
             ob_tag={} ob_has_setup={} ob_has_tasks={} ob_idle={} ob_launch_is_whole=1\n",
            self.environment(),
            quote(spec.setup.as_deref().unwrap_or_default()),
            quote(&self.hostfile()),
            quote(&self.discovery()),
            quote(&self.group().unwrap_or_default()),
            quote(&tag),
            flag(spec.setup.is_some()),
            flag(self.has_tasks),
            spec.idle_timeout.map(|time| time.as_millis().to_string()).unwrap_or_default(),
        )
        .into()
    }

    /// The one for the job's own rendezvous. Those after it are for the mesh.
    fn port(&self) -> u16 {
        let (first, blocks, size) = PORTS;
        first
            + (Digest::of(self.run.as_str().as_bytes()).number() % u128::from(blocks)) as u16 * size
    }

    /// The user's variables come last, and so replace ours.
    fn environment(&self) -> String {
        let Self { spec, lineup, .. } = self;
        let hosts = lineup.seats.iter().filter(|(seat, _)| seat.slots > 0).count();
        let slots = lineup.seats.get(lineup.rank as usize).map_or(0, |(seat, _)| seat.slots);
        let master = lineup.seats.first().map(|(seat, _)| seat.address.clone()).unwrap_or_default();
        let mut ours = vec![
            ("OVERBRAINER_RUN_ID", self.run.to_string()),
            ("OVERBRAINER_RESTARTS", self.restart.to_string()),
        ];
        for (name, for_torchrun, value) in [
            ("NODE_RANK", "PET_NODE_RANK", lineup.rank.to_string()),
            ("NUM_NODES", "PET_NNODES", hosts.to_string()),
            ("NUM_TRAINERS", "PET_NPROC_PER_NODE", slots.to_string()),
            ("MASTER_ADDR", "PET_MASTER_ADDR", master),
            ("MASTER_PORT", "PET_MASTER_PORT", self.port().to_string()),
        ] {
            let value = spec.env.get(name).cloned().unwrap_or(value);
            ours.extend([(name, value.clone()), (for_torchrun, value)]);
        }
        let mut text = String::from(
            "export OVERBRAINER_HOSTFILE=\"$records/hostfile\" \
             OVERBRAINER_DISCOVER_HOSTS=\"$records/bin/discover-hosts\"\n",
        );
        if lineup.seats.len() > 1 || spec.launcher {
            text += MPI;
        }
        let plain = spec.env.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let secret =
            self.secrets.iter().map(|(name, value)| (name.as_str(), value.expose_secret()));
        let ours = ours.iter().map(|(name, value)| (*name, value.as_str()));
        for (name, value) in ours.chain(plain).chain(secret) {
            let _ = writeln!(text, "export {name}={}", quote(value));
        }
        text
    }

    fn hosts(&self) -> impl Iterator<Item = (usize, &str, u32)> {
        let seats = self.lineup.seats.iter().enumerate().filter(|(_, (seat, _))| seat.slots > 0);
        seats.map(|(rank, (seat, _))| (rank, seat.address.as_str(), seat.slots))
    }

    fn hostfile(&self) -> String {
        self.hosts().map(|(_, host, slots)| format!("{host} slots={slots}\n")).collect()
    }

    /// The body of a script that prints the hosts whose part has not ended.
    fn discovery(&self) -> String {
        let line = |(rank, host, slots)| {
            let ended = quote_path(&format!(
                "{}/ended.{rank}",
                self.mesh_folder(self.lineup.rank as usize)
            ));
            format!("[ -e {ended} ] || printf '%s\\n' {}\n", quote(&format!("{host}:{slots}")))
        };
        self.hosts().map(line).collect()
    }

    fn mesh_folder(&self, rank: usize) -> String {
        let scratch = self.lineup.seats.get(rank).map(|(_, site)| site.scratch.as_str());
        format!("{}/mesh", scratch.unwrap_or_default())
    }

    /// `group.sh`, with all that it needs.
    fn group(&self) -> Option<String> {
        let Self { spec, lineup, .. } = self;
        let (mesh, site) = (self.mesh.as_ref()?, &lineup.seats.get(lineup.rank as usize)?.1);
        let base = &lineup.seats.get(lineup.launcher.unwrap_or(0) as usize)?.1.folder;
        let script = |rank| quote(&quote_path(&format!("{}/node.sh", self.mesh_folder(rank))));
        let words = spec.run.as_ref().map(Command::words).unwrap_or_default();
        let (mut ranks, mut cases) = (String::from(" "), String::new());
        for (rank, (seat, _)) in lineup.seats.iter().enumerate() {
            let (host, script) = (quote(&seat.address), script(rank));
            let _ = write!(ranks, "{rank} ");
            let _ = writeln!(cases, "{rank} | {host}) rank={rank} host={host} script={script} ;;");
        }
        Some(format!(
            "{}OB_MESH=$OB_SCRATCH/mesh group_script={} group_base={}\n\
             group_rank={} group_ranks='{ranks}' group_launcher={} group_port={}\n\
             group_arrival={} group_patience={} group_indivisible={} group_excludes={}\n\
             group_find() {{\ncase $1 in\n{cases}*) return 1 ;;\nesac\n}}\n{}\n{}",
            common(site),
            script(lineup.rank as usize),
            quote_path(base),
            lineup.rank,
            lineup.launcher.map(|rank| rank.to_string()).unwrap_or_default(),
            self.port() + 1,
            spec.boot_timeout.as_millis(),
            spec.boot_timeout.min(PATIENCE).as_millis(),
            flag(lineup.is_indivisible),
            flag(words.iter().any(|word| word.contains("_if_exclude"))),
            mesh.expose_secret(),
            compact([INSTALL, include_str!("scripts/group.sh")]),
        ))
    }
}
