-- The changes of migrations/sqlite/0002_format_2.sql, which explains them.

ALTER TABLE jobs RENAME TO job_headers;

-- A token that is tied to jobs has a tenant, and its globs as a JSON array.
ALTER TABLE tokens ADD COLUMN expires_at BIGINT;
ALTER TABLE tokens ADD COLUMN tenant TEXT;
ALTER TABLE tokens ADD COLUMN jobs TEXT;

ALTER TABLE tool_calls RENAME COLUMN shelf TO job_partition;

DROP INDEX events_of_note;
CREATE INDEX events_deciding ON events (id) WHERE type = 'call.decision';
CREATE INDEX events_erasing ON events (id)
WHERE type = 'call.redact' OR type = 'job.prune' OR type = 'checkpoint.prune' OR type = 'job.erase';

ALTER TABLE tool_calls ADD COLUMN unproven BIGINT NOT NULL DEFAULT 0;
CREATE INDEX calls_unproven ON tool_calls (fingerprint) WHERE unproven = 1;

ALTER TABLE tool_calls ADD COLUMN parent BIGINT;
CREATE INDEX calls_by_parent ON tool_calls (parent) WHERE parent IS NOT NULL;

ALTER TABLE runs ADD COLUMN turn TEXT COLLATE "C";
CREATE INDEX runs_by_turn ON runs (job, turn) WHERE turn IS NOT NULL;

CREATE TABLE origins (
    job_id      BIGINT NOT NULL,
    origin      BYTEA NOT NULL,
    call        BIGINT NOT NULL,
    asked_after BIGINT NOT NULL,
    is_own      BIGINT NOT NULL,
    PRIMARY KEY (job_id, origin, call)
);

CREATE TABLE call_lists (
    job_id BIGINT NOT NULL,
    kind   TEXT NOT NULL,
    name   BYTEA NOT NULL,
    call   BIGINT NOT NULL,
    PRIMARY KEY (job_id, kind, name, call)
);

CREATE TABLE replies (
    id      BIGINT PRIMARY KEY,
    turn    BIGINT NOT NULL,
    request BYTEA NOT NULL,
    clocks  BYTEA NOT NULL,
    origin  BYTEA,
    marks   TEXT NOT NULL
);
CREATE INDEX replies_by_request ON replies (request, id);
CREATE INDEX replies_by_origin ON replies (origin) WHERE origin IS NOT NULL;

UPDATE tool_calls SET parent = named.parent_id
FROM (SELECT child.id AS child_id, outer_call.id AS parent_id
      FROM tool_calls child JOIN tool_calls outer_call ON outer_call.idempotency_key = substr(child.call_id, 13)
      WHERE child.call_id LIKE 'inside call %' AND outer_call.id >> 32 = child.id >> 32) AS named
WHERE tool_calls.id = named.child_id;
UPDATE job_headers SET state = replace(state, '"lineage":{', '"lineage":{"has_children":true,')
WHERE id IN (SELECT parent >> 32 FROM tool_calls WHERE parent IS NOT NULL);

ALTER TABLE job_headers ADD COLUMN unsettled BIGINT NOT NULL DEFAULT 0;
UPDATE job_headers SET unsettled = 1
WHERE status = 'running' OR id IN (SELECT job_partition / 2 FROM tool_calls WHERE job_partition % 2 = 1);
CREATE INDEX jobs_unsettled ON job_headers (id) WHERE unsettled = 1;

ALTER TABLE job_headers ADD COLUMN settled_at BIGINT;
UPDATE job_headers SET settled_at = updated_at WHERE unsettled = 0;
CREATE INDEX jobs_settled ON job_headers (settled_at, id) WHERE settled_at IS NOT NULL;

ALTER TABLE job_headers ADD COLUMN ahead_of_feed BIGINT NOT NULL DEFAULT 1;
CREATE INDEX jobs_ahead_of_feed ON job_headers (id) WHERE ahead_of_feed = 1;

CREATE TABLE feed (
    position      BIGINT PRIMARY KEY,
    job_id        BIGINT NOT NULL,
    after_event   BIGINT NOT NULL,
    through_event BIGINT NOT NULL
);
CREATE INDEX feed_by_job ON feed (job_id, position);

CREATE TABLE feed_end (position BIGINT NOT NULL);
INSERT INTO feed_end VALUES (0);

CREATE TABLE shared_keys (
    digest BYTEA PRIMARY KEY,
    call   BIGINT NOT NULL
);

CREATE TABLE ledger_state (erasures BIGINT NOT NULL, key_check TEXT);
INSERT INTO ledger_state VALUES (0, NULL);

CREATE TABLE erasures (
    position     BIGINT PRIMARY KEY,
    job_id       BIGINT NOT NULL,
    through_run  BIGINT NOT NULL,
    with_scratch BIGINT NOT NULL
);

CREATE TABLE labels (
    job_id BIGINT NOT NULL,
    name   TEXT COLLATE "C" NOT NULL,
    value  TEXT COLLATE "C" NOT NULL,
    PRIMARY KEY (job_id, name)
);
CREATE INDEX labels_by_value ON labels (name, value, job_id);

CREATE TABLE recoveries (
    id           BIGINT PRIMARY KEY,
    cause        TEXT NOT NULL,
    recovered_by TEXT,
    stopped_at   BIGINT NOT NULL,
    due_at       BIGINT,
    waits_for    BIGINT,
    claims       BIGINT NOT NULL
);
CREATE INDEX recoveries_due ON recoveries (recovered_by, due_at, id) WHERE due_at IS NOT NULL;
CREATE INDEX recoveries_crashed ON recoveries (recovered_by, stopped_at) WHERE cause = 'crashed';

CREATE TABLE holds (
    job_id          BIGINT NOT NULL,
    idempotency_key TEXT NOT NULL,
    status          TEXT,
    event           BIGINT NOT NULL,
    since           BIGINT NOT NULL,
    PRIMARY KEY (job_id, idempotency_key)
);
CREATE INDEX holds_by_age ON holds (status, since);
CREATE INDEX holds_by_event ON holds (job_id, event);
INSERT INTO holds
SELECT held.id >> 32, held.idempotency_key, held.status, held.last_event, events.at
FROM tool_calls held JOIN events ON events.id = ((held.id >> 32) << 32) + held.last_event
WHERE held.status = 'awaiting_approval' OR held.status = 'in_doubt' AND held.effect IN ('write', 'once');

CREATE TABLE notices (
    id   BIGINT PRIMARY KEY,
    kind TEXT NOT NULL,
    at   BIGINT NOT NULL
);

CREATE TABLE destinations (
    name      TEXT PRIMARY KEY,
    selection TEXT NOT NULL,
    since     BIGINT NOT NULL,
    seen_at   BIGINT NOT NULL
);

CREATE TABLE deliveries (
    destination TEXT NOT NULL,
    notice      BIGINT NOT NULL,
    kind        TEXT NOT NULL,
    queued_at   BIGINT NOT NULL,
    due_at      BIGINT NOT NULL,
    attempts    BIGINT NOT NULL,
    PRIMARY KEY (destination, notice)
);
CREATE INDEX deliveries_due ON deliveries (destination, due_at, notice);

CREATE TABLE delivery_lock (id BIGINT NOT NULL);
INSERT INTO delivery_lock VALUES (0);

-- Only here: the topics that some request waits for. A waiter adds its row again after a crash.
CREATE UNLOGGED TABLE waits (topic BIGINT PRIMARY KEY);
