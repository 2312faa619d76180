//! One socket, driven by the thread that waits on it, so that a round trip wakes no other thread.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio_postgres::{AsyncMessage, Client};

use super::connector::{Connected, Connection, Connector};
use super::errors;
use ledger_core::{Error, Result};

pub type DriverResult<T> = Result<T, tokio_postgres::Error>;

pub struct Link {
    /// Moves bytes while it is polled. Absent once the connection is lost.
    traffic: Option<BoxFuture<'static, Result<()>>>,
    /// Absent only while it is dropped.
    runtime: Option<Runtime>,
}

impl Link {
    /// Also returns whether it leads to a pooler.
    pub fn connect(connector: &Connector) -> Result<(Client, Self, bool)> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| Error::io("preparing a connection", cause))?;
        let mut link = Self { traffic: None, runtime: Some(runtime) };
        // Each host has its own limit.
        let Connected { client, connection, is_pooled } = link.drive(Duration::MAX, pin!(connector.connect()))??;
        link.traffic = Some(move_bytes(connection).boxed());
        Ok((client, link, is_pooled))
    }

    pub fn is_lost(&self) -> bool {
        self.traffic.is_none()
    }

    pub fn abandon(&mut self) {
        self.traffic = None;
    }

    /// Sends all that is queued, and waits for that answer.
    pub fn wait<T: Send>(&mut self, limit: Duration, answer: impl Future<Output = T> + Send) -> Result<T> {
        let mut answer = pin!(answer);
        // Most answers have come in with an earlier one.
        answer.as_mut().now_or_never().map_or_else(|| self.drive(limit, answer), Ok)
    }

    fn drive<T: Send>(&mut self, limit: Duration, mut answer: Pin<&mut (impl Future<Output = T> + Send)>) -> Result<T> {
        let traffic = &mut self.traffic;
        let both = poll_fn(|context| {
            if let Some(Poll::Ready(ended)) = traffic.as_mut().map(|traffic| traffic.poll_unpin(context)) {
                // Dropping it fails every answer that is still awaited.
                *traffic = None;
                ended?;
            }
            answer.as_mut().poll(context).map(Ok)
        });
        let runtime = self.runtime.as_ref().expect("a link has its runtime");
        let answered = blocking(|| runtime.block_on(async { tokio::time::timeout(limit, both).await }));
        answered.map_err(|_| {
            self.abandon();
            errors::unavailable(&format!("no answer in {} s", limit.as_secs()))
        })?
    }
}

/// Ends when the connection does, or with an error at a commit that the standby may lack.
///
/// If its wait for the standby is cancelled, the server warns and then reports the commit as a success. Stopping at the
/// warning keeps that report from being read. The warning's text is translated, and the name of its routine is not.
async fn move_bytes(mut connection: Connection) -> Result<()> {
    while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
        if matches!(message, AsyncMessage::Notice(notice) if notice.routine() == Some("SyncRepWaitForLSN")) {
            return Err(errors::unavailable("the wait for its synchronous standby was cancelled")
                .hint("bring the standby back, or change synchronous_standby_names; then resume the job"));
        }
    }
    Ok(())
}

/// The library may be called from async code, where tokio refuses to block on another runtime.
fn blocking<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    match Handle::try_current().map(|handle| handle.runtime_flavor()) {
        Ok(RuntimeFlavor::CurrentThread) => std::thread::scope(|scope| scope.spawn(work).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        _ => tokio::task::block_in_place(work),
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        // Once the client is dropped, one poll sends the Terminate message.
        self.traffic.take().map(FutureExt::now_or_never);
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
