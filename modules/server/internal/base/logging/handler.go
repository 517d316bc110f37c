package logging

import (
	"bytes"
	"context"
	"encoding/json"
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

// handler formats records. Groups become dotted prefixes of keys.
type handler struct {
	log    *Log
	prefix string
	fields []byte // JSON members, each led by a comma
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
	fields := slices.Clone(h.fields)
	record.Attrs(func(attr slog.Attr) bool {
		fields = appendField(fields, h.prefix, attr)
		return true
	})

	var line []byte
	level := levelName(record.Level)
	switch h.log.format {
	case Console:
		line = fmt.Appendf(nil, "%s\t%s\t%s\t%s", record.Time.Format(zapTime), level, caller, escapeLineBreaks.Replace(record.Message))
		line = appendObject(line, '\t', fields)
	case Capnslog:
		line = fmt.Appendf(nil, "%s %s | %s: %s", record.Time.Format(capnslogTime), strings.ToUpper(level[:1]), pkg, escapeLineBreaks.Replace(record.Message))
		line = appendObject(line, ' ', fields)
	default:
		line = fmt.Appendf(nil, `{"level":%q,"ts":%q,"caller":%s,"msg":%s%s}`,
			level, record.Time.Format(zapTime), encode(caller), encode(record.Message), fields)
	}
	return h.log.write(record.Level, append(line, '\n'))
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

func appendObject(line []byte, separator byte, fields []byte) []byte {
	if len(fields) == 0 {
		return line
	}
	return fmt.Appendf(line, "%c{%s}", separator, fields[1:])
}

func appendField(fields []byte, prefix string, attr slog.Attr) []byte {
	value := attr.Value.Resolve()
	if value.Kind() == slog.KindGroup {
		if attr.Key != "" {
			prefix += attr.Key + "."
		}
		for _, member := range value.Group() {
			fields = appendField(fields, prefix, member)
		}
		return fields
	}
	if attr.Key == "" {
		return fields
	}
	key := prefix + attr.Key
	switch key {
	case "level", "ts", "caller", "msg":
		key += "_" // a duplicate would replace the record's own in most parsers
	}
	return fmt.Appendf(fields, ",%s:%s", encode(key), encodeValue(value))
}

func encodeValue(value slog.Value) []byte {
	if value.Kind() == slog.KindTime {
		return encode(value.Time().Format(zapTime))
	}
	switch v := value.Any().(type) {
	case error, fmt.Stringer:
		return encode(fmt.Sprint(v)) // fmt survives a nil receiver
	default:
		return encode(v)
	}
}

// encode returns value as JSON, or its description if it has no JSON form.
func encode(value any) []byte {
	var buffer bytes.Buffer
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(value) != nil {
		return encode(fmt.Sprintf("%+v", value))
	}
	return bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
}
