//! `ledger watch`: sweeps, delivers notices, and resumes stored commands.

mod resumer;

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use ledger_client::{Client, Deliverer, Settings, Sweeper, Use};
use ledger_console::args::{Options, label};
use ledger_console::{EXIT_HELD, out, signals};
use ledger_core::model::EventType;
use ledger_core::protocol::EventsFollow;
use ledger_core::{Code, Result};
use ledger_engine::database::Lifespan;
use resumer::Resumer;

/// For what has no event: a dead process, an expiry, the end of a backoff.
const ROUND: Duration = Duration::from_secs(1);
/// While a job or a delivery is under way.
const POLL: Duration = Duration::from_millis(50);
const FOLLOW_MS: u32 = 20_000;
/// A round that takes longer has most likely waited for a ledger that was away.
const OUTAGE: Duration = Duration::from_secs(5);
const LAST_DELIVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "\
It resumes only commands that this user started on this machine, unless --any-starter is given.
SIGTERM or Ctrl-C lets the jobs under way finish. A second signal is passed on to them.

Examples:
  ledger watch
  ledger watch --once                             from cron
  ledger watch --any-starter --label queue=etl    one of a fleet's workers")]
pub struct WatchArgs {
    /// Do what is due, wait for it, and exit
    #[arg(long)]
    once: bool,
    /// How many jobs may run at once; with 0 it only sweeps and delivers notices
    #[arg(short, long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(0..=256))]
    jobs: u16,
    /// Resume only jobs that have this label
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    label: Vec<(String, String)>,
    /// Also run the commands that others have stored. Whoever can start a job can then run anything as this user
    #[arg(long, requires = "label")]
    any_starter: bool,
}

struct Watcher {
    client: Arc<Client>,
    sweeper: Sweeper,
    resumer: Resumer,
    /// Absent where a service delivers.
    deliverer: Option<Deliverer>,
}

impl WatchArgs {
    pub fn run(self, options: &Options) -> Result<u8> {
        let settings = Settings { lifespan: Lifespan::Process, ..options.settings()? };
        let client = Arc::new(options.open_with(&settings, Use::Recording)?);
        if !client.policy.notify()?.is_empty() && settings.is_service() {
            out::say("the service delivers notices, by its own policy; this policy's [[notify]] is not used");
        }
        let deliverer = (!settings.is_service()).then(|| client.deliverer(settings.policy_file()?)).transpose()?;
        let resumer = Resumer::new(&client, settings, &self)?;
        let mut watcher = Watcher { client, sweeper: Sweeper::default(), resumer, deliverer };
        let watched = watcher.watch(self.once);
        watcher.resumer.wait_for_all();
        if let Some(deliverer) = watcher.deliverer {
            deliverer.stop(LAST_DELIVERY);
        }
        watched.map(|()| if self.once && watcher.resumer.was_refused { EXIT_HELD } else { 0 })
    }
}

impl Watcher {
    fn watch(&mut self, once: bool) -> Result<()> {
        let (wake, woken) = sync_channel(1);
        let wake_on_signal = wake.clone();
        signals::listen(move |_| _ = wake_on_signal.try_send(()))?;
        // A wrong address or token shows here, and ends the command.
        let mut has_more = self.step(true)?;
        if !once {
            out::say("watching");
            follow(Arc::clone(&self.client), wake);
        }
        let (mut last_round, mut has_said_stopping) = (Instant::now(), false);
        loop {
            let is_stopping = signals::received().is_some();
            let has_jobs = self.resumer.running() > 0;
            let is_busy = has_more || has_jobs || self.deliverer.as_ref().is_some_and(Deliverer::is_busy);
            if once && !is_busy || is_stopping && (!has_jobs || signals::count() > 1) {
                return Ok(());
            }
            if is_stopping && !std::mem::replace(&mut has_said_stopping, true) {
                out::say("stopping once the jobs under way have ended; a second signal interrupts them");
            }
            let was_woken = woken.recv_timeout(if is_busy { POLL } else { ROUND }).is_ok();
            let (is_round, began) = (self.resumer.reap() || was_woken || last_round.elapsed() >= ROUND, Instant::now());
            if is_round {
                last_round = began;
            }
            has_more = match self.step(is_round) {
                Err(error) if once || matches!(error.code, Code::Unauthorized | Code::Vanished | Code::WrongKey) => {
                    return Err(error);
                }
                Err(error) => {
                    out::complain(&error);
                    std::thread::sleep(ROUND);
                    if error.code.is_retryable() {
                        self.sweeper.note_outage();
                    }
                    false
                }
                Ok(has_more) => has_more,
            };
            if began.elapsed() > OUTAGE {
                self.sweeper.note_outage();
            }
        }
    }

    /// Returns whether more notices are due at once. A part that fails does not keep the others from their turn.
    fn step(&mut self, is_round: bool) -> Result<bool> {
        let mut round = Ok(());
        if is_round {
            let swept = self.sweeper.tick(|sweep| self.client.call(sweep));
            round = swept.and(self.resumer.start_due()).and(self.client.apply_retention());
        }
        round.and(self.deliverer.as_mut().map_or(Ok(false), Deliverer::tick))
    }
}

/// Wakes the watcher at each event that can make a job or a notice due.
fn follow(client: Arc<Client>, wake: SyncSender<()>) {
    use EventType::{CallDecision, CallHold, RunCrash, RunEnd, RunInterrupt};
    let types = vec![CallDecision, CallHold, RunCrash, RunEnd, RunInterrupt];
    let from_now = EventsFollow { cursor: Some("now".into()), types, wait_ms: FOLLOW_MS, ..EventsFollow::default() };
    std::thread::spawn(move || {
        let mut next = from_now.clone();
        loop {
            // The rounds report a ledger that cannot be reached, and find whatever is missed here.
            let Ok(followed) = client.call(next) else {
                next = from_now.clone();
                std::thread::sleep(ROUND);
                continue;
            };
            if !followed.events.is_empty() {
                _ = wake.try_send(());
            }
            next = from_now.clone();
            if followed.caught_up {
                next.cursor = Some(followed.next_cursor);
            }
            std::thread::sleep(POLL);
        }
    });
}
