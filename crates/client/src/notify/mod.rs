//! Delivers notices to the policy's `[[notify]]` destinations. Each has a thread of its own while it has work,
//! so that a dead or slow receiver delays no other.

mod send;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use send::Sender;

use crate::PolicyFile;
use ledger_core::Result;
use ledger_core::policy::Notify;
use ledger_core::protocol::*;
use ledger_engine::database::Backend;

/// To one destination.
const AT_ONCE: u32 = 8;
/// A lease outlasts the attempt by so much.
const LEASE_MARGIN_S: f64 = 5.0;
/// A receiver that refused all it was sent is left alone for so long, however many notices wait.
const REST: Duration = Duration::from_secs(1);

pub struct Deliverer {
    backend: Arc<dyn Backend>,
    policy: PolicyFile,
    /// For a destination that names none.
    page: Option<String>,
    /// What `senders` were made from.
    entries: Arc<Vec<Notify>>,
    senders: Vec<Arc<Sender>>,
    /// By destination. Each returns whether its receiver took anything.
    busy: HashMap<String, JoinHandle<bool>>,
    resting_since: HashMap<String, Instant>,
    is_stopping: Arc<AtomicBool>,
    last_fault: Option<String>,
}

impl Deliverer {
    pub fn new(backend: Arc<dyn Backend>, policy: PolicyFile, page: Option<String>) -> Result<Self> {
        let mut deliverer = Self {
            backend,
            policy,
            page,
            entries: Arc::default(),
            senders: Vec::new(),
            busy: HashMap::new(),
            resting_since: HashMap::new(),
            is_stopping: Arc::default(),
            last_fault: None,
        };
        deliverer.reload().map(|()| deliverer)
    }

    fn reload(&mut self) -> Result<()> {
        let entries = self.policy.notify()?;
        if Arc::ptr_eq(&entries, &self.entries) {
            return Ok(());
        }
        let mut senders = Vec::new();
        for entry in entries.iter() {
            let resolved = entry.resolve(|name| std::env::var(name).ok());
            let mut destination = resolved.map_err(|fault| self.policy.invalid(&fault))?;
            destination.page = destination.page.or(self.page.clone());
            senders.push(Arc::new(Sender::new(destination, self.policy.folder().unwrap_or(".".as_ref()).into())));
        }
        self.senders = senders;
        self.entries = entries;
        Ok(())
    }

    /// Starts on what is due, without waiting for any receiver. Returns whether more is due at once.
    pub fn tick(&mut self) -> Result<bool> {
        let fault = self.reload().err().map(|error| error.message);
        if let Some(fault) = fault.as_ref().filter(|_| fault != self.last_fault) {
            tracing::warn!("{fault}; notices go where they went before");
        }
        self.last_fault = fault;
        for (name, thread) in self.busy.extract_if(|_, thread| thread.is_finished()) {
            if !thread.join().unwrap_or(false) {
                self.resting_since.insert(name, Instant::now());
            }
        }
        self.resting_since.retain(|_, since| since.elapsed() < REST);
        let is_free = |name| !self.busy.contains_key(name) && !self.resting_since.contains_key(name);
        let subscribe = |sender: &Arc<Sender>, is_free| subscription(sender, if is_free { AT_ONCE } else { 0 });
        let destinations = self.senders.iter().map(|to| subscribe(to, is_free(&to.destination.name))).collect();
        let mut leased = self.backend.ask(NoticeLease { destinations })?;
        for sender in &self.senders {
            let name = &sender.destination.name;
            let batch: Vec<_> = leased.deliveries.extract_if(.., |one| &one.lease.destination == name).collect();
            if !batch.is_empty() {
                let lane = Lane {
                    backend: Arc::clone(&self.backend),
                    sender: Arc::clone(sender),
                    is_stopping: Arc::clone(&self.is_stopping),
                };
                self.busy.insert(name.clone(), std::thread::spawn(move || lane.drain(batch)));
            }
        }
        Ok(leased.has_more)
    }

    /// Whether a receiver was being sent something at the last tick.
    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// Gives the attempts under way that long to end. Any other is made again once its lease is over.
    pub fn stop(self, patience: Duration) {
        self.is_stopping.store(true, Ordering::Relaxed);
        let began = Instant::now();
        while !self.busy.values().all(JoinHandle::is_finished) && began.elapsed() < patience {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

fn subscription(sender: &Sender, limit: u32) -> Subscription {
    let to = &sender.destination;
    Subscription { name: to.name.clone(), filter: to.filter.clone(), limit, lease_s: to.timeout_s + LEASE_MARGIN_S }
}

/// The work for one destination.
struct Lane {
    backend: Arc<dyn Backend>,
    sender: Arc<Sender>,
    is_stopping: Arc<AtomicBool>,
}

impl Lane {
    /// Goes on until nothing is due, or until a whole batch is refused, which gives `false`.
    fn drain(&self, mut batch: Vec<Delivery>) -> bool {
        while !batch.is_empty() {
            let next = self.send_all(&batch).and_then(|any_taken| {
                let goes_on = any_taken && !self.is_stopping.load(Ordering::Relaxed);
                let lease = NoticeLease { destinations: vec![subscription(&self.sender, AT_ONCE)] };
                goes_on.then(|| self.backend.ask(lease)).transpose()
            });
            match next.inspect_err(|error| tracing::warn!("notices are held up: {}", error.message)) {
                Ok(Some(leased)) => batch = leased.deliveries,
                _ => return false,
            }
        }
        true
    }

    /// Returns whether the receiver took any.
    fn send_all(&self, batch: &[Delivery]) -> Result<bool> {
        let attempts: Vec<_> = std::thread::scope(|scope| {
            let sending: Vec<_> = batch.iter().map(|delivery| scope.spawn(|| self.attempt(delivery))).collect();
            sending.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        let any_taken = attempts.iter().any(|attempt| attempt.delivered);
        let given_up = self.backend.ask(NoticeSettle { attempts })?.given_up;
        if given_up > 0 {
            tracing::warn!("gave up on {given_up} notices for [[notify]] at line {}", self.sender.destination.line);
        }
        Ok(any_taken)
    }

    fn attempt(&self, Delivery { lease, notice }: &Delivery) -> DeliveryAttempt {
        let refusal = self.sender.send(notice).err();
        if let Some(refusal) = &refusal {
            let (line, attempt) = (self.sender.destination.line, lease.attempt);
            tracing::warn!("[[notify]] at line {line} did not take {} (try {attempt}): {}", notice.id, refusal.cause);
        }
        let delivered = refusal.is_none();
        DeliveryAttempt { lease: lease.clone(), delivered, retry_after_s: refusal.and_then(|it| it.retry_after_s) }
    }
}
