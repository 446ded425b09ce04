//! The state machine of one node, on production timings.

mod arbitrary;

use super::*;
use crate::contract::{CreateError, PodState, ProviderError, Retention};
use crate::lifecycle::policy::Limit;
use crate::remote::workload::Greeting;
use crate::report::EndCause;
use crate::units::Usd;

const EXITED: JobEnd = JobEnd { exit_code: Some(0), cause: EndCause::Exited };
const VERIFIED: Results = Results { files: 1, bytes: 1, complete: true };
const PARKS: Retention = Retention::Parks(Rate::FREE);

fn dollars(hourly: u64) -> Rate {
    Rate::per_hour(Usd::from_cents(100 * hourly))
}

fn offers(retention: Retention) -> Vec<Offer> {
    ["a", "b"].map(|name| Offer { retention, ..Offer::new(name, dollars(2)) }).into()
}

/// A run of at most a day, on offers at $2/h.
struct Rig {
    state: Lifecycle,
    now: Timestamp,
    statuses: Vec<PodStatus>,
}

impl Rig {
    fn new(retention: Retention, change: impl FnOnce(&mut JobSpec)) -> Self {
        let mut spec = JobSpec::new(".", "true");
        spec.max_hours = Some(Duration::from_hours(24));
        change(&mut spec);
        let state = Lifecycle::new("run".into(), &spec, offers(retention));
        let mut rig = Self { state, now: Timestamp::UNIX_EPOCH, statuses: Vec::new() };
        rig.step(Input::Begin(Mode::WithinLimits, Vec::new()));
        rig
    }

    fn step(&mut self, input: Input) -> &mut Self {
        for event in self.state.step(self.now, input) {
            if let Event::PodStatus(status) = event {
                self.statuses.push(status);
            }
        }
        if self.state.is_at(Stage::StandingBy) {
            self.state.launch(self.now);
        }
        self
    }

    fn info(&self, id: &str, state: PodState) -> PodInfo {
        let name = PodName::new(&"run".into(), self.state.attempts);
        PodInfo::new(id.into(), name, Some(self.state.marker().clone()), state)
    }

    fn tell(&mut self, news: News) -> &mut Self {
        self.step(Input::Pod("pod".into(), news))
    }

    fn see(&mut self, state: PodState) -> &mut Self {
        self.tell(News::Seen(self.info("pod", state)))
    }

    fn create(&mut self) -> &mut Self {
        self.step(Input::Created(Ok(self.info("pod", PodState::Active))))
    }

    fn upload(&mut self) -> &mut Self {
        self.create().tell(News::Booted(Greeting::default())).tell(News::Uploaded)
    }

    fn run(&mut self) -> &mut Self {
        self.upload().tell(News::Started)
    }

    fn collect(&mut self) -> &mut Self {
        self.tell(News::JobEnded(EXITED)).tell(News::Collected(VERIFIED))
    }

    fn wake(&mut self) -> &mut Self {
        self.now = self.state.wake_at().unwrap();
        self.step(Input::Tick)
    }

    fn last(&self) -> &PodStatus {
        self.statuses.last().unwrap()
    }

    fn tasks(&self) -> Vec<Task> {
        let task = |action| if let Action::Pod(_, task) = action { Some(task) } else { None };
        self.state.actions().into_iter().filter_map(task).collect()
    }
}

fn cap(spec: &mut JobSpec) {
    spec.max_cost_usd = Some(Usd::from_cents(400));
}

#[test]
fn a_run_tries_the_next_offer_then_runs_collects_and_sees_its_pod_gone() {
    let mut rig = Rig::new(PARKS, |_| {});
    rig.step(Input::Created(Err(CreateError::NoCapacity("sold out".into())))).run();
    rig.now += Duration::from_mins(30);
    assert!(rig.collect().state.is_open());
    assert!(!rig.tell(News::Gone).state.is_open());

    let pod_id = || PodId::from("pod");
    let creating =
        |name: &str, gpu: &str| PodStatus::Creating { name: name.into(), gpu_type: gpu.into() };
    let deadline = Timestamp::UNIX_EPOCH + Duration::from_hours(24) - Duration::from_millis(37_500);
    assert_eq!(
        rig.statuses,
        [
            creating("overbrainer-run-1", "a"),
            PodStatus::Unavailable { gpu_type: "a".into(), reason: "sold out".into() },
            creating("overbrainer-run-2", "b"),
            PodStatus::Created {
                pod_id: pod_id(),
                gpu_type: "b".into(),
                data_center: None,
                cost_per_hour: None
            },
            PodStatus::Ready { pod_id: pod_id(), after: Duration::ZERO, deadline: Some(deadline) },
            PodStatus::Deleting { pod_id: pod_id(), reason: DeleteReason::Retrieved },
            PodStatus::Deleted {
                pod_id: pod_id(),
                uptime: Some(Duration::from_mins(30)),
                estimated_spend: Some(Usd::from_cents(100)),
            },
        ]
    );
}

#[test]
fn each_reason_to_delete_a_pod_has_a_way_to_it() {
    use DeleteReason::*;
    let reasons = [
        Retrieved,
        NotReady,
        Refused,
        BootstrapFailed,
        LocalSsh,
        Interrupted,
        Deadline,
        CostCap,
        CostCapUnset,
        Requested,
        Duplicate,
    ];
    for reason in reasons {
        let capped = matches!(reason, CostCap | CostCapUnset);
        let mut rig = Rig::new(Retention::None, |spec| {
            if capped {
                cap(spec)
            }
        });
        match reason {
            Retrieved => rig.run().collect(),
            NotReady => rig.create().wake(),
            Refused | BootstrapFailed | LocalSsh => {
                rig.create().tell(News::BootFailed(reason, "why".into()))
            }
            Interrupted => rig.step(Input::Request(Request::Interrupt)).create(),
            Deadline | CostCap => rig.run().wake(),
            CostCapUnset => {
                let dearer =
                    PodInfo { price: Some(dollars(3)), ..rig.info("pod", PodState::Active) };
                rig.step(Input::Created(Ok(dearer))).tell(News::Booted(Greeting::default()));
                rig.tell(News::ArmingFailed("why".into()))
            }
            Requested => rig.run().step(Input::Request(Request::Discard)),
            Duplicate => {
                rig.step(Input::Created(Err(CreateError::OutcomeUnknown("timeout".into()))));
                let twins = ["twin", "pod"].map(|id| rig.info(id, PodState::Active));
                rig.step(Input::Listed(Ok(twins.into())))
            }
        };
        assert_eq!(rig.last(), &PodStatus::Deleting { pod_id: "pod".into(), reason });
        assert!(rig.tasks().iter().any(|task| matches!(task, Task::Delete { .. })), "{reason:?}");
    }
}

#[test]
fn a_kept_pod_runs_on_until_a_limit_parks_it() {
    let mut rig = Rig::new(PARKS, |spec| spec.keep_pod = true);
    assert_eq!(rig.run().collect().last(), &PodStatus::Kept { pod_id: "pod".into() });
    assert_eq!(rig.tasks(), []);
    assert_eq!(rig.wake().tasks(), [Task::Park { not_before: rig.now }]);
    assert_eq!(rig.see(PodState::Stopped).last(), &PodStatus::Parked { pod_id: "pod".into() });
}

#[test]
fn past_a_limit_only_an_attach_resumes_a_parked_pod() {
    let mut rig = Rig::new(PARKS, |_| {});
    rig.run().wake().see(PodState::Stopped);
    rig.step(Input::Begin(Mode::Background, Vec::new())).see(PodState::Stopped);
    assert_eq!(
        (rig.tasks(), &rig.state.obstacle),
        (vec![], &Some(Obstacle::PastLimit(Limit::Deadline)))
    );
    rig.step(Input::Begin(Mode::Collect, Vec::new())).see(PodState::Stopped);
    assert_eq!(rig.tasks(), [Task::Resume { not_before: rig.now }]);
}

#[test]
fn a_refused_stop_costs_the_results_only_at_the_very_limit() {
    let mut rig = Rig::new(PARKS, |_| {});
    rig.run().wake().tell(News::ParkRefused("no".into()));
    assert!(matches!(rig.tasks()[..], [Task::Park { .. }]));
    rig.now = rig.state.pod().unwrap().deadline().unwrap();
    rig.tell(News::ParkRefused("no".into()));
    assert_eq!(rig.tasks(), [Task::Delete { discard: false }]);
}

#[test]
fn a_job_that_cannot_be_put_on_record_ends_the_run_and_its_pod() {
    let mut rig = Rig::new(PARKS, |_| {});
    rig.upload().tell(News::StartWithheld("disk full".into()));
    assert_eq!(rig.tasks(), [Task::Delete { discard: true }]);
    assert!(!rig.tell(News::Gone).state.is_open());
    assert!(matches!(rig.state.failure, Some(Failure::Launch(_))));
}

#[test]
fn a_follower_that_may_not_list_does_not_stay_to_try_for_ever() {
    let mut rig = Rig::new(PARKS, |_| {});
    rig.step(Input::Created(Err(CreateError::OutcomeUnknown("timeout".into()))));
    rig.step(Input::Listed(Ok(vec![rig.info("pod", PodState::Active)])));
    rig.step(Input::Begin(Mode::Background, Vec::new()))
        .tell(News::Blocked(Obstacle::OtherAccount));
    rig.step(Input::Listed(Err(ProviderError::Unauthorized("another key".into()))));
    assert_eq!((rig.state.actions(), rig.state.is_open()), (vec![], true));
}

#[test]
fn a_pod_that_may_have_come_and_gone_unseen_is_taken_off_the_budget() {
    let mut rig = Rig::new(PARKS, cap);
    rig.now += Duration::from_mins(6);
    rig.step(Input::Begin(Mode::Background, Vec::new())).step(Input::Listed(Ok(Vec::new())));
    let Phase::Creating(next) = &rig.state.phase else { panic!("{:?}", rig.state.phase) };
    assert_eq!(next.budget.cost, Some(Usd::from_cents(380)));
}

#[test]
fn a_kept_pod_that_was_restarted_and_cannot_be_parked_is_collected_from_once() {
    let mut rig = Rig::new(Retention::None, |spec| spec.keep_pod = true);
    rig.run().see(PodState::Stopped).tell(News::Resumed).tell(News::Booted(Greeting::default()));
    assert_eq!(rig.collect().last(), &PodStatus::Kept { pod_id: "pod".into() });
    assert_eq!(rig.tasks(), []);
}

#[test]
fn a_parked_pod_that_shows_as_failed_is_stopped_again_and_never_deleted() {
    let mut rig = Rig::new(PARKS, |_| {});
    rig.run().see(PodState::Stopped);
    rig.now += Duration::from_hours(48);
    rig.step(Input::Begin(Mode::Collect, Vec::new())).see(PodState::Failed("no host".into()));
    assert_eq!(rig.tasks(), [Task::Park { not_before: rig.now }]);
    rig.tell(News::ParkRefused("it is stopped".into()));
    assert_eq!(rig.tasks(), [Task::Resume { not_before: rig.now }]);
}

#[test]
fn no_pod_follows_one_that_outlived_the_cost_cap_unobserved() {
    let mut rig = Rig::new(PARKS, cap);
    rig.create().wake();
    rig.now += Duration::from_hours(3);
    rig.tell(News::Gone);
    assert_eq!(
        (rig.state.actions(), rig.state.failure),
        (vec![], Some(Failure::Limit(Limit::CostCap)))
    );
}
