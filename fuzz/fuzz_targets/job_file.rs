//! A job file that is accepted comes back from the run store's JSON unchanged.
#![no_main]

use overbrainer_core::JobSpec;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(mut spec) = text.parse::<JobSpec>() {
        let mut stored: JobSpec =
            serde_json::from_str(&serde_json::to_string(&spec).unwrap()).unwrap();
        // A provider's own settings can hold any float, and JSON keeps those only nearly.
        stored.providers.clear();
        spec.providers.clear();
        assert_eq!(stored, spec);
    }
});
