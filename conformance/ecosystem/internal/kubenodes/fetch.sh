#!/usr/bin/env bash
# Puts what the nodes run into DIR. Nothing is installed on the machine.
#
#   fetch.sh DIR runtime    containerd, runc and the CNI plug-ins, from Debian's packages
#   fetch.sh DIR VERSION    that Kubernetes from conda-forge, with images of its control plane
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
checkout=$(cd "$here/../../../.." && pwd)
rm -rf "${1:?}/${2:?}"
mkdir -p "$1/$2"
cd "$1/$2"

need() { command -v "$1" >/dev/null || { echo "$1 is needed to fetch $2" >&2; exit 2; }; }

if [ "$2" = runtime ]; then
  need apt-get "containerd from Debian's packages"
  packages=(containerd runc containernetworking-plugins)
  apt-get download -qq "${packages[@]}" || { apt-get update -qq && apt-get download -qq "${packages[@]}"; }
  for package in *.deb; do dpkg -x "$package" . && rm "$package"; done
  exit
fi

need micromamba "Kubernetes from conda-forge"
micromamba create -y -q -p "$PWD/conda" --override-channels -c conda-forge "kubernetes-server=$2" "kubernetes-client=$2" >/dev/null
mkdir images
for name in $(conda/bin/kubeadm config images list --image-repository=local.test --kubernetes-version="v$2"); do
  program=${name##*/} && program=${program%:*} && tag=${name##*:}
  mkdir -p tree/usr/local/bin
  case $program in
  kube-apiserver | kube-controller-manager | kube-scheduler)
    cp "conda/bin/$program" tree/usr/local/bin
    # conda-forge's builds link no library, but ask for the loader.
    cp --parents --dereference $(ldd /bin/sh | grep -o '/[^ ]*/ld-linux[^ ]*') tree
    ;;
  etcd) cp --dereference "$checkout/bin/etcd/${tag%.*}/etcd" tree/usr/local/bin ;;
  pause) GOWORK=off CGO_ENABLED=0 go build -C "$here/pause" -buildvcs=false -o "$PWD/tree/usr/local/bin/pause" ;;
  *) continue ;;
  esac
  "$checkout/bin/image" layer tree layer.tar.gz
  "$checkout/bin/image" build -o "images/$program.tar" -name "$name" -command "$program" -entrypoint "linux-$(go env GOARCH)=layer.tar.gz"
  rm -r tree layer.tar.gz
done
