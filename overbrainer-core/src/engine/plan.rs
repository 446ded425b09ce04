//! Everything that can be checked and prepared before a pod bills.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;

use super::driver::Handover;
use super::{Engine, Error, Run};
use crate::contract::{Needs, Offer, Retention};
use crate::ids::RunId;
use crate::lifecycle::{Choice, Crew, Mode};
use crate::remote::Launch;
use crate::remote::link::blocking;
use crate::spec::{JobSpec, SpecError, Unattended};
use crate::store::{DriverLock, Heading, Record, StoreError};
use crate::transfer::{RESULTS_FOLDER, Upload};
use crate::units::{Rate, Size, Usd};

/// A job that has passed every check, with what it would rent. Nothing bills yet.
pub struct Plan {
    spec: JobSpec,
    /// Never empty.
    pub(super) offers: Vec<Offer>,
    /// The same, each with what goes with it.
    choices: Vec<Choice>,
    pub(super) upload: Option<Upload>,
    secrets: BTreeMap<String, SecretString>,
    pub(super) warnings: Vec<String>,
}

impl Plan {
    /// The offers that fit, in the order in which they are tried. There is at least one.
    pub fn offers(&self) -> &[Offer] {
        &self.offers
    }

    /// How many pods of one of those offers it takes.
    pub fn nodes(&self) -> u32 {
        self.spec.nodes
    }

    /// What a launcher with a pod of its own gets beside the first of the offers.
    pub fn launcher(&self) -> Option<&Offer> {
        self.choices.first()?.launcher.as_ref()
    }

    /// What the pods of the first choice cost together, and how long the limits let them live.
    pub fn outlook(&self) -> (Rate, Option<Duration>) {
        let price = self.choices.first().map_or(Rate::FREE, |choice| choice.price(self.spec.nodes));
        (price, self.spec.limits().life(price).map(|(life, _)| life))
    }

    /// The size of the project.
    pub fn upload_size(&self) -> Size {
        self.upload.as_ref().map(Upload::size).unwrap_or_default()
    }

    /// The number of its files and links.
    pub fn upload_files(&self) -> u64 {
        self.upload.as_ref().map_or(0, Upload::files)
    }

    /// The most that the run can cost, whichever offer it gets; `None` if nothing limits it.
    pub fn max_cost(&self) -> Option<Usd> {
        let prices = self.choices.iter().map(|choice| choice.price(self.spec.nodes));
        let dearest = prices.max().unwrap_or_default();
        let by_time = self.spec.max_hours.map(|time| dearest.cost(time));
        let free = (dearest == Rate::FREE).then_some(Usd::ZERO);
        [by_time, self.spec.max_cost_usd, free].into_iter().flatten().min()
    }

    /// What the user should know beforehand. A run publishes these as notices.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl Engine {
    /// Checks a job, lists its project and asks its provider for offers.
    pub async fn plan(&self, spec: JobSpec) -> Result<Plan, Error> {
        if spec.matrix.is_empty() { self.plan_copies(spec, 1).await } else { Err(Error::Matrix) }
    }

    /// Plans for a pod whose disk must hold that many copies of the project.
    #[tracing::instrument(skip_all, fields(provider = spec.provider))]
    pub(super) async fn plan_copies(&self, mut spec: JobSpec, copies: u64) -> Result<Plan, Error> {
        spec.validate()?;
        self.check_provider(&spec.provider)?;
        spec.providers.keys().try_for_each(|name| self.check_provider(name))?;
        let secrets = secrets(&spec)?;
        spec.project = storable(&spec.project)?;
        spec.out = spec.out.as_deref().map(storable).transpose()?;
        check_writable(&results_folder(&spec, &"".into())?)?;

        let (job, home) = (spec.clone(), self.home().to_owned());
        let upload = match self.stand_in {
            None => Some(blocking(move || Upload::scan(&job, &home)).await?),
            Some(_) => None,
        };
        let size = Size::from_bytes(
            upload.as_ref().map_or(0, |upload| upload.size().bytes().saturating_mul(copies)),
        );
        let needs = Needs { upload: size, ..Needs::from(&spec) };
        let on_sale = self.for_rent(&spec.provider, &needs).await?;
        let choices = self.choices(&spec, &needs, on_sale.offers(&needs)?).await?;
        let offers = Vec::from_iter(choices.iter().map(|choice| choice.worker.clone()));

        let mut warnings =
            Vec::from_iter(on_sale.unknown_gpu(&needs).map(|misfit| misfit.to_string()));
        warnings.extend(offers.first().and_then(|offer| offer.network.as_ref()?.caveat.clone()));
        let is_unparkable = |offer: &&Offer| offer.retention == Retention::None;
        if let Some(offer) =
            offers.first().filter(is_unparkable).filter(|_| spec.unattended == Unattended::Park)
        {
            let fate = match spec.limits().life(offer.total_price()) {
                Some(_) => "results that nobody collects before a limit are lost",
                None => "it runs on until its results are collected",
            };
            warnings.push(format!("a {offer} pod cannot be parked: {fate}"));
        }
        if let Some([first, others @ ..]) = upload.as_ref().map(Upload::outward_links) {
            let others = if others.is_empty() {
                String::new()
            } else {
                format!(" (and {} more)", others.len())
            };
            warnings.push(format!("{first:?}{others} is a link out of the project, and what it leads to is not uploaded"));
        }
        Ok(Plan { spec, offers, choices, upload, secrets, warnings })
    }

    /// Packs the project, records the run, and begins to drive it.
    pub async fn launch(&self, plan: Plan) -> Result<Run, Error> {
        let Plan { spec, choices, upload, secrets, warnings, .. } = plan;
        let upload = match upload {
            Some(upload) => Some(Arc::new(blocking(|| upload.packed()).await?)),
            None => None,
        };
        let id = RunId::random();
        let record = self.new_record(id.clone(), spec, choices)?;
        let lock = self.first_lock(&id, Mode::WithinLimits)?;
        self.store.insert(&record)?;
        let launch = Launch { upload, secrets: Some(secrets), post: None };
        let handover = Handover {
            lock,
            record,
            launch,
            mode: Mode::WithinLimits,
            requests: Vec::new(),
            warnings,
        };
        let engine = self.clone();
        Ok(Run::spawn(
            self,
            id,
            |bus, inbox| async move { engine.drive(handover, bus, inbox).await },
        ))
    }

    pub(super) fn new_record(
        &self,
        id: RunId,
        spec: JobSpec,
        choices: Vec<Choice>,
    ) -> Result<Record, Error> {
        let backend = self.backend(&spec.provider)?;
        Ok(Record {
            heading: Heading {
                name: spec.name.clone(),
                sweep: None,
                provider: spec.provider.clone(),
                created_at: self.clock.now(),
                results_dir: results_folder(&spec, &id)?,
                id: id.clone(),
            },
            state: Crew::new(id, &spec, choices),
            account: backend.provider.account()?,
            credentials: backend.transport.credentials()?,
            spec,
        })
    }

    /// The lock of a new run or sweep. It is taken before the record is made, or a clean-up could
    /// take that for an abandoned one.
    pub(super) fn first_lock(&self, id: &RunId, mode: Mode) -> Result<DriverLock, StoreError> {
        DriverLock::try_take(&self.store.folder(id), mode)?
            .ok_or_else(|| format!("run {id} exists already").into())
    }

    /// [`plan`](Self::plan), then [`launch`](Self::launch).
    pub async fn start(&self, spec: JobSpec) -> Result<Run, Error> {
        self.launch(self.plan(spec).await?).await
    }
}

/// The values of the job's secrets, from this process's environment.
pub(super) fn secrets(spec: &JobSpec) -> Result<BTreeMap<String, SecretString>, Error> {
    let read = |name: &String| match std::env::var(name) {
        Ok(value) if !value.is_empty() => Ok((name.clone(), value.into())),
        _ => Err(Error::MissingSecret(name.clone())),
    };
    spec.secrets.iter().map(read).collect()
}

/// The path as it is stored: the same from any folder, and text.
pub(super) fn storable(path: &Path) -> Result<PathBuf, SpecError> {
    match std::path::absolute(path) {
        Ok(path) if path.to_str().is_some() => Ok(path),
        Ok(path) => Err(SpecError::new(format!("the path {path:?} is not UTF-8"))),
        Err(error) => Err(SpecError::new(format!("the path {path:?} cannot be used: {error}"))),
    }
}

pub(super) fn results_folder(spec: &JobSpec, run: &RunId) -> Result<PathBuf, SpecError> {
    spec.out.clone().map_or_else(|| storable(&Path::new(RESULTS_FOLDER).join(run.as_str())), Ok)
}

fn check_writable(folder: &Path) -> Result<(), Error> {
    let nearest = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(folder);
    let checked = match nearest.is_dir() {
        true => rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).map_err(io::Error::from),
        false => Err(io::Error::other(format!("{} is not a folder", nearest.display()))),
    };
    checked.map_err(|cause| Error::ResultsFolder { path: folder.into(), cause })
}
