use overbrainer_core::{Accelerators, Provider, ProviderError, Rate, Retention, Size, Usd};
use serde_json::json;

use crate::support::{A40, Bench, needs};

fn micros(hourly: u64) -> Rate {
    Rate::per_hour(Usd::from_micros(hourly))
}

#[tokio::test]
async fn a_gpu_offer_prices_its_disks_and_can_be_parked() {
    let offer = Bench::new().offer("", A40).await;
    assert_eq!((offer.price, offer.storage_price), (micros(590_000), micros(12_329)));
    assert_eq!(offer.retention, Retention::Parks(micros(13_699)));
    assert_eq!(offer.disk, Some(Size::from_gb(50)));
    assert_eq!(offer.gpus().unwrap().vram, Size::from_gb(48));
    assert!(offer.in_stock && offer.ends_itself);
}

#[tokio::test]
async fn the_disk_holds_a_large_upload_and_is_never_below_the_smallest() {
    let bench = Bench::new();
    assert_eq!(bench.offer("disk = '1GB'", A40).await.disk, Some(Size::from_gb(10)));
    let mut large = needs("");
    large.upload = Size::from_gb(100);
    assert_eq!(bench.runpod.offers(&large).await.unwrap()[0].disk, Some(Size::from_gb(210)));
}

#[tokio::test]
async fn each_count_is_offered_once_and_one_that_no_machine_has_is_not() {
    let bench = Bench::new();
    for (job, expected) in [
        ("gpu = ['a40:2', 'h100:2', 'a40:4', 'a40:16']", vec![(2, 1_180_000), (4, 2_360_000)]),
        // Shown singly, so that the planner knows the name.
        ("gpu = 'a40:16'", vec![(1, 590_000)]),
    ] {
        let offers = bench.runpod.offers(&needs(job)).await.unwrap();
        let a40s = offers.iter().filter(|offer| offer.gpu_type == A40);
        let found = a40s.map(|offer| (offer.gpus().unwrap().count, offer.price.hourly().micros()));
        assert_eq!(Vec::from_iter(found), expected);
    }
}

#[tokio::test]
async fn unpriced_types_are_left_out_and_amd_needs_an_image_of_the_users_own() {
    let bench = Bench::new();
    let offers = bench.runpod.offers(&needs("")).await.unwrap();
    for absent in ["A2000", "3090", "AMD"] {
        assert!(offers.iter().all(|offer| !offer.gpu_type.contains(absent)), "{absent}");
    }
    let request = bench.request("image = 'rocm/pytorch'", "AMD Instinct MI300X OAM").await;
    assert!(!request.offer.gpus().unwrap().cuda);
    bench.runpod.create(&request).await.unwrap();
}

#[tokio::test]
async fn stock_follows_the_catalog_and_the_jobs_demands() {
    let bench = Bench::new();
    assert!(!bench.offer("cpus = 10", A40).await.in_stock);
    assert!(!bench.offer("min_cuda = '14.0'", A40).await.in_stock);
    assert!(bench.offer("data_centers = ['eu-se-1']", A40).await.in_stock);
    bench.cloud.faults(|faults| faults.sold_out.push(A40.into()));
    assert!(!bench.offer("", A40).await.in_stock);
}

#[tokio::test]
async fn a_cpu_pod_is_the_smallest_that_has_the_cores_and_the_memory() {
    let bench = Bench::new();
    let job = "gpu = 'none'\ncpus = 3\nmemory = '20GB'";
    assert_eq!(bench.offer(job, "cpu3m").await.cpus, Some(4));
    let request = bench.request(job, "cpu3c").await;
    let offer = &request.offer;
    assert_eq!((offer.cpus, offer.price), (Some(16), micros(480_000)));
    assert_eq!((&offer.accelerators, offer.retention), (&Accelerators::None, Retention::None));
    bench.runpod.create(&request).await.unwrap();
    let body = &bench.cloud.pods()[0].create_body;
    assert_eq!(body["cpu"], json!({"id": "cpu3c", "vcpuCount": 16}));
    assert_eq!((&body["disk"], body.get("mounts")), (&json!(20), None));
    assert_eq!(bench.runpod.offers(&needs("gpu = 'none'\ncpus = 33")).await, Ok(vec![]));
}

#[tokio::test]
async fn a_volume_pins_the_data_center_of_gpu_and_cpu_pods() {
    let bench = Bench::new();
    bench.cloud.add_volume("vol", 200, "US-KS-2").unwrap();
    for kind in [A40, "cpu3c"] {
        let request = bench.request("gpu = ['none', 'any']\nvolume = 'vol'", kind).await;
        assert_eq!(request.offer.retention, Retention::Volume);
        assert_eq!(request.offer.disk, Some(Size::from_gb(200)));
        let pod = bench.runpod.create(&request).await.unwrap();
        assert_eq!(pod.data_center.as_deref(), Some("US-KS-2"));
        let mounts = &bench.cloud.pod(pod.id.as_str()).unwrap().create_body["mounts"];
        assert_eq!(*mounts, json!({"network": [{"volumeId": "vol", "path": "/workspace"}]}));
    }
}

#[tokio::test]
async fn a_wrong_place_or_setting_is_refused_with_what_would_be_right() {
    let bench = Bench::new();
    bench.cloud.add_volume("vol", 200, "US-KS-2").unwrap();
    for (job, hint) in [
        ("volume = 'other'", "no network volume `other`"),
        ("volume = 'vol'\ndata_centers = ['EU-RO-1']", "is in US-KS-2"),
        ("volume = 'vol'\nproviders.runpod.cloud = 'community'", "secure cloud only"),
        ("data_centers = ['mars']", "EU-RO-1"),
        ("providers.runpod.cloud = 'spot'", "\"secure\" or \"community\""),
        ("providers.runpod.registry = 3", "id of a registry login"),
        ("providers.runpod.clod = 'secure'", "`cloud` and `registry`"),
    ] {
        let error = bench.runpod.offers(&needs(job)).await.unwrap_err();
        assert!(matches!(&error, ProviderError::Refused(text) if text.contains(hint)), "{error}");
    }
}
