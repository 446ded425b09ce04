//! `info`, `cost` and `serve`.

#[derive(clap::Subcommand)]
pub enum FleetCommand {
    Info,
}

pub async fn dispatch(
    _: &overbrainer_core::Engine,
    _: FleetCommand,
    _: crate::view::Format,
) -> crate::problem::Outcome {
    Ok(0)
}
