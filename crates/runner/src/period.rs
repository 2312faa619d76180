//! `ledger run --every`: each hour, day or week of a job is a job of its own, named `JOB@PERIOD`.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use ledger_client::Client;
use ledger_console::out;
use ledger_core::model::{RunStatus, Time};
use ledger_core::protocol::{JobCharter, JobLine, JobList};
use ledger_core::{Code, Result};

/// How many unfinished periods are named. The rest are counted.
const NAMED: usize = 5;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Every {
    Hour,
    Day,
    Week,
}

impl Every {
    /// The name of the period that holds the moment.
    pub fn period(self, now: Time, zone: TimeZone) -> String {
        let format = match self {
            // The offset tells apart the two hours that read alike when the clocks go back.
            Self::Hour => "%Y-%m-%dT%H%z",
            Self::Day => "%Y-%m-%d",
            Self::Week => "%G-W%V",
        };
        let now = Timestamp::from_millisecond(now.0).unwrap_or(Timestamp::MAX);
        now.to_zoned_datetime(zone).strftime(format).to_string()
    }
}

/// The recurring job's name and the period, if `job` is one period of such a job.
pub fn split(job: &str) -> Option<(&str, &str)> {
    const SHAPES: [&str; 4] = ["0000-00-00T00+0000", "0000-00-00T00-0000", "0000-00-00", "0000-W00"];
    let (name, period) = job.rsplit_once('@')?;
    SHAPES.contains(&&*period.replace(|c: char| c.is_ascii_digit(), "0")).then_some((name, period))
}

fn is_period_of(name: &str, job: &str) -> bool {
    split(job).is_some_and(|(recurring, _)| recurring == name)
}

/// The job that a person means by `name`: its latest period, unless a job of just that name is newer.
pub fn job_meant(client: &Client, name: &str) -> Result<String> {
    if split(name).is_some() {
        return Ok(name.to_owned());
    }
    match client.call(JobCharter { job: name.to_owned(), turn: None }) {
        Ok(stored) if stored.charter.launch.is_none() || stored.run.job != name => return Ok(name.to_owned()),
        Err(error) if error.code != Code::NothingToResume => return Ok(name.to_owned()),
        _ => {}
    }
    let starting_with = |prefix, limit| JobList { prefix: Some(prefix), limit: Some(limit), ..JobList::default() };
    if client.call(starting_with(format!("{name}@"), 1))?.jobs.is_empty() {
        return Ok(name.to_owned());
    }
    for page in client.pages(starting_with(name.to_owned(), 8)) {
        if let Some(found) = page?.jobs.into_iter().find(|line| line.job == name || is_period_of(name, &line.job)) {
            return Ok(found.job);
        }
    }
    Ok(name.to_owned())
}

/// Says what the other periods of `job` have left open: any that went wrong since the last success, and any
/// with an unfinished call.
pub fn report_open_periods(client: &Client, job: &str) -> Result<()> {
    let Some((name, _)) = split(job) else { return Ok(()) };
    let mut open: Vec<JobLine> = Vec::new();
    let mut has_succeeded_since = false;
    for page in client.pages(JobList { prefix: Some(format!("{name}@")), ..JobList::default() }) {
        for line in page?.jobs.into_iter().filter(|line| is_period_of(name, &line.job)) {
            has_succeeded_since |= line.status == RunStatus::Succeeded;
            if line.job != job && (!has_succeeded_since || line.counts.unfinished() > 0) {
                open.push(line);
            }
        }
    }
    for line in open.iter().take(NAMED) {
        let (advice, command) =
            if line.status == RunStatus::Running { ("to watch it", "status") } else { ("to finish it", "resume") };
        out::say(format!(
            "the period {} is unfinished: {} (calls: {}); {advice}: {}",
            line.job,
            line.status,
            line.counts,
            client.audience.about(command, &line.job)
        ));
    }
    if open.len() > NAMED {
        out::say(format!("and {} more; `{} status --all` lists them", open.len() - NAMED, client.audience.command));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(every: Every, moment: &str) -> String {
        let berlin = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let period = every.period(moment.parse().unwrap(), berlin);
        assert_eq!(split(&format!("a@b@{period}")), Some(("a@b", &*period)));
        period
    }

    #[test]
    fn periods_follow_the_local_calendar() {
        assert_eq!(period(Every::Day, "2027-01-02T23:30:00Z"), "2027-01-03");
        assert_eq!(period(Every::Week, "2027-01-03T22:59:00Z"), "2026-W53");
        assert_eq!(period(Every::Week, "2027-01-03T23:00:00Z"), "2027-W01");
        assert_eq!(split("mail-ana@example.org"), None);
    }

    #[test]
    fn the_hour_that_comes_twice_is_two_periods() {
        assert_eq!(period(Every::Hour, "2027-10-31T00:30:00Z"), "2027-10-31T02+0200");
        assert_eq!(period(Every::Hour, "2027-10-31T01:30:00Z"), "2027-10-31T02+0100");
    }
}
