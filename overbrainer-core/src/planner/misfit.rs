//! Why a job gets no pod.

use crate::contract::Needs;
use crate::units::Rate;

/// Why no offer fits a job.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Misfit {
    /// A GPU's name matches nothing that the provider sells.
    #[error("no GPU on offer is called `{name}`{}", .meant.as_ref().map(|m| format!("; did you mean `{m}`?")).unwrap_or_default())]
    UnknownGpu {
        /// The name.
        name: String,
        /// The most similar name on offer.
        meant: Option<String>,
    },
    /// No pod has that many such GPUs together with the cores, memory and disk.
    #[error("no pod on offer has {0}")]
    TooLarge(String),
    /// Every pod that fits costs more than `max_price`.
    #[error("the cheapest pod that fits is {nearest} at {price}, above `max_price` of {max_price}")]
    TooDear {
        /// The cheapest pod that fits.
        nearest: String,
        /// Its price.
        price: Rate,
        /// The limit.
        max_price: Rate,
    },
}

pub(super) fn describe(needs: &Needs) -> String {
    let choices: Vec<_> = needs.gpu.iter().map(ToString::to_string).collect();
    let parts = [
        Some(format!("gpu = {}", choices.join(" or "))),
        needs.cpus.map(|cpus| format!("{cpus} cores")),
        needs.memory.map(|memory| format!("{memory} of memory")),
        needs.disk.map(|disk| format!("{disk} of disk")),
        (!needs.data_centers.is_empty())
            .then(|| format!("a place in {}", needs.data_centers.join(" or "))),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}
