package logging

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
)

// LevelFatal is for the error that the server exits with.
const LevelFatal = slog.LevelError + 4

// LevelRoute is the HTTP path at which release 3.4 serves [Log.LevelHandler].
const LevelRoute = "/config/local/log"

// ParseLevel reads zap's or capnslog's name for a level, in either case.
func ParseLevel(name string) (slog.Level, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "debug", "trace":
		return slog.LevelDebug, nil
	case "info", "notice":
		return slog.LevelInfo, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "error":
		return slog.LevelError, nil
	case "dpanic", "panic", "fatal", "critical":
		return LevelFatal, nil
	}
	return 0, fmt.Errorf("%q is not a log level; use debug, info, warn, error, panic or fatal", name)
}

func levelName(level slog.Level) string {
	switch {
	case level < slog.LevelInfo:
		return "debug"
	case level < slog.LevelWarn:
		return "info"
	case level < slog.LevelError:
		return "warn"
	case level < LevelFatal:
		return "error"
	}
	return "fatal"
}

// LevelHandler changes the level on a PUT of {"Level":"DEBUG"}.
func (l *Log) LevelHandler() http.Handler {
	const maxBody = 1 << 10
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPut {
			w.Header().Set("Allow", http.MethodPut)
			http.Error(w, "Method Not Allowed", http.StatusMethodNotAllowed)
			return
		}
		var request struct{ Level string }
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxBody)).Decode(&request); err != nil {
			http.Error(w, `the body must look like {"Level":"DEBUG"}`, http.StatusBadRequest)
			return
		}
		level, err := ParseLevel(request.Level)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		l.Logger().Info("changing the log level", "to", levelName(level), "remote", r.RemoteAddr)
		l.SetLevel(level)
		w.WriteHeader(http.StatusNoContent)
	})
}
