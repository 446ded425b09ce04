//! `GET /billing/pods`.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Call;
use super::reply::{Problem, Reply, dollars, ok};
use crate::emulator::pod::Machine;

pub(super) fn pods(call: &Call) -> Reply {
    let bucket_size = call.choice("bucketSize", &["hour", "day"])?.unwrap_or("day");
    let bucket = if bucket_size == "hour" { 3600 } else { 86400 };
    let bucket_start = |at: Timestamp| at.as_second() - at.as_second().rem_euclid(bucket);
    let moment = |second| Timestamp::from_second(second).unwrap_or(Timestamp::MIN);
    let (last, start, end) =
        (call.number("lastN", 1..=10_000)?, call.time("startTime")?, call.time("endTime")?);
    if last.is_some() && (start.is_some() || end.is_some()) {
        return Err(Problem::new(400, "lastN cannot be combined with startTime or endTime"));
    }
    let now = Timestamp::now();
    let end = end.unwrap_or(now).min(now);
    let start = start
        .unwrap_or_else(|| moment(bucket_start(end) - (last.unwrap_or(30) as i64 - 1) * bucket));
    let pod_id = call.parameter("podId");

    let state = call.cloud.state();
    let (mut records, mut billed, mut totals) = (Vec::new(), BTreeSet::new(), [0; 3]);
    for pod in state
        .pods
        .iter()
        .filter(|pod| pod.owner == call.account && pod.order.member.is_none())
        .filter(|pod| pod_id.is_none_or(|id| id == pod.id))
    {
        for second in
            (bucket_start(start.max(pod.created_at))..=end.as_second()).step_by(bucket as usize)
        {
            let (from, to) = (moment(second), moment(second + bucket));
            let bill = pod.bill(from.max(start), to.min(end));
            if bill.total() == 0 {
                continue;
            }
            let parts = match pod.order.machine {
                Machine::Gpu { .. } => [bill.compute, 0, bill.storage],
                Machine::Cpu { .. } => [0, bill.compute, bill.storage],
            };
            totals = std::array::from_fn(|i| totals[i] + parts[i]);
            billed.insert(&pod.id);
            let mut record = amounts(parts);
            record["podId"] = json!(pod.id);
            record["startTime"] = json!(from);
            record["endTime"] = json!(to);
            records.push(record);
        }
    }
    let metadata = json!({
        "query": {"startTime": start, "endTime": end, "bucketSize": bucket_size, "podId": pod_id},
        "recordCount": records.len(),
        "uniquePodCount": billed.len(),
        "totals": amounts(totals),
    });
    ok(json!({"records": records, "metadata": metadata}))
}

fn amounts([gpu, cpu, disk]: [u64; 3]) -> Value {
    json!({"totalAmount": dollars(gpu + cpu + disk), "gpuAmount": dollars(gpu), "cpuAmount": dollars(cpu), "diskAmount": dollars(disk)})
}
