// Package logging builds the server's slog.Logger. Its lines have the shapes
// that collectors of etcd's logs expect: zap's JSON or console format, or
// capnslog's text.
//
// A record is always one line, written with one call to each output. Levels can
// change while the server runs.
package logging

import (
	"errors"
	"io"
	"log/slog"
	"sync"
)

// Format is the shape of a log line.
type Format string

// The formats.
const (
	JSON     Format = "json"
	Console  Format = "console"
	Capnslog Format = "capnslog"
)

// Options says what is logged, how and where. The zero value writes JSON to
// standard error from level info.
type Options struct {
	Format Format
	Level  slog.Level
	// PackageLevels overrides Level for the Go packages that it names, by the
	// last element of their import path.
	PackageLevels map[string]slog.Level
	// Outputs holds "stderr", "stdout", "default" (standard error),
	// "systemd/journal" or paths of files to append to.
	Outputs []string
	// Rotation, if not nil, applies to the files among them.
	Rotation *Rotation
	// Stdout and Stderr are the process's own if they are nil.
	Stdout, Stderr io.Writer
}

// Log owns the outputs and the levels behind a logger.
type Log struct {
	format        Format
	level         slog.LevelVar
	packageLevels map[string]slog.Level

	mu      sync.Mutex
	outputs []output
}

// Open opens every output.
func Open(options Options) (*Log, error) {
	outputs, err := openOutputs(options)
	if err != nil {
		return nil, err
	}
	log := &Log{format: options.Format, packageLevels: options.PackageLevels, outputs: outputs}
	log.level.Set(options.Level)
	return log, nil
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(&handler{log: l}) }

// SetLevel changes the level of every package that has none of its own.
func (l *Log) SetLevel(level slog.Level) { l.level.Set(level) }

// Relay writes a line of another program's log as it is, with its newline, so that a
// file has one writer.
func (l *Log) Relay(level slog.Level, line []byte) {
	if level >= l.level.Level() {
		_ = l.write(level, line) // as with a record, there is nowhere to report a failure
	}
}

// Close closes the log's files. Later records are dropped.
func (l *Log) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	err := closeOutputs(l.outputs)
	l.outputs = nil
	return err
}

func (l *Log) lowestLevel() slog.Level {
	lowest := l.level.Level()
	for _, level := range l.packageLevels {
		lowest = min(lowest, level)
	}
	return lowest
}

func (l *Log) levelOf(pkg string) slog.Level {
	if level, ok := l.packageLevels[pkg]; ok {
		return level
	}
	return l.level.Level()
}

func (l *Log) write(level slog.Level, line []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	var failures error
	for _, out := range l.outputs {
		failures = errors.Join(failures, out.write(level, line))
	}
	return failures
}
