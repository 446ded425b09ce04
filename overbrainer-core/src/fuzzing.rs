//! What must hold for anything that a pod sends. Each function panics if it does not.

use std::path::Component;

use crate::remote::answers::{Ending, Hello};
use crate::remote::workload::Fault;
use crate::report::EndCause;
use crate::transfer::listing::Listing;
use crate::transfer::select::select;

/// No path that is taken from a listing can lead out of a folder, whatever the patterns.
pub fn listing(mut bytes: &[u8], outputs: &[String]) {
    let Ok(listing) = Listing::read(&mut bytes) else { return };
    let selection = select(&listing, outputs);
    for entry in &selection.entries {
        let mut steps = entry.path.as_path().components().peekable();
        assert!(steps.peek().is_some() && steps.all(|step| matches!(step, Component::Normal(_))));
        assert!(!entry.path.bytes().contains(&0) && entry.mode <= 0o777);
        assert!(!entry.path.escaped().contains(['\n', '\0']));
    }
    assert!(selection.entries.is_sorted_by(|a, b| a.path < b.path));
    assert!(selection.warnings.iter().all(|warning| !warning.contains('\x1b')
        || outputs.iter().any(|pattern| pattern.contains('\x1b'))));
}

/// No answer steers the user's terminal, or passes for a success without saying so.
pub fn answers(text: &str) {
    match Hello::parse(text, true) {
        Ok(_) => assert!(text.contains("proof ok") && text.contains("gpus ok")),
        Err(fault) => {
            assert!(matches!(&fault, Fault::Unfit(_, detail) if !detail.contains(char::is_control)))
        }
    }
    if let Some(Ending { end, .. }) = Ending::parse(text) {
        assert!(
            end.exit_code.is_some_and(|code| (0..=255).contains(&code))
                || end.cause == EndCause::Lost
        );
    }
}
