//! Echoes of secret fields in a command's output and in output files, which are stored as bytes and in chunks.

use std::cell::LazyCell;

use super::{PLACEHOLDER, PLACEHOLDER_DIGITS, Trace, find, spellings_by_id};
use crate::Json;

/// How far past a chunk's end the output must be known, so that an echo across that end is found.
pub fn lookahead(traces: &[Trace]) -> usize {
    traces.iter().map(Trace::length).max().unwrap_or(0)
}

/// Looks for an echo in bytes that come piece by piece.
pub struct EchoSearch<'a> {
    traces: &'a [Trace],
    /// The end of what has come, where an echo may have begun.
    tail: Vec<u8>,
    has_found: bool,
}

impl<'a> EchoSearch<'a> {
    pub fn new(traces: &'a [Trace]) -> Self {
        Self { traces, tail: Vec::new(), has_found: false }
    }

    pub fn read(&mut self, piece: &[u8]) {
        if !self.has_found {
            self.tail.extend_from_slice(piece);
            self.has_found = !find(&self.tail, self.traces).is_empty();
            self.tail.drain(..self.tail.len().saturating_sub(lookahead(self.traces)));
        }
    }

    pub fn has_found(&self) -> bool {
        self.has_found
    }
}

/// Takes a chunk of at most `size` bytes off the front of `output`, with a placeholder for each echo.
/// No placeholder is split, so each chunk can be restored by itself.
pub fn take_chunk(output: &mut Vec<u8>, size: usize, traces: &[Trace]) -> Vec<u8> {
    let known = &output[..output.len().min(size.saturating_add(lookahead(traces)))];
    let (mut chunk, mut taken, mut end) = (Vec::new(), 0, output.len().min(size));
    for (place, trace) in find(known, traces) {
        let placeholder = trace.placeholder("");
        if place.start >= end || chunk.len() + (place.start - taken) + placeholder.len() > size {
            end = end.min(place.start);
            break;
        }
        chunk.extend_from_slice(&output[taken..place.start]);
        chunk.extend_from_slice(placeholder.as_bytes());
        taken = place.end;
    }
    let end = end.max(taken);
    let end = taken + (end - taken).min(size - chunk.len());
    chunk.extend_from_slice(&output[taken..end]);
    output.drain(..end);
    chunk
}

/// Puts back each withheld value that the arguments hold.
pub fn restore(chunk: Vec<u8>, args: &Json) -> Vec<u8> {
    let by_id = LazyCell::new(|| spellings_by_id(args));
    let secret_after = |start: usize| {
        let id = chunk[start..].get(..=PLACEHOLDER_DIGITS)?.strip_suffix(b"]")?;
        by_id.get(str::from_utf8(id).ok()?)
    };
    let (mut restored, mut copied) = (Vec::new(), 0);
    for start in memchr::memmem::find_iter(&chunk, PLACEHOLDER) {
        if let Some(secret) = secret_after(start + PLACEHOLDER.len()) {
            restored.extend_from_slice(&chunk[copied..start]);
            restored.extend_from_slice(secret.as_bytes());
            copied = start + PLACEHOLDER.len() + PLACEHOLDER_DIGITS + "]".len();
        }
    }
    if copied == 0 { chunk } else { [&restored, &chunk[copied..]].concat() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::traces_of;
    use super::*;

    #[test]
    fn an_echo_is_found_across_pieces() {
        let traces: Vec<Trace> = traces_of(r#""correct horse""#).collect();
        for (text, holds_it) in [("say correct horse!", true), ("say correct house!", false)] {
            for size in 1..text.len() {
                let mut search = EchoSearch::new(&traces);
                text.as_bytes().chunks(size).for_each(|piece| search.read(piece));
                assert_eq!(search.has_found(), holds_it, "{text} by {size}");
            }
        }
    }

    #[test]
    fn wherever_the_chunks_end_no_echo_is_left_and_the_output_comes_back_exactly() {
        let (short, long) = ("4711", "a passphrase that is longer than its placeholder");
        let args = Json::from(json!([short, long]));
        let traces: Vec<Trace> = traces_of(args.text()).collect();
        let line = format!("\0{short} {short} {long}{long}, and a stretch of text with no echo in it: {short}");
        let printed = [line.as_bytes(), b"\xff"].concat().repeat(5);
        for size in 30..200 {
            let (mut output, mut stored, mut played) = (printed.clone(), Vec::new(), Vec::new());
            while !output.is_empty() {
                let chunk = take_chunk(&mut output, size, &traces);
                assert!((1..=size).contains(&chunk.len()), "{size}");
                stored.extend_from_slice(&chunk);
                played.extend(restore(chunk, &args));
            }
            let stored = String::from_utf8_lossy(&stored);
            assert!(!stored.contains(short) && !stored.contains("passphrase"), "{size}: {stored}");
            assert_eq!(played, printed, "{size}");
        }
    }
}
