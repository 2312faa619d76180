-- Rows of one job share the upper half of their id: id = job_id * 2^32 + position in the job.
-- So a job's rows lie together and in order, with no index to maintain for it.
-- Times are milliseconds since 1970. `state`, `facts`, `notes` and `detail` are JSON.

CREATE TABLE jobs (
    id         INTEGER PRIMARY KEY,
    job        TEXT NOT NULL UNIQUE,
    status     TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    state      TEXT NOT NULL
);

CREATE TABLE runs (
    id         INTEGER PRIMARY KEY,
    run_id     TEXT NOT NULL UNIQUE,
    job        TEXT NOT NULL,
    status     TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at   BIGINT,
    last_event BIGINT NOT NULL,
    facts      TEXT NOT NULL,
    notes      TEXT NOT NULL
);
CREATE INDEX runs_open ON runs (id) WHERE status = 'running';

CREATE TABLE tool_calls (
    id              INTEGER PRIMARY KEY,
    idempotency_key TEXT NOT NULL,
    run_id          TEXT NOT NULL,
    run             BIGINT NOT NULL,
    tool            TEXT NOT NULL,
    status          TEXT NOT NULL,
    effect          TEXT NOT NULL,
    attempt         BIGINT NOT NULL,
    occurrence      BIGINT NOT NULL,
    call_id         TEXT,
    started_at      BIGINT NOT NULL,
    finished_at     BIGINT,
    args_event      BIGINT NOT NULL,
    begin_event     BIGINT NOT NULL,
    outcome_event   BIGINT,
    last_event      BIGINT NOT NULL,
    facts           TEXT NOT NULL,
    fingerprint     BLOB NOT NULL,
    notes           TEXT NOT NULL,
    -- Twice the job's id, plus 1 while the call is unfinished.
    shelf           BIGINT NOT NULL,
    -- The key's first 15 digits. An index on the whole key would be four times the size.
    key_prefix      BIGINT NOT NULL
);
CREATE INDEX calls_by_key ON tool_calls (key_prefix);
CREATE INDEX calls_by_fingerprint ON tool_calls (shelf, fingerprint);
CREATE INDEX calls_failed ON tool_calls (id) WHERE status = 'failed';

CREATE TABLE events (
    id             INTEGER PRIMARY KEY,
    type           TEXT NOT NULL,
    at             BIGINT NOT NULL,
    run            BIGINT NOT NULL,
    call           BIGINT,
    caused_by      BIGINT,
    detail         TEXT NOT NULL,
    seal           BLOB,
    hash           BLOB NOT NULL,
    payload_sha256 BLOB,
    payload_bytes  BIGINT,
    -- A small value whole; of a large one the start, with all of it in `blobs`. NULL once erased.
    payload        TEXT
);
CREATE INDEX events_of_note ON events (id) WHERE type IN ('call.decision', 'call.redact', 'job.prune', 'checkpoint.prune');

CREATE TABLE checkpoints (
    -- The id of its event.
    id            INTEGER PRIMARY KEY,
    checkpoint_id TEXT NOT NULL UNIQUE,
    has_state     BIGINT NOT NULL,
    detail        TEXT NOT NULL
);

CREATE TABLE outputs (
    job_id BIGINT NOT NULL,
    path   TEXT NOT NULL,
    event  BIGINT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (job_id, path)
) WITHOUT ROWID;
CREATE INDEX outputs_by_event ON outputs (job_id, event);

-- Large values and the chunks of files and streams, each stored once.
CREATE TABLE blobs (
    sha256 BLOB PRIMARY KEY,
    bytes  BLOB NOT NULL
);

-- Which event needs which blob. Position 0 holds a job's chunks until an event claims them.
CREATE TABLE blob_uses (
    event_id BIGINT NOT NULL,
    sha256   BLOB NOT NULL,
    PRIMARY KEY (event_id, sha256)
) WITHOUT ROWID;
CREATE INDEX blob_uses_by_blob ON blob_uses (sha256);

-- The tools that a job has used, and which version of the policy its fingerprints follow.
CREATE TABLE tools (
    job_id    BIGINT NOT NULL,
    tool      TEXT NOT NULL,
    narrowing BIGINT NOT NULL,
    PRIMARY KEY (job_id, tool)
) WITHOUT ROWID;

-- The live run's bookmarks: how far a search need not look again, and what a model was told.
CREATE TABLE bookmarks (
    job_id   BIGINT NOT NULL,
    kind     TEXT NOT NULL,
    name     BLOB NOT NULL,
    position BIGINT NOT NULL,
    PRIMARY KEY (job_id, kind, name)
) WITHOUT ROWID;

-- Answers to requests that carried a `request_id`.
CREATE TABLE requests (
    job_id     BIGINT NOT NULL,
    request_id TEXT NOT NULL,
    params     BLOB NOT NULL,
    answer     TEXT NOT NULL,
    PRIMARY KEY (job_id, request_id)
) WITHOUT ROWID;

-- A service's tokens. Only their hashes are stored.
CREATE TABLE tokens (
    sha256     BLOB PRIMARY KEY,
    name       TEXT NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);
