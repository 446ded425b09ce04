use super::Priority::{Poll, Urgent};
use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn report(status: u16, headers: &[(&'static str, &str)]) -> Report {
    let headers = headers.iter().map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap()));
    Report::read(status, &headers.collect())
}

fn minute(left: u32, seconds: u32) -> Report {
    let left = format!("\"minute\";r={left};t={seconds}");
    report(200, &[("ratelimit", &left), ("ratelimit-policy", "\"minute\";q=180;w=60")])
}

fn told(now: Instant, report: &Report) -> Budget {
    let mut budget = Budget::new(now);
    budget.admit(now, Urgent).unwrap();
    budget.settle(now, now, Some(report));
    budget
}

fn burst(budget: &mut Budget, now: Instant, priority: Priority) -> usize {
    (0..1000).take_while(|_| budget.admit(now, priority).is_ok()).count()
}

#[test]
fn only_a_few_polls_go_out_before_the_first_reply() {
    let now = Instant::now();
    assert_eq!(burst(&mut Budget::new(now), now, Poll), 8);
}

#[test]
fn polls_burst_through_half_of_a_window_and_urgent_calls_get_the_rest() {
    let now = Instant::now();
    let mut budget = told(now, &minute(180, 60));
    assert_eq!(burst(&mut budget, now, Poll), 90);
    assert_eq!(burst(&mut budget, now, Urgent), 90);
    assert_eq!(budget.admit(now, Urgent), Err(60 * SECOND));
}

#[test]
fn what_other_processes_spent_counts() {
    let now = Instant::now();
    let mut budget = told(now, &minute(30, 40));
    assert_eq!(budget.admit(now, Poll), Err(40 * SECOND));
    assert_eq!(budget.admit(now, Urgent), Ok(()));
    assert_eq!(budget.admit(now + 40 * SECOND, Poll), Ok(()));
}

#[test]
fn a_late_reply_does_not_bring_spent_requests_back() {
    let now = Instant::now();
    let mut budget = told(now, &minute(180, 60));
    budget.settle(now, now + SECOND, Some(&minute(0, 59)));
    budget.settle(now, now + 2 * SECOND, Some(&minute(170, 58)));
    assert_eq!(budget.admit(now + 2 * SECOND, Urgent), Err(58 * SECOND));
}

#[test]
fn retry_after_holds_every_request_back() {
    let now = Instant::now();
    let mut budget = told(now, &report(429, &[("retry-after", "7")]));
    assert_eq!(budget.admit(now, Urgent), Err(7 * SECOND));
    assert_eq!(budget.admit(now + 7 * SECOND, Poll), Ok(()));
}

#[test]
fn without_usable_headers_the_documented_quotas_pace_polls_alone() {
    let now = Instant::now();
    let garbage = report(200, &[("ratelimit", "x;r=-1,,;"), ("ratelimit-policy", "180")]);
    assert_eq!(burst(&mut told(now, &garbage), now, Poll), 89);
    assert_eq!(burst(&mut told(now, &garbage), now, Urgent), 1000);
}

#[test]
fn an_outage_does_not_empty_the_budget() {
    let now = Instant::now();
    let mut budget = told(now, &minute(180, 60));
    for _ in 0..1000 {
        for reply in [None, Some(&report(502, &[]))] {
            budget.admit(now, Urgent).unwrap();
            budget.settle(now, now, reply);
        }
    }
    assert_eq!(budget.admit(now, Poll), Ok(()));
}

#[test]
fn two_days_of_greedy_polling_never_stall_and_never_touch_a_reserve() {
    let start = Instant::now();
    let (mut budget, mut now) = (Budget::new(start), start);
    let mut server = USUAL.map(|_| (start, 0));
    while now < start + 2 * 86_400 * SECOND {
        if let Err(wait) = budget.admit(now, Poll) {
            assert!(wait < 10 * SECOND, "{wait:?} after {:?}", now - start);
            now += wait;
            continue;
        }
        let mut report = Report::default();
        for ((resets, used), (name, quota, seconds)) in server.iter_mut().zip(USUAL) {
            if now >= *resets {
                (*resets, *used) = (now + seconds * SECOND, 0);
            }
            *used += 1;
            assert!(quota - *used >= 36, "{name} after {:?}", now - start);
            let rest = (*resets - now).as_secs_f64().ceil() as u32;
            report.left.push((name.into(), quota - *used, rest));
        }
        budget.settle(now, now, Some(&report));
    }
}
