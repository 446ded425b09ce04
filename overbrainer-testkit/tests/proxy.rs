//! The delay proxy. Times are only ever checked from below, so a slow machine cannot fail these.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use overbrainer_testkit::proxy::{Link, Proxy};

/// A proxy to a server that reads to the end of the stream and only then echoes it.
fn echo_behind(link: Link) -> io::Result<Proxy> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let proxy = Proxy::start(listener.local_addr()?, link)?;
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut bytes = Vec::new();
                stream.read_to_end(&mut bytes)?;
                stream.write_all(&bytes)
            });
        }
    });
    Ok(proxy)
}

fn echoes(proxy: &Proxy, length: usize) -> io::Result<bool> {
    let mut block = [0; 1021];
    fastrand::fill(&mut block);
    let sent = &block.repeat(length.div_ceil(block.len()))[..length];
    let mut stream = TcpStream::connect(proxy.address())?;
    stream.write_all(sent)?;
    stream.shutdown(Shutdown::Write)?;
    let mut received = Vec::new();
    stream.read_to_end(&mut received)?;
    Ok(received == sent)
}

#[test]
fn bytes_and_half_closes_pass_with_and_without_delay() {
    for millis in [0, 10] {
        let proxy =
            echo_behind(Link { round_trip: Duration::from_millis(millis), ..Link::default() })
                .unwrap();
        assert!(echoes(&proxy, 20 << 20).unwrap());
    }
}

#[test]
fn a_first_exchange_takes_two_round_trips() {
    let round_trip = Duration::from_millis(100);
    let proxy = echo_behind(Link { round_trip, ..Link::default() }).unwrap();
    let start = Instant::now();
    assert!(echoes(&proxy, 1).unwrap());
    assert!(start.elapsed() >= 2 * round_trip);
}

#[test]
fn connections_share_the_bandwidth() {
    let proxy = echo_behind(Link { bits_per_second: Some(80_000_000), ..Link::default() }).unwrap();
    let start = Instant::now();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert!(echoes(&proxy, 1_000_000).unwrap()));
        }
    });
    assert!(start.elapsed() >= Duration::from_millis(400));
}
