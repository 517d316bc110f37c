#!/usr/bin/env bash
# Does what a user does, from outside the checkout, with a tagged copy of it in GitHub's
# place: go install, go get, the verdict on a backend, and the demo from an archive.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
root=github.com/rungkv/rung
scratch=$(mktemp -d)
version=v0.0.1-test.t$(date +%s)p$$
cache=$(go env GOMODCACHE)

clean() {
  [ -z "${member:-}" ] || kill "$member" 2>/dev/null || true
  # Only this run's version leaves Go's cache.
  find "$cache/github.com/rungkv" "$cache/cache/download/github.com/rungkv" -name "*$version*" -prune -exec rm -rf {} + 2>/dev/null || true
  for info in $(grep -lx "git3:https://$root" "$cache"/cache/vcs/*.info 2>/dev/null); do rm -rf "${info%.info}" "$info"; done
  rm -rf "$scratch"
}
trap clean EXIT
step() { echo "== $*"; }
quietly() { "$@" 2>"$scratch/errors" || { cat "$scratch/errors" >&2; exit 1; }; }
expect() { grep -q -- "$1" <<<"$2" || { echo "expected $1 in: $2" >&2; exit 1; }; }

export GIT_AUTHOR_NAME=test GIT_AUTHOR_EMAIL=test@example.invalid GIT_COMMITTER_NAME=test GIT_COMMITTER_EMAIL=test@example.invalid
step "make tag"
git init -q "$scratch/origin"
git -C "$checkout" ls-files -z | tar -C "$checkout" --null -T - -c | tar -C "$scratch/origin" -x
git -C "$scratch/origin" add -A
git -C "$scratch/origin" commit -qm "The checkout"
make -s -C "$scratch/origin" tag VERSION="$version" >/dev/null
expect exists "$(make -s -C "$scratch/origin" tag VERSION="$version" 2>&1 || true)"
[ -z "$(git -C "$scratch/origin" status --porcelain)" ]

step "the demo, from an archive"
platform=$(go env GOOS)-$(go env GOARCH)
# Without -trimpath, it is built from what the other targets have compiled.
make -s -C "$checkout" "archive-$platform" DIST="$scratch/dist" VERSION="$version" TRIM= >/dev/null
tar -C "$scratch" -xzf "$scratch/dist/rung-$version-$platform.tar.gz"
etcd=$scratch/rung-$version-$platform/lib/rung/etcd
for series in ${ETCD_SERIES:?}; do
  expect "etcd Version: $series" "$("$etcd/$series/etcd" --version)"
  expect "Apache License" "$(cat "$etcd/$series/LICENSE")"
done
for tool in etcdctl etcdutl; do
  expect "$tool version" "$("$etcd/$tool" version)"
  [ ! -e "$scratch/rung-$version-$platform/bin/$tool" ]
done
(cd "$scratch" && "rung-$version-$platform/bin/rungctl" demo | tail -n 3)

export GOWORK=off GOPRIVATE=$root GOFLAGS=-modcacherw GOBIN=$scratch/bin
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=url.file://$scratch/origin.insteadOf GIT_CONFIG_VALUE_0=https://$root
cd "$scratch"

step "go install"
quietly go install "$root/modules/server/cmd/rung@$version"
quietly go install "$root/tools/rungctl@$version"
expect "Git SHA: $version" "$(bin/rung --version)"
expect "rung Version: ${NEWEST:?}" "$(bin/rung --version)"
expect "$version" "$(bin/rungctl version)"
bin/rung --listen-client-urls=unix://clients --listen-peer-urls=unix://peers 2>member.log &
member=$!
for _ in $(seq 600); do
  if grep -q 'ready to serve' member.log || ! kill -0 "$member"; then break; fi
  sleep 0.1
done
expect 'ready to serve' "$(cat member.log)"
expect "version $NEWEST" "$(bin/rungctl status --endpoints=unix://clients)"
kill "$member" && wait "$member"
member=

step "go get, for a program that embeds a member"
mkdir embedder && cd embedder && quietly go mod init example.test/embedder
for module in modules/core modules/server modules/backend-pebble modules/consensus-etcdraft conformance; do quietly go get "$root/$module@$version"; done
sed 's/^package main$/package embedder/' "$checkout/modules/server/cmd/rung/example_test.go" > example_test.go
quietly go mod tidy
expect "PASS: Example" "$(go test -v .)"

step "the verdict on a backend, and its server"
cp -R "$checkout/conformance/example" ../engine && cd ../engine && rm go.mod go.sum
for file in $(grep -rl "$root/conformance/example" .); do sed "s|$root/conformance/example|example.test/engine|" "$file" > edited && mv edited "$file"; done
quietly go mod init example.test/engine
quietly go get "$root/conformance@$version"
quietly go mod tidy
if grep -E '^(replace|exclude)|golangci' go.mod; then exit 1; fi
go test -timeout=30m
go build -o server ./cmd/rung-example
expect "Backends: .example." "$(./server --version)"
