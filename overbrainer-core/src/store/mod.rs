//! The run store: one SQLite file, and a folder for each run's log and lock.

mod lock;
mod sweeps;
mod tally;

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use rusqlite::{Connection, Row, TransactionBehavior, params};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;

pub(crate) use lock::{DriverLock, is_locked};
pub(crate) use sweeps::{SweepHeading, SweepRecord};

use crate::ids::RunId;
use crate::lifecycle::{Crew, Request};
use crate::report::RunEvent;
use crate::spec::JobSpec;

/// Each takes the store from the format version of its index to the next.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql"), include_str!("crews.sql")];

const SUMMARY: &str = "id, name, provider, created_at, results_dir, state, sweep, crew";

/// The run store cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[error("run store: {0}")]
pub struct StoreError(Box<dyn std::error::Error + Send + Sync>);

macro_rules! store_error_from {
    ($($source:ty),*) => {$(
        impl From<$source> for StoreError {
            fn from(error: $source) -> Self {
                Self(error.into())
            }
        }
    )*};
}
store_error_from!(rusqlite::Error, serde_json::Error, jiff::Error, std::io::Error, String);

type Stored<T> = Result<T, StoreError>;

/// What never changes about a run.
#[derive(Debug, Clone)]
pub(crate) struct Heading {
    pub id: RunId,
    pub name: Option<String>,
    pub sweep: Option<RunId>,
    pub provider: String,
    pub created_at: Timestamp,
    pub results_dir: PathBuf,
}

/// All that a driver needs.
#[derive(Debug, Clone)]
pub(crate) struct Record {
    pub heading: Heading,
    pub state: Crew,
    pub account: String,
    pub credentials: SecretString,
    pub spec: JobSpec,
}

/// A row's place in the order of its table.
pub(crate) type Seq = i64;

#[derive(Clone)]
pub(crate) struct Store {
    home: Arc<Path>,
    db: Arc<Mutex<Connection>>,
}

/// Makes a folder that only the user can enter, since keys and logs go into it.
pub(crate) fn private_folder(path: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Where one node's log is, within its run's folder. Each restart has its own, since a log is
/// fetched from the offset at which its copy ends.
pub(crate) fn log_folder(run: &Path, node: Option<u32>, restart: u32) -> PathBuf {
    let mut folder = run.to_owned();
    folder.extend((restart > 0).then(|| format!("restart-{restart}")));
    folder.extend(node.map(|rank| format!("node-{rank}")));
    folder
}

impl Store {
    pub fn open(home: &Path) -> Stored<Self> {
        let path = home.join("runs.db");
        let open = || -> Stored<Connection> {
            private_folder(home)?;
            // Made here, because SQLite would let everyone read it. Never opened a second time:
            // closing a file drops every POSIX lock that the process holds on it.
            match std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path) {
                Err(error) if error.kind() != std::io::ErrorKind::AlreadyExists => {
                    return Err(error.into());
                }
                _ => {}
            }
            let mut db = Connection::open(&path)?;
            db.busy_timeout(Duration::from_secs(30))?;
            db.execute_batch("PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST;")?;
            migrate(&mut db, home)?;
            Ok(db)
        };
        let db = open()
            .map_err(|StoreError(cause)| format!("cannot open {}: {cause}", path.display()))?;
        Ok(Self { home: home.into(), db: Arc::new(Mutex::new(db)) })
    }

    fn db(&self) -> MutexGuard<'_, Connection> {
        self.db.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Where a run's log and lock are.
    pub fn folder(&self, run: &RunId) -> PathBuf {
        self.home.join("runs").join(run.as_str())
    }

    pub fn insert(&self, record: &Record) -> Stored<()> {
        let Record { heading, state, account, credentials, spec } = record;
        let [first, rest] = state.encode()?;
        self.db().execute(
            "INSERT INTO runs (id, name, provider, created_at, results_dir, open, state, crew, account, credentials, spec, sweep)
             VALUES (?, ?, ?, ?, ?, 1, ?, ?, ?, ?, ?, ?)",
            params![
                heading.id.as_str(),
                heading.name,
                heading.provider,
                heading.created_at.to_string(),
                heading.results_dir.to_string_lossy(),
                first,
                rest,
                account,
                credentials.expose_secret(),
                serde_json::to_string(spec)?,
                heading.sweep.as_ref().map(RunId::as_str),
            ],
        )?;
        Ok(())
    }

    /// Durably, and as one: saves the state, appends the events, and drops the requests up to
    /// `answered`.
    pub fn save(
        &self,
        run: &RunId,
        state: &Crew,
        events: &[RunEvent],
        answered: Seq,
    ) -> Stored<()> {
        let ([first, rest], mut db) = (state.encode()?, self.db());
        let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change
            .prepare_cached("UPDATE runs SET state = ?2, crew = ?4, open = ?3, credentials = iif(?3, credentials, '') WHERE id = ?1")?
            .execute(params![run.as_str(), first, state.is_open(), rest])?;
        events.iter().try_for_each(|event| append(&change, event))?;
        change
            .prepare_cached("DELETE FROM requests WHERE run = ? AND seq <= ?")?
            .execute(params![run.as_str(), answered])?;
        Ok(change.commit()?)
    }

    /// Notes that the run's pod was seen under other credentials, which so belong to its account.
    pub fn set_account(&self, run: &RunId, account: &str) -> Stored<()> {
        self.db().execute("UPDATE runs SET account = ? WHERE id = ?", [account, run.as_str()])?;
        Ok(())
    }

    pub fn record(&self, run: &RunId) -> Stored<Option<Record>> {
        let sql = format!("SELECT {SUMMARY}, account, credentials, spec FROM runs WHERE id = ?");
        let records = self.rows(&sql, [run.as_str()], |row| {
            let (heading, state) = summary(row)?;
            let credentials = row.get::<_, String>(9)?.into();
            Ok(Record { heading, state, account: row.get(8)?, credentials, spec: json(row, 10)? })
        })?;
        Ok(records.into_iter().next())
    }

    /// The `gist` of every open run and of the `recent` newest, newest first. That must not use
    /// the store.
    pub fn list<T>(&self, recent: usize, gist: impl Fn(Heading, Crew) -> T) -> Stored<Vec<T>> {
        let sql = format!(
            "SELECT {SUMMARY} FROM runs WHERE seq IN (SELECT seq FROM runs WHERE open
             UNION SELECT seq FROM (SELECT seq FROM runs ORDER BY seq DESC LIMIT ?)) ORDER BY seq DESC"
        );
        let read = |row: &Row| summary(row).map(|(heading, state)| gist(heading, state));
        self.rows(&sql, [i64::try_from(recent).unwrap_or(i64::MAX)], read)
    }

    /// The runs and sweeps that `text` can mean: the one with that id; else the open ones of that name, or
    /// the newest if none is open; else those whose id starts so.
    pub fn find(&self, text: &str) -> Stored<Vec<RunId>> {
        for condition in [
            "id = lower(?1)",
            "name = ?1 AND open",
            "id = (SELECT id FROM names WHERE name = ?1 ORDER BY julianday(created_at) DESC, seq DESC LIMIT 1)",
            "?1 != '' AND id >= lower(?1) AND id < lower(?1) || '~'",
        ] {
            let sql = format!("SELECT id FROM names WHERE {condition} ORDER BY seq DESC LIMIT 10");
            let found = self.rows(&sql, [text], id)?;
            if !found.is_empty() {
                return Ok(found);
            }
        }
        Ok(Vec::new())
    }

    pub fn events(&self, run: &RunId, after: Seq) -> Stored<Vec<(Seq, RunEvent)>> {
        let sql = "SELECT seq, event FROM events WHERE run = ?1 AND seq > ?2
                   UNION ALL SELECT seq, event FROM events WHERE sweep = ?1 AND seq > ?2 ORDER BY seq";
        self.rows(sql, params![run.as_str(), after], |row| Ok((row.get(0)?, json(row, 1)?)))
    }

    pub fn request(&self, run: &RunId, request: Request) -> Stored<()> {
        let request = serde_json::to_string(&request)?;
        self.db().execute(
            "INSERT INTO requests (run, request) VALUES (?, ?)",
            [run.as_str(), &request],
        )?;
        Ok(())
    }

    /// The requests after `answered`, which is moved past them.
    pub fn take_requests(&self, run: &RunId, answered: &mut Seq) -> Vec<Request> {
        let sql = "SELECT seq, request FROM requests WHERE run = ? AND seq > ? ORDER BY seq";
        let stored = self
            .rows(sql, params![run.as_str(), *answered], |row| Ok((row.get(0)?, json(row, 1)?)))
            .unwrap_or_default();
        *answered = stored.last().map_or(*answered, |(seq, _)| *seq);
        stored.into_iter().map(|(_, request)| request).collect()
    }

    fn rows<T>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl Fn(&Row) -> Stored<T>,
    ) -> Stored<Vec<T>> {
        self.db().prepare_cached(sql)?.query_and_then(values, read)?.collect()
    }
}

fn append(db: &Connection, event: &RunEvent) -> Stored<()> {
    let sql = "INSERT INTO events (run, sweep, event) VALUES (?1, (SELECT sweep FROM runs WHERE id = ?1), ?2)";
    Ok(db
        .prepare_cached(sql)?
        .execute([event.run.as_str(), &serde_json::to_string(event)?])
        .map(drop)?)
}

fn id(row: &Row) -> Stored<RunId> {
    Ok(row.get::<_, String>(0)?.as_str().into())
}

fn json<T: DeserializeOwned>(row: &Row, column: usize) -> Stored<T> {
    Ok(serde_json::from_str(&row.get::<_, String>(column)?)?)
}

fn summary(row: &Row) -> Stored<(Heading, Crew)> {
    let heading = Heading {
        id: id(row)?,
        sweep: row.get::<_, Option<String>>(6)?.map(|id| id.as_str().into()),
        name: row.get(1)?,
        provider: row.get(2)?,
        created_at: row.get::<_, String>(3)?.parse()?,
        results_dir: row.get::<_, String>(4)?.into(),
    };
    let [first, rest]: [String; 2] = [row.get(5)?, row.get(7)?];
    Ok((heading, Crew::decode([&first, &rest])?))
}

fn migrate(db: &mut Connection, home: &Path) -> Stored<()> {
    let pending = |db: &Connection| -> Stored<&[&str]> {
        let version: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let newer = || format!("its format version is {version}, which needs a newer overbrainer");
        Ok(MIGRATIONS.get(version as usize..).ok_or_else(newer)?)
    };
    if pending(db)?.is_empty() {
        return Ok(());
    }
    // SQLite does not wait for its turn to change the journal mode, so first users queue here.
    let turn = std::fs::File::open(home)?;
    turn.lock()?;
    db.pragma_update(None, "journal_mode", "WAL")?;
    let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for migration in pending(&change)? {
        change.execute_batch(migration)?;
    }
    change.pragma_update(None, "user_version", MIGRATIONS.len() as u32)?;
    change.commit()?;
    Ok(turn.unlock()?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn add(store: &Store, id: &str, name: &str) -> Record {
        let spec = JobSpec::new(".", "true");
        let heading = Heading {
            id: id.into(),
            name: Some(name.into()),
            sweep: None,
            provider: "local".into(),
            created_at: Timestamp::UNIX_EPOCH,
            results_dir: "/out".into(),
        };
        let state = Crew::new(id.into(), &spec, Vec::new());
        let record =
            Record { heading, state, account: String::new(), credentials: "key".into(), spec };
        store.insert(&record).unwrap();
        record
    }

    fn close(store: &Store, mut record: Record) {
        let begin = crate::lifecycle::Input::Begin(crate::Mode::Reconcile, Vec::new());
        record.state.step(Timestamp::UNIX_EPOCH, None, begin);
        store.save(&record.heading.id, &record.state, &[], 0).unwrap();
    }

    #[test]
    fn a_run_is_found_by_id_prefix_or_name() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        let (first, second) = (add(&store, "abc11111", "tune"), add(&store, "abd22222", "tune"));
        let find = |text| Vec::from_iter(store.find(text).unwrap().iter().map(RunId::to_string));
        assert_eq!(find("ABC"), ["abc11111"]);
        assert_eq!(find("ab"), ["abd22222", "abc11111"]);
        assert_eq!(find("tune"), ["abd22222", "abc11111"]);
        close(&store, second);
        assert_eq!(find("tune"), ["abc11111"]);
        close(&store, first);
        assert_eq!(find("tune"), ["abd22222"]);
        for text in ["", "%", "' OR 1=1 --"] {
            assert!(find(text).is_empty());
        }
    }

    #[test]
    fn keys_are_private_and_dropped_when_the_run_closes() {
        let home = tempfile::tempdir().unwrap();
        let store = Store::open(home.path()).unwrap();
        close(&store, add(&store, "abc11111", "tune"));
        assert_eq!(
            store.record(&"abc11111".into()).unwrap().unwrap().credentials.expose_secret(),
            ""
        );
        assert_eq!(
            home.path().join("runs.db").metadata().unwrap().permissions().mode() & 0o777,
            0o600
        );
    }

    #[test]
    fn a_store_from_a_newer_release_is_refused_untouched() {
        let home = tempfile::tempdir().unwrap();
        Store::open(home.path()).unwrap().db().pragma_update(None, "user_version", 99).unwrap();
        assert!(
            Store::open(home.path())
                .err()
                .unwrap()
                .to_string()
                .contains("needs a newer overbrainer")
        );
    }

    #[test]
    fn many_first_users_can_open_a_new_store_at_once() {
        let home = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for n in 0..8 {
                let home = home.path();
                scope.spawn(move || add(&Store::open(home).unwrap(), &format!("run{n}"), "x"));
            }
        });
        assert_eq!(Store::open(home.path()).unwrap().list(0, |_, _| ()).unwrap().len(), 8);
    }
}
