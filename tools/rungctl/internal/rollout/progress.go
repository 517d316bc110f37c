package rollout

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

const (
	// Plain output mentions a wait once it has lasted, and then now and again.
	firstNotice    = time.Second
	noticeInterval = 10 * time.Second
)

// progress writes a line for each step and each change of a member's versions.
// On a terminal it also keeps a table of the members below those lines.
type progress struct {
	out  io.Writer
	live bool

	members    []admin.Member
	activity   string
	nextNotice time.Time
	versions   map[admin.ID]string // as last printed
	drawn      int                 // lines of the table on the screen
}

func newProgress(out io.Writer, live bool) *progress {
	return &progress{out: out, live: live, versions: map[admin.ID]string{}}
}

// printf writes a line that stays.
func (p *progress) printf(format string, args ...any) {
	p.activity = ""
	p.redraw(fmt.Sprintf(format+"\n", args...))
}

// observed shows a new state.
func (p *progress) observed(s state) {
	p.members = s.Members
	var changes string
	for _, m := range s.Members {
		if now := p.describe(m); m.Reachable && now != p.versions[m.ID] {
			p.versions[m.ID] = now
			changes += "    " + now + "\n"
		}
	}
	p.redraw(changes)
}

func (p *progress) describe(m admin.Member) string {
	width := 0
	for _, other := range p.members {
		width = max(width, len(nameOf(other)))
	}
	if !m.Reachable {
		return fmt.Sprintf("%-*s", width, nameOf(m))
	}
	return fmt.Sprintf("%-*s  binary %s  cluster %s  storage %s", width, nameOf(m),
		display.Release(m.BinaryVersion), display.Release(m.ClusterVersion), display.Release(m.StorageVersion))
}

// beginWait starts the clock for waiting.
func (p *progress) beginWait() { p.nextNotice = time.Now().Add(firstNotice) }

// waiting shows why the rollout is not moving.
func (p *progress) waiting(reason string) {
	p.activity = "waiting: " + strings.ReplaceAll(reason, "\n", "; ")
	if p.live {
		p.redraw("")
	} else if now := time.Now(); now.After(p.nextNotice) {
		p.nextNotice = now.Add(noticeInterval)
		p.redraw("    " + p.activity + "\n")
	}
}

// close takes the table away.
func (p *progress) close() {
	p.live = false
	p.redraw("")
}

// redraw replaces the table with text and a new table, in one write.
func (p *progress) redraw(text string) {
	const (
		eraseLines      = "\x1b[%dF\x1b[J"
		wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h" // so that a row takes one line
	)
	if p.drawn > 0 {
		text = fmt.Sprintf(eraseLines, p.drawn) + text
		p.drawn = 0
	}
	if p.live {
		table := "\n"
		for _, m := range p.members {
			table += fmt.Sprintf("  %s  %s%s\n", p.describe(m), roleOf(m), progressOf(m))
		}
		table += "  " + p.activity + "\n"
		p.drawn = strings.Count(table, "\n")
		text += wrapOff + table + wrapOn
	}
	if text != "" {
		_, _ = io.WriteString(p.out, text)
	}
}
