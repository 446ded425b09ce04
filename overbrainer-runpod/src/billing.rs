//! Reads the account's billing history.

use std::collections::BTreeMap;

use jiff::Timestamp;
use overbrainer_core::overview::Bill;
use overbrainer_core::{PodId, ProviderError, Usd};
use reqwest::Method;

use crate::api::Api;
use crate::reply::{items, unreadable};

const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;

/// A reply has a record for each pod and bucket, so a longer period is asked for by the day.
const LONGEST_HOURLY: i64 = 32 * DAY;

/// Takes one request, however many pods there were.
pub(crate) async fn bill(api: &Api, since: Timestamp) -> Result<Bill, ProviderError> {
    const DOING: &str = "show its bill";
    let since = since.as_second();
    let is_long = Timestamp::now().as_second() - since > LONGEST_HOURLY;
    let (bucket, length) = if is_long { ("day", DAY) } else { ("hour", HOUR) };
    // Runpod would widen the period to whole buckets all the same.
    let from = Timestamp::from_second(since - since.rem_euclid(length)).unwrap_or(Timestamp::MIN);
    let call = api
        .call(Method::GET, &["billing", "pods"])?
        .query("bucketSize", Some(bucket))
        .query("startTime", Some(from));
    let reply = api.ask(call).await?.success(DOING)?;
    let records = reply.get("records").filter(|records| records.is_array() || records.is_null());
    let mut dollars = BTreeMap::<PodId, f64>::new();
    for record in items(records.ok_or_else(|| unreadable(DOING))?) {
        let amount = record["totalAmount"].as_f64().ok_or_else(|| unreadable(DOING))?;
        *dollars.entry(record["podId"].as_str().unwrap_or_default().into()).or_default() += amount;
    }
    let pods = dollars.into_iter().map(|(pod, amount)| {
        Ok((pod, Usd::try_from(amount.max(0.0)).map_err(|_| unreadable(DOING))?))
    });
    Ok(Bill { from, pods: pods.collect::<Result<_, ProviderError>>()? })
}
