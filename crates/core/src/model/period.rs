use super::text_in_json;

/// A length of time as people write it: `90s`, `10m`, `1h 30m`, `90d`. A day is 24 hours.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(jiff::SignedDuration);

impl Period {
    pub fn seconds(self) -> f64 {
        self.0.as_secs_f64()
    }
}

impl std::str::FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let span = text.trim().to_lowercase().parse::<jiff::Span>().ok();
        let length = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
        length.filter(jiff::SignedDuration::is_positive).map(Self).ok_or_else(|| {
            let text = crate::render::text::one_line(text, 80);
            format!("`{text}` is not a duration; write one above zero in s, m, h, d or w, such as \"10m\" or \"90d\"")
        })
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, to: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(to, "{:#}", self.0)
    }
}

text_in_json!(Period, { "type": "string" });

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_reads_as_people_write_it_and_survives_the_wire() {
        for (text, seconds) in
            [("90d", 7_776_000.0), (" 10M", 600.0), ("1h 30m", 5400.0), ("250ms", 0.25), ("2 weeks", 1_209_600.0)]
        {
            let period: Period = text.parse().unwrap();
            assert_eq!((period.seconds(), period.to_string().parse()), (seconds, Ok(period)));
        }
        for text in ["", "10", "0s", "-1h", "1 month", "soon"] {
            assert!(text.parse::<Period>().is_err(), "{text}");
        }
    }
}
