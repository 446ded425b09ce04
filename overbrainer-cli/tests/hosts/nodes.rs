//! Jobs on several hosts.

use crate::lab::Lab;

#[test]
fn two_nodes_go_to_two_hosts_and_reach_each_other_as_different_users() {
    let script = r#"echo "$(uname -n) $CUDA_VISIBLE_DEVICES $MASTER_ADDR" >place
        if [ "$(uname -n)" = lab1 ]; then
          ssh 10.7.0.2 'echo "$(id -un) $CUDA_VISIBLE_DEVICES"; touch visited' >>place
        else
          until [ -e visited ]; do sleep 0.1; done
        fi
        cat place"#;
    let lab = Lab::new("nodes = 2", script);
    let machines = lab.cluster(2);
    lab.run("run --host lab1 --host bob@lab1").exited(2).said("2 nodes need as many hosts");
    let end = lab.run("run --host lab1 --host bob@lab2").exited(0).said("home folders differ");
    for line in ["lab1 GPU-lab1-0 10.7.0.1", "lab2 GPU-lab2-0 10.7.0.1", "bob GPU-lab2-0"] {
        assert!(end.stdout.contains(line), "{end}");
    }
    machines.iter().for_each(|machine| machine.assert_clean());
}

#[test]
fn with_no_client_a_node_that_fails_ends_the_other_and_both_hosts_are_free() {
    let script = r#"echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done; exit 4"#;
    let lab = Lab::new("nodes = 2\nretrieve_grace = '1s'", script);
    let machines = lab.cluster(1);
    lab.start("run --host lab1 --host lab2").kill();
    machines[1].open_gate();
    machines.iter().for_each(|machine| machine.wait_until_idle());
    lab.run("attach job").exited(4);
    machines.iter().for_each(|machine| machine.assert_clean());
}

#[test]
fn mpirun_starts_each_rank_in_its_own_hosts_project_with_its_own_gpu() {
    let lab = Lab::new("nodes = 2\nlauncher = true", "mpirun --oversubscribe sh rank.sh");
    lab.write("project/rank.sh", "echo $OMPI_COMM_WORLD_RANK $CUDA_VISIBLE_DEVICES >rank\n");
    let machines = lab.cluster(1);
    lab.run("run --host lab1 --host lab2 --out ../out").exited(0);
    let ranks = [0, 1].map(|node| lab.read(&format!("out/node-{node}/rank")));
    assert_eq!(ranks, ["0 GPU-lab1-0\n", "1 GPU-lab2-0\n"]);
    machines.iter().for_each(|machine| machine.assert_clean());
}

#[test]
fn a_host_without_the_ssh_program_says_so_and_nothing_is_installed() {
    let lab = Lab::new("nodes = 2\nboot_timeout = '30s'", "true");
    let machines = lab.cluster(1);
    for machine in &machines {
        machine.sh("mount --bind /dev/null /usr/bin/ssh
            printf '#!/bin/sh\\ntouch /tmp/installed\\n' >/mnt/bin/apt-get; chmod +x /mnt/bin/apt-get");
    }
    let end = lab.run("run --host lab1 --host lab2").said("lacks the package openssh-client");
    assert_ne!(end.code, Some(0));
    assert!(machines.iter().all(|machine| !machine.folder.join("tmp/installed").exists()));
    machines.iter().for_each(|machine| machine.assert_clean());
}
