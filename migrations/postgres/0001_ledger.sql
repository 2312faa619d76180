-- The tables of migrations/sqlite/0001_ledger.sql, which explains them.
-- Text that is indexed or ordered has the C collation, so that both stores compare it alike.

-- How many migrations this ledger has had.
CREATE TABLE ledger_format (version BIGINT NOT NULL);
INSERT INTO ledger_format VALUES (0);

-- Nearly every request rewrites its job's row. Room on the page keeps that off the indexes.
CREATE TABLE jobs (
    id         BIGINT GENERATED ALWAYS AS IDENTITY (MAXVALUE 2147483647) PRIMARY KEY,
    job        TEXT COLLATE "C" NOT NULL UNIQUE,
    status     TEXT NOT NULL,
    updated_at BIGINT NOT NULL,
    state      TEXT NOT NULL
) WITH (fillfactor = 30);

CREATE TABLE runs (
    id         BIGINT PRIMARY KEY,
    run_id     TEXT COLLATE "C" NOT NULL UNIQUE,
    job        TEXT COLLATE "C" NOT NULL,
    status     TEXT NOT NULL,
    started_at BIGINT NOT NULL,
    ended_at   BIGINT,
    last_event BIGINT NOT NULL,
    facts      TEXT NOT NULL,
    notes      TEXT NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX runs_open ON runs (id) WHERE status = 'running';

CREATE TABLE tool_calls (
    id              BIGINT PRIMARY KEY,
    idempotency_key TEXT COLLATE "C" NOT NULL,
    run_id          TEXT COLLATE "C" NOT NULL,
    run             BIGINT NOT NULL,
    tool            TEXT COLLATE "C" NOT NULL,
    status          TEXT NOT NULL,
    effect          TEXT NOT NULL,
    attempt         BIGINT NOT NULL,
    occurrence      BIGINT NOT NULL,
    call_id         TEXT COLLATE "C",
    started_at      BIGINT NOT NULL,
    finished_at     BIGINT,
    args_event      BIGINT NOT NULL,
    begin_event     BIGINT NOT NULL,
    outcome_event   BIGINT,
    last_event      BIGINT NOT NULL,
    facts           TEXT NOT NULL,
    fingerprint     BYTEA NOT NULL,
    notes           TEXT NOT NULL,
    shelf           BIGINT NOT NULL,
    key_prefix      BIGINT NOT NULL
);
CREATE INDEX calls_by_key ON tool_calls (key_prefix);
CREATE INDEX calls_by_fingerprint ON tool_calls (shelf, fingerprint, id);
CREATE INDEX calls_failed ON tool_calls (id) WHERE status = 'failed';

CREATE TABLE events (
    id             BIGINT PRIMARY KEY,
    type           TEXT NOT NULL,
    at             BIGINT NOT NULL,
    run            BIGINT NOT NULL,
    call           BIGINT,
    caused_by      BIGINT,
    detail         TEXT NOT NULL,
    seal           BYTEA,
    hash           BYTEA NOT NULL,
    payload_sha256 BYTEA,
    payload_bytes  BIGINT,
    payload        TEXT
);
CREATE INDEX events_of_note ON events (id) WHERE type IN ('call.decision', 'call.redact', 'job.prune', 'checkpoint.prune');

CREATE TABLE checkpoints (
    id            BIGINT PRIMARY KEY,
    checkpoint_id TEXT COLLATE "C" NOT NULL UNIQUE,
    has_state     BIGINT NOT NULL,
    detail        TEXT NOT NULL
);

CREATE TABLE outputs (
    job_id BIGINT NOT NULL,
    path   TEXT COLLATE "C" NOT NULL,
    event  BIGINT NOT NULL,
    detail TEXT NOT NULL,
    PRIMARY KEY (job_id, path)
);
CREATE INDEX outputs_by_event ON outputs (job_id, event, path);

CREATE TABLE blobs (
    sha256 BYTEA PRIMARY KEY,
    bytes  BYTEA NOT NULL
);

CREATE TABLE blob_uses (
    event_id BIGINT NOT NULL,
    sha256   BYTEA NOT NULL,
    PRIMARY KEY (event_id, sha256)
);
CREATE INDEX blob_uses_by_blob ON blob_uses (sha256, event_id);

CREATE TABLE tools (
    job_id    BIGINT NOT NULL,
    tool      TEXT COLLATE "C" NOT NULL,
    narrowing BIGINT NOT NULL,
    PRIMARY KEY (job_id, tool)
);

CREATE TABLE bookmarks (
    job_id   BIGINT NOT NULL,
    kind     TEXT COLLATE "C" NOT NULL,
    name     BYTEA NOT NULL,
    position BIGINT NOT NULL,
    PRIMARY KEY (job_id, kind, name)
);

CREATE TABLE requests (
    job_id     BIGINT NOT NULL,
    request_id TEXT COLLATE "C" NOT NULL,
    params     BYTEA NOT NULL,
    answer     TEXT NOT NULL,
    PRIMARY KEY (job_id, request_id)
);

CREATE TABLE tokens (
    sha256     BYTEA PRIMARY KEY,
    name       TEXT COLLATE "C" NOT NULL UNIQUE,
    role       TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    revoked_at BIGINT
);

-- The planner's statistics quote sample values, which would outlive a redaction.
ALTER TABLE events ALTER payload SET STATISTICS 0;
ALTER TABLE requests ALTER answer SET STATISTICS 0;
-- The default compression is slower than the disk, and the job stays locked meanwhile.
ALTER TABLE blobs ALTER bytes SET STATISTICS 0, ALTER bytes SET STORAGE EXTERNAL;
