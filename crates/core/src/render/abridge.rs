//! Shortens a JSON value so that it stays JSON, and keeps what it is known by.

use super::text::cut;
use crate::Json;
use crate::json::tokens::{as_text, elements, members};

const MORE: &str = "…";
/// Below this level, a value that does not fit is left out whole.
const MAX_DEPTH: usize = 8;
/// The least room in which a piece of a value says anything.
const LEAST_CHARS: usize = 16;
const ID_NAMES: [&str; 12] =
    ["id", "ids", "key", "url", "uri", "arn", "sha", "sid", "uuid", "number", "ref", "reference"];

/// Whether a member of that name says which thing a value is about, as `id`, `refund_id` and `htmlUrl` do.
pub fn is_id(name: &str) -> bool {
    let last_word = name.rfind(|c: char| c == '_' || c == '-' || c.is_uppercase()).map_or(name, |start| &name[start..]);
    let is_listed = |word: &str| ID_NAMES.iter().any(|id| id.eq_ignore_ascii_case(word));
    is_listed(name) || is_listed(last_word.trim_start_matches(['_', '-']))
}

/// The value in about `max_chars` characters. `…` marks each place where something was left out.
pub fn abridge(value: &str, max_chars: usize) -> String {
    shorten(value, max_chars, 0)
}

fn shorten(value: &str, room: usize, depth: usize) -> String {
    if cut(value, room).len() == value.len() {
        return value.to_owned();
    }
    if let Some(text) = as_text(value) {
        // A tool often gives its JSON back as text.
        let inner = Json::parse(&*text).ok().filter(|json| depth < MAX_DEPTH && json.text().starts_with(['{', '[']));
        return match inner {
            Some(json) => shorten(json.text(), room, depth + 1),
            None => Json::string(&format!("{}{MORE}", cut(&text, room.saturating_sub(3)))).text().to_owned(),
        };
    }
    match (members(value), elements(value)) {
        (Some(members), _) if depth < MAX_DEPTH => object(members.collect(), room, depth),
        (_, Some(elements)) if depth < MAX_DEPTH => array(elements.collect(), room, depth),
        _ => format!("\"{MORE}\""),
    }
}

/// Room goes to ids, then to short members and those that may hold ids. Long texts share what is left.
fn object(members: Vec<(std::borrow::Cow<str>, &str)>, mut room: usize, depth: usize) -> String {
    let mut order: Vec<usize> = (0..members.len()).collect();
    let holds_ids = |value: &str| value.starts_with(['{', '[']) || value.starts_with("\"{");
    let is_long_text = |value: &str| value.len() > 4 * LEAST_CHARS && !holds_ids(value);
    order.sort_by_key(|&index| (!is_id(&members[index].0), is_long_text(members[index].1), members[index].1.len()));
    let mut kept = vec![None; members.len()];
    for (done, &index) in order.iter().enumerate() {
        let (name, value) = (Json::string(&members[index].0), members[index].1);
        let free = room.saturating_sub(name.text().chars().count() + 2);
        let share =
            if is_id(&members[index].0) || holds_ids(value) { free } else { free / (order.len() - done).min(3) };
        if value.len() <= free || free >= LEAST_CHARS {
            let member = format!("{}:{}", name.text(), shorten(value, share.max(LEAST_CHARS), depth + 1));
            room = room.saturating_sub(member.chars().count() + 1);
            kept[index] = Some(member);
        }
    }
    let left_out = kept.iter().filter(|member| member.is_none()).count();
    let more = (left_out > 0).then(|| format!("\"{MORE}\":{left_out}"));
    format!("{{{}}}", kept.into_iter().flatten().chain(more).collect::<Vec<_>>().join(","))
}

fn array(elements: Vec<&str>, mut room: usize, depth: usize) -> String {
    let share = (room / elements.len().max(1)).max(3 * LEAST_CHARS);
    let mut kept = Vec::new();
    for element in &elements {
        if room < LEAST_CHARS.min(element.len()) {
            kept.push(format!("\"{MORE} {} more\"", elements.len() - kept.len()));
            break;
        }
        let element = shorten(element, share.min(room), depth + 1);
        room = room.saturating_sub(element.chars().count() + 1);
        kept.push(element);
    }
    format!("[{}]", kept.join(","))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn ids_survive_wherever_they_stand() {
        let long = "word ".repeat(900);
        let refund =
            json!({ "about": long, "zz": { "body": long, "refundId": "re_71" }, "url": "https://pay.example/71" });
        for value in [refund.clone(), json!({ "content": [{ "type": "text", "text": refund.to_string() }] })] {
            let short = abridge(&value.to_string(), 200);
            assert!(short.contains("re_71") && short.contains("pay.example/71"), "{short}");
            assert!(short.chars().count() < 240 && serde_json::from_str::<Value>(&short).is_ok(), "{short}");
        }
    }

    #[test]
    fn any_shape_stays_json_and_small() {
        let wide: Value = (0..5000).map(|n| (format!("member_{n}_id"), json!(n))).collect();
        let deep = "[".repeat(5000) + &"]".repeat(5000);
        for value in [wide.to_string(), json!(Vec::from_iter(0..5000)).to_string(), deep, "9".repeat(500)] {
            let short = abridge(&value, 100);
            assert!(short.chars().count() < 140 && serde_json::from_str::<Value>(&short).is_ok(), "{short}");
        }
    }
}
