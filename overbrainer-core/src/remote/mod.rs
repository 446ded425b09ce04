//! Job control on a pod, built on nothing but a transport's "run a command".

pub(crate) mod answers;
mod launch;
pub(crate) mod link;
mod log;
pub(crate) mod scripts;
mod session;
pub(crate) mod workload;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use secrecy::SecretString;
use tokio::sync::{Mutex, OnceCell, RwLock};

use self::answers::Hello;
use self::link::{Link, blocking, read_text};
use self::scripts::quote_path;
use self::session::ShellSession;
use crate::contract::{Endpoint, Site, Transport};
use crate::engine::Reporter;
use crate::ids::{Marker, RunId};
use crate::kit::quote;
use crate::lifecycle::Lifecycle;
use crate::remote::workload::{Fault, Greeting, Session, Target, Task, Workload};
use crate::report::{DeleteReason, Results};
use crate::spec::JobSpec;
use crate::store::{Record, Store, log_folder};
use crate::sweep::shift::Post;
use crate::transfer::{Digest, Downloads, LANES, Restarts, Sent, Upload};

/// One connection for each log, one that waits for the job's end, and one for everything else.
const CONTROL_CONNECTIONS: usize = 4;

/// What starting a job takes, and the store does not hold.
#[derive(Clone, Default)]
pub(crate) struct Launch {
    /// The project, if it has been scanned.
    pub upload: Option<Arc<Upload>>,
    /// `None` if some are missing from the environment.
    pub secrets: Option<BTreeMap<String, SecretString>>,
    /// Set for a worker of a sweep.
    pub post: Option<Post>,
}

/// Reaches the pods of one run.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub transport: Arc<dyn Transport>,
    pub credentials: SecretString,
}

impl Dialer {
    pub fn link(&self, endpoint: Endpoint, site: &Site, readers: Arc<RwLock<()>>) -> Link {
        Link::new(
            self.transport.clone(),
            endpoint,
            self.credentials.clone(),
            agent_path(site),
            readers,
        )
    }
}

/// Each version of the agent has a file of its own, so it is written once: by a later contact, the
/// job may have filled that disk.
fn agent_path(site: &Site) -> String {
    format!(
        "{}/agent-{:.12}.sh",
        site.scratch,
        Digest::of(scripts::agent(site).as_bytes()).to_string()
    )
}

/// Installs the agent, once the boot script has made room for it, and has it describe the pod.
pub(crate) async fn greet(link: &Link, target: &Target) -> Result<Hello, Fault> {
    const INSTALL: &str = r#"[ -e "${0%/*}/environment" ] || { echo it is still booting >&2; exit 1; }; [ -e "$0" ] || { printf %s "$1" >"$0.$$" && mv -f "$0.$$" "$0"; } && shift && exec sh "$0" hello "$@""#;
    let prove = target.prove;
    // Connected first, so that the age is fresh when it arrives.
    let asked = tokio::time::Instant::now();
    link.connect().await?;
    let age = (target.age + asked.elapsed()).as_millis().to_string();
    // As a word, since input would wait a round trip for the command to start.
    let (path, agent) = (agent_path(&target.site), scripts::agent(&target.site));
    let words = [agent.as_str(), &age, if prove { "prove" } else { "" }].map(quote).join(" ");
    let command = format!("sh -c {} {} {words}", quote(INSTALL), quote_path(&path));
    match link.run(&command, tokio::io::empty(), read_text).await.map_err(Fault::from) {
        Ok(answer) => Hello::parse(&answer, prove),
        Err(Fault::Failed(cause)) if prove => {
            Err(Fault::Unfit(DeleteReason::BootstrapFailed, cause))
        }
        Err(fault) => Err(fault),
    }
}

/// The [`Workload`] that does its work through shell commands.
pub(crate) struct Remote(Arc<Job>);

/// What outlasts any one session.
struct Job {
    run: RunId,
    marker: Marker,
    /// Whether it only prepares the pod for the jobs of a sweep.
    has_tasks: bool,
    spec: JobSpec,
    /// How often it has been restarted, and where its earlier outputs are if it has.
    restart: u32,
    restarted: Option<Restarts>,
    /// The store's folder, and the one for the log.
    home: PathBuf,
    folder: PathBuf,
    dialer: Dialer,
    reporter: Reporter,
    upload: OnceCell<Arc<Upload>>,
    sent: Sent,
    secrets: Option<BTreeMap<String, SecretString>>,
    downloads: Mutex<Downloads>,
    readers: Arc<RwLock<()>>,
    /// The jobs of a sweep that are on the pod, by their names there.
    tasks: std::sync::Mutex<BTreeMap<String, Arc<Job>>>,
}

impl Remote {
    pub fn new(
        record: &Record,
        node: &Lifecycle,
        store: &Store,
        dialer: Dialer,
        launch: Launch,
        reporter: Reporter,
    ) -> Self {
        let (Record { heading, spec, .. }, records) = (record, store.folder(&record.heading.id));
        let (rank, restart) = (node.node().map(|node| node.rank), node.restart());
        let mut results = heading.results_dir.clone();
        results.extend(rank.map(|rank| format!("node-{rank}")));
        let mut downloads = Downloads::new(&heading.id, &results, spec, reporter.clone());
        let restarts = Restarts { folder: records.clone(), rank: node.rank(), pods: spec.pods() };
        downloads.restarts = (spec.restarts > 0).then(|| restarts.clone());
        Self(Arc::new(Job {
            downloads: Mutex::new(downloads),
            home: store.home().into(),
            folder: log_folder(&records, rank, restart),
            restarted: (restart > 0).then_some(restarts),
            restart,
            has_tasks: heading.sweep.is_some(),
            run: heading.id.clone(),
            marker: node.marker().clone(),
            spec: spec.clone(),
            dialer,
            reporter,
            upload: OnceCell::new_with(launch.upload.filter(|_| restart == 0)),
            sent: Sent::default(),
            secrets: launch.secrets,
            readers: Arc::default(),
            tasks: Default::default(),
        }))
    }
}

impl Job {
    /// The project, scanned anew after a restart, or if another process began this run.
    async fn upload(&self) -> Result<&Arc<Upload>, Fault> {
        let (spec, home, restarted) =
            (self.spec.clone(), self.home.clone(), self.restarted.clone());
        let scan =
            move || Upload::with_outputs(&spec, &home, restarted.as_ref())?.packed().map(Arc::new);
        let upload = self.upload.get_or_try_init(|| blocking(scan)).await;
        upload.map_err(|error| Fault::Failed(error.to_string()))
    }

    fn tasks(&self) -> std::sync::MutexGuard<'_, BTreeMap<String, Arc<Job>>> {
        self.tasks.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    fn for_task(&self, task: &Task) -> Self {
        let reporter = self.reporter.about(format_args!("job {}", task.number));
        Self {
            downloads: Mutex::new(Downloads::new(
                &task.sweep,
                &task.results_dir,
                &task.spec,
                reporter.clone(),
            )),
            restarted: None,
            restart: 0,
            home: self.home.clone(),
            folder: task.log_folder.clone(),
            has_tasks: false,
            run: task.sweep.clone(),
            marker: self.marker.clone(),
            spec: task.spec.clone(),
            dialer: self.dialer.clone(),
            reporter,
            upload: OnceCell::new(),
            sent: Sent::default(),
            secrets: self.secrets.clone(),
            readers: Arc::default(),
            tasks: Default::default(),
        }
    }
}

#[async_trait]
impl Workload for Remote {
    async fn open(&self, target: Target) -> Result<(Arc<dyn Session>, Greeting), Fault> {
        let job = self.0.clone();
        let link = job.dialer.link(target.endpoint.clone(), &target.site, job.readers.clone());
        let lanes =
            job.upload.get().filter(|_| target.prove).map_or(0, |upload| upload.parts().min(LANES));
        link.warm(lanes.max(CONTROL_CONNECTIONS));
        let hello = greet(&link, &target).await?;
        let greeting = hello.greeting;
        Ok((Arc::new(ShellSession::new(job, link, hello, target)), greeting))
    }

    async fn salvage(&self) -> Option<Results> {
        drop(self.0.readers.write().await);
        self.0.downloads.lock().await.salvage().await
    }
}
