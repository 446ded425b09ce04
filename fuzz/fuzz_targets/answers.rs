//! A pod's greeting, and its record of how the job ended.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| overbrainer_core::fuzzing::answers(text));
