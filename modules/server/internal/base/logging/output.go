package logging

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"

	"github.com/coreos/go-systemd/v22/journal"
)

// An output is a place that takes whole lines.
type output interface {
	write(level slog.Level, line []byte) error
	close() error
}

func openOutputs(options Options) ([]output, error) {
	names := options.Outputs
	if len(names) == 0 {
		names = []string{"stderr"}
	}
	var outputs []output
	opened := map[string]bool{}
	for _, name := range names {
		if name == "default" {
			name = "stderr"
		}
		if opened[name] {
			continue
		}
		opened[name] = true
		out, err := openOutput(name, options)
		if err != nil {
			return nil, errors.Join(err, closeOutputs(outputs))
		}
		outputs = append(outputs, out)
	}
	return outputs, nil
}

func openOutput(name string, options Options) (output, error) {
	stderr := fileOutput{file: cmp.Or[io.Writer](options.Stderr, os.Stderr)}
	switch name {
	case "stderr":
		return stderr, nil
	case "stdout":
		return fileOutput{file: cmp.Or[io.Writer](options.Stdout, os.Stdout)}, nil
	case "systemd/journal":
		return journalOutput{send: journal.Send, fallback: stderr}, nil
	}
	file, err := os.OpenFile(strings.TrimPrefix(name, "file://"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	if err != nil {
		return nil, fmt.Errorf("--log-outputs: %w; name a file in a directory that exists and is writable", err)
	}
	if options.Rotation != nil {
		return options.Rotation.open(file.Name()), file.Close()
	}
	return fileOutput{file: file, owned: file}, nil
}

func closeOutputs(outputs []output) error {
	var failures error
	for _, out := range outputs {
		failures = errors.Join(failures, out.close())
	}
	return failures
}

type fileOutput struct {
	file  io.Writer
	owned io.Closer
}

func (f fileOutput) write(_ slog.Level, line []byte) error {
	_, err := f.file.Write(line)
	return err
}

func (f fileOutput) close() error {
	if f.owned == nil {
		return nil
	}
	return f.owned.Close()
}

// journalOutput sends lines to journald, and to fallback while that fails.
type journalOutput struct {
	send     func(message string, priority journal.Priority, fields map[string]string) error
	fallback output
}

func (j journalOutput) write(level slog.Level, line []byte) error {
	priority := journal.PriDebug
	switch {
	case level >= slog.LevelError:
		priority = journal.PriErr
	case level >= slog.LevelWarn:
		priority = journal.PriWarning
	case level >= slog.LevelInfo:
		priority = journal.PriInfo
	}
	message := strings.TrimSuffix(string(line), "\n")
	if j.send(message, priority, map[string]string{"SYSLOG_IDENTIFIER": "rung"}) != nil {
		return j.fallback.write(level, line)
	}
	return nil
}

func (journalOutput) close() error { return nil }
