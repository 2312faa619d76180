-- The old name is left to crates/engine/src/store/fence.rs, which stops processes of format 1 with it.
ALTER TABLE jobs RENAME TO job_headers;

-- A token that is tied to jobs has a tenant, and its globs as a JSON array.
ALTER TABLE tokens ADD COLUMN expires_at INTEGER;
ALTER TABLE tokens ADD COLUMN tenant TEXT;
ALTER TABLE tokens ADD COLUMN jobs TEXT;

ALTER TABLE tool_calls RENAME COLUMN shelf TO job_partition;

-- The old condition had an IN list, for which SQLite builds a temporary table at every insert.
DROP INDEX events_of_note;
CREATE INDEX events_deciding ON events (id) WHERE type = 'call.decision';
CREATE INDEX events_erasing ON events (id)
WHERE type = 'call.redact' OR type = 'job.prune' OR type = 'checkpoint.prune' OR type = 'job.erase';

-- 1 for a failure that may have acted.
ALTER TABLE tool_calls ADD COLUMN unproven BIGINT NOT NULL DEFAULT 0;
CREATE INDEX calls_unproven ON tool_calls (fingerprint) WHERE unproven = 1;

-- The id of the call inside which it was made.
ALTER TABLE tool_calls ADD COLUMN parent BIGINT;
CREATE INDEX calls_by_parent ON tool_calls (parent) WHERE parent IS NOT NULL;

-- The caller's id for the request that the run works on.
ALTER TABLE runs ADD COLUMN turn TEXT;
CREATE INDEX runs_by_turn ON runs (job, turn) WHERE turn IS NOT NULL;

-- The calls that a request of a given origin has meant. `origin` is a digest of lineage, tool and origin.
CREATE TABLE origins (
    job_id      BIGINT NOT NULL,
    origin      BLOB NOT NULL,
    call        BIGINT NOT NULL,
    -- The call's failures up to this event answered other requests.
    asked_after BIGINT NOT NULL,
    -- 1 if that request made the call, and 0 if it met another's.
    is_own      BIGINT NOT NULL,
    PRIMARY KEY (job_id, origin, call)
) WITHOUT ROWID;

-- Calls that a begin must find without walking their job. `name` is a digest, and `call` the id of a call.
CREATE TABLE call_lists (
    job_id BIGINT NOT NULL,
    kind   TEXT NOT NULL,
    name   BLOB NOT NULL,
    call   BIGINT NOT NULL,
    PRIMARY KEY (job_id, kind, name, call)
) WITHOUT ROWID;

-- The model replies that a resume can be given. Each reply is the payload of the event with the same id.
CREATE TABLE replies (
    id      INTEGER PRIMARY KEY,
    -- The first run of its turn.
    turn    BIGINT NOT NULL,
    -- Digests: of the turn and the request without its clocks; of the clocks; of the request's origin.
    request BLOB NOT NULL,
    clocks  BLOB NOT NULL,
    origin  BLOB,
    marks   TEXT NOT NULL
);
CREATE INDEX replies_by_request ON replies (request);
CREATE INDEX replies_by_origin ON replies (origin) WHERE origin IS NOT NULL;

-- In format 1, Python named a call's parent in its `call_id`.
UPDATE tool_calls SET parent = named.parent_id
FROM (SELECT child.id AS child_id, outer_call.id AS parent_id
      FROM tool_calls child JOIN tool_calls outer_call ON outer_call.idempotency_key = substr(child.call_id, 13)
      WHERE child.call_id LIKE 'inside call %' AND outer_call.id >> 32 = child.id >> 32) AS named
WHERE tool_calls.id = named.child_id;
UPDATE job_headers SET state = replace(state, '"lineage":{', '"lineage":{"has_children":true,')
WHERE id IN (SELECT parent >> 32 FROM tool_calls WHERE parent IS NOT NULL);

-- 1 while its run has not ended, or it has unfinished calls.
ALTER TABLE job_headers ADD COLUMN unsettled BIGINT NOT NULL DEFAULT 0;
UPDATE job_headers SET unsettled = 1
WHERE status = 'running' OR id IN (SELECT job_partition / 2 FROM tool_calls WHERE job_partition % 2 = 1);
CREATE INDEX jobs_unsettled ON job_headers (id) WHERE unsettled = 1;

-- Its `updated_at`, unless it is unsettled. So the index finds the latest jobs, and no call has to maintain it.
ALTER TABLE job_headers ADD COLUMN settled_at BIGINT;
UPDATE job_headers SET settled_at = updated_at WHERE unsettled = 0;
CREATE INDEX jobs_settled ON job_headers (settled_at, id) WHERE settled_at IS NOT NULL;

-- 1 if the job may have events that are not in the feed.
ALTER TABLE job_headers ADD COLUMN ahead_of_feed BIGINT NOT NULL DEFAULT 1;
CREATE INDEX jobs_ahead_of_feed ON job_headers (id) WHERE ahead_of_feed = 1;

-- The order in which followers get all jobs' events.
CREATE TABLE feed (
    position      INTEGER PRIMARY KEY,
    job_id        BIGINT NOT NULL,
    after_event   BIGINT NOT NULL,
    through_event BIGINT NOT NULL
);
CREATE INDEX feed_by_job ON feed (job_id, position);

-- One row, whose lock lets one follower at a time extend the feed.
CREATE TABLE feed_end (position BIGINT NOT NULL);
INSERT INTO feed_end VALUES (0);

-- The keys of scope `ledger`. `call` is the id of the call that last executed under the key.
CREATE TABLE shared_keys (
    digest BLOB PRIMARY KEY,
    call   BIGINT NOT NULL
) WITHOUT ROWID;

-- One row. `key_check` tells the key of an encrypted ledger, and is NULL in any other.
CREATE TABLE ledger_state (erasures BIGINT NOT NULL, key_check TEXT);
INSERT INTO ledger_state VALUES (0, NULL);

-- Each erasure, for the workers whose report files may quote what it erased.
CREATE TABLE erasures (
    position     INTEGER PRIMARY KEY,
    job_id       BIGINT NOT NULL,
    through_run  BIGINT NOT NULL,
    with_scratch BIGINT NOT NULL
);

CREATE TABLE labels (
    job_id BIGINT NOT NULL,
    name   TEXT NOT NULL,
    value  TEXT NOT NULL,
    PRIMARY KEY (job_id, name)
) WITHOUT ROWID;
CREATE INDEX labels_by_value ON labels (name, value, job_id);

-- The turns that crashed or are held, each under the id of its last run.
CREATE TABLE recoveries (
    id           INTEGER PRIMARY KEY,
    cause        TEXT NOT NULL,
    recovered_by TEXT,
    stopped_at   BIGINT NOT NULL,
    -- NULL while it waits for a decision, and once it has been claimed too often.
    due_at       BIGINT,
    -- The id of another job's call, which holds it through a ledger-wide key.
    waits_for    BIGINT,
    claims       BIGINT NOT NULL
);
CREATE INDEX recoveries_due ON recoveries (recovered_by, due_at, id) WHERE due_at IS NOT NULL;
CREATE INDEX recoveries_crashed ON recoveries (recovered_by, stopped_at) WHERE cause = 'crashed';

-- The calls that are holds now. `event` is the one at which each became one.
CREATE TABLE holds (
    job_id          BIGINT NOT NULL,
    idempotency_key TEXT NOT NULL,
    -- NULL while a resume has dropped the call, and may ask for it again.
    status          TEXT,
    event           BIGINT NOT NULL,
    since           BIGINT NOT NULL,
    PRIMARY KEY (job_id, idempotency_key)
) WITHOUT ROWID;
CREATE INDEX holds_by_age ON holds (status, since);
CREATE INDEX holds_by_event ON holds (job_id, event);
INSERT INTO holds
SELECT held.id >> 32, held.idempotency_key, held.status, held.last_event, events.at
FROM tool_calls held JOIN events ON events.id = ((held.id >> 32) << 32) + held.last_event
WHERE held.status = 'awaiting_approval' OR held.status = 'in_doubt' AND held.effect IN ('write', 'once');

-- The outbox: holds and ends of runs that no deliverer has queued yet, each under the id of its event.
CREATE TABLE notices (
    id   INTEGER PRIMARY KEY,
    kind TEXT NOT NULL,
    at   BIGINT NOT NULL
);

-- Each [[notify]] that a deliverer has named, without its address or secret. `selection` is JSON.
CREATE TABLE destinations (
    name      TEXT PRIMARY KEY,
    selection TEXT NOT NULL,
    since     BIGINT NOT NULL,
    seen_at   BIGINT NOT NULL
) WITHOUT ROWID;

-- The notices that a destination has yet to take. A lease and a retry both move `due_at`.
CREATE TABLE deliveries (
    destination TEXT NOT NULL,
    notice      BIGINT NOT NULL,
    kind        TEXT NOT NULL,
    queued_at   BIGINT NOT NULL,
    due_at      BIGINT NOT NULL,
    attempts    BIGINT NOT NULL,
    PRIMARY KEY (destination, notice)
) WITHOUT ROWID;
CREATE INDEX deliveries_due ON deliveries (destination, due_at, notice);

-- One row, whose lock lets one deliverer at a time change the two tables above.
CREATE TABLE delivery_lock (id BIGINT NOT NULL);
INSERT INTO delivery_lock VALUES (0);
