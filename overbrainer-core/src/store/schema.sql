-- Format version 1.

CREATE TABLE runs (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    name        TEXT,
    sweep       TEXT,              -- the id of the sweep that it is a worker of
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
CREATE INDEX runs_by_sweep ON runs (sweep) WHERE sweep IS NOT NULL;

-- A sweep's id is drawn like a run's, and stands for it in `events` and `requests`.
CREATE TABLE sweeps (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    name        TEXT,
    created_at  TEXT NOT NULL,     -- RFC 3339
    results_dir TEXT NOT NULL,
    open        INTEGER NOT NULL,
    roster      TEXT NOT NULL,     -- JSON: its workers and their shares
    scheme      TEXT NOT NULL      -- JSON: its job files, limits and offers
);

CREATE TABLE jobs (
    sweep  TEXT NOT NULL REFERENCES sweeps (id),
    number INTEGER NOT NULL,
    job    TEXT NOT NULL,          -- JSON
    PRIMARY KEY (sweep, number)
) WITHOUT ROWID;

CREATE VIEW names AS
    SELECT id, name, open, created_at, seq FROM runs UNION ALL SELECT id, name, open, created_at, seq FROM sweeps;

-- What drivers have published, for other processes to follow. The job's log is kept in files.
CREATE TABLE events (
    seq   INTEGER PRIMARY KEY AUTOINCREMENT,
    run   TEXT NOT NULL,
    sweep TEXT,                    -- set for a worker's events, which are also its sweep's
    event TEXT NOT NULL            -- JSON
);
CREATE INDEX events_by_run ON events (run, seq);
CREATE INDEX events_by_sweep ON events (sweep, seq) WHERE sweep IS NOT NULL;

-- What other processes ask of a run's driver.
CREATE TABLE requests (
    seq     INTEGER PRIMARY KEY AUTOINCREMENT,
    run     TEXT NOT NULL,
    request TEXT NOT NULL          -- JSON
);
