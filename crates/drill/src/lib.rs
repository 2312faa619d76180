//! `ledger drill`: kills a job at each boundary of each call, resumes it, and compares its effects.
//!
//! The job reaches a scratch ledger through the drill, which so sees every request, and can leave one unanswered.

mod calls;
mod causes;
mod effects;
mod http;
mod junit;
mod launch;
mod person;
mod points;
mod process_tree;
mod report;
mod scratch;
mod trial;

use std::path::PathBuf;
use std::time::Duration;

use ledger_console::args::Options;
use ledger_console::{EXIT_USAGE, out, signals};
use ledger_core::error::Doing;
use ledger_core::render::text::counted;
use ledger_core::{Error, Result};

use launch::Launcher;
use report::Report;
use trial::Drill;

#[derive(clap::Args)]
#[command(after_help = "\
The job's tools really run, about four times for each of its calls: point them at a test system.
Whichever ledger the job names, it is given a scratch one.

Examples:
  ledger drill --reset 'rm -f sent.log' --effects 'cat sent.log' -- ledger run mail-7 -- sh mail.sh
  ledger drill --reset ./reset.sh --effects ./effects.sh --sample 40 --junit drill.xml -- python agent.py

Exit status: 0 if the job is safe, 1 if it is not, 2 if it could not be drilled.")]
pub struct DrillArgs {
    /// A shell line that undoes all that the job did
    #[arg(long, value_name = "CMD")]
    reset: String,
    /// A shell line that prints what the job did, one effect a line, in any order
    #[arg(long, value_name = "CMD")]
    effects: String,
    /// Try only so many kill points, chosen at random
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    sample: Option<u32>,
    /// Choose the same sample again [default: a new seed, which the report names]
    #[arg(long, value_name = "N", requires = "sample")]
    seed: Option<u64>,
    /// How long one run of the job, or of --reset or --effects, may take
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..))]
    timeout: u32,
    /// Also write a JUnit XML report, with a test for each kill point
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Starts the job, and resumes it when it is run again
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

impl DrillArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        if options.db.is_some() {
            return Err(Error::invalid("a drill uses a scratch ledger, so it takes no --db"));
        }
        signals::listen(drop)?;
        let drilled = self.drill(options);
        let Some(signal) = signals::received() else {
            // Whatever the error, status 1 must mean only that the job is not safe.
            return Ok(drilled.inspect_err(out::complain).unwrap_or(EXIT_USAGE));
        };
        out::say("the drill was stopped; what the job last did has not been reset");
        signals::end_by(signal);
        Ok(128 + signal as u8)
    }

    fn drill(&self, options: &Options) -> Result<u8> {
        // Emptied now, so that a bad path costs no drill, and an older report cannot pass for this one.
        self.write_junit(String::new)?;
        let launcher = Launcher::new(&options.settings()?, Duration::from_secs(self.timeout.into()))?;
        out::say("the job's tools really run in a drill, many times over; only the ledger is a scratch one");
        let mut drill = Drill::begin(launcher, self)?;
        let all = points::all(&drill.unbroken.calls, drill.unbroken.run_ends);
        let total = all.len();
        let seed = self.seed.unwrap_or_else(|| u64::from(uuid::Uuid::new_v4().as_fields().0));
        let chosen = points::sample(all, self.sample.map_or(total, |size| size as usize), seed);
        out::say(format!("the unbroken run succeeded; trying {}", counted(chosen.len() as u64, "kill point")));
        let bar = out::progress(Some(chosen.len() as u64), "[{bar:30}] {pos}/{len} kill points, {eta} left");
        bar.tick();
        let mut trials = Vec::new();
        for point in chosen {
            trials.push(drill.kill_at(point)?);
            bar.inc(1);
        }
        drop(bar);
        let report = Report::new(&drill.unbroken, &trials, total, seed);
        self.write_junit(|| junit::render(&report))?;
        out::put(&report.text());
        Ok((!report.is_safe()).into())
    }

    fn write_junit(&self, text: impl FnOnce() -> String) -> Result<()> {
        self.junit.as_ref().map_or(Ok(()), |path| std::fs::write(path, text()).doing("writing", path))
    }
}
