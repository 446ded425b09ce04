//! Which of the offers that fit a job the promises can be kept on.

use super::{Engine, Error};
use crate::contract::{Needs, Offer, Retention};
use crate::lifecycle::Choice;
use crate::lifecycle::policy::SHORTEST_LIFE;
use crate::spec::{JobSpec, SpecError, Unattended};
use crate::units::{Rate, Size, span};

fn refuse<T>(message: String) -> Result<T, Error> {
    Err(SpecError::new(message).into())
}

impl Engine {
    /// What a run can be made of, best first, or why the best of `offers` is not among that.
    pub(super) async fn choices(
        &self,
        spec: &JobSpec,
        needs: &Needs,
        offers: Vec<Offer>,
    ) -> Result<Vec<Choice>, Error> {
        let transport = &self.backend(&spec.provider)?.transport;
        if spec.pods() > 1 && transport.mesh(&transport.credentials()?)?.is_none() {
            return refuse(format!("the pods of {} cannot reach each other", spec.provider));
        }
        let mut launchers = Vec::new();
        if let Some(gpu) = spec.launcher_gpu.clone() {
            let needs =
                Needs { gpu: vec![gpu], cpus: None, memory: None, alike: 1, ..needs.clone() };
            launchers = self.for_rent(&spec.provider, &needs).await?.offers(&needs)?;
        }
        let choose = |worker: Offer| {
            let launcher = spec.launcher_gpu.as_ref().map(|_| beside(&worker, &launchers));
            let choice = Choice { launcher: launcher.transpose()?, worker };
            let mut offers = std::iter::once(&choice.worker).chain(&choice.launcher);
            offers
                .try_for_each(|offer| check(spec, needs.upload, offer, choice.price(spec.nodes)))?;
            Ok(choice)
        };
        let (usable, refusals): (Vec<_>, Vec<_>) =
            offers.into_iter().map(choose).partition(Result::is_ok);
        if usable.is_empty() { refusals } else { usable }.into_iter().collect()
    }
}

/// The best pod for a launcher that can reach such workers.
fn beside(worker: &Offer, launchers: &[Offer]) -> Result<Offer, Error> {
    match launchers.iter().find(|launcher| launcher.network == worker.network) {
        Some(launcher) if !worker.is_indivisible() => Ok(launcher.clone()),
        _ => refuse(format!("no pod that fits `launcher_gpu` can join a group of {worker}")),
    }
}

/// `price` is that of all the job's pods together.
fn check(spec: &JobSpec, upload: Size, offer: &Offer, price: Rate) -> Result<(), Error> {
    let is_group = spec.pods() > 1;
    let would_hold_on = offer.retention == Retention::None && spec.unattended == Unattended::Park;
    match (spec.limits().life(price), offer.disk) {
        _ if is_group && offer.network.is_none() => {
            refuse(format!("{offer} pods cannot reach each other, so a job can have only one"))
        }
        (None, _) if offer.bills() && !spec.keep_pod => Err(Error::NoLimit),
        _ if offer.bills() && !offer.ends_itself && !spec.allow_unguarded => refuse(format!(
            "a {offer} pod cannot end itself, so it would bill on if this process died; set `allow_unguarded` to accept that"
        )),
        _ if is_group && offer.bills() && would_hold_on && !spec.keep_pod => refuse(format!(
            "these {offer} pods cannot be parked, so all would bill until the limit if nobody collected their results; \
             set `volume` to keep those without a pod, or `unattended = \"delete\"` to give them up"
        )),
        (Some((life, limit)), _) if life < SHORTEST_LIFE => {
            let times = if is_group { format!("{} times ", spec.nodes) } else { String::new() };
            refuse(format!(
                "{limit} allows only {} of {times}{offer} at {}",
                span(life),
                offer.price
            ))
        }
        (_, Some(disk)) if disk < upload => refuse(format!(
            "the project needs {upload} and the pod's disk has {disk}; raise `disk`, or use `exclude`"
        )),
        _ => Ok(()),
    }
}
