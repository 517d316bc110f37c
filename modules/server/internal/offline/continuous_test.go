package offline

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

// site is a continuous backup in a directory, and its key file.
type site struct {
	t                 *testing.T
	dir, url, keyFile string
}

func newSite(t *testing.T) *site {
	s := &site{t: t, dir: filepath.Join(t.TempDir(), "store"), keyFile: filepath.Join(t.TempDir(), "key")}
	s.url = objectstore.InDirectory(s.dir).String()
	succeed(t, "backup", "keygen", s.keyFile)
	return s
}

func (s *site) backup() timeline.Backup {
	store, err := objectstore.Open(objectstore.InDirectory(s.dir), host.Host{}, nil)
	check(s.t, err)
	keys, err := timeline.ReadKeys(s.keyFile)
	check(s.t, err)
	return timeline.Backup{Store: store, Keys: keys}
}

// args returns a command line with the URL and the key.
func (s *site) args(command string, flags ...string) []string {
	return append(append(strings.Fields(command), s.url, "--backup-key-file="+s.keyFile), flags...)
}

func (s *site) segment(n, sequence int) string {
	return filepath.Join(s.dir, fmt.Sprintf("%010d/segments/%010d/%010d", n, 0, sequence))
}

// history writes a timeline in which each revision puts a new key, and each segment takes a second.
type history struct {
	*site
	end     timeline.Header
	changes []mvcc.Change
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// begin starts a timeline whose first segment ends at a revision, a second after noon.
func (s *site) begin(revision int64, origin timeline.Origin) *history {
	b := s.backup()
	all, err := b.Timelines(s.t.Context())
	check(s.t, err)
	begun, err := b.Begin(s.t.Context(), all, origin, timeline.Position{Revision: revision, Time: noon})
	check(s.t, err)
	h := &history{site: s, end: begun.Start}
	for h.revision() < revision {
		h.change()
	}
	return h.append(new(timeline.Records))
}

func (h *history) revision() int64 { return int64(len(h.changes)) + 1 }

func (h *history) change() mvcc.Change {
	r := h.revision() + 1
	h.changes = append(h.changes, mvcc.Change{Revision: r, KV: &mvccpb.KeyValue{Key: fmt.Append(nil, "key", r), Value: []byte("v"), CreateRevision: r, ModRevision: r, Version: 1}})
	return h.changes[len(h.changes)-1]
}

func (h *history) append(records *timeline.Records) *history {
	at := timeline.Position{Revision: h.revision(), Time: h.end.Time.Add(time.Second)}
	records.AddTime(at.Revision, at.Time, false)
	return h.upload(at, records)
}

func (h *history) upload(at timeline.Position, records *timeline.Records) *history {
	end, err := h.backup().Append(h.t.Context(), h.end, at, timeline.Check{}, records)
	check(h.t, err)
	h.end = end
	return h
}

// put adds so many segments, with a revision in each.
func (h *history) put(segments int) *history {
	for range segments {
		var records timeline.Records
		records.AddChange(h.change())
		h.append(&records)
	}
	return h
}

func (h *history) grant(id int64) *history {
	var records timeline.Records
	records.AddLease(lease.Change{Record: lease.Record{ID: id, TTL: 100}})
	return h.append(&records)
}

func (h *history) snapshot() *history {
	var records timeline.Records
	for _, c := range h.changes {
		records.AddChange(c)
	}
	parts := timeline.Snapshot{Parts: 1, Bytes: int64(records.Len())}
	check(h.t, h.backup().AddPart(h.t.Context(), h.end, 1, &records))
	_, err := h.backup().FinishSnapshot(h.t.Context(), h.end, parts)
	check(h.t, err)
	return h
}

// damage changes a file's last byte.
func damage(t *testing.T, path string) {
	file, err := os.ReadFile(path)
	check(t, err)
	file[len(file)-1]++
	check(t, os.WriteFile(path, file, 0o600))
}

func TestContinuousCommandLines(t *testing.T) {
	s, work := newSite(t), t.TempDir()
	s.begin(3, timeline.Origin{}).snapshot().put(1)
	t.Chdir(work)
	check(t, os.Mkdir("folder", 0o700))
	for _, tc := range []struct {
		code       int
		args, says string
	}{
		{exitUsage, "backup", "backup verify URL"},
		{exitUsage, "backup list folder", "write file://" + work + "/folder"},
		{exitUsage, "backup verify backup.db", "not a URL"},
		{exitUsage, "backup list s3://id:secret@bucket", "must not hold credentials"},
		{exitUsage, "snapshot restore folder", "write file://" + work + "/folder"},
		{exitUsage, "snapshot status URL", "rung backup list"},
		{exitUsage, "snapshot restore backup.db --to-revision 3", "--to-revision is for a continuous backup"},
		{exitUsage, "snapshot restore backup.db --to-file x", "--to-file is for a continuous backup"},
		{exitUsage, "snapshot restore backup.db KEY", "--backup-key-file is for a continuous backup"},
		{exitUsage, "snapshot restore URL --skip-hash-check", "always checked"},
		{exitUsage, "snapshot restore URL --to-revision 3 --to-time 2026-03-01T12:00:01Z", "either"},
		{exitUsage, "snapshot restore URL --to-revision 0", "at least 1"},
		{exitUsage, "snapshot restore URL --timeline -1", "at least 1"},
		{exitUsage, "snapshot restore URL --to-time 2026-03-01T12:00:01", "no zone; write 2026-03-01T12:00:01Z"},
		{exitUsage, "snapshot restore URL --to-time yesterday", "such as"},
		{exitUsage, "snapshot restore URL --to-time 0001-01-01T00:00:00Z", "that old"},
		{exitUsage, "snapshot restore URL --to-file x --data-dir y", "give --data-dir when"},
		{exitUsage, "snapshot restore URL --to-file=", "is empty"},
		{exitFailure, "snapshot restore URL", "give --backup-key-file"},
		{exitFailure, "snapshot restore URL --backup-key-file none", "no such file"},
		{exitFailure, "snapshot restore URL/other KEY", "no timeline at"},
		{exitFailure, "snapshot restore URL KEY --to-revision 5", "has revisions 3 to 4"},
		{exitFailure, "snapshot restore URL KEY --to-time 2026-03-01T13:00:00Z", "is outside it"},
		{exitFailure, "snapshot restore URL KEY --timeline 2", "no timeline 2"},
		{exitFailure, "snapshot restore URL KEY --to-file folder", "not a regular file"},
		{exitFailure, "snapshot restore URL KEY --to-file none/x", "cannot write"},
		{exitFailure, "snapshot restore URL KEY --to-file " + s.keyFile, "exists; name a new file"},
		{exitFailure, "snapshot restore URL KEY --data-dir " + s.dir + "/x/y", "inside the continuous backup"},
		{exitFailure, "backup verify URL --backup-key-file THE-AGE", "open [secret]: no such file"},
		{exitUsage, "backup list URL s3://id:se/cret@bucket", `"s3://[secret]bucket"`},
		{exitFailure, "snapshot restore URL KEY --to-file " + s.dir + "/x", "inside the continuous backup"},
		{exitFailure, "backup verify URL/other", "no timeline at"},
		{exitFailure, "backup verify URL KEY --timeline 0000000010", "no timeline 10"},
	} {
		args := strings.Fields(strings.NewReplacer("URL", s.url, "THE-AGE", "AGE-SECRET-KEY-PQ-1ABC", "KEY", "--backup-key-file="+s.keyFile).Replace(tc.args))
		unchanged(t, filepath.Dir(work), func() { refuse(t, tc.code, tc.says, args...) })
	}
}

func TestTheKeyFileComesFromTheServersVariable(t *testing.T) {
	environ := []string{"ETCD_NAME=a", keyVariable + "=/variable\n"}
	for flags, want := range map[keyFlags]string{{}: "/variable", {file: "/flag"}: "/flag", {unencrypted: true}: ""} {
		if got := flags.path(environ); got != want {
			t.Errorf("with %+v the key file is %q", flags, got)
		}
	}
}

func TestList(t *testing.T) {
	s := newSite(t)
	mentions(t, succeed(t, "backup", "list", s.url), "no timeline at")
	first := s.begin(3, timeline.Origin{Cluster: 0xabc}).snapshot().put(2)
	former := string(s.backup().Keys.Current())
	succeed(t, "backup", "keygen", "--rotate", s.keyFile)
	first.put(1).snapshot()
	second := s.begin(9, timeline.Origin{Cluster: 0xabc, Follows: 1, Forked: true, Reason: "the store was \x1bdown"})

	unchanged(t, s.dir, func() {
		table := regexp.MustCompile(" +").ReplaceAllString(succeed(t, "backup", "list", s.url), " ")
		mentions(t, table, fmt.Sprintf("1 abc 3-6 2026-03-01T12:00:01Z 2026-03-01T12:00:04Z 2 %s,%s\n", former, s.backup().Keys.Current()),
			"2 abc - - - 0", "the backup was turned on", `timeline 1 could not be continued: the store was \x1bdown`, "Timeline 2 "+unfinished,
			"A plain restore would refuse: timeline 2 has no snapshot")
	})

	second.snapshot().put(1)
	check(t, os.Truncate(s.segment(1, 4), 20))
	var l listing
	check(t, json.Unmarshal([]byte(succeed(t, s.args("backup list", "-w", "json")...)), &l))
	if l.Default != 2 || l.Timelines[1].Newest.Revision != 10 || len(l.Timelines[0].Snapshots) != 2 || !strings.Contains(l.Timelines[0].Damage, "cut short") {
		t.Errorf("got %+v", l)
	}
	mentions(t, succeed(t, "backup", "list", s.url), "0000000004 is cut short", "takes the end of timeline 2")
	first.put(20)
	mentions(t, succeed(t, "backup", "list", s.url), "would refuse: two clusters")
}

func TestVerifyNamesEveryFault(t *testing.T) {
	s := newSite(t)
	s.begin(3, timeline.Origin{}).snapshot().put(6)
	unchanged(t, s.dir, func() { mentions(t, succeed(t, s.args("backup verify")...), "Verified 8 files", "revisions 3 to 9") })

	damage(t, s.segment(1, 2))
	check(t, os.Remove(s.segment(1, 4)))
	check(t, os.Truncate(s.segment(1, 6), 20))
	stdout, stderr := runOn(t, drivers, exitFailure, s.args("backup verify")...)
	mentions(t, stdout, "0000000002 is altered", "0000000004 is missing", "0000000006 is cut short")
	mentions(t, stderr, "100%", "timeline 1 has files that cannot be used")
}

func TestVerifyJudgesEachTimeline(t *testing.T) {
	s := newSite(t)
	s.begin(2, timeline.Origin{})
	refuse(t, exitFailure, "timeline 1 cannot be restored", s.args("backup verify")...)
	s.begin(3, timeline.Origin{}).snapshot().put(5)
	mentions(t, succeed(t, s.args("backup verify")...), "Timeline 1 "+unfinished, "Verified 7 files")
	refuse(t, exitFailure, "timeline 1 cannot be restored", s.args("backup verify", "--timeline=1")...)

	s.keyFile += "2"
	succeed(t, "backup", "keygen", s.keyFile)
	s.begin(20, timeline.Origin{}).snapshot()
	stdout, stderr := runOn(t, drivers, exitFailure, s.args("backup verify")...)
	mentions(t, stdout+stderr, "7 files in all were not checked", "timeline 2 needs a key", "timeline 3 of cluster 0 has revisions 20 to 20")
	if strings.Count(stdout, "the key is wrong") != 1 {
		t.Errorf("the key should be named once:\n%s", stdout)
	}
	succeed(t, s.args("backup verify", "--timeline=3")...)

	s.begin(21, timeline.Origin{})
	refuse(t, exitFailure, "timeline 4 cannot be restored", s.args("backup verify")...)
}

func TestVerifyPassesOverATimelineThatAReplacedLeaderBegan(t *testing.T) {
	s := newSite(t)
	first := s.begin(3, timeline.Origin{}).snapshot()
	all, err := s.backup().Timelines(t.Context())
	check(t, err)
	_, err = s.backup().Begin(t.Context(), all, timeline.Origin{Follows: 1}, all[0].End.Position)
	check(t, err)
	refuse(t, exitFailure, "timeline 2 cannot be restored", s.args("backup verify")...)
	first.put(2)
	mentions(t, succeed(t, s.args("backup verify")...), "revisions 3 to 5")
}
