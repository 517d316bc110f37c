package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// flagLine matches the three styles of help:
	//
	//	--name text (default default)
	//	--data-dir DIR
	//	-w, --write-out format     output format (default table)
	flagLine = regexp.MustCompile(`^ {2,6}(?:(-\w), )?(--[a-z][\w-]*|-\w)(?: ([^ (]\S*))?(?:$| \(default|  )`)
	// defaultValue ends such a line.
	defaultValue = regexp.MustCompile(`\(default (.*)\)$`)
	// cobraCommand is a line under "Available Commands:".
	cobraCommand = regexp.MustCompile(`^  ([a-z][a-z-]*) `)
	// usageLine gives a command's words, and the operands that follow them.
	usageLine = regexp.MustCompile(`^(?:Usage:)? +([a-z]+(?: [a-z][a-z-]*)*)((?: [A-Z|]+)*)(?: |$)`)
)

// compareHelp compares the commands and flags that two programs' help lists.
func compareHelp(ctx context.Context, found *report, release, earlier, current string) error {
	before, after := surface{}, surface{}
	if err := before.readHelp(ctx, earlier); err != nil {
		return err
	}
	if err := after.readHelp(ctx, current); err != nil {
		return err
	}
	found.diff(release, before, after)
	return nil
}

// readHelp adds a command of a program, its flags, and every command under it.
func (s surface) readHelp(ctx context.Context, program string, words ...string) error {
	name := strings.Join(append([]string{filepath.Base(program)}, words...), " ")
	text, succeeded, err := execute(ctx, program, append(slices.Clone(words), "--help")...)
	if err != nil {
		return err
	}
	page := parseHelp(name, text)
	if !succeeded || !page.hasUsage {
		return fmt.Errorf("%s gives no help for %q:\n%s", program, name, text)
	}
	s[item{command, name}] = fmt.Sprintf("%d operands", page.operands)
	for spelling, description := range page.flags {
		s[item{commandFlag, name + " " + spelling}] = description
	}
	for _, subcommand := range page.subcommands {
		if err := s.readHelp(ctx, program, slices.Concat(words, subcommand)...); err != nil {
			return err
		}
	}
	return nil
}

// helpPage is what one command's help promises.
type helpPage struct {
	hasUsage bool
	operands int
	// flags describes each spelling by its type and its default.
	flags map[string]string
	// subcommands are the words that may follow the command's own.
	subcommands [][]string
}

func parseHelp(name, text string) helpPage {
	page := helpPage{flags: map[string]string{}}
	var heading string
	for line := range strings.SplitSeq(text, "\n") {
		if !strings.HasPrefix(line, " ") {
			heading = line
		}
		if match := flagLine.FindStringSubmatch(line); match != nil {
			description := describeFlag(match[3], line)
			page.flags[match[2]] = description
			if short := match[1]; short != "" {
				page.flags[short] = "short for " + match[2]
			}
		} else if match := cobraCommand.FindStringSubmatch(line); match != nil && heading == "Available Commands:" {
			page.subcommands = append(page.subcommands, match[1:])
		} else if match := usageLine.FindStringSubmatch(line); match != nil && strings.HasPrefix(heading, "Usage:") {
			if rest, under := strings.CutPrefix(match[1], name+" "); under {
				page.subcommands = append(page.subcommands, strings.Fields(rest))
			} else if match[1] == name && !page.hasUsage {
				page.hasUsage, page.operands = true, len(strings.Fields(match[2]))
			}
		}
	}
	return page
}

// describeFlag leaves out the wording, which may change. A word in capitals,
// such as DIR, is wording too, and says only that there is a value.
func describeFlag(valueType, line string) string {
	if valueType != "" && valueType == strings.ToUpper(valueType) {
		valueType = "value"
	}
	description := cmp.Or(valueType, "switch")
	if match := defaultValue.FindStringSubmatch(line); match != nil {
		description += ", default " + match[1]
	}
	return description
}
