//! A config file that is accepted leaves some memory usable, and makes no size free.
#![no_main]

use overbrainer_core::Rate;
use overbrainer_core::planner::Config;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(config) = text.parse::<Config>() {
        assert!((0.01..=1.0).contains(&f64::from(config.usable_memory)));
        let mut sizes = config.sizes.values().flat_map(|sizes| sizes.values());
        assert!(sizes.all(|size| size.price != Some(Rate::FREE)));
    }
});
