package logging

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"

	"gopkg.in/natefinch/lumberjack.v2"
)

// Rotation is --log-rotation-config-json.
type Rotation struct {
	// MaxSize is in MiB, and zero means 100.
	MaxSize int `json:"maxsize"`
	// MaxAge, in days, and MaxBackups bound the old files. Zero keeps them all.
	MaxAge     int  `json:"maxage"`
	MaxBackups int  `json:"maxbackups"`
	LocalTime  bool `json:"localtime"`
	Compress   bool `json:"compress"`
}

// ParseRotation reads the settings as etcd takes them.
func ParseRotation(text string) (r Rotation, err error) {
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return r, fmt.Errorf(`%w; write it like {"maxsize": 100, "maxbackups": 5}`, err)
	}
	if min(r.MaxSize, r.MaxAge, r.MaxBackups) < 0 {
		return r, errors.New("maxsize, maxage and maxbackups cannot be negative")
	}
	return r, nil
}

// rotatedOutput is a file that is renamed when it is full.
type rotatedOutput struct{ file *lumberjack.Logger }

func (r Rotation) open(path string) rotatedOutput {
	return rotatedOutput{&lumberjack.Logger{
		Filename: path, MaxSize: r.MaxSize, MaxAge: r.MaxAge, MaxBackups: r.MaxBackups, LocalTime: r.LocalTime, Compress: r.Compress,
	}}
}

func (r rotatedOutput) write(_ slog.Level, line []byte) error {
	_, err := r.file.Write(line)
	return err
}

func (r rotatedOutput) close() error { return r.file.Close() }
