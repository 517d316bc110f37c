package pebble

import (
	"fmt"
	"log/slog"
)

// logger passes Pebble's messages to slog.
type logger struct{ to *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.to.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.to.Error(fmt.Sprintf(format, args...)) }

// brokenInvariant is a fault in Pebble, or damage that its checksums did not catch.
type brokenInvariant struct{ error }

// Fatalf must not return. No failure of a disk leads here: see [failStopFS].
func (logger) Fatalf(format string, args ...any) { panic(brokenInvariant{fmt.Errorf(format, args...)}) }
