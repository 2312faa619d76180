use std::fmt;

use super::text_in_json;

/// Milliseconds since 1970, written as RFC 3339 in UTC.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    #[must_use]
    pub fn plus_seconds(self, seconds: f64) -> Self {
        const LATEST_MS: i64 = 253_370_764_800_000;
        Self(self.0.saturating_add((seconds * 1000.0) as i64).clamp(0, LATEST_MS))
    }

    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0).max(0) as f64 / 1000.0
    }

    /// To the second, for people and models.
    pub fn brief(self) -> String {
        format!("{:.0}", self.timestamp())
    }

    /// Reads a moment as people type it: an age (`2h`, `30d`), `today`, `yesterday`, a date, or a date and time.
    /// One without an offset is in `zone`.
    pub fn parse_relative(text: &str, now: Self, zone: &jiff::tz::TimeZone) -> Result<Self, String> {
        let text = text.trim();
        let local =
            || Some(text.parse::<jiff::civil::DateTime>().ok()?.to_zoned_datetime(zone.clone()).ok()?.timestamp());
        let age = || {
            let span = text.parse::<jiff::Span>().ok()?.abs();
            Some(now.timestamp().to_zoned_datetime(zone.clone()).checked_sub(span).ok()?.timestamp())
        };
        let day = || {
            let today = now.in_zone(zone).date();
            let date = match text.to_lowercase().as_str() {
                "today" => today,
                "yesterday" => today.yesterday().ok()?,
                _ => return None,
            };
            Some(date.to_zoned_datetime(zone.clone()).ok()?.timestamp())
        };
        let moment = text.parse::<jiff::Timestamp>().ok().or_else(local).or_else(age).or_else(day);
        moment.map(|moment| Self(moment.as_millisecond())).ok_or_else(|| {
            format!(
                "`{text}` is not a time; write an age (2h, 30d), today, yesterday, a date (2027-01-31) or a time (2027-01-31T09:30:00Z)"
            )
        })
    }

    pub fn in_zone(self, zone: &jiff::tz::TimeZone) -> jiff::civil::DateTime {
        zone.to_datetime(self.timestamp())
    }

    fn timestamp(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, to: &mut fmt::Formatter) -> fmt::Result {
        write!(to, "{:.3}", self.timestamp())
    }
}

impl std::str::FromStr for Time {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<jiff::Timestamp>().map(|moment| Self(moment.as_millisecond()))
    }
}

text_in_json!(Time, { "type": "string", "format": "date-time" });
