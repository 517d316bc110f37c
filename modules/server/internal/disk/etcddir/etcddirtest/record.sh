#!/bin/bash
# Records directories.zip from the real programs. Usage: record.sh ETCDCTL ETCD35 ETCDUTL35 ETCD36 ETCDUTL36 ETCD37 ETCDUTL37
set -eu
archive=$(cd "$(dirname "$0")" && pwd)/directories.zip etcdctl=$1 work=$(mktemp -d)
client=http://127.0.0.1:27611 first=http://127.0.0.1:27621 second=http://127.0.0.1:27622
trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$work"' EXIT
cd "$work"
shift

ctl() { "$etcdctl" --endpoints=$client "$@" >/dev/null; }
start() {
	"$etcd" --name=m1 --data-dir="$1" --initial-cluster="$2" --listen-client-urls=$client --advertise-client-urls=$client \
		--listen-peer-urls=$first --initial-advertise-peer-urls=$first &
}
stop() { kill $! && wait $! || true; }
restore() {
	"$etcdutl" snapshot restore backup.db --data-dir="$1" --name="$2" --initial-advertise-peer-urls="$3" \
		--initial-cluster=m1=$first,m2=$second "${@:4}"
}

for series in 3.5 3.6 3.7; do
	etcd=$1 etcdutl=$2
	shift 2
	mkdir $series
	start $series/ran m1=$first
	until ctl put key first; do sleep 1; done
	ctl put key second
	ctl put leased value --lease="$("$etcdctl" --endpoints=$client lease grant 3600 | cut -d' ' -f2)"
	ctl user add root:secret
	sleep 5
	ctl snapshot save backup.db
	stop

	start $series/alone m1=$first,m2=$second
	sleep 2
	stop

	restore $series/restored m1 $first
	restore $series/restored-second m2 $second
	restore $series/bumped m1 $first --bump-revision=1000 --mark-compacted
	restore $series/restored-and-started m1 $first
	start $series/restored-and-started m1=$first,m2=$second
	sleep 2
	stop
	rm backup.db
done

# The rest of each file is zeros that etcd has allocated.
find . -type f -size +64k -exec truncate -s 64k {} +
rm -f "$archive"
python3 -m zipfile -c "$archive" 3.*
