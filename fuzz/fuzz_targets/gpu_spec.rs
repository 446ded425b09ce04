//! A GPU choice is stored as it is shown, so that must mean the same.
#![no_main]

use overbrainer_core::GpuSpec;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(spec) = text.parse::<GpuSpec>() {
        assert_eq!(spec.to_string().parse(), Ok(spec));
    }
});
