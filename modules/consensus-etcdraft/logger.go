package etcdraft

import (
	"context"
	"fmt"
	"log/slog"
)

// logger passes raft's messages to slog. Raft narrates each vote as
// information, which is debugging detail here, and its own debugging output is
// too hot to format. Its fatal messages panic, which the node reports as a
// failure.
type logger struct{ to *slog.Logger }

func (l logger) logf(level slog.Level, format string, v ...any) {
	if ctx := context.Background(); l.to.Enabled(ctx, level) {
		l.to.Log(ctx, level, fmt.Sprintf(format, v...))
	}
}

func (logger) Debug(...any)                       {}
func (logger) Debugf(string, ...any)              {}
func (l logger) Info(v ...any)                    { l.Infof("%s", fmt.Sprint(v...)) }
func (l logger) Infof(format string, v ...any)    { l.logf(slog.LevelDebug, format, v...) }
func (l logger) Warning(v ...any)                 { l.Warningf("%s", fmt.Sprint(v...)) }
func (l logger) Warningf(format string, v ...any) { l.logf(slog.LevelWarn, format, v...) }
func (l logger) Error(v ...any)                   { l.Errorf("%s", fmt.Sprint(v...)) }
func (l logger) Errorf(format string, v ...any)   { l.logf(slog.LevelError, format, v...) }
func (l logger) Fatal(v ...any)                   { l.Panic(v...) }
func (l logger) Fatalf(format string, v ...any)   { l.Panicf(format, v...) }
func (logger) Panic(v ...any)                     { panic(fmt.Sprint(v...)) }
func (logger) Panicf(format string, v ...any)     { panic(fmt.Sprintf(format, v...)) }
