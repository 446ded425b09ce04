//! Where a pod may be: its data centers, and the network volume that pins it to one.

use overbrainer_core::ProviderError::{self, Refused};
use overbrainer_core::{Needs, Size};
use reqwest::Method;
use serde_json::Value;

use crate::api::Api;
use crate::reply::{items, unreadable, whole};

pub(super) struct Place {
    /// In Runpod's spelling. Empty means any.
    pub data_centers: Vec<String>,
    pub volume: Option<Volume>,
}

pub(super) struct Volume {
    pub id: String,
    pub size: Option<Size>,
    data_center: String,
}

impl Place {
    pub async fn find(api: &Api, needs: &Needs) -> Result<Self, ProviderError> {
        let (mut data_centers, volume) = tokio::try_join!(
            data_centers(api, &needs.data_centers),
            volume(api, needs.volume.as_deref())
        )?;
        if let Some(Volume { id, data_center, .. }) = &volume {
            if !data_centers.is_empty() && !data_centers.contains(data_center) {
                return Err(Refused(format!(
                    "the Runpod volume `{id}` is in {data_center}, which `data_centers` leaves \
                     out; add it there"
                )));
            }
            data_centers = vec![data_center.clone()];
        }
        Ok(Self { data_centers, volume })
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

async fn data_centers(api: &Api, typed: &[String]) -> Result<Vec<String>, ProviderError> {
    if typed.is_empty() {
        return Ok(Vec::new());
    }
    let call = api.call(Method::GET, &["catalog", "datacenters"])?;
    let entries = super::catalog(api, call, "dataCenters").await?;
    let mut known = Vec::from_iter(entries.iter().filter_map(|entry| entry["id"].as_str()));
    known.sort_unstable();
    let spell = |typed: &String| {
        let id = known.iter().find(|id| id.eq_ignore_ascii_case(typed.trim()));
        id.map(ToString::to_string).ok_or_else(|| {
            Refused(format!("Runpod has no data center `{typed}`; it has {}", known.join(", ")))
        })
    };
    typed.iter().map(spell).collect()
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
