#!/bin/bash
# A node has no systemd. This does what kubeadm asks of it for the kubelet.
set -euo pipefail
pidfile=/run/kubelet.pid

running() { [ -e $pidfile ] && kill -0 "$(cat $pidfile)" 2>/dev/null; }

stop() {
  if running; then kill "$(cat $pidfile)"; fi
  while running; do sleep 0.1; done
  rm -f $pidfile
}

start() {
  if running; then return; fi
  . /var/lib/kubelet/kubeadm-flags.env
  setsid kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf $KUBELET_KUBEADM_ARGS </dev/null >>/var/log/kubelet.log 2>&1 &
  echo $! >$pidfile
}

case "$*" in
"start kubelet") start ;;
"stop kubelet") stop ;;
"restart kubelet") stop; start ;;
"is-active kubelet") if running; then echo active; else echo inactive; exit 3; fi ;;
"status kubelet" | "is-enabled kubelet" | daemon-reload) ;;
*) echo "Loaded: not-found"; exit 4 ;;
esac
