//! One socket, driven by the thread that waits on it, so that a round trip wakes no other thread.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::{Builder, Handle, Runtime, RuntimeFlavor};
use tokio_postgres::Client;

use super::address::Address;
use super::errors;
use ledger_core::{Error, Result};

pub type DriverResult<T> = Result<T, tokio_postgres::Error>;

pub struct Link {
    /// Moves bytes while it is polled. Absent once the connection is lost.
    traffic: Option<BoxFuture<'static, DriverResult<()>>>,
    /// Absent only while it is dropped.
    runtime: Option<Runtime>,
}

impl Link {
    pub fn connect(address: &Address) -> Result<(Client, Self)> {
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|cause| Error::io("preparing a connection", cause))?;
        let mut link = Self { traffic: None, runtime: Some(runtime) };
        let config = &address.config;
        // The driver's own limit covers each host's socket, but not the login.
        let limit = config.get_connect_timeout().copied().unwrap_or_default();
        let limit = limit.saturating_mul(config.get_hosts().len().max(1) as u32);
        let connected = link.drive(limit, pin!(config.connect(address.tls.clone())))?;
        let (client, traffic) = connected.map_err(errors::translate)?;
        link.traffic = Some(traffic.boxed());
        Ok((client, link))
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
            if let Some(Poll::Ready(_)) = traffic.as_mut().map(|traffic| traffic.poll_unpin(context)) {
                // Dropping it fails every answer that is still awaited.
                *traffic = None;
            }
            answer.as_mut().poll(context)
        });
        let runtime = self.runtime.as_ref().expect("a link has its runtime");
        let answered = blocking(|| runtime.block_on(async { tokio::time::timeout(limit, both).await }));
        answered.map_err(|_| {
            self.abandon();
            errors::unavailable(&format!("no answer in {} s", limit.as_secs()))
        })
    }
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
