package etcdraft

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
)

// logger passes raft's messages to slog. Raft logs each vote at the info level,
// which becomes debug here. Its own debug messages are dropped, as formatting
// them would slow every request. Its fatal messages panic, which the node
// reports as a failure.
type logger struct{ to *slog.Logger }

func (l logger) logf(level slog.Level, format string, v ...any) {
	if ctx := context.Background(); l.to.Enabled(ctx, level) {
		l.to.Log(ctx, level, fmt.Sprintf(format, v...))
	}
}

func (logger) Debug(...any)                     {}
func (logger) Debugf(string, ...any)            {}
func (l logger) Info(v ...any)                  { l.Infof("%s", fmt.Sprint(v...)) }
func (l logger) Infof(format string, v ...any)  { l.logf(slog.LevelDebug, format, v...) }
func (l logger) Warning(v ...any)               { l.Warningf("%s", fmt.Sprint(v...)) }
func (l logger) Error(v ...any)                 { l.Errorf("%s", fmt.Sprint(v...)) }
func (l logger) Errorf(format string, v ...any) { l.logf(slog.LevelError, format, v...) }
func (l logger) Fatal(v ...any)                 { l.Panic(v...) }
func (l logger) Fatalf(format string, v ...any) { l.Panicf(format, v...) }
func (logger) Panic(v ...any)                   { panic(fmt.Sprint(v...)) }
func (logger) Panicf(format string, v ...any)   { panic(fmt.Sprintf(format, v...)) }

// Warningf lowers the message about a refused proposal. Its proposer gets ErrBusy
// and tries again, many times a second under overload.
func (l logger) Warningf(format string, v ...any) {
	level := slog.LevelWarn
	if strings.HasSuffix(format, "dropping proposal") {
		level = slog.LevelDebug
	}
	l.logf(level, format, v...)
}
