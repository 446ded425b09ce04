//! A GPU choice comes back from the run store as what it was read as.
#![no_main]

use overbrainer_core::GpuSpec;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = text.parse::<GpuSpec>() {
        assert_eq!(String::from(spec.clone()).parse(), Ok(spec));
    }
});
