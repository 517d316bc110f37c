package main

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// plant is an edit of the released source, and what must be reported of it.
type plant struct {
	file, old, new string
	want           []string
}

const (
	corePackage = "package github.com/rungkv/rung/modules/core/"
	internal    = "modules/server/internal/"
)

// plants quote the source of the released commit, and so do not change with the working tree.
var plants = []plant{
	{"modules/core/version/phase.go", "func Phases() []Phase {", "const Added = 1\n\nfunc Phases(...int) []Phase {",
		[]string{corePackage + "version: Phases: changed from func() []Phase to func(...int) []Phase"}},
	{"conformance/backendsuite/suite.go", "func Run(", "func Start(",
		[]string{"package github.com/rungkv/rung/conformance/backendsuite: Run: removed"}},
	// The docs show no name of this package, so it may change.
	{"conformance/scenarios/scenarios.go", "func Register(", "func Add(", nil},

	{internal + "config/settings.go", `{name: "host-whitelist",`, `{name: "host-allowlist",`,
		[]string{"flag rung --host-whitelist: removed"}},
	{internal + "config/settings.go", `initial: DefaultClusterToken`, `initial: "rung-cluster"`,
		[]string{"flag rung --initial-cluster-token: changed from [text, default etcd-cluster] to [text, default rung-cluster]"}},
	{internal + "config/foreign.go", `"max-wals max-snapshots"`, `"max-snapshots"`,
		[]string{"flag rung --max-wals: removed"}},
	{internal + "config/foreign.go", `switches: "unsafe-no-fsync"`, `valued: "unsafe-no-fsync"`,
		[]string{"flag rung --unsafe-no-fsync: changed from [switch] to [value]"}},
	{internal + "config/foreign.go", " feature-gates.AllBeta", "",
		[]string{"flag rung --feature-gates=AllBeta: removed"}},
	{internal + "offline/migrate.go", `&f.mark, "mark",`, `&f.mark, "remark",`,
		[]string{"flag rung migrate --mark: removed"}},
	{"tools/rungctl/rollout.go", `"keep-hold"`, `"stay-held"`,
		[]string{"flag rungctl rollout --keep-hold: removed"}},
	{"tools/rungctl/root.go", `"write-out", "w",`, `"write-out", "o",`,
		[]string{"flag rungctl status -w: removed", "flag rungctl downgrade -w: removed",
			"flag rungctl move cutover -w: removed", "flag rungctl move back -w: removed", "flag rungctl move reseed -w: removed",
			"flag rungctl move finalize -w: removed", "flag rungctl move promote -w: removed"}},

	{internal + "offline/run.go", `{"inspect", "",`, `{"inspect", "DIR",`,
		[]string{"command rung inspect: changed from [0 operands] to [1 operands]"}},
	{"modules/server/main.go", "  rung snapshot status FILE    verify a backup\n", "",
		[]string{"command rung snapshot status: removed"}},
	{"tools/rungctl/hold.go", `Use:   "hold",`, `Use:   "freeze",`,
		[]string{"command rungctl hold: removed"}},

	{internal + "front/health/health.go", `mux.Handle("/health",`, `mux.Handle("/healthz",`,
		[]string{"route /health on the client port: removed", "route /health on the metrics port: removed"}},
	{internal + "cluster/join/handler.go", `"GET "+versionRoute`, `"POST "+versionRoute`,
		[]string{"route /rung/join/version on the peer port: changed from [GET gives 200 application/json] to [POST gives 200 application/json]"}},
	{internal + "front/gateway/gateway.go", "gw.RegisterWatchHandler(ctx, g.mux, g.conn),", "",
		[]string{"route /v3/watch on the client port: removed"}},
	{internal + "front/concurrency/routes.go", `unary(electionAPI, "Resign", (*Service).Resign),`, "",
		[]string{"route /v3/election/resign on the client port: removed"}},
}

// TestPlantedBreaks compares the released commit with itself, after a break of
// each kind has been planted in one side.
func TestPlantedBreaks(t *testing.T) {
	tree := os.Getenv("RUNG_RELEASED")
	if tree == "" {
		t.Skip("run \"make test-check-api\", which builds the released commit")
	}
	released, err := builtIn(tree, "releases")
	must(t, err)
	planted, err := builtIn(t.TempDir(), "releases")
	must(t, err)
	releases, err := released.releases()
	must(t, err)
	newest := releases[len(releases)-1]
	// One release is enough, and each costs a link.
	original := released
	original.servers = t.TempDir()
	must(t, os.Symlink(filepath.Join(released.servers, newest), filepath.Join(original.servers, newest)))

	must(t, os.CopyFS(planted.source, withoutBin{os.DirFS(released.source)}))
	for _, p := range plants {
		p.apply(t, planted.source)
	}
	must(t, os.RemoveAll(filepath.Join(planted.source, "conformance", "verdict")))
	if output, err := exec.Command("make", "-C", planted.source, "GOWORK=auto", "rungctl", "release-"+newest).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}

	found, err := compare(t.Context(), original, planted)
	must(t, err)
	want := []string{"package github.com/rungkv/rung/conformance/verdict: removed"}
	for _, p := range plants {
		want = append(want, p.want...)
	}
	for _, text := range want {
		if _, reported := found.breaks[text]; !reported {
			t.Errorf("not reported: %s", text)
		}
	}
	for text := range found.breaks {
		// A command takes its flags with it.
		lostWithCommand := strings.HasPrefix(text, "flag rungctl hold ") || strings.HasPrefix(text, "flag rung snapshot status ")
		if !slices.Contains(want, text) && !lostWithCommand {
			t.Errorf("reported, but not planted: %s", text)
		}
	}
	if judge(found.breaks, "") == nil {
		t.Error("the check passed")
	}
}

func (p plant) apply(t *testing.T, tree string) {
	file := filepath.Join(tree, p.file)
	text, err := os.ReadFile(file)
	must(t, err)
	if n := strings.Count(string(text), p.old); n != 1 {
		t.Fatalf("%s has %q %d times, and a plant needs it once", p.file, p.old, n)
	}
	must(t, os.WriteFile(file, []byte(strings.Replace(string(text), p.old, p.new, 1)), 0o600))
}

// withoutBin hides what was built in a tree.
type withoutBin struct{ fs.FS }

func (w withoutBin) ReadDir(name string) ([]fs.DirEntry, error) {
	entries, err := fs.ReadDir(w.FS, name)
	return slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == "bin" }), err
}

func TestOnlyAcceptedChangesPass(t *testing.T) {
	const change = "flag rung --name: removed"
	breaks := map[string][]string{change: {"3.7"}}
	must(t, judge(nil, "# a comment\n\n"))
	must(t, judge(breaks, "# the reason\n"+change+"\n"))
	for what, err := range map[string]error{
		"a change that is not listed":  judge(breaks, "# "+change),
		"a listed change that is gone": judge(nil, change),
	} {
		if err == nil || !strings.Contains(err.Error(), change) {
			t.Errorf("%s gave %v", what, err)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
