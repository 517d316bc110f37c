package logging

import (
	"errors"
	"log/slog"
	"os"
	"testing"
	"time"
)

// BenchmarkLine writes a line at level info, and drops one at level debug.
func BenchmarkLine(b *testing.B) {
	for _, format := range []Format{JSON, Console} {
		for _, level := range []slog.Level{slog.LevelInfo, slog.LevelDebug} {
			b.Run(string(format)+"/"+levelName(level), func(b *testing.B) {
				log, err := Open(Options{Format: format, Outputs: []string{os.DevNull}})
				if err != nil {
					b.Fatal(err)
				}
				b.Cleanup(func() { _ = log.Close() })
				logger, failure := log.Logger().With("member", "8e9e05c52164694d"), errors.New("connection refused")
				b.ReportAllocs()
				for b.Loop() {
					logger.Log(b.Context(), level, "cannot reach a member", "index", 1234, "took", time.Second, "error", failure)
				}
			})
		}
	}
}
