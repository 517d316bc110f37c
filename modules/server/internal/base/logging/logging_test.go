package logging

import (
	"errors"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
)

// open returns a log that writes to a file, and a function that reads the file.
func open(t *testing.T, options Options) (*Log, func() string) {
	path := filepath.Join(t.TempDir(), "log")
	options.Outputs = []string{path, path}
	log, err := Open(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = log.Close() })
	return log, func() string {
		contents, _ := os.ReadFile(path)
		return string(contents)
	}
}

func TestFormats(t *testing.T) {
	const (
		stamp  = `\d{4}-\d\d-\d\dT[\d:]{8}\.\d{6}(Z|[+-]\d{4})`
		caller = `logging/logging_test\.go:\d+`
		fields = `"msg_":7,"peer\.took":"1\.5s","peer\.error":"a <b>","peer\.absent":"<nil>"`
	)
	for format, want := range map[Format]string{
		JSON:     `\{"level":"warn","ts":"` + stamp + `","caller":"` + caller + `","msg":"two\\nlines",` + fields + `\}`,
		Console:  stamp + `\twarn\t` + caller + `\ttwo\\nlines\t\{` + fields + `\}`,
		Capnslog: `\d{4}-\d\d-\d\d [\d:]{8}\.\d{6} W \| logging: two\\nlines \{` + fields + `\}`,
	} {
		log, written := open(t, Options{Format: format})
		log.Logger().Debug("hidden")
		log.Logger().With("msg", 7).WithGroup("peer").Warn("two\nlines",
			"took", 1500*time.Millisecond, "error", errors.New("a <b>"), "absent", (*os.PathError)(nil))
		if !regexp.MustCompile(`^` + want + `\n$`).MatchString(written()) {
			t.Errorf("%s: got %q", format, written())
		}
	}
}

func TestPackageLevels(t *testing.T) {
	for pkg, want := range map[string]bool{"logging": true, "mvcc": false} {
		log, written := open(t, Options{PackageLevels: map[string]slog.Level{pkg: slog.LevelDebug}})
		log.Logger().Debug("detail")
		if (written() != "") != want {
			t.Errorf("with %s at debug: %q", pkg, written())
		}
	}
}

func TestLevelRoute(t *testing.T) {
	log, _ := open(t, Options{})
	for _, c := range []struct {
		method, body string
		code         int
	}{{"GET", ``, 405}, {"PUT", `{`, 400}, {"PUT", `{"Level":"LOUD"}`, 400}, {"PUT", `{"Level":"DEBUG"}`, 204}} {
		response := httptest.NewRecorder()
		log.LevelHandler().ServeHTTP(response, httptest.NewRequest(c.method, LevelRoute, strings.NewReader(c.body)))
		if debug := log.Logger().Enabled(t.Context(), slog.LevelDebug); response.Code != c.code || debug != (c.code == 204) {
			t.Errorf("%+v: got %d, debug=%t", c, response.Code, debug)
		}
	}
}

func TestJournalFallsBack(t *testing.T) {
	log, written := open(t, Options{})
	var sent journal.Priority
	var failure error
	out := journalOutput{fallback: log.outputs[0], send: func(_ string, priority journal.Priority, _ map[string]string) error {
		sent = priority
		return failure
	}}
	_ = out.write(slog.LevelWarn, []byte("first\n"))
	failure = errors.New("no journal")
	_ = out.write(slog.LevelError, []byte("second\n"))
	if sent != journal.PriErr || written() != "second\n" {
		t.Errorf("priority %d, fallback %q", sent, written())
	}
}

func TestUnwritableOutput(t *testing.T) {
	_, err := Open(Options{Outputs: []string{"stderr", filepath.Join(t.TempDir(), "missing", "log")}})
	if err == nil || !strings.Contains(err.Error(), "--log-outputs") {
		t.Errorf("got %v", err)
	}
}
