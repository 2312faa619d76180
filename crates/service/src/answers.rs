//! Keeps large answers until their callers have read them, within a limit on the memory of all together.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::response::Response;
use ledger_core::{Code, Error, Result};
use parking_lot::Mutex;

use super::problem::{self, JSON};

const ROOM_BYTES: usize = 128 << 20;
/// A longer answer is handed to its connection in pieces of this size, which shows whether its caller is reading.
const PIECE_BYTES: usize = 128 * 1024;
/// An answer of which nothing was read for so long gives way to a new one.
const STALLED_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Answers(Mutex<Vec<Weak<Mutex<Unread>>>>);

struct Unread {
    /// Empty once it has given way.
    bytes: Vec<u8>,
    last_read: Instant,
}

impl Answers {
    /// `has_written` tells a caller that gets no answer whether its request may have been recorded.
    pub fn respond(&self, mut json: Vec<u8>, has_written: bool) -> Result<Response> {
        let length = json.len();
        if length <= PIECE_BYTES {
            return Ok(problem::typed(JSON, json));
        }
        json.shrink_to_fit();
        let unread = self.admit(json).ok_or_else(|| no_room(has_written))?;
        let pieces = (0..length).step_by(PIECE_BYTES).map(move |start| {
            let mut unread = unread.lock();
            unread.last_read = Instant::now();
            let piece = unread.bytes.get(start..length.min(start + PIECE_BYTES));
            // The error closes the connection, and the declared length shows the caller that it was cut off.
            piece.map(<[u8]>::to_vec).ok_or("the caller had stopped reading")
        });
        let mut response = problem::typed(JSON, Body::from_stream(futures_util::stream::iter(pieces)));
        response.headers_mut().insert(CONTENT_LENGTH, length.into());
        Ok(response)
    }

    /// An answer that is alone is admitted at any size.
    fn admit(&self, bytes: Vec<u8>) -> Option<Arc<Mutex<Unread>>> {
        let mut all = self.0.lock();
        all.retain(|unread| unread.strong_count() > 0);
        let mut held: Vec<_> = all.iter().filter_map(Weak::upgrade).collect();
        held.sort_by_cached_key(|unread| unread.lock().last_read);
        let mut used: usize = held.iter().map(|unread| unread.lock().bytes.len()).sum();
        for unread in &held {
            if used == 0 || used + bytes.len() <= ROOM_BYTES {
                break;
            }
            let mut unread = unread.lock();
            if unread.last_read.elapsed() < STALLED_AFTER {
                return None;
            }
            used -= std::mem::take(&mut unread.bytes).len();
        }
        let unread = Arc::new(Mutex::new(Unread { bytes, last_read: Instant::now() }));
        all.push(Arc::downgrade(&unread));
        Some(unread)
    }
}

fn no_room(has_written: bool) -> Error {
    let message = "the service holds too many large answers just now";
    match has_written {
        true => {
            Error::new(Code::Unavailable, message).hint("the write is recorded; send it again with the same request_id")
        }
        false => Error::new(Code::Busy, message).hint("send it again shortly"),
    }
}
