//! Measures the `overbrainer` binary against its targets and its peers. `benches/run` starts it.

#[cfg(target_os = "linux")]
mod harness;

fn main() -> anyhow::Result<()> {
    #[cfg(target_os = "linux")]
    return harness::main();
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("the benchmark needs Linux, as the Runpod emulator does")
}
