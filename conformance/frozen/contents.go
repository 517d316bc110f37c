package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
)

// section is a heading of an expectation.
type section string

const (
	alarmsSection       section = "alarms"
	authSection         section = "auth"
	authRevisionSection section = "auth revision"
	historySection      section = "history"
	keysSection         section = "keys"
	leasesSection       section = "leases"
	membersSection      section = "members"
	formsSection        section = "stored forms"
	versionsSection     section = "versions"
)

// contents is what a member serves, as lines of text.
type contents map[section][]string

func (c contents) add(s section, format string, args ...any) {
	c[s] = append(c[s], fmt.Sprintf(format, args...))
}

func (c contents) sections() []section { return slices.Sorted(maps.Keys(c)) }

func (c contents) without(sections ...section) contents {
	rest := maps.Clone(c)
	for _, s := range sections {
		delete(rest, s)
	}
	return rest
}

func (c contents) String() string {
	var blocks []string
	for _, s := range c.sections() {
		blocks = append(blocks, fmt.Sprintf("# %s\n%s\n", s, strings.Join(c[s], "\n")))
	}
	return strings.Join(blocks, "\n")
}

func readContents(path string) (contents, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	c := contents{}
	for block := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
		lines := strings.Split(block, "\n")
		c[section(strings.TrimPrefix(lines[0], "# "))] = lines[1:]
	}
	return c, nil
}

// compare requires each of c's sections in seen. It overlooks any others, so
// that a later release can freeze more than an earlier one did.
func (c contents) compare(seen contents) error {
	var report strings.Builder
	list := func(label string, lines, except []string) {
		for _, line := range lines {
			if !slices.Contains(except, line) {
				fmt.Fprintf(&report, "\n\t%s %s", label, line)
			}
		}
	}
	for _, s := range c.sections() {
		if !slices.Equal(c[s], seen[s]) {
			fmt.Fprintf(&report, "\nthe lines of %q differ, or their order does:", s)
			list("missing:   ", c[s], seen[s])
			list("unexpected:", seen[s], c[s])
		}
	}
	if report.Len() > 0 {
		return fmt.Errorf("the contents are not the frozen ones%s", &report)
	}
	return nil
}
