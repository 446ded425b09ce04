use std::time::Duration;

use overbrainer_core::TransportError::{Rejected, Unreachable};
use overbrainer_core::{Endpoint, Streams, Transport};
use overbrainer_ssh::Ssh;
use overbrainer_testkit::emulator::{Direction, SshFault};
use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex, empty, sink};
use tokio::net::TcpListener;

use crate::support::{Pod, loopback, noise, run, say};

#[tokio::test]
async fn another_runs_pod_and_a_refused_key_are_rejected() {
    let pod = Pod::new();
    let error = Ssh.connect(&pod.endpoint(), &Ssh.credentials().unwrap()).await.err();
    assert!(matches!(&error, Some(Rejected(why)) if why.contains("host key")), "{error:?}");
    let stranger = Endpoint { user: "stranger".into(), ..pod.endpoint() };
    let error = Ssh.connect(&stranger, &pod.credentials).await.err();
    assert!(matches!(&error, Some(Rejected(why)) if why.contains("refused")), "{error:?}");
}

#[tokio::test]
async fn another_protocol_is_rejected_and_a_server_that_hangs_up_is_unreachable() {
    for (greeting, is_rejected) in [
        ("HTTP/1.1 400 Bad Request\r\n\r\n", true),
        ("\0\x01\x02", true),
        ("", false),
        ("Exceeded MaxStartups\r\n", false),
        ("SSH-2.0-dying\r\n", false),
    ] {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = loopback(listener.local_addr().unwrap().port());
        let server = async {
            let mut socket = listener.accept().await.unwrap().0;
            assert!(socket.read(&mut [0; 256]).await.unwrap() > 0);
            socket.write_all(greeting.as_bytes()).await.unwrap();
        };
        let credentials = Ssh.credentials().unwrap();
        let error = tokio::join!(Ssh.connect(&endpoint, &credentials), server).0.err().unwrap();
        assert_eq!(matches!(error, Rejected(_)), is_rejected, "{greeting:?}: {error}");
    }
}

#[tokio::test]
async fn a_cut_or_corrupted_connection_is_never_an_exit_code() {
    let pod = Pod::new();
    for fault in [
        SshFault::Cut(Direction::Down, 100_000),
        SshFault::Cut(Direction::Up, 100_000),
        SshFault::Flip(Direction::Down, 100_000),
    ] {
        let connection = &mut pod.connect().await;
        pod.cloud.ssh_fault(fault);
        let outcome = run(connection, "cat", &noise(5_000_000)).await.map(|ran| ran.0);
        assert!(matches!(outcome, Err(Unreachable(_))), "{outcome:?}");
        assert!(run(connection, "true", b"").await.is_err());
    }
}

/// One test, since each part has to outlast the real 15 s.
#[tokio::test]
async fn silence_is_noticed_but_a_quiet_command_a_slow_reader_and_a_rest_are_not_silence() {
    let (dead, alive) = (Pod::new(), Pod::new());
    let (mut waiting, mut writing) = (dead.connect().await, dead.connect().await);
    say(&mut waiting, "true").await;
    say(&mut writing, "true").await;
    dead.cloud.ssh_fault(SshFault::Stall(Direction::Up, 100_000));
    let silence = async {
        let bytes = noise(5_000_000);
        let silenced = async {
            while dead.cloud.ssh_faults_pending() > 0 {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            dead.cloud.ssh_fault(SshFault::Silence { new_connections_work: false });
            let (endpoint, waited) = (dead.endpoint(), run(&mut waiting, "true", b""));
            let (waited, connected) =
                tokio::join!(waited, Ssh.connect(&endpoint, &dead.credentials));
            [waited.err(), connected.err()]
        };
        let (wrote, [waited, connected]) =
            tokio::join!(run(&mut writing, "cat >/dev/null", &bytes), silenced);
        for error in [wrote.err(), waited, connected] {
            assert!(matches!(error, Some(Unreachable(_))), "{error:?}");
        }
    };

    let quiet = async { say(&mut alive.connect().await, "sleep 16").await };
    let slow = async {
        let (mut connection, mut rested) = (alive.connect().await, alive.connect().await);
        let (mut output, mut reader) = duplex(1024);
        let (input, errors) = (&mut empty(), &mut sink());
        let streams = Streams { input, output: &mut output, errors, terminal: None };
        let late = async {
            tokio::time::sleep(Duration::from_secs(16)).await;
            reader.read_exact(&mut vec![0; 9_000_000]).await.unwrap();
        };
        let (code, ()) = tokio::join!(
            async { connection.exec("head -c 9000000 /dev/zero", streams).await.unwrap() },
            late
        );
        assert_eq!(code, 0);
        say(&mut rested, "true").await;
    };
    tokio::join!(silence, quiet, slow);
}
