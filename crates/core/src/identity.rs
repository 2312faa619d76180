//! Which call a request means, and the key under which it is known for ever.

use crate::Json;
use crate::json::canonical::{self, within};
use crate::json::tokens::member_at;
use crate::model::{Digest, Key, ShortDigest};
use crate::policy::{Subject, Terms, programs};

/// What a call is known by within its tool.
#[derive(Clone, Copy)]
pub enum Identity<'a> {
    CallerKey(&'a str),
    Arguments(Digest),
}

/// The digest of those arguments that count under `terms`.
pub fn of_arguments(args: &str, terms: &Terms) -> Digest {
    let ignored: Vec<&str> = terms.ignore_fields.iter().map(String::as_str).collect();
    match key_values(args, terms) {
        Some(values) => {
            let digests: Vec<Digest> = values.iter().map(|value| canonical::digest(value)).collect();
            let named = terms.key_fields.iter().zip(&digests);
            Digest::of_parts(&named.flat_map(|(name, digest)| [name.as_bytes(), &digest.0]).collect::<Vec<_>>())
        }
        None => canonical::digest_without(args, &ignored),
    }
}

/// Equal for two requests that would mean the same call, in any job.
pub fn of_request(tool: &str, args: &str, terms: &Terms) -> Digest {
    Digest::of_parts(&[tool.as_bytes(), &of_arguments(args, terms).0])
}

fn key_values<'a>(args: &'a str, terms: &Terms) -> Option<Vec<&'a str>> {
    let values = terms.key_fields.iter().map(|path| member_at(args, path));
    values.collect::<Option<Vec<_>>>().filter(|values| !values.is_empty())
}

/// Whether stored arguments show all that `terms` go by. They do not where a field lies inside a concealed secret.
pub fn can_be_known(stored: &str, terms: &Terms) -> bool {
    let paths = terms.key_fields.iter().chain(&terms.ignore_fields);
    let mut outer_paths = paths.flat_map(|path| path.match_indices('.').map(|(dot, _)| &path[..dot]));
    !outer_paths.any(|outer| member_at(stored, outer).is_some_and(canonical::is_concealed))
}

/// The fields that count under `terms` and differ between two calls.
pub fn differences(old: &str, new: &str, terms: &Terms) -> Vec<String> {
    if key_values(old, terms).and(key_values(new, terms)).is_none() {
        return unignored_differences(old, new, terms);
    }
    let mut fields = canonical::differences(old, new);
    fields.retain(|field| terms.key_fields.iter().any(|key| within(field, key) || within(key, field)));
    fields
}

/// The fields that differ and that `ignore_fields` does not name, whether or not they count for identity.
pub fn unignored_differences(old: &str, new: &str, terms: &Terms) -> Vec<String> {
    let mut fields = canonical::differences(old, new);
    fields.retain(|field| !terms.ignore_fields.iter().any(|ignored| within(field, ignored)));
    fields
}

/// What the store knows the programs inside a call's shell line by.
pub fn inner_programs(lineage: &str, subject: &Subject, exec: bool) -> Vec<ShortDigest> {
    let digest = |program| Identity::Arguments(canonical::digest(Json::string(program).text()));
    let programs = programs::inner_programs(subject, exec).into_iter();
    programs.map(|program| digest(program).fingerprint(lineage, subject.tool).shortened()).collect()
}

/// What the store knows a request's `origin` by.
pub fn origin(lineage: &str, tool: &str, origin: &str) -> ShortDigest {
    Digest::of_parts(&[lineage.as_bytes(), tool.as_bytes(), b"origin", origin.as_bytes()]).shortened()
}

impl Identity<'_> {
    /// Shared by all calls that a request could mean. It follows the policy, so it can change.
    pub fn fingerprint(&self, lineage: &str, tool: &str) -> Digest {
        let (kind, bytes): (&[u8], &[u8]) = match self {
            Self::CallerKey(key) => (b"key", key.as_bytes()),
            Self::Arguments(digest) => (b"args", &digest.0),
        };
        Digest::of_parts(&[lineage.as_bytes(), tool.as_bytes(), kind, bytes])
    }
}

/// The idempotency key of a fingerprint's nth call. Once given, it never changes.
pub fn key(fingerprint: Digest, occurrence: u32) -> Key {
    Digest::of_parts(&[&fingerprint.0, &occurrence.to_be_bytes()])
}
