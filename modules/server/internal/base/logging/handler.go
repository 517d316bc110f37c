package logging

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"path"
	"runtime"
	"slices"
	"strings"
)

const (
	zapTime      = "2006-01-02T15:04:05.000000Z0700"
	capnslogTime = "2006-01-02 15:04:05.000000"
)

var escapeLineBreaks = strings.NewReplacer("\n", `\n`, "\r", `\r`)

// handler gives records the shape of etcd's, and leaves the encoding of JSON to slog.
// Groups become dotted prefixes of keys.
type handler struct {
	log    *Log
	prefix string
	fields []slog.Attr
}

func (h *handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.log.lowestLevel()
}

func (h *handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	fields := slices.Clone(h.fields)
	for _, attr := range attrs {
		fields = appendField(fields, h.prefix, attr)
	}
	return &handler{log: h.log, prefix: h.prefix, fields: fields}
}

func (h *handler) WithGroup(name string) slog.Handler {
	if name == "" {
		return h
	}
	return &handler{log: h.log, prefix: h.prefix + name + ".", fields: h.fields}
}

func (h *handler) Handle(_ context.Context, record slog.Record) error {
	pkg, caller := locate(record.PC)
	if record.Level < h.log.levelOf(pkg) {
		return nil
	}
	fields := append(make([]slog.Attr, 0, len(h.fields)+record.NumAttrs()), h.fields...)
	record.Attrs(func(attr slog.Attr) bool {
		fields = appendField(fields, h.prefix, attr)
		return true
	})

	var line []byte
	level := levelName(record.Level)
	switch h.log.format {
	case Console:
		line = fmt.Appendf(nil, "%s\t%s\t%s\t%s", record.Time.Format(zapTime), level, caller, escapeLineBreaks.Replace(record.Message))
		line = endText(line, '\t', fields)
	case Capnslog:
		line = fmt.Appendf(nil, "%s %s | %s: %s", record.Time.Format(capnslogTime), strings.ToUpper(level[:1]), pkg, escapeLineBreaks.Replace(record.Message))
		line = endText(line, ' ', fields)
	default:
		line = appendJSON(nil, append([]slog.Attr{
			slog.Any("level", own(level)), slog.String("ts", record.Time.Format(zapTime)),
			slog.String("caller", caller), slog.Any("msg", own(record.Message)),
		}, fields...))
	}
	return h.log.write(record.Level, line)
}

// locate returns the package that logged, and "package/file.go:line".
func locate(pc uintptr) (pkg, caller string) {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	if frame.Function == "" {
		return "rung", "rung"
	}
	pkg, _, _ = strings.Cut(path.Base(frame.Function), ".")
	return pkg, fmt.Sprintf("%s/%s:%d", pkg, path.Base(frame.File), frame.Line)
}

func appendField(fields []slog.Attr, prefix string, attr slog.Attr) []slog.Attr {
	key, value := prefix+attr.Key, attr.Value.Resolve()
	switch value.Kind() {
	case slog.KindGroup:
		if attr.Key != "" {
			prefix = key + "."
		}
		for _, member := range value.Group() {
			fields = appendField(fields, prefix, member)
		}
		return fields
	case slog.KindTime:
		value = slog.StringValue(value.Time().Format(zapTime))
	case slog.KindDuration, slog.KindAny:
		switch v := value.Any().(type) {
		case error, fmt.Stringer:
			value = slog.StringValue(fmt.Sprint(v)) // fmt survives a nil receiver
		}
	}
	switch key {
	case prefix:
		return fields
	case "level", "ts", "caller", "msg":
		key += "_" // a duplicate would replace the record's own in most parsers
	}
	return append(fields, slog.Attr{Key: key, Value: value})
}

func endText(line []byte, separator byte, fields []slog.Attr) []byte {
	if len(fields) == 0 {
		return append(line, '\n')
	}
	return appendJSON(append(line, separator), fields)
}

// own marks the level and the message that replace slog's, whose names and order differ from zap's.
type own string

var fieldsOnly = &slog.HandlerOptions{ReplaceAttr: func(_ []string, attr slog.Attr) slog.Attr {
	if attr.Key != slog.LevelKey && attr.Key != slog.MessageKey {
		return attr
	}
	if text, isOwn := attr.Value.Any().(own); isOwn {
		return slog.String(attr.Key, string(text))
	}
	return slog.Attr{}
}}

// appendJSON appends an object and a line break.
func appendJSON(line []byte, fields []slog.Attr) []byte {
	var record slog.Record
	record.AddAttrs(fields...)
	buffer := bytes.NewBuffer(line)
	_ = slog.NewJSONHandler(buffer, fieldsOnly).Handle(context.Background(), record) // a buffer takes every write
	return buffer.Bytes()
}
