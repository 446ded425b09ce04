//! Questions about the whole store at once.

use std::collections::BTreeMap;

use rusqlite::Row;

use super::{Store, Stored, id, json};
use crate::ids::RunId;
use crate::overview::Counters;

// `instr` spares SQLite from parsing the JSON of every event.
const DELETES: &str = r#"
    SELECT event -> 'reason', count(*) FROM events
    WHERE instr(event, '"deleting"') AND event ->> 'status' = 'deleting' GROUP BY 1"#;

// A type is also unavailable after a bad boot or an unclear call, but then other events come between.
const FAILED_STARTS: &str = r#"
    SELECT event ->> 'gpu_type', count(*) FROM events AS this
    WHERE instr(event, '"unavailable"') AND event ->> 'status' = 'unavailable'
      AND (SELECT event ->> 'status' FROM events WHERE run = this.run AND seq < this.seq
           ORDER BY seq DESC LIMIT 1) = 'creating'
    GROUP BY 1"#;

const FAILED_RUNS: &str = r#"
    SELECT value -> 'reason', count(*) FROM runs, json_each(crew, '$[0].conditions')
    WHERE instr(crew, '"failed"') AND value ->> 'type' = 'failed' GROUP BY 1"#;

impl Store {
    pub fn counters(&self) -> Stored<Counters> {
        let count = |row: &Row| row.get(1).map(i64::unsigned_abs);
        let deletes = self.rows(DELETES, [], |row| Ok((json(row, 0)?, count(row)?)))?;
        let failed = self.rows(FAILED_STARTS, [], |row| Ok((row.get(0)?, count(row)?)))?;
        let runs = self.rows(FAILED_RUNS, [], |row| Ok((json(row, 0)?, count(row)?)))?;
        Ok(Counters {
            failed_runs: runs.into_iter().collect(),
            deletes: deletes.into_iter().collect(),
            failed_starts: failed.into_iter().collect(),
        })
    }

    pub fn sweep_names(&self) -> Stored<BTreeMap<RunId, Option<String>>> {
        let names = self.rows("SELECT id, name FROM sweeps", [], |row| Ok((id(row)?, row.get(1)?)));
        Ok(names?.into_iter().collect())
    }
}
