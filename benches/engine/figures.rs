//! Times, and what is made of them.

use std::{ops::Range, time::Instant};

pub type Figures = Vec<(String, f64)>;
pub type Span = Range<Instant>;

pub fn ms(span: &Span) -> f64 {
    span.end.saturating_duration_since(span.start).as_secs_f64() * 1e3
}

/// By nearest rank.
pub fn percentile(sorted: &[f64], rank: usize) -> f64 {
    sorted[(sorted.len() * rank).div_ceil(100) - 1]
}

pub fn sorted_ms<'a>(spans: impl Iterator<Item = &'a Span>) -> Vec<f64> {
    let mut times: Vec<_> = spans.map(ms).collect();
    times.sort_by(f64::total_cmp);
    times
}

pub fn named<const N: usize>(figures: [(&str, f64); N]) -> Figures {
    figures.map(|(name, figure)| (name.to_owned(), figure)).into()
}
