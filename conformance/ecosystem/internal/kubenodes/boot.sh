#!/bin/bash
# The first process of a node, in network, mount, PID, IPC and host name namespaces of its own.
# NODE_DIR holds all that the node writes, but for its logs, which go to NODE_LOGS.
set -euo pipefail
[ $$ = 1 ] || { echo "this must be the first process of a new node" >&2; exit 2; }
mount --make-rprivate /
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
hostname "$NODE_NAME"

# The kubelet makes directories in both of these.
for dir in /etc /usr/libexec; do
  mkdir -p "$NODE_DIR/upper$dir" "$NODE_DIR/work$dir"
  mount -t overlay overlay -o "lowerdir=$dir,upperdir=$NODE_DIR/upper$dir,workdir=$NODE_DIR/work$dir" "$dir"
done
for dir in /etc/kubernetes /etc/containerd /etc/cni /var/lib; do
  mkdir -p "$NODE_DIR/own$dir" "$dir"
  mount --bind "$NODE_DIR/own$dir" "$dir"
done
mount --bind "$NODE_LOGS" /var/log
mkdir -p "$HOME" /etc/cni/net.d /run/bin /run/settings

# The kubelet insists on these values, and would set them for the whole machine. It gets files that have them already.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p /run/settings)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
mount --make-rshared /

until ip link show eth0 >/dev/null 2>&1; do sleep 0.1; done
ip link set lo up
ip link set eth0 up
ip address add "$NODE_ADDRESS" dev eth0
ip route add default via "$NODE_GATEWAY"
echo 1 >/proc/sys/net/ipv4/ip_forward # of this network namespace alone
rm -f /etc/hosts /etc/resolv.conf
printf '127.0.0.1 localhost\n%s %s\n' "${NODE_ADDRESS%/*}" "$NODE_NAME" >/etc/hosts
: >/etc/resolv.conf

cat >/etc/cni/net.d/pods.conflist <<EOF
{"cniVersion": "0.4.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
  "ipam": {"type": "host-local", "subnet": "$NODE_PODS"}}]}
EOF

# The cgroups are read-only here, and runc gets by without them when it is told that it is not root.
printf '#!/bin/sh\nexec "%s" --rootless=true "$@"\n' "$NODE_RUNTIME/usr/sbin/runc" >/run/bin/runc
chmod +x /run/bin/runc
install "$NODE_DIR/systemctl" /run/bin

cat >/etc/containerd/config.toml <<EOF
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$NODE_PAUSE"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni.bin_dir = "$NODE_RUNTIME/usr/lib/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.runc.options.BinaryName = "/run/bin/runc"
EOF
containerd >/var/log/containerd.log 2>&1 &
echo booted

# While it waits, the shell also collects the node's orphans.
wait $!
