package logging

import (
	"context"
	"io"
	"log/slog"
	"strings"

	"google.golang.org/grpc/grpclog"
)

// QuietGRPC drops gRPC's own chatter and passes its warnings and errors to
// logger at level debug, since they describe the faults of clients, which get
// the error themselves. The setting is the process's: call it once, before any
// other use of gRPC.
func QuietGRPC(logger *slog.Logger) {
	// gRPC copies errors to the writer for warnings.
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, debugWriter{logger}, io.Discard))
}

type debugWriter struct{ logger *slog.Logger }

func (w debugWriter) Write(line []byte) (int, error) {
	if w.logger.Enabled(context.Background(), slog.LevelDebug) {
		w.logger.Debug("gRPC reports", "text", strings.TrimSpace(string(line)))
	}
	return len(line), nil
}
