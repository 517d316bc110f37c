package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// terminal returns a pseudo-terminal on which text has been typed.
func terminal(t *testing.T, typed string) *os.File {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { _ = keyboard.Close() })
	check(unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(keyboard.Fd()), unix.TIOCGPTN)
	check(err)
	stdin, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	check(err)
	t.Cleanup(func() { _ = stdin.Close() })
	_, err = keyboard.WriteString(typed)
	check(err)
	return stdin
}

func TestIrreversibleStepsAskOnATerminal(t *testing.T) {
	const endOfInput = "\x04"
	for _, step := range irreversible {
		for _, c := range []struct {
			flags, typed       string
			asks, takes, fails bool
		}{
			{typed: "y\n", asks: true, takes: true},
			{typed: " YES\n", asks: true, takes: true},
			{typed: "\n", asks: true, fails: true},
			{typed: "yesterday\n", asks: true, fails: true},
			{typed: endOfInput, asks: true, fails: true},
			{flags: "--yes", typed: "n\n", takes: true},
			{flags: "--dry-run", typed: "y\n"},
		} {
			m := newMover(nil)
			out, failed := runWith(t, m, terminal(t, c.typed), "move "+step+" "+c.flags)
			before, _, asked := strings.Cut(out, "[y/N]")
			if asked != c.asks || (len(m.calls) == 1) != c.takes || failed != c.fails || !strings.Contains(before, "revision 7") {
				t.Errorf("%s %+v: failed %t after the calls %q:\n%s", step, c, failed, m.calls, out)
			}
		}
	}
}

func TestOtherStepsDoNotAsk(t *testing.T) {
	for _, step := range []string{"cutover", "back"} {
		m := newMover(nil)
		if out, failed := runWith(t, m, terminal(t, "n\n"), "move "+step); failed || len(m.calls) != 1 {
			t.Errorf("%s made the calls %q:\n%s", step, m.calls, out)
		}
	}
	// The blocker might be gone by the time of the step, which nobody has agreed to.
	m := newMover(nil)
	m.blocker = "the source is down"
	if out, failed := runWith(t, m, terminal(t, "y\n"), "move finalize"); !failed || len(m.calls) > 0 || strings.Contains(out, "[y/N]") || !strings.Contains(out, m.blocker) {
		t.Errorf("a blocked step made the calls %q:\n%s", m.calls, out)
	}
}

func TestUndoAsksOnATerminal(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	// The cluster takes no writes, so an undo that goes ahead is not complete.
	for _, c := range []struct {
		flags, typed string
		asks, writes bool
	}{
		{typed: "y\n", asks: true, writes: true},
		{typed: "\n", asks: true},
		{flags: "--yes", typed: "n\n", writes: true},
		{flags: "--dry-run", typed: "y\n"},
	} {
		out, _ := runWith(t, undone{}, terminal(t, c.typed), "undo --prefix=p/ --to-revision=3 "+c.flags)
		if strings.Contains(out, "Create 1 keys, change 0 and delete 1? [y/N]") != c.asks || strings.Contains(out, "not complete") != c.writes {
			t.Errorf("%+v:\n%s", c, out)
		}
	}
}
