//! Seeded choices, and input that is nearly right.

use serde_json::{Value, json};
use tool_ledger::model::Digest;

/// A size or a seed that the long form of a campaign sets.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub struct Dice(Digest);

impl Dice {
    pub fn new(purpose: &str) -> Self {
        Self(Digest::of(format!("{purpose} {}", setting("FAULT_SEED", 1))))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = Digest::of(self.0.0);
        self.0.prefix() as usize % limit
    }

    pub fn pick<'a, T>(&mut self, from: &'a [T]) -> &'a T {
        &from[self.below(from.len())]
    }

    /// The message as one line, with up to two members removed or replaced, and sometimes its bytes harmed too.
    pub fn garbled(&mut self, mut message: Value) -> Vec<u8> {
        (0..self.below(3)).for_each(|_| self.alter(&mut message));
        let mut bytes = message.to_string().into_bytes();
        let at = self.below(bytes.len());
        let splinters: [&[u8]; 10] =
            [b"\"", b"\\", b"\\ud83d", b"\\u0000", b"\xff", b"\0", b"[", b"}", b" \t\r", "é😀".as_bytes()];
        match self.below(12) {
            0 => bytes.truncate(at),
            1 => _ = bytes.remove(at),
            2..=4 => _ = bytes.splice(at..at, self.pick(&splinters).iter().copied()),
            _ => {}
        }
        bytes
    }

    fn alter(&mut self, value: &mut Value) {
        let size = value.as_object().map(serde_json::Map::len).or(value.as_array().map(Vec::len)).unwrap_or(0);
        let (index, deed) = (self.below(size.max(1)), self.below(8));
        match value {
            Value::Object(members) if size > 0 && deed > 0 => {
                let name = members.keys().nth(index).unwrap().clone();
                if deed == 1 { _ = members.remove(&name) } else { self.alter(&mut members[&name]) }
            }
            Value::Array(items) if size > 0 && deed > 0 => self.alter(&mut items[index]),
            _ => {
                let odd =
                    json!([null, true, -1, 1e300, "", " ", "é\u{0}\n", "x".repeat(3000), [], [[{}]], {}, { "": {} }]);
                *value = self.pick(odd.as_array().unwrap()).clone();
            }
        }
    }
}
