//! Finds the dates and times in a prompt, which change from one request to the next while nothing else does.

use std::ops::Range;
use std::sync::LazyLock;

use regex_automata::meta::Regex;
use regex_syntax::hir::{Class, ClassBytes, ClassBytesRange, Hir, Look};

use crate::model::Time;
use crate::pattern::{compile, either, one_of, optional, repeated, sequence, text};

const SECONDS_PER_DAY: i64 = 86_400;
const EPOCH_DIGITS: u32 = 10;
const WEEKDAYS: &str =
    "monday|mon|tuesday|tues|tue|wednesday|wed|thursday|thurs|thu|friday|fri|saturday|sat|sunday|sun";
const MONTHS: &str = "january|jan|february|feb|march|mar|april|apr|may|june|jun|july|jul|august|aug|\
                      september|sept|sep|october|oct|november|nov|december|dec";

/// For text in lower case.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let weekday = optional([one_of(WEEKDAYS), one_of(", | ")]);
    let clock = either([sequence([weekday, date()]), time_of_day(), epoch()]);
    let boundary = || Hir::look(Look::WordAscii);
    compile(&sequence([boundary(), clock, boundary()])).expect("the pattern is small")
});

/// Where they are, in order.
pub fn find(text: &str, now: Time) -> Vec<Range<usize>> {
    // Ten digits are a time only if they are about now. Otherwise they may be an order's number.
    let is_other_number = |place: &Range<usize>| {
        let seconds = text[place.clone()].get(..EPOCH_DIGITS as usize).and_then(|digits| digits.parse::<i64>().ok());
        seconds.is_some_and(|seconds| (seconds - now.0 / 1000).abs() > SECONDS_PER_DAY)
    };
    let lower = text.to_ascii_lowercase();
    CLOCK.find_iter(&lower).map(|found| found.range()).filter(|place| !is_other_number(place)).collect()
}

fn digit() -> Hir {
    Hir::class(Class::Bytes(ClassBytes::new([ClassBytesRange::new(b'0', b'9')])))
}

fn digits(min: u32, max: u32) -> Hir {
    repeated(digit(), min, Some(max))
}

/// `2027-01-04`, also with `t` and a time; `1/4/2027`; `jan 4, 2027`; `4th of january`.
fn date() -> Hir {
    let (short, year, between) = (|| digits(1, 2), || digits(4, 4), || one_of("-|/|."));
    let day = || sequence([short(), optional([one_of("st|nd|rd|th")])]);
    let month = || sequence([one_of(MONTHS), optional([text(".")])]);
    let and_year = || optional([one_of(", | "), year()]);
    either([
        sequence([year(), between(), short(), between(), short(), optional([text("t"), time_of_day()])]),
        sequence([short(), between(), short(), between(), year()]),
        sequence([month(), repeated(text(" "), 1, None), day(), and_year()]),
        sequence([day(), one_of(" of | "), month(), and_year()]),
    ])
}

/// `2:03 pm`, `14:03:22.123+01:00`.
fn time_of_day() -> Hir {
    let pair = || digits(2, 2);
    let seconds = optional([text(":"), pair(), optional([one_of(".|,"), repeated(digit(), 1, None)])]);
    let half_of_day = optional([optional([text(" ")]), one_of("am|pm")]);
    let offset = sequence([one_of("+|-"), pair(), optional([text(":")]), pair()]);
    sequence([digits(1, 2), text(":"), pair(), seconds, half_of_day, optional([either([text("z"), offset])])])
}

/// Seconds since 1970, or their thousandths, millionths or billionths.
fn epoch() -> Hir {
    let fraction = sequence([text("."), repeated(digit(), 1, None)]);
    let finer = either([digits(3, 3), digits(6, 6), digits(9, 9), fraction]);
    sequence([digits(EPOCH_DIGITS, EPOCH_DIGITS), optional([finer])])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(text: &str) -> Vec<&str> {
        find(text, Time(1_799_000_000_000)).into_iter().map(|place| &text[place]).collect()
    }

    #[test]
    fn a_clock_is_found_whole() {
        for clock in [
            "2027-01-04T14:03:22.123456+00:00",
            "2027/1/4",
            "04.01.2027",
            "Tues, SEPT. 21st, 2027",
            "Mon Jan  4",
            "4th of January 2027",
            "2:03 PM",
            "14:03:22,5Z",
            "1799000050.5",
            "1799000000123456789",
        ] {
            assert_eq!(found(&format!("İt is {clock}, été")), [clock]);
        }
    }

    #[test]
    fn other_numbers_are_not() {
        assert_eq!(found("order 1234567890, v1.2.3, a12:30, 17990000001, mayor 4, 4 marches"), [""; 0]);
    }
}
