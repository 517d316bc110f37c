package main

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/server/admin"
)

// undone is a cluster at revision 9 whose keys differ from those of revision 3. It takes no writes.
type undone struct{ admin.Service }

func (undone) KeysAt(_ context.Context, r admin.KeysRequest) (*admin.KeysPage, error) {
	page := &admin.KeysPage{ClusterID: 1, Revision: 9, Current: 9, Keys: []admin.Key{{Key: []byte("p/new"), Value: []byte("secret"), ModRevision: 9}}}
	if r.Time != nil {
		page.Reached = *r.Time
	}
	if r.Revision != 0 || r.Time != nil {
		page.Revision, page.Keys = 3, []admin.Key{{Key: []byte("p/\x1b[2J"), Value: []byte("secret")}, {Key: []byte("p/lock"), Lease: 1, LeaseEnded: true}}
	}
	return page, nil
}

func TestUndoOutput(t *testing.T) {
	state := t.TempDir()
	t.Setenv("XDG_STATE_HOME", state)
	expect := func(args string, fails bool, want ...string) string {
		t.Helper()
		out, failed := runWith(t, undone{}, strings.NewReader(""), "undo "+args)
		for _, text := range want {
			if failed != fails || !strings.Contains(out, text) || strings.Contains(out, "secret") {
				t.Errorf("%s: failed is %v, and %q is wanted in:\n%s", args, failed, text, out)
			}
		}
		return out
	}
	expect("--to-revision=3", true, "--prefix=''")
	expect("--prefix=p/", true, "either --to-time or --to-revision")
	expect("--prefix=p/ --to-revision=3 --to-time=2027-01-31T14:05:00Z", true, "either")
	expect("--prefix=p/ --to-revision=0", true, "1 or more")
	expect("--prefix=p/ --to-time=2027-01-31T14:05:00", true, "with a zone, such as 2027-01-31T14:05:00Z")
	expect("--kubernetes-namespace= --to-revision=3", true, "not the name of a namespace")
	expect("--prefix=p/ --to-revision=3 --afresh --since-revision=5", true, "only one")

	expect("--prefix= --to-time=2027-01-31T15:05:00.5+01:00 --dry-run", false, "revision 3, which the cluster had reached at 2027-01-31T14:05:00.5Z",
		`create "p/\x1b[2J"`, "leave (lease ended) p/lock\ndelete p/new\n", "Would create 1, change 0 and delete 1")
	expect("--prefix=p/ --to-revision=3 --dry-run --since-revision=8", false, "leave (changed meanwhile) p/new", "begin again with --afresh")
	var document struct {
		Since    int64
		Reverse  string
		Keys     []struct{ Outcome, Key string }
		Counts   map[string]int
		Complete bool
	}
	out := expect("--prefix=p/'$ --to-revision=3 --dry-run -w json", false, "{")
	if err := json.Unmarshal([]byte(out), &document); err != nil || document.Since != 9 || len(document.Keys) != 3 || document.Counts["lease_ended"] != 1 ||
		!document.Complete || !strings.HasPrefix(document.Reverse, `rungctl undo --prefix='p/'\''$' --to-revision=9 --endpoints=127.0.0.1:`) {
		t.Errorf("%v in:\n%s", err, out)
	}
	if files, _ := os.ReadDir(state); len(files) > 0 {
		t.Errorf("a dry run has written %v", files)
	}

	expect("--prefix=p/ --to-revision=3", true, "begins at revision 9", "the same command resumes it")
	expect("--prefix=p/ --to-revision=3", true, "resumes the undo that began at revision 9")
	expect("--prefix=p/ --to-revision=3 --afresh", true, "begins at revision 9")
	expect("--prefix=p/ --to-time=2027-01-31T14:05:00Z", true, "give --to-revision=3 --since-revision=9")
	t.Setenv("XDG_STATE_HOME", filepath.Join(os.DevNull, "state"))
	expect("--prefix=p/ --to-revision=3", true, "cannot be saved", "not complete; to resume it, add --since-revision=9")
}
