package offline

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
)

// printf drops its error: work on a directory goes on if nobody is listening.
func printf(w io.Writer, format string, args ...any) { _, _ = fmt.Fprintf(w, format, args...) }

// format is a value of --write-out.
type format string

const (
	simpleFormat format = "simple"
	jsonFormat   format = "json"
	tableFormat  format = "table"
	fieldsFormat format = "fields"
)

// defineFormat declares --write-out. The first choice is the default.
func defineFormat(flags *flag.FlagSet, choices ...format) *format {
	chosen := choices[0]
	set := func(text string) error {
		if chosen = format(text); !slices.Contains(choices, chosen) {
			return fmt.Errorf("the formats are %q", choices)
		}
		return nil
	}
	flags.Func("write-out", fmt.Sprintf("The output's `FORMAT`, one of %q.", choices), set)
	flags.Func("w", "Short for --write-out `FORMAT`.", set)
	return &chosen
}

// printable quotes text that a terminal would not show as it is.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func printJSON[T any](w io.Writer, value T) error { return json.NewEncoder(w).Encode(value) }

// printColumns aligns lines whose cells are separated by tabs.
func printColumns(w io.Writer, lines ...string) error {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, line := range lines {
		printf(columns, "%s\n", line)
	}
	return columns.Flush()
}

// size writes a number of bytes in decimal units, as etcdutl does.
func size(bytes int64) string {
	units := []string{"B", "kB", "MB", "GB", "TB", "PB", "EB"}
	n := float64(bytes)
	for ; n >= 1000; n /= 1000 {
		units = units[1:]
	}
	if n < 9.95 && bytes >= 1000 {
		return fmt.Sprintf("%.1f %s", n, units[0])
	}
	return fmt.Sprintf("%.0f %s", n, units[0])
}

// meter shows the progress of one task: redrawn at each percent on a terminal,
// and elsewhere as a line for each tenth, but not several in a second.
type meter struct {
	out      io.Writer
	task     string
	terminal bool
	shown    int64
	lastLine time.Time
}

func newMeter(out io.Writer, task string) *meter {
	m := &meter{out: out, task: task, lastLine: time.Now()}
	if file, ok := out.(*os.File); ok {
		info, err := file.Stat()
		m.terminal = err == nil && info.Mode()&os.ModeCharDevice != 0
	}
	return m
}

func (m *meter) advance(done, total int64) { m.show(min(done*100/max(total, 1), 99)) }

// end closes the task's display, and passes its error on.
func (m *meter) end(err error) error {
	if err == nil {
		m.show(100)
	}
	if m.terminal && m.shown > 0 {
		printf(m.out, "\n")
	}
	return err
}

func (m *meter) show(percent int64) {
	switch {
	case m.terminal && percent > m.shown:
		printf(m.out, "\r%s: %d%%", m.task, percent)
	case !m.terminal && percent/10 > m.shown/10 && (percent == 100 || time.Since(m.lastLine) >= time.Second):
		m.lastLine = time.Now()
		printf(m.out, "%s: %d%%\n", m.task, percent)
	default:
		return
	}
	m.shown = percent
}
