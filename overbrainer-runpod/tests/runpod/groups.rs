use overbrainer_core::{CreateError, Offer, PodState, Provider, ProviderError};
use overbrainer_testkit::emulator::Stock;

use crate::support::{A40, Bench, PATIENCE};

/// Each A40 offer's place, and whether it is in stock there.
async fn places(bench: &Bench, job: &str) -> Vec<(String, bool)> {
    let offers = bench.offers(job).await.unwrap();
    let place = |offer: Offer| (offer.network.unwrap().place, offer.in_stock);
    offers.into_iter().filter(|offer| offer.gpu_type == A40).map(place).collect()
}

#[tokio::test]
async fn a_type_is_offered_in_each_linked_data_center_with_stock_first() {
    let bench = Bench::for_groups_of(3);
    bench.cloud.add_volume("vol", 200, "EU-SE-1").unwrap();
    bench.cloud.faults(|faults| faults.stock.push(Stock::new(A40, "US-KS-2", 2)));
    let [kansas, romania, sweden] = [("US-KS-2", true), ("EU-RO-1", false), ("EU-SE-1", false)]
        .map(|(place, in_stock)| (place.to_owned(), in_stock));
    assert_eq!(places(&bench, "").await, [kansas, romania.clone(), sweden.clone()]);
    assert_eq!(places(&bench, "data_centers = ['eu-ro-1', 'ap-jp-1']").await, [romania]);
    assert_eq!(places(&bench, "volume = 'vol'").await, [sweden]);
}

#[tokio::test]
async fn the_pods_of_an_offer_share_its_place_and_find_each_other_at_their_addresses() {
    let bench = Bench::for_groups_of(3);
    let stock = [Stock::new(A40, "EU-SE-1", 2), Stock::new(A40, "US-KS-2", 2)];
    bench.cloud.faults(|faults| faults.stock = stock.into());
    let mut request = bench.request("", A40).await;
    request.ports = vec![22];
    let network = request.offer.network.clone().unwrap();
    assert!(!network.indivisible && network.caveat.unwrap().contains("100 Mbit/s"));
    let (first, second) = (bench.boot(&request).await, bench.boot(&request).await);
    assert!(matches!(bench.runpod.create(&request).await, Err(CreateError::NoCapacity(_))));

    bench.cloud.wait_until("the ports show", PATIENCE, |cloud| {
        cloud.pods().iter().all(|pod| pod.ssh_port.is_some())
    });
    let pod = bench.runpod.inspect(&second).await.unwrap().unwrap();
    assert!(matches!(pod.state, PodState::Reachable(_)));
    assert_eq!(pod.data_center, Some(network.place));
    let ping = format!("busybox ping -c 1 -W 30 {}", pod.address.unwrap());
    assert!(bench.cloud.exec(first.as_str(), &ping).unwrap().status.success());
}

#[tokio::test]
async fn a_single_pod_stays_off_the_global_network() {
    let bench = Bench::new();
    let request = bench.request("", A40).await;
    assert_eq!(request.offer.network, None);
    assert_eq!(bench.runpod.create(&request).await.unwrap().address, None);
    assert_eq!(bench.cloud.pods()[0].create_body.get("globalNetworking"), None);
}

#[tokio::test]
async fn pods_that_cannot_be_linked_are_refused_or_left_out() {
    let bench = Bench::for_groups_of(3);
    bench.cloud.add_volume("vol", 200, "AP-JP-1").unwrap();
    for (job, hint) in [
        ("gpu = 'none'", "only pods with NVIDIA GPUs"),
        ("data_centers = ['ca-mtl-1']", "none in CA-MTL-1, which `data_centers` names"),
        ("volume = 'vol'", "where the volume `vol` is; it is in EU-RO-1, EU-SE-1, US-KS-2"),
    ] {
        let error = bench.offers(job).await.unwrap_err();
        assert!(matches!(&error, ProviderError::Refused(text) if text.contains(hint)), "{error}");
    }
    let job = "gpu = ['none', 'any']\nimage = 'own'";
    let offers = bench.offers(job).await.unwrap();
    assert!(!offers.is_empty() && offers.iter().all(|offer| offer.gpus().unwrap().cuda));
}
