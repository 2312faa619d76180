//! Times as people type them into a filter.

use jiff::tz::TimeZone;

use super::Time;

/// The day, minute or second that was named. An age has no length.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct TypedTime {
    pub start: Time,
    end: Time,
}

impl TypedTime {
    /// Reads `now`, an age (`2h`, `30d`), `today`, `yesterday`, a date, or a date and time.
    /// One without an offset is in `zone`.
    pub fn parse(text: &str, now: Time, zone: &TimeZone) -> Result<Self, String> {
        let text = text.trim();
        let in_zone = |time: jiff::civil::DateTime| Some(time.to_zoned_datetime(zone.clone()).ok()?.timestamp());
        let lasting = |start: jiff::Timestamp, seconds| {
            let start = Time(start.as_millisecond());
            Self { start, end: start.plus_seconds(seconds) }
        };
        let day = || {
            let today = now.in_zone(zone).date();
            let date = match text.to_lowercase().as_str() {
                "today" => today,
                "yesterday" => today.yesterday().ok()?,
                _ => text.parse::<jiff::civil::Date>().ok().filter(|_| !text.contains(['T', 't', ' ']))?,
            };
            let end = date.tomorrow().ok().and_then(|next| in_zone(next.into()));
            Some(Self { end: Time(end?.as_millisecond()), ..lasting(in_zone(date.into())?, 0.0) })
        };
        let time = || {
            let start = text.parse::<jiff::Timestamp>().ok().or_else(|| in_zone(text.parse().ok()?))?;
            let seconds = if text.matches(':').count() == 1 { 60.0 } else { 1.0 };
            Some(lasting(start, if text.contains('.') { 0.0 } else { seconds }))
        };
        let age = || {
            let span = if text.eq_ignore_ascii_case("now") { jiff::Span::new() } else { text.parse().ok()? };
            Some(lasting(
                now.timestamp().to_zoned_datetime(zone.clone()).checked_sub(span.abs()).ok()?.timestamp(),
                0.0,
            ))
        };
        day().or_else(time).or_else(age).ok_or_else(|| {
            format!(
                "`{text}` is not a time; write now, an age (2h, 30d), today, yesterday, a date (2027-01-31) or a time (2027-01-31T09:30:00Z)"
            )
        })
    }

    /// The end of a range that goes until this time. It is left out of the range, unless the range begins within it:
    /// from one day until the same day is that whole day.
    pub fn as_until(self, since: Option<Self>) -> Time {
        if since.is_some_and(|since| (self.start..self.end).contains(&since.start)) { self.end } else { self.start }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_that_begins_within_its_end_includes_it() {
        let (now, zone) = ("2027-01-31T12:00:00Z".parse().unwrap(), TimeZone::fixed(jiff::tz::offset(2)));
        let read = |text| TypedTime::parse(text, now, &zone).unwrap();
        for (since, until, expected) in [
            ("2027-01-01", "2027-01-30", "2027-01-29T22:00:00Z"),
            ("2027-01-30", "2027-01-30", "2027-01-30T22:00:00Z"),
            ("2027-01-30 09:00", "2027-01-30", "2027-01-30T22:00:00Z"),
            ("today", " Today", "2027-01-31T22:00:00Z"),
            ("2027-01-30 09:00", "2027-01-30 09:00", "2027-01-30T07:01:00Z"),
            ("2027-01-30 09:00:05", "2027-01-30 09:00:05", "2027-01-30T07:00:06Z"),
            ("2027-01-30T09:00:05.5Z", "2027-01-30T09:00:05.5Z", "2027-01-30T09:00:05.5Z"),
            ("2h", "now", "2027-01-31T12:00:00Z"),
            ("2h", "1h", "2027-01-31T11:00:00Z"),
        ] {
            assert_eq!(read(until).as_until(Some(read(since))), expected.parse().unwrap(), "{since} to {until}");
        }
    }
}
