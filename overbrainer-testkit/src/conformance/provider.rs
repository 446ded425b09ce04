//! The checks of a provider.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use overbrainer_core::{
    CreateError, PodId, PodState, ProviderError, Retention, conformance as core,
};

use super::pod::Pod;
use super::trial::{Look, Moot, Trial};
use super::{Breach, Contract, LIFE, job, mesh};

/// How far a pod's own idea of its age may be from ours.
const AGE_ERROR: Duration = Duration::from_secs(60);

pub(super) async fn check(trial: &Trial<'_>) -> Result<(), Breach> {
    trial.check(Contract::Site, async { site(trial) }).await?;
    let account = trial.suite.provider.account();
    trial.check(Contract::UnknownPod, unknown_pod(trial)).await?;

    let pod = &trial.rent().await?;
    trial.check(Contract::Account, async { same_account(trial, account) }).await?;
    trial.check(Contract::Inspect, inspect(trial, pod)).await?;
    trial.check(Contract::List, list(trial, pod)).await?;
    trial.check(Contract::InUse, async { in_use(trial) }).await?;
    trial.check(Contract::PodInspect, pod_inspect(trial, pod)).await?;
    trial.check(Contract::Extras, extras(trial, pod)).await?;
    trial.check(Contract::NameTaken, name_taken(trial, pod)).await?;
    trial.check(Contract::Park, parks(trial, pod, park(trial, pod))).await?;
    trial.check(Contract::PodPark, parks(trial, pod, pod_park(trial, pod))).await?;
    trial.check(Contract::Delete, delete(trial, pod)).await?;

    let second = match pod.request.offer.ends_itself {
        true => Some(trial.rent().await?),
        false => None,
    };
    trial.check(Contract::PodDelete, pod_delete(trial, second)).await?;
    trial.check(Contract::Network, mesh::network(trial)).await?;
    trial.check(Contract::Job, job::run(trial)).await
}

fn same_account(trial: &Trial<'_>, before: Result<String, ProviderError>) -> Result<()> {
    let (before, now) = (before?, trial.suite.provider.account()?);
    ensure!(before == now, "it was {before:?} before a pod was made, and is {now:?} now");
    Ok(())
}

fn site(trial: &Trial<'_>) -> Result<()> {
    let (provider, name) = (&trial.suite.provider, core::identity().0);
    let (site, other) = (provider.site(&name), provider.site(&core::identity().0));
    ensure!(provider.site(&name) == site, "two calls for {name} gave different sites");
    ensure!(site.folder != other.folder, "two pods share the folder {}", site.folder);
    for path in [&site.folder, &site.scratch, &site.cache] {
        let is_anchored = path.starts_with('/') || path.starts_with("~/");
        ensure!(is_anchored, "{path:?} is not absolute, and does not start with `~/`");
    }
    for path in [&site.folder, &site.cache] {
        ensure!(
            !std::path::Path::new(path).starts_with(&site.scratch),
            "{path} is in the scratch folder, which is emptied at each boot"
        );
    }
    Ok(())
}

async fn unknown_pod(trial: &Trial<'_>) -> Result<()> {
    let id = PodId::from(core::identity().0.as_str());
    let found = match trial.inspect(&id).await {
        Err(error) if matches!(error.downcast_ref(), Some(ProviderError::Refused(_))) => {
            bail!(Moot("the provider refuses ids that are not in its own form"))
        }
        found => found?,
    };
    ensure!(found.is_none(), "`inspect` found {found:?} for the made-up id {id}");
    trial.delete(&id).await
}

async fn inspect(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let info = trial.inspect(&pod.id).await?.context("`inspect` says that the pod is gone")?;
    pod.recognise("inspect", &info)
}

async fn list(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let look = async || {
        let mut listed = trial.list().await?;
        listed.retain(|info| info.id == pod.id || info.name == pod.request.name);
        match listed.as_slice() {
            [] => Ok(Look::NotYet("`list` still lacks the pod".into())),
            [info] => pod.recognise("list", info).map(Look::Done),
            many => bail!("`list` has the pod {} times", many.len()),
        }
    };
    trial.until(look).await
}

fn in_use(trial: &Trial<'_>) -> Result<()> {
    ensure!(trial.suite.provider.is_in_use(), "it is false, so reports would leave the pod out");
    Ok(())
}

async fn pod_inspect(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let mut link = pod.connect(trial).await?;
    let look = async || {
        let said = pod.sh(&mut *link, r#"cat "$OB_SCRATCH/probe.inspect" 2>/dev/null; :"#).await?;
        Ok(match said.split_once(' ') {
            Some(("0", answer)) => Look::Done(answer.strip_suffix('\n').unwrap_or(answer).into()),
            Some((status, cause)) => bail!("it returned {status}: {}", cause.trim()),
            None => Look::NotYet("it has not ended".into()),
        })
    };
    let answer: String = trial.until(look).await?;
    let number = |word: &str| match word {
        "-" => Some(None),
        _ => word.parse::<u64>().ok().map(Some),
    };
    let words = answer.split_once(' ').and_then(|(age, price)| number(age).zip(number(price)));
    let (age, price) = words.with_context(|| format!("it printed {answer:?}"))?;

    let real_age = Timestamp::now().duration_since(pod.request.asked_at).unsigned_abs();
    if let Some(age) = age {
        let is_near = Duration::from_millis(age) <= real_age + AGE_ERROR;
        ensure!(is_near, "it gave an age of {age} ms for a pod of {real_age:.0?}");
    }
    // A price in dollars or cents would switch the cost limit's correction off.
    let billed = trial.inspect(&pod.id).await?.and_then(|info| info.price);
    if let Some((price, billed)) = price.zip(billed) {
        let is_near = billed.hourly().micros().abs_diff(price) <= billed.hourly().micros() / 2;
        ensure!(is_near, "it gave a price of {price} millionths for a pod at {billed}");
    }
    Ok(())
}

async fn extras(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let provider = &trial.suite.provider;
    let backstop = pod.request.backstop.unwrap_or(LIFE);
    trial.ask("postpone", async || provider.postpone(&pod.id, backstop).await).await?;
    trial.ask("console", async || provider.console(&pod.id).await).await?;
    let info = trial.inspect(&pod.id).await?.context("the pod is gone after `postpone`")?;
    trial.ask("spot_price", async || provider.spot_price(&info).await).await?;
    trial.ask("machines", async || provider.machines().await).await?;
    let since = pod.request.asked_at;
    if let Some(bill) = trial.ask("bill", async || provider.bill(since).await).await? {
        ensure!(bill.from <= since, "a bill since {since} starts at {}", bill.from);
    }
    Ok(())
}

/// To a request with another marker, our pod is a stranger's. A provider whose names need not be
/// unique may make a second pod.
async fn name_taken(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    let boots = pod.booted(trial).await?;
    let identity = (pod.request.name.clone(), core::identity().1);
    let request =
        trial.request(identity, &pod.request.offer, &pod.credentials, Timestamp::now())?;
    match trial.create(request, &pod.credentials).await {
        Ok((twin, _)) => {
            ensure!(twin.id != pod.id, "a request with another marker was given the same pod");
            trial.delete(&twin.id).await?;
            trial.see_gone(&twin.id).await?;
        }
        Err(CreateError::NameTaken(_) | CreateError::NoCapacity(_)) => {}
        Err(error) => bail!("`create` failed with {error:?}, and not with `NameTaken`"),
    }
    inspect(trial, pod).await?;
    ensure!(pod.booted(trial).await? == boots, "the pod of that name was started again");
    Ok(())
}

/// Checks that `stop` parks the pod, and that it comes back with its folder.
async fn parks(trial: &Trial<'_>, pod: &Pod, stop: impl Future<Output = Result<()>>) -> Result<()> {
    let Retention::Parks(_) = pod.request.offer.retention else {
        bail!(Moot("the offer cannot be parked"))
    };
    let (provider, boots) = (&trial.suite.provider, pod.booted(trial).await?);
    pod.sh(&mut *pod.connect(trial).await?, r#"echo kept >"$OB_FOLDER/probe.kept""#).await?;
    stop.await?;
    let stopped = async || {
        let info = trial.inspect(&pod.id).await?.context("the pod is gone")?;
        pod.recognise("inspect", &info)?;
        Ok(match info.state {
            PodState::Stopped => Look::Done(()),
            PodState::Dead(cause) => bail!("the pod is dead: {cause}"),
            state => Look::NotYet(format!("the pod is {state:?}, and not stopped")),
        })
    };
    trial.until(stopped).await?;
    // A parked pod that is not listed would bill for its disk unnoticed.
    list(trial, pod).await?;

    // Repeats may be refused, as long as they do no harm.
    let _ = provider.park(&pod.id).await;
    let backstop = pod.request.backstop.unwrap_or(LIFE);
    trial.ask("resume", async || provider.resume(&pod.id, backstop).await).await?;
    let _ = provider.resume(&pod.id, backstop).await;

    let again = pod.booted(trial).await?;
    let read = r#"cat "$OB_FOLDER/probe.kept" 2>/dev/null; :"#;
    let kept = pod.sh(&mut *pod.connect(trial).await?, read).await?;
    ensure!(kept == "kept\n", "a file in `Site::folder` was lost");
    ensure!(again > boots, "the script did not run again");
    inspect(trial, pod).await
}

async fn park(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    trial.ask("park", async || trial.suite.provider.park(&pod.id).await).await
}

async fn pod_park(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    pod.order(trial, &core::order_to_park()).await
}

async fn delete(trial: &Trial<'_>, pod: &Pod) -> Result<()> {
    pod.vacate_volume(trial).await?;
    trial.delete(&pod.id).await?;
    trial.delete(&pod.id).await.context("when repeated at once")?;
    trial.see_gone(&pod.id).await?;
    trial.delete(&pod.id).await.context("when the pod was gone")?;
    ensure!(trial.inspect(&pod.id).await?.is_none(), "the pod is back after `inspect` gave `None`");
    let unlisted = async || {
        Ok(match trial.list().await?.iter().any(|info| info.id == pod.id) {
            true => Look::NotYet("`list` still has the pod that is gone".into()),
            false => Look::Done(()),
        })
    };
    trial.until(unlisted).await
}

async fn pod_delete(trial: &Trial<'_>, pod: Option<Pod>) -> Result<()> {
    let pod = pod.filter(|pod| pod.request.offer.ends_itself);
    let pod = pod.context(Moot("the offer cannot end itself"))?;
    pod.order(trial, &core::order_to_delete()).await?;
    let ended = async || {
        Ok(match trial.inspect(&pod.id).await?.map(|info| info.state) {
            None | Some(PodState::Dead(_) | PodState::Stopped) => Look::Done(()),
            Some(state) => Look::NotYet(format!("the pod is still {state:?}")),
        })
    };
    trial.until(ended).await?;
    trial.delete(&pod.id).await?;
    trial.see_gone(&pod.id).await
}
