package etcdchild

import (
	"log/slog"
	"strings"
	"testing"
	"unicode/utf8"
)

const removal = "the member has been permanently removed from the cluster"

var outputs = map[string]lastWords{
	`{"level":"warn","msg":"server error","error":"` + removal + `"}`:                          {removed: true},
	"2027-01-04T16:54:46Z\twarn\tserver.go:860\tserver error\t{\"error\": \"" + removal + `"}`: {removed: true},
	`{"level":"warn","msg":"apply request took too long","request":"key:` + removal + `"}`:     {},
	`{"level":"warn","msg":"failed to verify flags","error":"bad mode"}`:                       {complaint: "failed to verify flags: bad mode"},
	`{"level":"panic","msg":"lost a snapshot","error":"no file"}` + "\npanic: lost a snapshot": {fatal: "lost a snapshot: no file"},
	"2027-01-04T16:54:46Z\tfatal\tetcd.go:204\tdiscovery failed\n":                             {fatal: "discovery failed"},
	`{"level":"fatal","msg":"discovery failed","error":"crc mismatch"}`:                        {fatal: "crc mismatch"},
	"fatal error: out of memory\n\ngoroutine 1 [running]:\n\tmain.go:1\n":                      {fatal: "fatal error: out of memory"},
}

func TestLastWords(t *testing.T) {
	for output, want := range outputs {
		if got := relayOutput(strings.NewReader(output), func(slog.Level, []byte) {}); got != want {
			t.Errorf("%s: got %+v, want %+v", output, got, want)
		}
	}
}

func FuzzOutputIsRelayedWhole(f *testing.F) {
	for output := range outputs {
		f.Add(output)
	}
	f.Fuzz(func(t *testing.T, output string) {
		var relayed []byte
		words := relayOutput(strings.NewReader(output), func(_ slog.Level, line []byte) { relayed = append(relayed, line...) })
		if strings.TrimSuffix(string(relayed), "\n") != strings.TrimSuffix(output, "\n") {
			t.Errorf("relayed %q", relayed)
		}
		if utf8.RuneCountInString(words.fatal) > maxGist || strings.Contains(words.fatal+words.complaint, "\n") {
			t.Errorf("the gist is not one short line: %+v", words)
		}
	})
}
