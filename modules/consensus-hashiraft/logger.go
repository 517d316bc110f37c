package hashiraft

import (
	"log/slog"

	"github.com/hashicorp/go-hclog"
)

// logger passes the library's messages to slog as debugging detail. Its
// warnings and errors are mostly routine, such as a refused pre-vote or an
// entry that was cut; the node reports real failures itself.
type logger struct {
	// Logger is a null logger that supplies the methods which are not needed.
	hclog.Logger
	to *slog.Logger
}

func (l logger) Info(message string, args ...any)  { l.to.Debug(message, args...) }
func (l logger) Warn(message string, args ...any)  { l.to.Debug(message, args...) }
func (l logger) Error(message string, args ...any) { l.to.Debug(message, args...) }
