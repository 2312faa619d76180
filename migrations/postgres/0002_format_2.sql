-- The changes of migrations/sqlite/0002_format_2.sql, which explains them.

ALTER TABLE jobs RENAME TO job_headers;

ALTER TABLE tool_calls RENAME COLUMN shelf TO job_partition;

DROP INDEX events_of_note;
CREATE INDEX events_deciding ON events (id) WHERE type = 'call.decision';
CREATE INDEX events_erasing ON events (id) WHERE type = 'call.redact' OR type = 'job.prune' OR type = 'checkpoint.prune';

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
