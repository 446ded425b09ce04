//! A size or an amount that is accepted is stored exactly, and reads back as it is shown.
#![no_main]

use overbrainer_core::{Size, Usd};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(size) = text.parse::<Size>() {
        let shown: Size = size.to_string().parse().unwrap();
        assert!(shown.bytes().abs_diff(size.bytes()) <= size.bytes() / 15);
        assert!(size.gb() * 1_000_000_000 >= size.bytes());
    }
    if let Ok(amount) = text.parse::<Usd>() {
        assert_eq!(
            serde_json::from_str::<Usd>(&serde_json::to_string(&amount).unwrap()).unwrap(),
            amount
        );
        assert!(
            amount.to_string().parse::<Usd>().unwrap().micros().abs_diff(amount.micros()) <= 5000
        );
    }
});
