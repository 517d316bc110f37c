#!/usr/bin/env bash
# Makes the tags of a version, locally. The version's own tag marks the present commit.
# Each module's tag marks a commit on top of that, and on no branch, in which the
# modules require each other at that version and replace nothing: Go refuses to install
# from a module that does, and ignores what a dependency replaces.
set -euo pipefail
cd "$(dirname "$0")/.."

fail() { echo "make tag: $*" >&2; exit 2; }

version=${1:-}
[[ $version =~ ^v[01]\.(0|[1-9][0-9]*)\.(0|[1-9][0-9]*)(-[0-9A-Za-z]+(\.[0-9A-Za-z]+)*)?$ ]] ||
  fail "give a version like VERSION=v0.2.0; from v2 on, Go needs new module paths"
[ -z "$(git status --porcelain --untracked-files=no)" ] || fail "commit your changes first"

root=github.com/rungkv/rung
modules=$(sed -n 's|^[[:space:]]*\./||p' go.work)
tags=$(for module in $modules; do echo "$module/$version"; done)
for tag in $version $tags; do
  ! git rev-parse -q --verify "refs/tags/$tag" >/dev/null || fail "the tag $tag exists, and a published version must never change"
done

# Pebble's error library asks for genproto from before its split, which makes gRPC's
# imports ambiguous. An exclude line does not reach users, but a later version does.
genproto=google.golang.org/genproto@$(awk '$1 == "google.golang.org/genproto/googleapis/rpc" { print $2 }' modules/server/go.mod)

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export GIT_INDEX_FILE=$scratch/index
git read-tree HEAD
for module in $modules; do
  file=$scratch/go.mod
  grep -v '^exclude \|^// ' "$module/go.mod" > "$file"
  for other in $modules; do
    go mod edit -dropreplace="$root/$other" "$file"
    if grep -q "$root/$other v0.0.0" "$file"; then go mod edit -require="$root/$other@$version" "$file"; fi
  done
  if grep -q 'cockroachdb/errors ' "$file"; then go mod edit -require="$genproto" "$file"; fi
  git update-index --cacheinfo "100644,$(git hash-object -w "$file"),$module/go.mod"
done
commit=$(git commit-tree -p HEAD -m "Require every module at $version" "$(git write-tree)")

# All of the tags, or none.
{
  echo "create refs/tags/$version $(git rev-parse HEAD)"
  for tag in $tags; do echo "create refs/tags/$tag $commit"; done
} | git update-ref --stdin

echo "Tagged $version. Nothing was pushed. To publish it:"
echo "  git push origin $(echo "$tags" | xargs)"
echo "  git push origin $version    # by itself, so that it starts the release workflow"
