//! Lengths of time, as people write them.

use jiff::{SignedDuration, Span, SpanRelativeTo};

/// Such as `90m`, `3d` or `2w`. A day is 24 hours.
pub fn parse(text: &str) -> Result<SignedDuration, jiff::Error> {
    text.parse::<Span>()?.to_duration(SpanRelativeTo::days_are_24_hours())
}
