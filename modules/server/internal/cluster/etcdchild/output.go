package etcdchild

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/rungkv/rung/modules/server/internal/base/logging"
)

// maxGist bounds what an error quotes of etcd's output.
const maxGist = 400

// A record is a line of etcd's log.
type record struct {
	Level   string `json:"level"`
	Message string `json:"msg"`
	Error   string `json:"error"`
}

// parseRecord reads zap's JSON or console format. Any other line has no level.
func parseRecord(line []byte) (r record) {
	if json.Unmarshal(line, &r) == nil {
		return r
	}
	// The columns are the time, the level, the caller, the message, and the fields as JSON.
	columns := bytes.SplitN(bytes.TrimSpace(line), []byte("\t"), 5)
	if len(columns) < 4 {
		return record{}
	}
	if len(columns) == 5 {
		_ = json.Unmarshal(columns[4], &r) // the message alone is still of use
	}
	r.Level, r.Message = string(columns[1]), string(columns[3])
	return r
}

func (r record) gist() string {
	switch {
	case r.Error == "":
		return r.Message
	case r.Message == "discovery failed": // etcd's words for any failed start
		return r.Error
	}
	return r.Message + ": " + r.Error
}

// lastWords is what the output of one process says about its end.
type lastWords struct {
	// fatal is the last record that ends etcd, or else the first line of Go's report of a crash.
	fatal string
	// complaint is the last warning with an error. etcd logs no more than that of a bad setting.
	complaint string
	removed   bool
}

// relayOutput passes on each line until the output ends.
func relayOutput(output io.Reader, relay func(slog.Level, []byte)) (words lastWords) {
	lines := bufio.NewReader(output)
	for {
		line, err := lines.ReadBytes('\n')
		if len(line) > 0 {
			if err != nil {
				line = append(line, '\n')
			}
			relay(words.note(line), line)
		}
		if err != nil {
			return words
		}
	}
}

// note returns the line's level.
func (w *lastWords) note(line []byte) slog.Level {
	r := parseRecord(line)
	level, err := logging.ParseLevel(r.Level)
	switch {
	case r.Level == "" || err != nil:
		if w.fatal == "" && (bytes.HasPrefix(line, []byte("panic: ")) || bytes.HasPrefix(line, []byte("fatal error: "))) {
			w.fatal = clip(string(line))
		}
		return logging.LevelFatal // the report of a crash is never filtered out
	case level > slog.LevelError:
		w.fatal = clip(r.gist())
	case r.Message == "server error" && strings.Contains(r.Error, "permanently removed from the cluster"):
		w.removed = true
	case level >= slog.LevelWarn && r.Error != "":
		w.complaint = clip(r.gist())
	}
	return level
}

func clip(text string) string {
	return fmt.Sprintf("%.*s", maxGist, strings.Join(strings.Fields(text), " "))
}
