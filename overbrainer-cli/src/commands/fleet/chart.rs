//! Spend by day, as a bar chart in SVG.

use jiff::ToSpan;
use jiff::civil::Date;
use maud::{Markup, html};
use overbrainer_core::Usd;
use overbrainer_core::overview::CostReport;

pub const DAYS: i32 = 14;

const SLOT: i32 = 72;
const BAR: i32 = 48;
const TALLEST: f64 = 140.0;
const BASE: f64 = 165.0;

/// The spend of the [`DAYS`] days up to `today`, oldest first, from a report by day.
pub fn last_days(spend: &CostReport, today: Date) -> Vec<(Date, Usd)> {
    let days = (0..DAYS).rev().filter_map(|ago| today.checked_sub(ago.days()).ok());
    let spent = |day: Date| {
        let key = day.to_string();
        spend.rows.iter().rev().find(|row| row.key == key).map_or(Usd::ZERO, |row| row.usd)
    };
    days.map(|day| (day, spent(day))).collect()
}

/// Each bar bears its amount, so the chart needs no scale.
pub fn chart(days: &[(Date, Usd)]) -> Markup {
    let most = days.iter().map(|(_, usd)| *usd).max().unwrap_or_default().max(Usd::from_cents(1));
    let width = DAYS * SLOT;
    html! {
        svg viewBox={ "0 0 " (width) " 190" } role="img" aria-label="Spend by day" {
            line x1="0" x2=(width) y1=(BASE) y2=(BASE) {}
            @for (place, (day, usd)) in (0..).zip(days) {
                @let middle = place * SLOT + SLOT / 2;
                @if *usd > Usd::ZERO {
                    @let height = (TALLEST * f64::from(*usd) / f64::from(most)).round().max(1.0);
                    rect x=(middle - BAR / 2) y=(BASE - height) width=(BAR) height=(height) rx="2" {}
                    text x=(middle) y=(BASE - height - 6.0) { (usd) }
                }
                text.day x=(middle) y=(BASE + 18.0) { (day.strftime("%b %-d")) }
            }
        }
    }
}
