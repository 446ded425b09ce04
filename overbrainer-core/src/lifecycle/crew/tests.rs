//! The state machine of a group, on production timings.

use std::time::Duration;

use super::*;
use crate::contract::{
    CreateError, Endpoint, Network, Offer, PodState, ProviderError, Retention, Waiting,
};
use crate::lifecycle::{News, Phase, Task, Work};
use crate::remote::workload::Greeting;
use crate::report::{EndCause, JobEnd, Obstacle, Reason, Results, RunPhase, RunStatus};
use crate::store::Heading;
use crate::units::Rate;
use crate::{DeleteReason, Role};

const VERIFIED: Results = Results { files: 1, bytes: 1, complete: true };

/// Three nodes at $2/h each, with $12 between them, and two data centers to try.
struct Rig {
    crew: Crew,
    now: Timestamp,
    events: Vec<Event>,
}

impl Rig {
    fn new(change: impl FnOnce(&mut JobSpec)) -> Self {
        Self::on(false, change)
    }

    fn on(indivisible: bool, change: impl FnOnce(&mut JobSpec)) -> Self {
        let mut spec = JobSpec { nodes: 3, ..JobSpec::new(".", "true") };
        spec.max_cost_usd = Some(Usd::from_cents(1200));
        change(&mut spec);
        let offer = |place| Offer {
            retention: Retention::Parks(Rate::FREE),
            network: Some(Network { indivisible, ..Network::new(place) }),
            ..Offer::new("gpu", Rate::per_hour(Usd::from_cents(200)))
        };
        let crew =
            Crew::new("run".into(), &spec, ["east", "west"].map(offer).map(Choice::from).into());
        let mut rig = Self { crew, now: Timestamp::UNIX_EPOCH, events: Vec::new() };
        rig.step(None, Input::Begin(Mode::WithinLimits, Vec::new()));
        rig
    }

    fn step(&mut self, rank: Option<usize>, input: Input) -> &mut Self {
        let member = rank.map(|rank| self.crew.book.round + rank);
        self.events.extend(self.crew.step(self.now, member, input).into_iter().map(|(_, it)| it));
        let [first, rest] = self.crew.encode().unwrap();
        assert_eq!(Crew::decode([&first, &rest]).unwrap().encode().unwrap(), [first, rest]);
        self
    }

    fn info(&self, rank: usize, state: PodState) -> PodInfo {
        let member = &self.crew.present()[rank];
        let name = match &member.phase {
            Phase::Creating(intent) | Phase::Settling(intent) => intent.name.clone(),
            _ => member.pod().unwrap().intent.name.clone(),
        };
        let pod = PodInfo::new(name.as_str().into(), name, Some(member.marker().clone()), state);
        PodInfo { address: Some(format!("host{rank}")), ..pod }
    }

    fn tell(&mut self, ranks: &[usize], news: News) -> &mut Self {
        for &rank in ranks {
            let id = self.info(rank, PodState::Active).id;
            self.step(Some(rank), Input::Pod(id, news.clone()));
        }
        self
    }

    fn create(&mut self, ranks: &[usize]) -> &mut Self {
        for &rank in ranks {
            self.step(Some(rank), Input::Created(Ok(self.info(rank, PodState::Active))));
        }
        self
    }

    fn upload(&mut self, ranks: &[usize]) -> &mut Self {
        self.tell(ranks, News::Booted(Greeting::default())).tell(ranks, News::Uploaded)
    }

    fn reach(&mut self, ranks: &[usize]) -> &mut Self {
        for &rank in ranks {
            let endpoint = Endpoint { host: format!("host{rank}"), port: 22, user: "root".into() };
            self.tell(&[rank], News::Seen(self.info(rank, PodState::Reachable(endpoint))));
        }
        self
    }

    fn run(&mut self) -> &mut Self {
        self.create(&[0, 1, 2]).upload(&[0, 1, 2]).tell(&[0, 1, 2], News::Started)
    }

    fn end(&mut self, ranks: &[usize], code: i32, cause: EndCause) -> &mut Self {
        self.tell(ranks, News::JobEnded(JobEnd { exit_code: Some(code), cause }))
    }

    fn lose(&mut self, rank: usize) -> &mut Self {
        self.tell(&[rank], News::Gone).step(Some(rank), Input::Salvaged(None))
    }

    fn collect(&mut self, ranks: &[usize]) -> &mut Self {
        self.tell(ranks, News::Collected(VERIFIED)).tell(ranks, News::Gone)
    }

    fn wake(&mut self) -> &mut Self {
        self.now = self.crew.wake_at().unwrap();
        self.step(None, Input::Tick)
    }

    /// The ranks that have such a task in flight.
    fn doing(&self, is_it: impl Fn(&Task) -> bool) -> Vec<u32> {
        let actions = self.crew.actions().into_iter();
        let found =
            actions.filter(|(_, action)| matches!(action, Action::Pod(_, task) if is_it(task)));
        found.map(|(member, _)| self.crew.member(member).rank()).collect()
    }

    fn standing_by(&self) -> Vec<u32> {
        self.doing(|task| *task == Task::Work(Work::StandBy))
    }

    fn deleting(&self) -> Vec<u32> {
        self.doing(|task| matches!(task, Task::Delete { .. }))
    }

    /// The name, place and share in cents of each pod that is being asked for.
    fn creating(&self) -> Vec<String> {
        let intents = self.crew.actions().into_iter().filter_map(|(_, action)| match action {
            Action::Create(intent) => Some(intent),
            _ => None,
        });
        let cents = |cost: Option<Usd>| cost.unwrap().micros() / 10_000;
        let line = |it: Box<crate::lifecycle::Intent>| {
            format!("{} {} {}", it.name, it.offer.network.unwrap().place, cents(it.budget.cost))
        };
        intents.map(line).collect()
    }

    fn status(&self) -> RunStatus {
        let heading = Heading {
            id: "run".into(),
            name: None,
            sweep: None,
            provider: "cloud".into(),
            created_at: Timestamp::UNIX_EPOCH,
            results_dir: "/out".into(),
        };
        self.crew.status(&heading, true, self.now)
    }

    fn reason(&self) -> Reason {
        self.status().conditions.last().unwrap().reason
    }
}

#[test]
fn no_node_starts_before_all_have_the_project() {
    let mut rig = Rig::new(|_| {});
    assert_eq!(rig.creating(), ["overbrainer-run-1-0 east 400"]);
    let others = ["overbrainer-run-1-1 east 400", "overbrainer-run-1-2 east 400"];
    assert_eq!(rig.create(&[0]).creating(), others);
    rig.create(&[1, 2]).upload(&[0, 2]);
    assert_eq!(rig.standing_by(), [0, 2]);
    assert_eq!(rig.upload(&[1]).doing(|task| *task == Task::Work(Work::Start)), [0, 1, 2]);
}

#[test]
fn the_next_place_is_tried_only_once_the_first_pods_are_gone_and_with_what_they_left() {
    let mut rig = Rig::new(|_| {});
    rig.create(&[0, 1]).now += Duration::from_mins(9);
    rig.step(Some(2), Input::Created(Err(CreateError::NoCapacity("sold out".into()))));
    assert_eq!(rig.deleting(), [0, 1]);
    assert_eq!(rig.tell(&[0], News::Gone).creating(), [""; 0]);
    assert_eq!(rig.tell(&[1], News::Gone).creating(), ["overbrainer-run-2-0 west 380"]);
    assert_eq!(rig.status().failure, None);
}

#[test]
fn a_pod_that_finds_no_room_is_shown_and_fails_the_group_at_the_timeout() {
    let mut rig = Rig::new(|_| {});
    rig.create(&[0, 1, 2]).upload(&[0]);
    let why = Waiting { reason: "Unschedulable".into(), message: "0/2 nodes are available".into() };
    let unplaced = PodInfo { waiting: Some(why.clone()), ..rig.info(2, PodState::Unplaced) };
    rig.tell(&[2], News::Seen(unplaced));
    let Some(Event::Muster(muster)) = rig.events.last() else { panic!("{:?}", rig.events) };
    assert_eq!((muster.running, muster.pending, muster.failed), (1, 2, 0));
    assert_eq!(muster.waiting[1].why, why);

    let before = rig.events.len();
    rig.tell(&[0, 1, 2], News::Unseen(ProviderError::Unavailable("down".into())));
    assert_eq!(rig.events.len(), before, "a failed inspection is no news");

    assert_eq!(rig.wake().deleting(), [0, 1, 2]);
    assert_eq!(rig.now, Timestamp::UNIX_EPOCH + Duration::from_mins(15));
    assert_eq!(rig.reason(), Reason::InsufficientResources);
    assert!(
        rig.status().failure.unwrap().to_string().contains("node 2: it was not ready within 15m")
    );
    assert!(!rig.tell(&[0, 1, 2], News::Gone).crew.is_open());
}

#[test]
fn a_bad_pod_is_replaced_in_its_place_until_the_start_is_hopeless() {
    let mut rig = Rig::new(|_| {});
    let bad = News::BootFailed(DeleteReason::NotReady, "no GPU".into());
    rig.create(&[0, 1, 2]).tell(&[1], bad.clone()).tell(&[1], News::Gone);
    assert_eq!(rig.creating(), ["overbrainer-run-2-1 east 400"]);
    rig.create(&[1]).tell(&[1, 2], bad);
    assert_eq!((rig.deleting(), rig.reason()), (vec![0, 1, 2], Reason::PodFailed));
}

#[test]
fn a_refusal_or_a_namesake_fails_the_start_at_once() {
    let mut rig = Rig::new(|_| {});
    let refusal = CreateError::Refused(ProviderError::NoCredit("no credit".into()));
    rig.create(&[0, 1]).step(Some(2), Input::Created(Err(refusal)));
    assert_eq!((rig.deleting(), rig.reason()), (vec![0, 1], Reason::LaunchFailed));

    let mut rig = Rig::new(|_| {});
    let unclear = CreateError::OutcomeUnknown("timeout".into());
    rig.create(&[0, 1]).step(Some(2), Input::Created(Err(unclear)));
    let theirs = PodInfo { marker: None, ..rig.info(2, PodState::Active) };
    rig.step(Some(2), Input::Listed(Ok(vec![theirs])));
    assert_eq!((rig.deleting(), rig.reason()), (vec![0, 1], Reason::NameTaken));
}

#[test]
fn pods_in_two_data_centers_do_not_start() {
    let mut rig = Rig::new(|_| {});
    rig.create(&[0, 1, 2]);
    for (rank, place) in [(0, "east"), (1, "north")] {
        let pod = PodInfo { data_center: Some(place.into()), ..rig.info(rank, PodState::Active) };
        rig.tell(&[rank], News::Seen(pod));
    }
    assert_eq!(rig.upload(&[0, 1, 2]).deleting(), [0, 1, 2]);
}

#[test]
fn the_rank_that_failed_first_counts_whichever_is_heard_of_first() {
    let mut rig = Rig::new(|_| {});
    rig.run().tell(&[0], News::EndedAt(Duration::from_secs(61))).end(&[0], 1, EndCause::Exited);
    assert_eq!(rig.doing(|task| *task == Task::Work(Work::Cancel(EndCause::Peer))), [1, 2]);
    rig.tell(&[2], News::EndedAt(Duration::from_secs(60))).end(&[2], 7, EndCause::Exited);
    let status = rig.end(&[1], 143, EndCause::Peer).collect(&[0, 1, 2]).status();
    assert_eq!((status.job.unwrap().exit_code, status.failed_node), (Some(7), Some(2)));
    let workers = status.roles[&Role::Worker];
    assert_eq!((workers.failed, workers.stopped, status.results.unwrap().files), (2, 1, 3));
}

#[test]
fn a_lost_pod_restarts_the_group_though_its_peers_crashed_first() {
    let mut rig = Rig::new(|spec| spec.restarts = 1);
    rig.run().now += Duration::from_mins(30);
    rig.end(&[0, 1], 1, EndCause::Exited).lose(2);
    let status = rig.status();
    assert_eq!((status.failure, status.job, rig.reason()), (None, None, Reason::PodLost));
    assert_eq!(rig.collect(&[0, 1]).creating(), ["overbrainer-run-2-0 east 300"]);
    assert_eq!(rig.run().reason(), Reason::JobStarted);

    rig.lose(0).end(&[1, 2], 143, EndCause::Peer).collect(&[1, 2]);
    assert_eq!((rig.crew.is_open(), rig.status().restarts), (false, 1));
    assert_eq!(rig.status().failure, Some(Failure::PodLost(None)));
}

#[test]
fn an_eviction_has_a_reason_of_its_own() {
    let mut rig = Rig::new(|_| {});
    let dead = rig.run().info(1, PodState::Dead("the node was drained".into()));
    rig.tell(&[1], News::Seen(PodInfo { ended_by: Some(EndCause::Evicted), ..dead }));
    rig.lose(1).end(&[0, 2], 143, EndCause::Peer).collect(&[0, 2]);
    let conditions = rig.status().conditions;
    let brief = Vec::from_iter(conditions.iter().skip(1).map(|it| (it.status, it.reason)));
    assert_eq!(brief, [(false, Reason::Evicted), (true, Reason::Evicted)]);
}

#[test]
fn nothing_is_restarted_after_a_cancel_by_a_clean_up_or_without_the_secrets() {
    let lost = |before: fn(&mut Rig)| {
        let mut rig = Rig::new(|spec| spec.restarts = 1);
        rig.run()
            .lose(0)
            .end(&[1, 2], 143, EndCause::Peer)
            .tell(&[1, 2], News::Collected(VERIFIED));
        before(&mut rig);
        rig.tell(&[1, 2], News::Gone);
        (rig.creating().len(), rig.status().phase)
    };
    assert_eq!(lost(|_| {}), (1, RunPhase::Creating));
    assert_eq!(
        lost(|rig| _ = rig.step(None, Input::Request(Request::Cancel))),
        (0, RunPhase::Done)
    );
    let clean_up = |rig: &mut Rig| _ = rig.step(None, Input::Begin(Mode::Reconcile, Vec::new()));
    assert_eq!(lost(clean_up), (0, RunPhase::Restarting));
    assert_eq!(lost(|rig| rig.crew.lack(Some("TOKEN".into()))), (0, RunPhase::Restarting));
}

#[test]
fn a_launchers_end_is_the_jobs() {
    let mut rig = Rig::new(|spec| (spec.launcher, spec.restarts) = (true, 1));
    rig.run().end(&[0], 0, EndCause::Exited);
    assert_eq!(rig.doing(|task| matches!(task, Task::Work(Work::Cancel(_)))), [1, 2]);
    assert!(rig.end(&[1, 2], 0, EndCause::Peer).collect(&[0, 1, 2]).status().succeeded());
    assert!(!rig.crew.is_open());
}

#[test]
fn pods_that_go_as_one_stay_until_the_results_of_each_are_home() {
    let mut rig = Rig::on(true, |_| {});
    rig.run().end(&[0, 1, 2], 0, EndCause::Exited).tell(&[0, 2], News::Collected(VERIFIED));
    assert_eq!(rig.deleting(), [0; 0]);
    assert_eq!(rig.tell(&[1], News::Collected(VERIFIED)).deleting(), [0, 1, 2]);
}

#[test]
fn the_idle_pods_of_a_cluster_are_kept_waiting_while_another_is_collected_from() {
    let mut rig = Rig::on(true, |_| {});
    rig.run().reach(&[0, 1, 2]).end(&[0, 1, 2], 0, EndCause::Exited);
    assert_eq!(rig.tell(&[1, 2], News::Collected(VERIFIED)).standing_by(), [1, 2]);

    let dead = rig.info(1, PodState::Dead("evicted".into()));
    assert_eq!(rig.tell(&[1], News::Seen(dead)).standing_by(), [2]);

    // Nothing is left to wait for, so the driver must be free to go.
    rig.tell(&[0], News::Blocked(Obstacle::LocalDiskFull("no room".into())));
    assert_eq!(rig.standing_by(), [0; 0]);
}

#[test]
fn a_bad_pod_gives_its_cluster_up_at_once() {
    let mut rig = Rig::on(true, |_| {});
    rig.create(&[0, 1, 2]).upload(&[0, 2]);
    rig.tell(&[1], News::BootFailed(DeleteReason::NotReady, "no GPU".into()));
    assert_eq!(rig.deleting(), [0, 1, 2]);
    assert_eq!(rig.tell(&[0, 1, 2], News::Gone).creating(), ["overbrainer-run-2-0 west 400"]);
}

#[test]
fn a_cluster_is_kept_only_whole() {
    let mut rig = Rig::on(true, |spec| spec.keep_pod = true);
    let dead = rig.run().info(1, PodState::Dead("evicted".into()));
    rig.end(&[0, 2], 1, EndCause::Exited).tell(&[0], News::Collected(VERIFIED));
    assert_eq!(rig.tell(&[1], News::Seen(dead)).deleting(), [0; 0]);
    assert_eq!(rig.tell(&[2], News::Collected(VERIFIED)).deleting(), [0, 1, 2]);
}

#[test]
fn every_pod_of_a_cluster_bills_from_the_leads_call_even_if_it_is_never_found() {
    let mut rig = Rig::on(true, |_| {});
    rig.now += Duration::from_mins(3);
    rig.create(&[0, 1]).now += Duration::from_mins(3);
    assert_eq!(rig.status().estimated_spend, Usd::from_cents(40));
    rig.step(Some(2), Input::Created(Err(CreateError::NoCapacity("no such member".into()))));
    assert_eq!(rig.tell(&[0, 1], News::Gone).creating(), ["overbrainer-run-2-0 west 380"]);
}

#[test]
fn no_pod_is_asked_for_by_the_step_that_ends_the_start() {
    let mut rig = Rig::new(|_| {});
    let bad = News::BootFailed(DeleteReason::NotReady, "no GPU".into());
    rig.create(&[0, 1, 2]).upload(&[0, 2]).tell(&[1], bad);
    rig.now += Duration::from_mins(15);
    assert_eq!(rig.tell(&[1], News::Gone).creating(), [""; 0]);
    assert!(!rig.tell(&[0, 2], News::Gone).crew.is_open());
    assert_eq!(rig.reason(), Reason::PodFailed);
}

#[test]
fn a_node_that_is_started_again_bills_from_that_call() {
    let mut rig = Rig::new(|_| {});
    let stopped = rig.run().info(1, PodState::Stopped);
    rig.tell(&[1], News::Seen(stopped)).now += Duration::from_mins(3);
    assert_eq!(rig.tell(&[1], News::Resumed).status().estimated_spend, Usd::from_cents(30));
}

#[test]
fn a_stopped_node_without_a_lasting_disk_does_not_hold_the_restart_up() {
    let mut rig = Rig::new(|spec| spec.restarts = 1);
    let stopped = rig.run().info(1, PodState::Stopped);
    rig.crew.members[1].with_pod(|pod| pod.intent.offer.retention = Retention::None);
    rig.tell(&[1], News::Seen(stopped)).tell(&[1], News::Resumed);
    rig.tell(&[1], News::Booted(Greeting::default())).end(&[1], 0, EndCause::Lost);
    rig.tell(&[1], News::Blocked(Obstacle::Collection("the folder cannot be read".into())));
    assert_eq!(rig.deleting(), [1]);
    rig.lose(1).end(&[0, 2], 143, EndCause::Peer).collect(&[0, 2]);
    assert_eq!(rig.creating(), ["overbrainer-run-2-0 east 400"]);
}
