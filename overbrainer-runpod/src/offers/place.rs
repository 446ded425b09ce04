//! Where a pod may be: its data centers, and the network volume that pins it to one.

use overbrainer_core::ProviderError::{self, Refused};
use overbrainer_core::{Needs, Size};
use reqwest::Method;
use serde_json::Value;

use crate::api::Api;
use crate::order::Link;
use crate::reply::{items, unreadable, whole};

#[derive(Clone)]
pub(super) struct Place {
    /// In Runpod's spelling. Empty means any.
    pub data_centers: Vec<String>,
    pub volume: Option<Volume>,
}

#[derive(Clone)]
pub(super) struct Volume {
    pub id: String,
    pub size: Option<Size>,
    data_center: String,
}

impl Place {
    /// The one place of a single pod. Pods with a `link` get one for each data center that suits it.
    pub async fn find(
        api: &Api,
        needs: &Needs,
        link: Option<&Link>,
    ) -> Result<Vec<Self>, ProviderError> {
        let (known, volume) = tokio::try_join!(
            data_centers(api, link.is_some() || !needs.data_centers.is_empty()),
            volume(api, needs.volume.as_deref())
        )?;
        let spelled = needs.data_centers.iter().map(|typed| spell(typed, &ids(&known, |_| true)));
        let mut data_centers = spelled.collect::<Result<Vec<_>, _>>()?;
        if let Some(Volume { id, data_center, .. }) = &volume {
            if !data_centers.is_empty() && !data_centers.contains(data_center) {
                return Err(Refused(format!(
                    "the Runpod volume `{id}` is in {data_center}, which `data_centers` leaves \
                     out; add it there"
                )));
            }
            data_centers = vec![data_center.clone()];
        }
        if link.is_none() {
            return Ok(vec![Self { data_centers, volume }]);
        }
        let suitable = ids(&known, |at| link != Some(&Link::Global) || at["globalNetwork"] == true);
        let allowed =
            |id: &&&str| data_centers.is_empty() || data_centers.iter().any(|own| own == **id);
        let alone = |id: &&str| Self { data_centers: vec![id.to_string()], volume: volume.clone() };
        let places = Vec::from_iter(suitable.iter().filter(allowed).map(alone));
        if places.is_empty() {
            return Err(Refused(unlinked(&data_centers, volume.as_ref(), &suitable)));
        }
        Ok(places)
    }

    /// Whether the catalog shows stock of `entry` here. An unknown level counts as stock.
    pub fn has_stock(&self, entry: &Value) -> bool {
        let stocked = |json: &Value| json["availability"] != "NONE";
        let is_here = |json: &&Value| self.data_centers.iter().any(|id| json["id"] == **id);
        stocked(entry)
            && (self.data_centers.is_empty()
                || items(&entry["dataCenters"]).iter().filter(is_here).any(stocked))
    }
}

/// The catalog's data centers, if they are `needed`.
async fn data_centers(api: &Api, needed: bool) -> Result<Vec<Value>, ProviderError> {
    if !needed {
        return Ok(Vec::new());
    }
    super::catalog(api, api.call(Method::GET, &["catalog", "datacenters"])?, "dataCenters").await
}

fn ids(entries: &[Value], wanted: impl Fn(&&Value) -> bool) -> Vec<&str> {
    let mut ids = Vec::from_iter(entries.iter().filter(wanted).filter_map(|at| at["id"].as_str()));
    ids.sort_unstable();
    ids
}

fn spell(typed: &str, known: &[&str]) -> Result<String, ProviderError> {
    let id = known.iter().find(|id| id.eq_ignore_ascii_case(typed.trim()));
    id.map(ToString::to_string).ok_or_else(|| {
        Refused(format!("Runpod has no data center `{typed}`; it has {}", known.join(", ")))
    })
}

/// Why the pods of a job cannot be linked in any of the data centers that it `allows`.
fn unlinked(allows: &[String], volume: Option<&Volume>, suitable: &[&str]) -> String {
    if suitable.is_empty() {
        return "Runpod lists no data center in which the pods of a multi-node job can be linked"
            .into();
    }
    let cause = match volume {
        Some(volume) => format!("where the volume `{}` is", volume.id),
        None => "which `data_centers` names".into(),
    };
    format!(
        "a multi-node job needs Runpod's global networking, and there is none in {}, {cause}; it \
         is in {}",
        allows.join(" or "),
        suitable.join(", ")
    )
}

async fn volume(api: &Api, id: Option<&str>) -> Result<Option<Volume>, ProviderError> {
    let Some(id) = id else { return Ok(None) };
    let reply = api.ask(api.call(Method::GET, &["network-volumes", id])?).await?;
    if reply.is_not_found() {
        return Err(Refused(format!(
            "Runpod has no network volume `{id}` in this account; `volume` takes the id that \
             Runpod's console shows, not the name"
        )));
    }
    let doing = format!("show volume {id}");
    let json = reply.success(&doing)?;
    let data_center = json["dataCenter"].as_str().ok_or_else(|| unreadable(&doing))?.to_owned();
    let size = Some(whole(&json["size"])).filter(|gb| *gb > 0).map(|gb| Size::from_gb(gb.into()));
    Ok(Some(Volume { id: id.to_owned(), size, data_center }))
}
