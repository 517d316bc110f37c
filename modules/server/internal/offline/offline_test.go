package offline

import (
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/disk/backendtest"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/machine"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/statetest"
)

var (
	v34, v35, v37 = version.MustParse("3.4"), version.MustParse("3.5"), version.MustParse("3.7")

	check   = statetest.Check
	drivers = []backend.Driver{backendtest.Driver{}, backendtest.Driver{Alias: "other"}}
	modules = []consensus.Driver{module{name: statetest.Consensus}, module{name: "another"}}
)

// runOn runs a command, checks its exit code, and returns what it printed.
func runOn(t *testing.T, backends []backend.Driver, code int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errs bytes.Buffer
	env := Env{Stdout: &out, Stderr: &errs, Release: release.Stamped(), Engines: engines.Set{Backends: backends, Consensus: modules}}
	if got := Run(t.Context(), args, env); got != code {
		t.Fatalf("%q exited with %d, want %d:\n%s%s", args, got, code, &out, &errs)
	}
	return out.String(), errs.String()
}

func succeed(t *testing.T, args ...string) string {
	t.Helper()
	stdout, _ := runOn(t, drivers, exitOK, args...)
	return stdout
}

func refuse(t *testing.T, code int, says string, args ...string) {
	t.Helper()
	_, stderr := runOn(t, drivers, code, args...)
	mentions(t, stderr, says)
}

func mentions(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is missing from:\n%s", phrase, text)
		}
	}
}

// unchanged checks that work leaves every byte under root as it was.
func unchanged(t *testing.T, root string, work func()) {
	t.Helper()
	read := func() map[string]string {
		files := map[string]string{}
		check(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			content, _ := os.ReadFile(path)
			files[path] = string(content)
			return err
		}))
		return files
	}
	before := read()
	if work(); !maps.Equal(before, read()) {
		t.Errorf("%s was changed", root)
	}
}

func populated(t *testing.T, at version.Version) *statetest.Member {
	m := statetest.Found(t, at)
	m.Populate()
	return m
}

func TestCommandLines(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing")
	for _, tc := range []struct {
		code       int
		args, says string
	}{
		{exitUsage, "snapshot", "snapshot restore FILE"},
		{exitUsage, "snapshot status", "FILE is missing"},
		{exitUsage, "snapshot status a b", `unexpected argument "b"`},
		{exitUsage, "snapshot status a -w yaml", "the formats are"},
		{exitUsage, "snapshot restore a --bump-revision 5", "go together"},
		{exitUsage, "snapshot restore a --mark-compacted", "go together"},
		{exitUsage, "snapshot restore a --name x --initial-cluster y=http://localhost:2380", "not this member"},
		{exitFailure, "snapshot restore a --backend none", `no backend "none"`},
		{exitFailure, "snapshot restore a --consensus none", `no consensus module "none"`},
		{exitFailure, "snapshot status .", "not a regular file"},
		{exitUsage, "inspect", "--data-dir is required"},
		{exitFailure, "inspect --data-dir DIR", "no Rung data"},
		{exitUsage, "migrate --nonsense", "nonsense"},
		{exitUsage, "migrate --data-dir DIR", "either"},
		{exitUsage, "migrate --data-dir DIR --target-version 3", "written like"},
		{exitUsage, "migrate --data-dir DIR --target-version 3.6 --force", "no --force"},
		{exitFailure, "migrate --data-dir DIR --target-version 9.9", "no such release"},
		{exitFailure, "migrate --data-dir DIR --target-version 3.6", "does not exist"},
	} {
		args := strings.Fields(tc.args)
		for i := range args {
			args[i] = strings.Replace(args[i], "DIR", missing, 1)
		}
		unchanged(t, filepath.Dir(missing), func() { refuse(t, tc.code, tc.says, args...) })
	}
	mentions(t, succeed(t, "snapshot", "restore", "--help"), "--bump-revision N")
	if !Handles("snapshot") || Handles("--name") {
		t.Error("Handles is wrong")
	}
}

func TestInspect(t *testing.T) {
	m := populated(t, v37)
	m.Append(statetest.Put("late", ""))
	path := m.Dir.Path()
	stdout, stderr := runOn(t, drivers, exitFailure, "inspect", "--data-dir", path)
	mentions(t, stdout+stderr, "3.7.0", "in use")
	m.Close()

	unchanged(t, path, func() {
		mentions(t, succeed(t, "inspect", "--data-dir", path, "-w", "json"), `"storage_version":"3.7.0"`, `"cluster_version":"3.7.0"`,
			`"backend":"memory"`, `"keys":3`, `"oldest_reader":"3.5.0"`, `"unapplied_entries":1`, `"unapplied_oldest_reader":"3.4.0"`)
		mentions(t, succeed(t, "inspect", "--data-dir", path), "reads the log:  3.5.0")
	})
}

func TestInspectLeavesOutACommandThatADowngradeRefuses(t *testing.T) {
	m := populated(t, v37)
	m.Apply(m.Cluster(membership.Downgrade(v34)))
	entry := m.Machine.Position().Index
	m.Append(statetest.Checkpoint())
	m.Machine.Answer(machine.Local{})
	m.Apply()
	check(t, m.Log.Compact(entry))
	check(t, m.Dir.SetStorageVersion(v34))
	m.Close()
	mentions(t, succeed(t, "inspect", "--data-dir", m.Dir.Path()), "1, ending at index", "reads the log:  3.4.0")
}

// module is a consensus module of which offline commands use only the name.
type module struct {
	consensus.Driver
	name consensus.Name
}

func (m module) Name() consensus.Name { return m.name }
