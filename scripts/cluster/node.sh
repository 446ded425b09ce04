# shellcheck shell=sh
# The first process of the test cluster's namespaces: when it ends, so does everything else.
set -eu
dir=$PWD address=10.99.0.1 image=localhost/busybox:test
unset HTTPS_PROXY https_proxy HTTP_PROXY http_proxy

isolate() {
  hostname node
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  cut -d: -f2 /proc/self/cgroup | grep . | while read -r controllers; do
    folder=/sys/fs/cgroup/${controllers#name=}
    case $controllers in name=*) controllers=none,$controllers ;; esac
    mkdir "$folder" && mount -t cgroup -o "$controllers" cgroup "$folder"
  done
  for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs $folder; done
  # The kubelet insists on these machine-wide values, so it is shown files that have them.
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp -p /run) && echo "${pair#*=}" >"$file" && mount --bind "$file" "/proc/sys/${pair%=*}"
  done
  mount --make-rshared /
  ip link set lo up
  ip link add pods type bridge && ip address add $address/24 dev pods && ip link set pods up
}

# daemon PROGRAM ARGUMENT...
daemon() {
  "$@" </dev/null >"$dir/$1.log" 2>&1 &
}

await() {
  give_up=$(($(date +%s) + 120))
  until "$@" >/run/said 2>&1; do
    [ "$(date +%s)" -lt $give_up ] || { echo "gave up on: $*"; tail -n 5 /run/said "$dir"/*.log; exit 1; } >&2
    sleep 0.2
  done
}

# admin_at PORT
admin_at() {
  cat <<END
apiVersion: v1
kind: Config
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters: [{name: test, cluster: {server: "https://127.0.0.1:$1", certificate-authority: $dir/ca.crt}}]
users: [{name: admin, user: {token: $token}}]
END
}

start_control_plane() {
  new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
  $new -subj /CN=ca -keyout ca.key -out "$dir/ca.crt" 2>/dev/null
  $new -subj /CN=api -keyout api.key -out api.crt -CA "$dir/ca.crt" -CAkey ca.key \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>/dev/null
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens
  admin_at 6443 >kubeconfig
  (umask 077 && admin_at "$PORT" >"$dir/kubeconfig")
  daemon etcd --data-dir /var/lib/etcd --unsafe-no-fsync --election-timeout 100 --heartbeat-interval 20
  # Nothing here would take the taint off a node that has become ready.
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $address \
    --tls-cert-file api.crt --tls-private-key-file api.key --token-auth-file tokens \
    --authorization-mode RBAC --service-account-issuer test --service-account-key-file api.crt \
    --service-account-signing-key-file api.key --service-cluster-ip-range 10.98.0.0/24 \
    --kubelet-preferred-address-types InternalIP --disable-admission-plugins TaintNodesByCondition \
    --enable-priority-and-fairness=false
}

start_runtime() {
  mkdir cni
  cat >cni/pods.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods", "ipMasq": false,
  "ipam": {"type": "host-local", "subnet": "10.99.0.0/24", "gateway": "$address"}}]}
END
  cat >containerd.toml <<END
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/run/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$image"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "$DEBIAN/usr/lib/cni", conf_dir = "$PWD/cni" }
END
  daemon containerd --config containerd.toml
}

# load_image NAME, of what is in root/
load_image() {
  tar -cf layer.tar -C root .
  cat >config.json <<END
{"architecture": "$(dpkg --print-architecture)", "os": "linux",
 "config": {"Env": ["PATH=/usr/bin:/bin", "FROM_IMAGE=yes"], "Cmd": ["sleep", "1000000"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <layer.tar | cut -c -64)"]}}
END
  echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$1\"], \"Layers\": [\"layer.tar\"]}]" >manifest.json
  tar -cf image.tar manifest.json config.json layer.tar
  await ctr -n k8s.io images import image.tar
}

load_images() {
  mkdir -p root/bin root/etc && mkdir -m 1777 root/tmp
  cp "$DEBIAN/bin/busybox" root/bin
  for applet in $(root/bin/busybox --list); do [ -e "root/bin/$applet" ] || ln -s busybox "root/bin/$applet"; done
  echo 'root:x:0:0::/tmp:/bin/sh' >root/etc/passwd
  printf '#!/bin/sh\nseq 0 7 | sed "s/.*/GPU &: pretend/"\n' >root/bin/nvidia-smi
  chmod +x root/bin/nvidia-smi
  load_image $image

  # As ML images are: dash, bash, GNU's tools and Python, here the machine's own.
  set -- /usr/bin/python3 /bin/dash /bin/bash
  for tool in cat cp dd env find grep head sha256sum stat tail tar; do set -- "$@" "$(command -v $tool)"; done
  mkdir -p root/usr/bin && cp "$@" root/usr/bin && ln -sf /usr/bin/dash root/bin/sh
  ldd "$@" | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp -L --parents -t root
  tar -c -C / --exclude test --exclude 'config-*' "usr/lib/$(readlink /usr/bin/python3)" | tar -x -C root
  load_image localhost/python:test
}

start_node() {
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
address: $address
cgroupDriver: cgroupfs
protectKernelDefaults: true
oomScoreAdj: 0
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: ""
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 1Mi}
volumeStatsAggPeriod: 2s
syncFrequency: 3s
volumePluginDir: /run/volume-plugins
END
  daemon kubelet --config kubelet.yaml --kubeconfig kubeconfig --node-ip $address --node-labels \
    node.kubernetes.io/instance-type=test.large,topology.kubernetes.io/zone=here,nvidia.com/gpu.product=NVIDIA-A40,nvidia.com/gpu.memory=46068
  daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
  daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
    --kube-api-qps 200 --kube-api-burst 400 --pvclaimbinder-sync-period 2s --controllers \
    serviceaccount,garbagecollector,persistentvolume-binder,pvc-protection,resourcequota,root-ca-cert-publisher
}

# Claims bind as in the clouds, once a pod is placed. The scheduler can miss one that binds by itself
# just then, and sleep on its pod for five minutes.
volumes() {
  echo '{"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
    "metadata": {"name": "standard", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}'
  for number in $(seq 64); do
    mkdir -m 777 "/var/lib/volume-$number"
    cat <<END
{"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "volume-$number"},
 "spec": {"storageClassName": "standard", "capacity": {"storage": "1Ti"},
  "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/var/lib/volume-$number"}}}
END
  done
}

isolate
mkdir /run/cluster && cd /run/cluster
# Memory is cheaper here than collecting it.
export KUBECONFIG="$PWD/kubeconfig" HOME="$PWD" GOGC=400
start_control_plane
start_runtime
load_images
await kubectl get --raw /readyz
start_node
volumes | kubectl create --validate=false -f - >/dev/null
await kubectl patch node node --subresource status -p \
  '{"status": {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}}'
await kubectl wait node node --for condition=Ready --timeout 10s
await kubectl get serviceaccount default
echo ready
# The shell reaps orphans while it waits for this.
cat >/dev/null
