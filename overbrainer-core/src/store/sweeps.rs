//! The store's tables for sweeps.

use std::path::PathBuf;

use jiff::Timestamp;
use rusqlite::{Connection, TransactionBehavior, params};

use super::{Seq, Store, Stored, append, json, summary};
use crate::ids::RunId;
use crate::lifecycle::Crew;
use crate::report::{Event, RunEvent};
use crate::sweep::roster::Roster;
use crate::sweep::{Scheme, SweepJob};

#[derive(Debug, Clone)]
pub(crate) struct SweepHeading {
    pub id: RunId,
    pub name: Option<String>,
    pub created_at: Timestamp,
    pub results_dir: PathBuf,
}

pub(crate) struct SweepRecord {
    pub heading: SweepHeading,
    pub open: bool,
    pub scheme: Scheme,
    pub roster: Roster,
    pub jobs: Vec<SweepJob>,
}

fn put_jobs(db: &Connection, sweep: &RunId, jobs: &[SweepJob]) -> Stored<()> {
    let mut put =
        db.prepare_cached("INSERT OR REPLACE INTO jobs (sweep, number, job) VALUES (?, ?, ?)")?;
    jobs.iter().try_for_each(|job| {
        Ok(put
            .execute(params![sweep.as_str(), job.number as i64, serde_json::to_string(job)?])
            .map(drop)?)
    })
}

impl Store {
    pub fn insert_sweep(&self, record: &SweepRecord) -> Stored<()> {
        let SweepRecord { heading, scheme, roster, jobs, .. } = record;
        let mut db = self.db();
        let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change.execute(
            "INSERT INTO sweeps (id, name, created_at, results_dir, open, roster, scheme) VALUES (?, ?, ?, ?, 1, ?, ?)",
            params![
                heading.id.as_str(),
                heading.name,
                heading.created_at.to_string(),
                heading.results_dir.to_string_lossy(),
                serde_json::to_string(roster)?,
                serde_json::to_string(scheme)?,
            ],
        )?;
        put_jobs(&change, &heading.id, jobs)?;
        Ok(change.commit()?)
    }

    /// Saves the roster, and drops the requests up to `answered`.
    pub fn save_roster(
        &self,
        sweep: &RunId,
        roster: &Roster,
        open: bool,
        answered: Seq,
    ) -> Stored<()> {
        let mut db = self.db();
        let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        change.execute(
            "UPDATE sweeps SET roster = ?, open = ? WHERE id = ?",
            params![serde_json::to_string(roster)?, open, sweep.as_str()],
        )?;
        change.execute(
            "DELETE FROM requests WHERE run = ? AND seq <= ?",
            params![sweep.as_str(), answered],
        )?;
        Ok(change.commit()?)
    }

    /// Saves jobs, with an event for each.
    pub fn save_jobs(&self, sweep: &RunId, jobs: &[SweepJob], at: Timestamp) -> Stored<()> {
        let mut db = self.db();
        let change = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        put_jobs(&change, sweep, jobs)?;
        for job in jobs {
            append(
                &change,
                &RunEvent {
                    at,
                    run: sweep.clone(),
                    node: None,
                    event: Event::Job(Box::new(job.clone())),
                },
            )?;
        }
        Ok(change.commit()?)
    }

    pub fn sweep(&self, id: &RunId) -> Stored<Option<SweepRecord>> {
        let sql =
            "SELECT name, created_at, results_dir, open, scheme, roster FROM sweeps WHERE id = ?";
        let mut records = self.rows(sql, [id.as_str()], |row| {
            let (created_at, results_dir) =
                (row.get::<_, String>(1)?.parse()?, row.get::<_, String>(2)?.into());
            let heading =
                SweepHeading { id: id.clone(), name: row.get(0)?, created_at, results_dir };
            Ok(SweepRecord {
                heading,
                open: row.get(3)?,
                scheme: json(row, 4)?,
                roster: json(row, 5)?,
                jobs: Vec::new(),
            })
        })?;
        let Some(record) = records.pop() else { return Ok(None) };
        let jobs = self.rows(
            "SELECT job FROM jobs WHERE sweep = ? ORDER BY number",
            [id.as_str()],
            |row| json(row, 0),
        )?;
        Ok(Some(SweepRecord { jobs, ..record }))
    }

    pub fn job(&self, sweep: &RunId, number: usize) -> Stored<Option<SweepJob>> {
        let sql = "SELECT job FROM jobs WHERE sweep = ? AND number = ?";
        Ok(self.rows(sql, params![sweep.as_str(), number as i64], |row| json(row, 0))?.pop())
    }

    /// Every open sweep and the `recent` newest, newest first.
    pub fn sweeps(&self, recent: usize) -> Stored<Vec<RunId>> {
        let sql = "SELECT id FROM sweeps WHERE open OR seq IN (SELECT seq FROM sweeps ORDER BY seq DESC LIMIT ?) ORDER BY seq DESC";
        self.rows(sql, [i64::try_from(recent).unwrap_or(i64::MAX)], super::id)
    }

    /// The sweep that has this id, or this worker.
    pub fn sweep_of(&self, id: &RunId) -> Stored<Option<RunId>> {
        let sql =
            "SELECT id FROM sweeps WHERE id = ?1 OR id = (SELECT sweep FROM runs WHERE id = ?1)";
        Ok(self.rows(sql, [id.as_str()], super::id)?.pop())
    }

    pub fn workers(&self, sweep: &RunId) -> Stored<Vec<(super::Heading, Crew)>> {
        self.rows(
            &format!("SELECT {} FROM runs WHERE sweep = ? ORDER BY seq", super::SUMMARY),
            [sweep.as_str()],
            summary,
        )
    }
}
