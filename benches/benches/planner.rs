//! The planner on a long queue: `cargo bench -p overbrainer-benches --bench planner`.
//!
//! The target is 100,000 jobs over 1,000 sizes in under 100 ms, indexing the sizes included.

use anyhow::Result;
use criterion::Criterion;
use fastrand::Rng;
use overbrainer_core::planner::{Bounds, Catalog, Job, Share, Wishlist};
use overbrainer_core::{Accelerators, Gpus, Needs, Offer, Rate, Size, Usd};

const SIZES: u64 = 1000;
const JOBS: u64 = 100_000;
const MODELS: u64 = 25;

fn dollars(amount: u64) -> Rate {
    Rate::per_hour(Usd::from_cents(amount * 100))
}

/// Larger ones cost more, so the cheap ones do not fit most jobs.
fn size(rng: &mut Rng, number: u64) -> Offer {
    let (cpus, gb, disk_gb) = (rng.u32(1..=128), rng.u64(1..=1024), rng.u64(10..=4000));
    let (model, count) = (rng.u64(..MODELS), [0, 1, 2, 4, 8][rng.usize(..5)]);
    let cents = 3 * u64::from(cpus) + gb / 2 + disk_gb / 50 + u64::from(count) * (20 + 10 * model);
    let mut offer = Offer::new(format!("size-{number}"), Rate::per_hour(Usd::from_cents(cents)));
    (offer.cpus, offer.memory) = (Some(cpus), Some(Size::from_gb(gb)));
    offer.disk = Some(Size::from_gb(disk_gb));
    offer.accelerators = match count {
        0 => Accelerators::None,
        _ => Accelerators::Gpus(Gpus {
            model: format!("NVIDIA G{model}"),
            short_name: format!("G{model}"),
            count,
            vram: Size::from_gb(8 * (model + 1)),
            cuda: true,
        }),
    };
    offer
}

/// Next to no two are alike, and some fit nothing.
fn job(rng: &mut Rng, number: u64) -> Result<Job> {
    let (model, count) = (rng.u64(..MODELS), 1 << rng.u32(..4));
    let gpu = match rng.u8(..4) {
        0 => "none".into(),
        1 => format!("any:{count}"),
        2 => format!("{}GB..:{count}", 8 * (model + 1)),
        _ => format!("G{model}:{count}"),
    };
    let mut needs = Needs::default();
    (needs.gpu, needs.cpus) = (vec![gpu.parse()?], Some(rng.u32(1..=96)));
    needs.memory = Some(Size::from_bytes(rng.u64(1..=768_000) * 1_000_000));
    needs.disk = Some(Size::from_gb(rng.u64(1..=3000)));
    needs.max_price = (rng.u8(..10) == 0).then(|| dollars(rng.u64(5..30)));
    let mut job = Job::new(format!("job-{number}"), "cloud", needs);
    job.nodes = rng.u32(1..=4);
    Ok(job)
}

fn main() -> Result<()> {
    let (mut criterion, rng) = (Criterion::default().configure_from_args(), &mut Rng::with_seed(1));
    let sizes = Vec::from_iter((0..SIZES).map(|number| size(rng, number)));
    let jobs: Vec<_> = (0..JOBS).map(|number| job(rng, number)).collect::<Result<_>>()?;
    let tight = Bounds { max_pods: Some(1000), max_fleet_price: Some(dollars(5000)) };

    let mut group = criterion.benchmark_group("plan 100,000 jobs over 1,000 sizes");
    group.sample_size(20);
    for (name, bounds) in [("unbounded", Bounds::default()), ("bounded", tight)] {
        let catalog = || Catalog::new(sizes.iter().cloned(), Share::default());
        group.bench_function(name, |run| run.iter(|| Wishlist::plan(&jobs, &catalog(), bounds)));
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}
