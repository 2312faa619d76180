//! Wakes the waiters on a PostgreSQL ledger, on every node.
//!
//! A waiter adds a row for its topic to `waits`. After its commit, a writer deletes the rows of its topics, and
//! notifies for those that it found. NOTIFY makes commits take turns, so it never shares one with recorded work.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::{select, try_join};
use tokio::sync::oneshot;
use tokio_postgres::AsyncMessage;

use super::connector::{Connected, Connector};
use super::errors::{translate, unavailable};
use super::session::Session;
use crate::waiters::Waiters;
use ledger_core::Result;
use ledger_core::rules::wait::Topic;

pub const ANNOUNCE: &str = "
    WITH awaited AS (DELETE FROM waits WHERE topic = ANY($1) RETURNING topic)
    SELECT pg_notify('ledger_waits', CAST(topic AS TEXT)) FROM awaited";
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

pub fn add_waits(session: &mut Session, topics: &[Topic]) -> Result<()> {
    let rows: Vec<String> = topics.iter().map(|topic| format!("({})", topic.0)).collect();
    session.script(&format!("INSERT INTO waits VALUES {} ON CONFLICT DO NOTHING", rows.join(", "))).map(drop)
}

/// A connection that only listens, on a thread of its own.
pub struct Listener {
    is_down: Arc<AtomicBool>,
    /// Dropping it ends the thread.
    _alive: oneshot::Sender<()>,
}

impl Listener {
    pub fn start(connector: &Arc<Connector>, waiters: &Arc<Waiters>) -> Self {
        let (connector, waiters) = (Arc::clone(connector), Arc::clone(waiters));
        let (alive, dropped) = oneshot::channel();
        let listener = Self { is_down: Arc::default(), _alive: alive };
        let is_down = Arc::clone(&listener.is_down);
        std::thread::spawn(move || {
            // A commit may have gone unheard, both before it listens and once it has stopped.
            let set_down = |down| {
                is_down.store(down, Ordering::SeqCst);
                waiters.wake_all();
            };
            let listen = async || -> Result<((), ())> {
                let Connected { client, mut connection, is_pooled } = connector.connect().await?;
                if is_pooled {
                    return Err(unavailable("a pooler passes on no notifications"));
                }
                let subscribe = async { client.batch_execute("LISTEN ledger_waits").await.map(|()| set_down(false)) };
                let relay = async {
                    while let Some(message) = poll_fn(|context| connection.poll_message(context)).await {
                        if let AsyncMessage::Notification(notification) = message?
                            && let Ok(topic) = notification.payload().parse()
                        {
                            waiters.wake(Topic(topic));
                        }
                    }
                    Ok(())
                };
                try_join(subscribe, relay).await.map_err(translate)
            };
            let keep_listening = async {
                loop {
                    if let Err(cause) = listen().await {
                        tracing::debug!("not listening for changes: {}", cause.message);
                    }
                    set_down(true);
                    tokio::time::sleep(RECONNECT_PAUSE).await;
                }
            };
            match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => _ = runtime.block_on(select(pin!(keep_listening), dropped)),
                Err(_) => set_down(true),
            }
        });
        listener
    }

    pub fn is_down(&self) -> bool {
        self.is_down.load(Ordering::SeqCst)
    }
}
