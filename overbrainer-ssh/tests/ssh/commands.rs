use overbrainer_core::{Streams, Terminal, TransportError};
use overbrainer_testkit::emulator::{Config, Link};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, duplex, empty, sink};
use tokio::sync::watch;

use crate::support::{Pod, noise, run, say};

#[tokio::test]
async fn one_connection_runs_many_commands_and_tells_how_each_ended() {
    let pod = Pod::new();
    let connection = &mut pod.connect().await;
    // More than the ten channels that sshd allows at once.
    for code in 0..15 {
        let command = format!("cat; echo err >&2; exit {code}");
        let expected = (code, b"in".to_vec(), b"err\n".to_vec());
        assert_eq!(run(connection, &command, b"in").await, Ok(expected));
    }
    for (command, code) in [
        ("kill -KILL $$", 137),
        ("kill -TERM $$", 143),
        ("kill -VTALRM $$", 255),
        ("exec >&- 2>&-; sleep 0.1; exit 7", 7),
    ] {
        assert_eq!(run(connection, command, b"").await.unwrap().0, code, "{command}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn much_data_passes_both_ways_intact_while_keys_change() {
    let often = |script: String| script.replace("UseDNS no", "RekeyLimit 1M");
    let link = Link { bits_per_second: Some(800_000_000), ..Link::default() };
    let pod = Pod::boot(Config { link, ..Config::default() }, "ubuntu", often);
    let (connection, bytes) = (&mut pod.connect().await, noise(20_000_000));
    let (code, output, _) = run(connection, "tee /tmp/copy", &bytes).await.unwrap();
    assert!(code == 0 && output == bytes);
    let flood = "cat /tmp/copy >&2 & cat /tmp/copy; wait";
    let (code, output, errors) = run(connection, flood, b"").await.unwrap();
    assert!(code == 0 && output == bytes && errors == bytes);
}

#[tokio::test]
async fn a_command_need_not_read_its_input() {
    let pod = Pod::new();
    let connection = &mut pod.connect().await;
    for command in ["exit 3", "head -c 3000000 >/dev/null; exit 3", "exec <&-; sleep 0.1; exit 3"] {
        let (input, output, errors) = (&mut tokio::io::repeat(1), &mut sink(), &mut sink());
        let streams = Streams { input, output, errors, terminal: None };
        assert_eq!(connection.exec(command, streams).await, Ok(3), "{command}");
    }
}

#[tokio::test]
async fn a_terminal_has_its_kind_and_follows_its_size() {
    let pod = Pod::new();
    let mut connection = pod.connect().await;
    let (resize, size) = watch::channel((100, 30));
    let ((mut keys, mut input), (mut output, screen)) = (duplex(64), duplex(64));
    let command = r#"echo "$TERM $(stty size)"
        until [ "$(stty size)" = "40 120" ]; do sleep 0.01; done; echo resized; read -r code; exit $code"#;
    let terminal = Some(Terminal { kind: "vt100".into(), size });
    let streams = Streams { input: &mut input, output: &mut output, errors: &mut sink(), terminal };
    let mut lines = BufReader::new(screen).lines();
    let user = async {
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "vt100 30 100");
        resize.send((120, 40)).unwrap();
        assert_eq!(lines.next_line().await.unwrap().unwrap(), "resized");
        keys.write_all(b"5\n").await.unwrap();
    };
    assert_eq!(tokio::join!(connection.exec(command, streams), user).0, Ok(5));
}

#[tokio::test]
async fn a_forwarded_port_sees_the_end_of_the_input_and_a_closed_one_is_refused() {
    let pod = Pod::new();
    let mut connection = pod.connect().await;
    let serve = "busybox nc -l -p 7000 -e wc -c </dev/null >/dev/null 2>&1 &
        until grep -qs ':1B58 ' /proc/net/tcp /proc/net/tcp6; do sleep 0.01; done";
    say(&mut connection, serve).await;
    let (input, mut output) = (&mut tokio::io::repeat(1).take(5_000_000), Vec::new());
    let streams = Streams { input, output: &mut output, errors: &mut sink(), terminal: None };
    connection.forward(7000, streams).await.unwrap();
    assert_eq!(output, b"5000000\n");
    assert_eq!(say(&mut connection, "echo next").await, "next\n");

    let (input, output, errors) = (&mut empty(), &mut sink(), &mut sink());
    let refused = connection.forward(7001, Streams { input, output, errors, terminal: None }).await;
    assert!(matches!(refused, Err(TransportError::Rejected(_))), "{refused:?}");
}
