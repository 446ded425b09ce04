//! What must hold whatever the state machine is told, in whatever order.

use proptest::prelude::*;

use super::*;

use crate::testing::seeded;

/// Picks one of `choices`.
fn pick<T>(choices: impl IntoIterator<Item = T>, number: u8) -> T {
    let mut choices = Vec::from_iter(choices);
    choices.swap_remove(usize::from(number) % choices.len())
}

/// The good outcome of something that is in flight, without which few sequences would get far.
fn success(rig: &Rig, retention: Retention, number: u8) -> Input {
    let actions = rig.state.actions();
    if actions.is_empty() {
        return Input::Begin(Mode::Collect, Vec::new());
    }
    let (id, task) = match pick(actions, number) {
        Action::Create(_) => {
            let id = format!("pod{}", rig.state.attempts);
            return Input::Created(Ok(rig.info(&id, PodState::Active)));
        }
        Action::Census(_) => return Input::Listed(Ok(Vec::new())),
        Action::Shop => return Input::Offers(Ok(offers(retention))),
        Action::Salvage => return Input::Salvaged(None),
        Action::Pod(id, task) => (id, task),
    };
    let news = match task {
        Task::Look => News::Seen(rig.info(id.as_str(), PodState::Active)),
        Task::Boot { .. } => News::Booted(Greeting::default()),
        Task::Work(Work::Arm(orders)) => News::Armed(orders),
        Task::Work(Work::Upload | Work::StandBy) => News::Uploaded,
        Task::Work(Work::Start) => News::Started,
        Task::Work(Work::Watch) => News::JobEnded(EXITED),
        Task::Work(Work::Cancel(_)) => News::CancelSent,
        Task::Work(Work::Collect) => News::Collected(VERIFIED),
        Task::Park { .. } => News::Seen(rig.info(id.as_str(), PodState::Stopped)),
        Task::Resume { .. } => News::Resumed,
        Task::Delete { .. } => News::Gone,
    };
    Input::Pod(id, news)
}

/// Anything else, whether it makes sense now or not.
fn surprise(rig: &Rig, kind: u8, number: u8) -> Input {
    let why = || String::from("why");
    let id = rig.state.pod().map_or("twin".into(), |pod| pod.id.clone());
    let seen = |state| News::Seen(rig.info(id.as_str(), state));
    let modes = [Mode::WithinLimits, Mode::Collect, Mode::Background, Mode::Reconcile];
    let requests = [Request::Interrupt, Request::Yield, Request::Cancel, Request::Remove];
    let news = [
        seen(PodState::Stopped),
        seen(PodState::Failed(why())),
        News::Seen(PodInfo { price: Some(dollars(5)), ..rig.info(id.as_str(), PodState::Active) }),
        News::Gone,
        News::Unseen(ProviderError::Unavailable(why())),
        News::BootFailed(DeleteReason::NotReady, why()),
        News::ArmingFailed(why()),
        News::LaunchFailed(why()),
        News::Uploaded,
        News::Backlog(Duration::from_mins(40)),
        News::ParkRefused(why()),
        News::ResumeRefused(ProviderError::NoCapacity(why())),
        News::Blocked(Obstacle::LocalDiskFull(why())),
        News::Blocked(Obstacle::Unconfirmed(why())),
    ];
    match kind {
        0 => Input::Begin(pick(modes, number), Vec::new()),
        1 => Input::Request(pick(requests, number)),
        2 => Input::Created(Err(pick(
            [CreateError::NoCapacity, CreateError::OutcomeUnknown],
            number,
        )(why()))),
        3 => Input::Listed(Ok(["twin", "other twin"]
            .map(|id| rig.info(id, PodState::Active))
            .into())),
        _ => Input::Pod(id, pick(news, number)),
    }
}

fn pods(state: &Lifecycle) -> Vec<PodId> {
    state.pod().into_iter().chain(&state.doubts.strays).map(|pod| pod.id.clone()).collect()
}

fn check(before: &Lifecycle, input: &Input, rig: &Rig) -> Result<(), TestCaseError> {
    let (state, now) = (&rig.state, rig.now);
    for id in pods(before) {
        let is_seen_gone = matches!(input, Input::Pod(gone, News::Gone) if *gone == id);
        prop_assert!(is_seen_gone || pods(state).contains(&id), "{id} left the record unseen");
    }
    prop_assert!(state.is_open() || pods(state).is_empty(), "a closed run has pods");
    prop_assert!(before.is_open() || !state.is_open(), "a closed run opened again");
    prop_assert!(before.job.is_none() || before.home() == state.home(), "the job moved");
    if state.stage() == Some(Stage::Starting) && before.stage() != state.stage() {
        prop_assert!(before.job.is_none(), "the job is started twice");
    }
    if let Some(pod) = state.pod().filter(|_| state.holds_results())
        && let Stage::Deleting(reason) = pod.stage
    {
        let at_limit = matches!(reason, DeleteReason::Deadline | DeleteReason::CostCap);
        let on_volume = pod.intent.offer.retention == Retention::Volume;
        prop_assert!(on_volume || at_limit, "results go for {reason:?}");
        prop_assert!(!rig.tasks().contains(&Task::Delete { discard: true }), "results are wiped");
    }
    if let Phase::Creating(intent) = &state.phase
        && state.attempts > before.attempts
        && (state.job.is_none() || state.drive.mode != Mode::Collect)
    {
        let (life, limits) = (intent.life().unwrap(), state.terms.limits);
        prop_assert!(now + life <= state.began.unwrap() + limits.time.unwrap());
        let worst = state.usage(now).cost + intent.offer.total_price().cost(life);
        prop_assert!(limits.cost.is_none_or(|cap| worst <= cap), "a create call exceeds the cap");
    }

    let stored: Lifecycle = serde_json::from_str(&serde_json::to_string(state)?)?;
    prop_assert_eq!(&Lifecycle { drive: state.drive.clone(), ..stored }, state);
    Ok(())
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_order_of_inputs_loses_a_pod_or_results_or_outspends_the_limits(
        retention in prop_oneof![Just(PARKS), Just(Retention::None), Just(Retention::Volume)],
        (is_capped, keep_pod) in any::<(bool, bool)>(),
        steps in prop::collection::vec((0..24u8, any::<u8>(), 0..28u32), 1..40),
    ) {
        let mut rig = Rig::new(retention, |spec| {
            spec.keep_pod = keep_pod;
            if is_capped {
                cap(spec);
            }
        });
        for (kind, number, magnitude) in steps {
            rig.now += Duration::from_millis(1 << magnitude.min(number.into()) >> (number % 8));
            let input = match kind {
                ..10 => surprise(&rig, kind, number),
                _ => success(&rig, retention, number),
            };
            let before = rig.state.clone();
            rig.step(input.clone());
            check(&before, &input, &rig)?;
        }
    }
}
