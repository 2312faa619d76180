//! Every bound on input, in one place. `docs/limits.md` lists them for users.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

/// A call's arguments, a config or a checkpoint's state. A larger result is kept cut.
pub const VALUE_BYTES: usize = 64 * MIB;
/// What is stored whole with one event. The margin is for the `{"result":…}` around a value of exactly the limit.
pub const PAYLOAD_BYTES: usize = VALUE_BYTES + 32;
/// One request on the wire. Well above [`VALUE_BYTES`], so that an oversized result still arrives.
pub const MESSAGE_BYTES: usize = 512 * MIB;
/// Nesting of arguments and configs. Results may nest to any depth.
pub const ARGUMENT_DEPTH: usize = 256;
/// A job's or tool's name, a caller's key, a label or an id.
pub const NAME_BYTES: usize = KIB;
/// Labels on one job.
pub const LABELS: usize = 64;
/// A goal, a reason or a summary.
pub const TEXT_BYTES: usize = 256 * KIB;
/// What is stored of a command's stdout and stderr together.
pub const COMMAND_OUTPUT_BYTES: u64 = 1024 * MIB as u64;
/// An output file or folder up to this size is stored; a larger one only has its digest recorded.
pub const OUTPUT_FILE_BYTES: u64 = 256 * MIB as u64;
/// The same for the files, links and folders in an output folder. Their digests must fit in one chunk.
pub const OUTPUT_FOLDER_ENTRIES: usize = 50_000;
/// One piece of a stored file or stream.
pub const CHUNK_BYTES: usize = MIB;
/// A larger value is stored once, by digest, however often it recurs.
pub const INLINE_BYTES: usize = 16 * KIB;
/// How much of a large value is kept at hand for previews.
pub const PREVIEW_BYTES: usize = 2 * KIB;
/// A longer shell line is not parsed: it is a write, under the strictest rule that it could contain.
pub const SHELL_LINE_BYTES: usize = 256 * KIB;
/// A plan in JSON, a harness's settings or a certificate.
pub const SETTINGS_FILE_BYTES: u64 = 16 * MIB as u64;
/// Parsing TOML takes about a hundred times its size in memory, and every command reads the policy.
pub const POLICY_FILE_BYTES: u64 = MIB as u64;
pub const TOML_PLAN_BYTES: u64 = 4 * MIB as u64;
/// The rules in one request. The largest policy file fits, as JSON.
pub const RULES_BYTES: usize = 4 * MIB;
/// Rows in one page of a listing.
pub const PAGE_ROWS: usize = 1000;
/// A page of a listing ends early once it holds this much.
pub const PAGE_BYTES: usize = 2 * MIB;
