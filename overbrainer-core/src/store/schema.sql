-- Format version 1.

CREATE TABLE runs (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    name        TEXT,
    provider    TEXT NOT NULL,
    created_at  TEXT NOT NULL,     -- RFC 3339
    results_dir TEXT NOT NULL,
    open        INTEGER NOT NULL,  -- whether anything of the run may still exist at the provider
    state       TEXT NOT NULL,     -- JSON: the lifecycle
    account     TEXT NOT NULL,     -- the provider's fingerprint of its endpoint and key
    credentials TEXT NOT NULL,     -- the transport's; emptied when the run closes
    spec        TEXT NOT NULL      -- JSON: the job, with the names of its secrets but no values
);
CREATE INDEX runs_by_name ON runs (name);
CREATE INDEX open_runs ON runs (seq) WHERE open;

-- What drivers have published, for other processes to follow. The job's log is kept in files.
CREATE TABLE events (
    seq   INTEGER PRIMARY KEY AUTOINCREMENT,
    run   TEXT NOT NULL REFERENCES runs (id),
    event TEXT NOT NULL            -- JSON
);
CREATE INDEX events_by_run ON events (run, seq);

-- What other processes ask of a run's driver.
CREATE TABLE requests (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    run     TEXT NOT NULL REFERENCES runs (id),
    request TEXT NOT NULL          -- JSON
);
