//! Runs the Runpod emulator until it is interrupted.

#[cfg(not(target_os = "linux"))]
fn main() -> anyhow::Result<()> {
    anyhow::bail!("the Runpod emulator needs Linux, because its pods are made of namespaces")
}

#[cfg(target_os = "linux")]
#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    use std::time::Duration;

    use clap::Parser;
    use overbrainer_testkit::emulator::{Config, Emulator, Link, Permission};
    use tokio::signal::unix::{SignalKind, signal};

    /// Emulate Runpod on this machine, with real containers as pods. Needs root.
    #[derive(Parser)]
    #[command(name = "overbrainer-emulator", version)]
    struct Options {
        /// The API's loopback port; 0 picks a free one
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// Delay to the API and the pods, such as 80ms
        #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
        round_trip: Duration,
        /// Bandwidth to the API and the pods, in Mbit/s [default: no cap]
        #[arg(long, value_name = "MBIT", value_parser = clap::value_parser!(u32).range(1..))]
        bandwidth: Option<u32>,
        /// How long a new pod pulls its image, such as 30s
        #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
        pull: Duration,
        /// A GPU or CPU type without capacity, such as "NVIDIA A40"; may be repeated
        #[arg(long, value_name = "ID")]
        sold_out: Vec<String>,
        /// Add a 100 GB network volume in EU-RO-1; may be repeated
        #[arg(long, value_name = "ID")]
        volume: Vec<String>,
        /// Save a second API key as a secret of this name, for the watchdog of a cluster
        #[arg(long, value_name = "NAME")]
        secret: Option<String>,
    }

    let options = Options::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let link = Link {
        round_trip: options.round_trip,
        bits_per_second: options.bandwidth.map(|mbit| u64::from(mbit) * 1_000_000),
    };
    let emulator = Emulator::start(Config {
        port: options.port,
        link,
        pull: options.pull,
        verbose: true,
        ..Config::default()
    })?;
    emulator.faults(|faults| faults.sold_out = options.sold_out);
    for id in &options.volume {
        eprintln!("volume {id} is {}", emulator.add_volume(id, 100, "EU-RO-1")?.display());
    }
    if let Some(name) = &options.secret {
        emulator.add_secret(name, &emulator.add_key(Permission::ReadWrite));
    }
    println!("export OVERBRAINER_RUNPOD_URL={}", emulator.url());
    println!("export RUNPOD_API_KEY={}", emulator.api_key());

    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    let (bill, pods) = (emulator.bill(), emulator.all_pods().len());
    drop(emulator);
    let dollars = |micros: u64| format!("${}.{:06}", micros / 1_000_000, micros % 1_000_000);
    eprintln!(
        "pretend bill: {} compute, {} storage; pods made: {pods}",
        dollars(bill.compute),
        dollars(bill.storage)
    );
    Ok(())
}
