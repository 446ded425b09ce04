//! A pod's list of files. The first line holds the job's `outputs`, separated by commas.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
    let patterns = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let outputs = Vec::from_iter(patterns.split_terminator(',').map(String::from));
    overbrainer_core::fuzzing::listing(parts.next().unwrap_or_default(), &outputs);
});
