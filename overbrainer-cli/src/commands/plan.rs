//! `plan`.

#[derive(clap::Args)]
pub struct PlanArgs {}

pub async fn plan(
    _: &overbrainer_core::Engine,
    _: PlanArgs,
    _: crate::view::Format,
) -> crate::problem::Outcome {
    Ok(0)
}
