//! Asks providers for their sizes, and applies the user's settings to them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::future::try_join_all;
use tokio::sync::{OnceCell, Semaphore};

use super::{Engine, Error};
use crate::contract::{Needs, Offer, Provider, ProviderError};
use crate::planner::{Bounds, Catalog, Job, PodSize, Wishlist};
use crate::spec::{Config, GpuSpec, Override, ProviderConfig, Share, SpecError};
use crate::units::Size;

/// How many questions are put to providers at one time.
const AT_ONCE: usize = 8;

/// How often a need that nothing is offered for is halved, in search of the nearest size.
const HALVINGS: usize = 12;

impl Engine {
    /// The settings in force: those of `config.toml` in the [home](Self::home) folder, as it is now.
    pub fn config(&self) -> Result<Config, Error> {
        let config = Config::load(&self.config_file())?;
        for name in config.sizes.keys().chain(config.providers.keys()) {
            self.check_provider(name).map_err(|error| error.within(&self.config_file()))?;
        }
        Ok(config)
    }

    /// The part of the settings that is the provider's own, to hand to it before it is registered.
    pub fn provider_config(&self, name: &str) -> ProviderConfig {
        ProviderConfig::new(self.config_file(), name)
    }

    /// Fails unless a provider is registered under that name, and then suggests one that is.
    pub fn check_provider(&self, name: &str) -> Result<(), SpecError> {
        self.backend(name).map(drop)
    }

    fn config_file(&self) -> PathBuf {
        self.home().join("config.toml")
    }

    /// The pods that `jobs` call for, among what their providers sell now and what the settings
    /// add. A provider is asked once for each distinct need, and nothing is rented.
    pub async fn wishlist(&self, jobs: &[Job], bounds: Bounds) -> Result<Wishlist, Error> {
        let config = self.config()?;
        let (questions, asked) = distinct(jobs);
        let mut shops = BTreeMap::new();
        for job in &questions {
            shops.insert(&job.provider, self.shop(&job.provider, &config)?);
        }
        let turns = Semaphore::new(AT_ONCE);
        let catalogs = try_join_all(questions.iter().map(|job| async {
            let _turn = turns.acquire().await;
            shops[&job.provider].for_planning(&job.needs).await
        }))
        .await?;
        let catalogs = asked.into_iter().map(|question| catalogs[question].as_ref());
        Ok(Wishlist::gather(jobs.iter().zip(catalogs), bounds))
    }

    /// What a run can rent.
    pub(super) async fn for_rent(&self, provider: &str, needs: &Needs) -> Result<Catalog, Error> {
        let config = self.config()?;
        let shop = self.shop(provider, &config)?;
        let sizes = shop.sold(needs).await?;
        // A run has no use for invented sizes, but a misspelt id must not pass unnoticed.
        shop.invented(needs, &sizes, |stated| stated.price.is_none()).await?;
        Ok(Catalog::new(sizes, config.usable_memory))
    }

    fn shop<'a>(&'a self, name: &'a str, config: &'a Config) -> Result<Shop<'a>, SpecError> {
        Ok(Shop {
            name,
            provider: self.backend(name)?.provider.as_ref(),
            stated: config.sizes.get(name).into_iter().flatten().collect(),
            usable_memory: config.usable_memory,
            file: self.config_file(),
            range: OnceCell::new(),
        })
    }
}

/// One job for each distinct need, and for each of `jobs` the place of its own among those.
fn distinct(jobs: &[Job]) -> (Vec<&Job>, Vec<usize>) {
    let (mut questions, mut alike) = (Vec::<&Job>::new(), BTreeMap::<_, Vec<usize>>::new());
    let asked = Vec::from_iter(jobs.iter().map(|job| {
        let Needs { gpu, cpus, memory, disk, .. } = &job.needs;
        let alike = alike.entry((&job.provider, gpu, cpus, memory, disk)).or_default();
        alike.iter().copied().find(|place| questions[*place].needs == job.needs).unwrap_or_else(
            || {
                alike.push(questions.len());
                questions.push(job);
                questions.len() - 1
            },
        )
    }));
    (questions, asked)
}

/// One provider, as the user's settings have it.
struct Shop<'a> {
    name: &'a str,
    provider: &'a dyn Provider,
    stated: Vec<(&'a String, &'a Override)>,
    usable_memory: Share,
    file: PathBuf,
    /// What it offers to a job that asks for next to nothing.
    range: OnceCell<Vec<Offer>>,
}

impl Shop<'_> {
    async fn sold(&self, needs: &Needs) -> Result<Vec<PodSize>, ProviderError> {
        // A provider that cuts pods to measure must cut them large enough for the usable share.
        let memory = needs.memory.map(|memory| self.usable_memory.whole_for(memory));
        let offers = self.provider.offers(&Needs { memory, ..needs.clone() }).await?;
        let size = |offer: Offer| match self.stated.iter().find(|(id, _)| offer.goes_by(id)) {
            Some((_, stated)) => PodSize::overridden(offer, stated),
            None => offer.into(),
        };
        Ok(offers.into_iter().map(size).collect())
    }

    /// The sizes that exist in the settings alone, among those that are `wanted`.
    async fn invented(
        &self,
        needs: &Needs,
        sold: &[PodSize],
        wanted: fn(&Override) -> bool,
    ) -> Result<Vec<PodSize>, Error> {
        let mut invented = Vec::new();
        for &(id, stated) in &self.stated {
            if !wanted(stated) || sold.iter().any(|size| size.offer.goes_by(id)) {
                continue;
            }
            // An answer holds only what suits the job, so a size may be sold and yet not be in it.
            let little = Needs {
                gpu: vec![GpuSpec::NONE, GpuSpec::ANY],
                image: needs.image.clone(),
                settings: needs.settings.clone(),
                ..Needs::default()
            };
            let range = self.range.get_or_try_init(|| self.provider.offers(&little)).await?;
            if !range.iter().any(|offer| offer.goes_by(id)) {
                invented.push(PodSize::invented(id, stated).ok_or_else(|| {
                    let name = self.name;
                    SpecError::new(format!(
                        "the size {id:?} has no price: {name} does not offer it, so set its \
                         `price` or correct its id"
                    ))
                    .within(&self.file)
                })?);
            }
        }
        Ok(invented)
    }

    /// The sizes for such a job, or if there are none, smaller ones among which to name the nearest.
    async fn for_planning(&self, needs: &Needs) -> Result<Result<Catalog, Catalog>, Error> {
        let mut sizes = self.sold(needs).await?;
        sizes.extend(self.invented(needs, &sizes, |_| true).await?);
        if !sizes.is_empty() {
            return Ok(Ok(Catalog::new(sizes, self.usable_memory)));
        }
        let mut less = needs.clone();
        for _ in 0..HALVINGS {
            if !sizes.is_empty() || less.cpus.is_none() && less.memory.is_none() {
                break;
            }
            less.cpus = less.cpus.filter(|cpus| *cpus > 1).map(|cpus| cpus.div_ceil(2));
            less.memory = less.memory.map(|memory| Size::from_bytes(memory.bytes() / 2));
            sizes = self.sold(&less).await?;
        }
        Ok(Err(Catalog::new(sizes, self.usable_memory)))
    }
}
