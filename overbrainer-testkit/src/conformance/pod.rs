//! Rents a pod with the engine's own boot script, and runs commands on it.

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use overbrainer_core::{
    Connection, CreateError, Endpoint, Marker, Offer, PodId, PodInfo, PodName, PodRequest,
    PodState, Retention, Site, Streams, TransportError, conformance as core,
};
use secrecy::SecretString;
use tokio::io::AsyncRead;

use super::trial::{Look, Trial};
use super::{Breach, Contract};

/// What quoting, templates and Kubernetes' `$(NAME)` tend to change.
pub(super) const AWKWARD: &str = "two  spaces 'single' \"double\" \\n $HOME $$ $(OB_POD) `id` %s {{x}} #\nnext line \u{e9}\u{2713}";

#[derive(Clone)]
pub(super) struct Pod {
    pub id: PodId,
    pub request: PodRequest,
    pub site: Site,
    pub credentials: SecretString,
}

/// How a command ended.
#[derive(Debug)]
pub(super) struct Output {
    pub code: i32,
    pub output: Vec<u8>,
    pub errors: Vec<u8>,
}

/// `text` as one shell word.
pub(super) fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

/// The start of what a pod sent, for a message.
pub(super) fn shown(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(300)]))
}

pub(super) async fn exec(
    connection: &mut dyn Connection,
    command: &str,
    mut input: impl AsyncRead + Send + Unpin,
) -> Result<Output, TransportError> {
    let (mut output, mut errors) = (Vec::new(), Vec::new());
    let streams =
        Streams { input: &mut input, output: &mut output, errors: &mut errors, terminal: None };
    let code = connection.exec(command, streams).await?;
    Ok(Output { code, output, errors })
}

impl Trial<'_> {
    /// The create call that the engine would make, with the probe in its script.
    pub fn request(
        &self,
        identity: (PodName, Marker),
        offer: &Offer,
        credentials: &SecretString,
        at: Timestamp,
    ) -> Result<PodRequest> {
        let mut boot =
            self.suite.transport.boot(credentials).context("`Transport::boot` failed")?;
        let probe = include_str!("probe.sh");
        boot.script = format!("probe_text={}\n{probe}{}", quote(AWKWARD), boot.script);
        boot.env.insert("OB_PROBE".into(), AWKWARD.into());
        let mut job = self.suite.guarded_job();
        // No job starts on it, and the watchdog must not give up on it for that.
        job.boot_timeout = job.max_hours.unwrap_or(job.boot_timeout);
        let site = self.suite.provider.site(&identity.0);
        Ok(core::pod_request(&job, identity, offer.clone(), &site, boot, at))
    }

    /// Makes one create call, and has whatever it makes deleted in the end.
    pub async fn create(
        &self,
        request: PodRequest,
        credentials: &SecretString,
    ) -> Result<(Pod, PodInfo), CreateError> {
        self.made.borrow_mut().unsettled.push(request.name.clone());
        let outcome = self.suite.provider.create(&request).await;
        let mut made = self.made.borrow_mut();
        // An answer with neither our name nor our marker may be about someone else's pod.
        let is_settled = match &outcome {
            Ok(info) => info.name == request.name || info.marker.as_ref() == Some(&request.marker),
            Err(error) => !matches!(error, CreateError::OutcomeUnknown(_)),
        };
        if is_settled {
            made.unsettled.retain(|name| *name != request.name);
        }
        let (info, site) = (outcome?, self.suite.provider.site(&request.name));
        let pod = Pod { id: info.id.clone(), request, site, credentials: credentials.clone() };
        made.pods.extend(is_settled.then(|| pod.clone()));
        Ok((pod, info))
    }

    pub fn credentials(&self) -> Result<SecretString> {
        self.suite.transport.credentials().context("`Transport::credentials` failed")
    }

    /// A pod of the first offer that has capacity, booted.
    pub async fn rent(&self) -> Result<Pod, Breach> {
        let offers = async { Ok(self.suite.engine.offers(&self.suite.guarded_job()).await?) };
        let offers = self.require(Contract::Offers, offers).await?;
        let create = async {
            let (credentials, mut refusals) = (self.credentials()?, Vec::new());
            for offer in &offers {
                let request =
                    self.request(core::identity(), offer, &credentials, Timestamp::now())?;
                match self.create(request, &credentials).await {
                    Ok((pod, info)) => return pod.recognise("create", &info).map(|()| pod),
                    Err(CreateError::NoCapacity(cause)) => refusals.push(cause),
                    Err(error) => bail!("`create` failed: {error}"),
                }
            }
            bail!("no offer has capacity: {}", refusals.join("; "))
        };
        let pod = self.require(Contract::Create, create).await?;
        self.require(Contract::Boot, pod.booted(self)).await?;
        Ok(pod)
    }
}

impl Pod {
    /// Fails unless `info`, which `method` gave, describes this pod.
    pub fn recognise(&self, method: &str, info: &PodInfo) -> Result<()> {
        let PodRequest { name, marker, .. } = &self.request;
        ensure!(info.id == self.id, "`{method}` gave the id {} for pod {}", info.id, self.id);
        ensure!(info.name == *name, "`{method}` gave the name {} for {name}", info.name);
        ensure!(
            info.marker.as_ref() == Some(marker),
            "`{method}` gave the marker {:?} for {marker}",
            info.marker.as_ref().map(Marker::as_str)
        );
        Ok(())
    }

    async fn reach(&self, trial: &Trial<'_>) -> Result<Look<Endpoint>> {
        let info = trial.inspect(&self.id).await?.context("`inspect` says that the pod is gone")?;
        Ok(match info.state {
            PodState::Reachable(endpoint) => Look::Done(endpoint),
            PodState::Failed(cause) | PodState::Dead(cause) => bail!("the pod ended: {cause}"),
            state => {
                let why = info.waiting.map(|why| format!(" ({why})"));
                Look::NotYet(format!("the pod is {state:?}{}", why.unwrap_or_default()))
            }
        })
    }

    pub async fn endpoint(&self, trial: &Trial<'_>) -> Result<Endpoint> {
        trial.until(async || self.reach(trial).await).await
    }

    /// A connection to a pod that has booted.
    pub async fn connect(&self, trial: &Trial<'_>) -> Result<Box<dyn Connection>> {
        let endpoint = self.endpoint(trial).await?;
        trial
            .suite
            .transport
            .connect(&endpoint, &self.credentials)
            .await
            .context("`connect` failed")
    }

    /// The command that runs `script` with `$OB_FOLDER` and `$OB_SCRATCH` set.
    pub fn command(&self, script: &str) -> String {
        format!("sh -c {}", quote(&format!("{}\n{script}", core::preamble(&self.site))))
    }

    /// Runs a script that must succeed, and returns what it printed.
    pub async fn sh(&self, connection: &mut dyn Connection, script: &str) -> Result<String> {
        let Output { code, output, errors } =
            exec(connection, &self.command(script), tokio::io::empty()).await?;
        ensure!(code == 0, "a script exited with {code}: {}", shown(&[output, errors].concat()));
        Ok(String::from_utf8_lossy(&output).into())
    }

    /// Waits until the pod answers and its script has run, and returns how often that has.
    pub async fn booted(&self, trial: &Trial<'_>) -> Result<usize> {
        const STATE: &str = r#"cd "$OB_SCRATCH" 2>/dev/null || exit 0
            if [ -e failed ]; then cat failed
            elif [ -e probe.booted ]; then echo booted $(wc -l <"$OB_FOLDER/probe.boots"); fi"#;
        let look = async || {
            let endpoint = match self.reach(trial).await? {
                Look::Done(endpoint) => endpoint,
                Look::NotYet(state) => return Ok(Look::NotYet(state)),
            };
            let read = async {
                let mut link = trial.suite.transport.connect(&endpoint, &self.credentials).await?;
                anyhow::Ok((self.sh(&mut *link, STATE).await?, link))
            };
            Ok(match read.await {
                Ok((state, _)) if state.is_empty() => Look::NotYet("the script has not run".into()),
                Ok(found) => Look::Done(found),
                Err(error) => Look::NotYet(format!("the pod does not answer: {error:#}")),
            })
        };
        let (state, mut link) = trial.until(look).await?;
        let Some(boots) = state.strip_prefix("booted") else {
            bail!("its boot failed: {}", state.trim())
        };
        for (file, what) in [("text", "text in the script"), ("env", "a variable")] {
            let found = self.sh(&mut *link, &format!(r#"cat "$OB_SCRATCH/probe.{file}""#)).await?;
            ensure!(found == AWKWARD, "{what} arrived as {found:?}, and was sent as {AWKWARD:?}");
        }
        boots.trim().parse().context("`Site::folder` cannot be written to")
    }

    /// Has the watchdog act. The pod may end before the command does, so its outcome says nothing.
    pub async fn order(&self, trial: &Trial<'_>, order: &str) -> Result<()> {
        let _ = self.sh(&mut *self.connect(trial).await?, order).await;
        Ok(())
    }

    /// Removes the pod's folder if that would outlast it.
    pub async fn vacate_volume(&self, trial: &Trial<'_>) -> Result<()> {
        if self.request.offer.retention == Retention::Volume
            && let Look::Done(_) = self.reach(trial).await?
        {
            self.sh(&mut *self.connect(trial).await?, r#"rm -rf "$OB_FOLDER""#).await?;
        }
        Ok(())
    }
}
