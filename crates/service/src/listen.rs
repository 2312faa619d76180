//! Accepts connections until a signal comes, then answers the requests under way.

use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_io_timeout::TimeoutWriter;

use ledger_console::out;

/// Further callers wait in the kernel's backlog.
const MAX_CONNECTIONS: usize = 8192;
/// For a request's line and headers, and so for what a caller without a token can make it hold.
const HEAD_BYTES: usize = 64 * 1024;
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Calls `ready` once a signal would drain it. `stopping` turns true when one does.
pub fn serve(
    listener: std::net::TcpListener,
    routes: Router,
    timeout: Duration,
    stopping: &watch::Sender<bool>,
    ready: impl FnOnce(),
) -> std::io::Result<()> {
    // The usual 1,024 descriptors would run out before the queue does. Failing this, accepting pauses.
    let maximum = getrlimit(Resource::Nofile).maximum;
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    // The other cores are for the store.
    let threads = (std::thread::available_parallelism()?.get() / 2).clamp(1, 4);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    listener.set_nonblocking(true)?;
    let served = runtime.block_on(accept(listener, routes, timeout, stopping, ready));
    runtime.shutdown_timeout(Duration::from_secs(1));
    served
}

async fn accept(
    listener: std::net::TcpListener,
    routes: Router,
    timeout: Duration,
    stopping: &watch::Sender<bool>,
    ready: impl FnOnce(),
) -> std::io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = async || {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    };
    let (mut http, connections) = (http1::Builder::new(), GracefulShutdown::new());
    http.timer(TokioTimer::new()).header_read_timeout(timeout).max_header_size(HEAD_BYTES);
    ready();
    loop {
        let room = connections.count() < MAX_CONNECTIONS;
        tokio::select! {
                   () = stop() => break,
                   () = tokio::time::sleep(ACCEPT_PAUSE), if !room => {}
                   accepted = listener.accept(), if room => match accepted {
                       Ok((stream, _)) => {
                           _ = stream.set_nodelay(true);
                           // A caller that stops reading is let go, and its answer with it.
        let mut stream = TimeoutWriter::new(stream);
        stream.set_timeout(Some(timeout));
                           let service = TowerToHyperService::new(routes.clone());
                           tokio::spawn(connections.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service)));
                       }
                       Err(cause) => {
                           tracing::warn!("a connection was not accepted: {cause}");
                           tokio::time::sleep(ACCEPT_PAUSE).await;
                       }
                   },
               }
    }
    drop(listener);
    stopping.send_replace(true);
    out::say("stopping once the requests under way are answered");
    tokio::select! {
        () = connections.shutdown() => {}
        () = stop() => {}
        () = tokio::time::sleep(timeout) => out::say("some requests were not answered in time"),
    }
    Ok(())
}
