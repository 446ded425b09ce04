use overbrainer_core::JobSpec;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

fn node(labels: Value, gpus: (&str, &str)) -> Node {
    let status = json!({
        "allocatable": {"cpu": "8", "memory": "32Gi", gpus.0: gpus.1},
        "conditions": [{"type": "Ready", "status": "True"}],
    });
    let spec = json!({"taints": [{"key": gpus.0, "effect": if gpus.1 == "0" { "PreferNoSchedule" } else { "NoSchedule" }}]});
    Node::deserialize(json!({"metadata": {"labels": labels}, "spec": spec, "status": status}))
        .unwrap()
}

fn nodes() -> Vec<Node> {
    let a100 = |zone, cuda| json!({"cloud.google.com/gke-accelerator": "nvidia-a100-80gb", ZONE: zone, CUDA[0]: "12", CUDA[1]: cuda});
    vec![
        node(json!({}), ("nvidia.com/gpu", "0")),
        node(a100("east", "2"), ("nvidia.com/gpu", "2")),
        node(a100("west", "10"), ("nvidia.com/gpu", "2")),
        node(a100("west", "10"), ("nvidia.com/gpu", "2")),
        node(json!({"amd.com/gpu.product-name": "AMD_Instinct_MI300X"}), ("amd.com/gpu", "8")),
    ]
}

/// Each offer as its id, its GPUs' resource, its zones, and whether it has room.
fn offers(job: &str, pods: u32) -> Vec<String> {
    let mut needs = Needs::from(&job.parse::<JobSpec>().unwrap());
    (needs.pods, needs.alike) = (pods, pods);
    let (cluster, namespace, context, files) = Default::default();
    let (place, settings) = (&Place { cluster, namespace, context, files }, &Settings::default());
    let shop = Shop { place, settings, needs: &needs, disk: Disk::Node(None) };
    let describe = |offer: &Offer| {
        let Order { gpu_resource, zones, .. } = Order::of(offer).unwrap();
        format!("{offer} {} {zones:?} {}", gpu_resource.unwrap_or("-".into()), offer.in_stock)
    };
    shop.offers(Some(&Survey { nodes: nodes(), pods: None }))
        .unwrap()
        .iter()
        .map(describe)
        .collect()
}

#[test]
fn a_job_without_gpus_keeps_off_the_nodes_that_have_some() {
    assert_eq!(offers("gpu = 'none'", 1), ["cpu - [] true"]);
    assert_eq!(offers("gpu = 'none'\ncpus = 9", 1), [""; 0]);
}

#[test]
fn another_vendors_gpus_need_the_users_own_image() {
    assert_eq!(offers("gpu = 'MI300X:4'", 1), [""; 0]);
    assert_eq!(
        offers("gpu = 'MI300X:4'\nimage = 'rocm'", 1),
        ["4x AMD_Instinct_MI300X amd.com/gpu [] true"]
    );
}

#[test]
fn pods_that_work_together_get_one_zone_that_has_room_for_all() {
    let west = r#"2x nvidia-a100-80gb nvidia.com/gpu ["west"] true"#;
    assert_eq!(offers("gpu = 'A100:2'", 2), [west]);
    assert_eq!(offers("gpu = 'A100:2'\ndata_centers = ['WEST']", 1), [west]);
    assert_eq!(offers("gpu = 'A100:2'\nmin_cuda = '12.8'", 2), [west]);
}
