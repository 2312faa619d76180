//! Reads requests' bodies, within limits on size, time and the memory of all together.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use http_body_util::BodyExt;
use ledger_core::render::text::one_line;
use ledger_core::{Code, Error, Result};
use serde::Deserialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::dispatch::off_thread;

/// Parsing more than this on the network's thread would hold up other callers.
const QUICK_BYTES: usize = 64 * 1024;

pub struct Bodies {
    max_bytes: usize,
    timeout: Duration,
    /// A permit for each byte that requests may hold in memory.
    room: Arc<Semaphore>,
}

/// The share of memory that a request holds until it is answered.
pub struct Room(OwnedSemaphorePermit);

impl Bodies {
    pub fn new(max_bytes: usize, timeout: Duration) -> Self {
        Self { max_bytes, timeout, room: Arc::new(Semaphore::new(max_bytes.max(64 << 20) * 2)) }
    }

    /// Reads a body of up to `limit` bytes, and hands it to `parse`.
    pub async fn read<T: Send + 'static>(
        &self,
        body: Body,
        limit: usize,
        parse: impl FnOnce(&[u8]) -> Result<T> + Send + 'static,
    ) -> Result<(T, Room)> {
        let (bytes, room) = self.in_time(self.collect(body, limit.min(self.max_bytes))).await?;
        let parsed = if bytes.len() <= QUICK_BYTES { parse(&bytes) } else { off_thread(move || parse(&bytes)).await };
        Ok((parsed?, room))
    }

    async fn collect(&self, mut body: Body, limit: usize) -> Result<(Vec<u8>, Room)> {
        let (mut bytes, mut room) = (Vec::new(), self.no_room()?);
        loop {
            // The hint is the rest of Content-Length, so a declared excess is refused unread.
            if body.size_hint().lower().saturating_add(bytes.len() as u64) > limit as u64 {
                return Err(Error::new(Code::TooLarge, format!("the request is longer than {limit} bytes"))
                    .hint("keep large data in a file and send its path"));
            }
            let Some(piece) = next_piece(&mut body).await? else { return Ok((bytes, room)) };
            room.0.merge(self.reserve(piece.len())?);
            bytes.extend_from_slice(&piece);
        }
    }

    pub fn no_room(&self) -> Result<Room> {
        self.reserve(0).map(Room)
    }

    fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.room).try_acquire_many_owned(bytes as u32).map_err(|_| {
            Error::new(Code::Busy, "the service holds too many large requests just now").hint("send it again shortly")
        })
    }

    /// The next piece of a body of any length, which need only keep coming.
    pub async fn piece(&self, body: &mut Body) -> Result<Option<Bytes>> {
        self.in_time(next_piece(body)).await
    }

    async fn in_time<T>(&self, reading: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::time::timeout(self.timeout, reading).await.unwrap_or_else(|_| {
            let message = format!("the request did not arrive within {} s", self.timeout.as_secs());
            Err(Error::new(Code::InvalidRequest, message).hint("nothing was changed; send it again"))
        })
    }
}

async fn next_piece(body: &mut Body) -> Result<Option<Bytes>> {
    let frame = body.frame().await.transpose();
    let frame = frame.map_err(|cause| Error::new(Code::InvalidRequest, format!("the request was cut off: {cause}")))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

/// A byte-order mark is skipped, and an empty body stands for `{}`.
pub fn parse_json<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
    serde_json::from_slice(if bytes.is_empty() { b"{}" } else { bytes }).map_err(|cause| match cause.is_data() {
        true => Error::invalid(format!("bad params: {}", one_line(&cause.to_string(), 600))),
        false => Error::new(Code::InvalidJson, format!("the body is not valid JSON: {cause}")),
    })
}
