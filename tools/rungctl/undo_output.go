package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
	"github.com/rungkv/rung/tools/rungctl/internal/undo"
)

// undoProgressInterval is the time between two lines of progress, and before the first.
const undoProgressInterval = 2 * time.Second

// undoStart is what is known of an undo before it reads a key.
type undoStart struct {
	undo.Plan
	Resumed    bool `json:"resumed"`
	FromBackup bool `json:"from_backup"`
	DryRun     bool `json:"dry_run"`
	// Reverse is the command that undoes this one.
	Reverse string `json:"reverse"`
}

// undoOutput prints an undo as it goes, so that its list of keys takes no memory. As JSON it is
// still one document.
type undoOutput struct {
	undoStart
	cmd *cobra.Command
	// w keeps its first error for Flush.
	w      *bufio.Writer
	asJSON bool
	listed bool
	shown  time.Time
}

func newUndoOutput(cmd *cobra.Command, f format, start undoStart) *undoOutput {
	o := &undoOutput{undoStart: start, cmd: cmd, w: bufio.NewWriter(cmd.OutOrStdout()), asJSON: f == jsonFormat, shown: time.Now()}
	defer func() { _ = o.w.Flush() }()
	if o.asJSON {
		o.printf(`%s,"keys":[`, bytes.TrimSuffix(marshal(start), []byte("}")))
		return o
	}
	keys, reached, source := fmt.Sprintf("the keys under %q", o.Prefix), "", "history"
	if o.Namespace != "" {
		keys = fmt.Sprintf("the namespace %s under %q", o.Namespace, o.Prefix)
	}
	if !o.Reached.IsZero() {
		reached = ", which the cluster had reached at " + o.Reached.UTC().Format(time.RFC3339Nano)
	}
	if o.FromBackup {
		source = "backup"
	}
	o.printf("Undo of %s, from the %s, to revision %d%s.\n", keys, source, o.Revision, reached)
	if o.Resumed {
		o.printf("It resumes the undo that began at revision %d, and leaves each key that has changed since.\n", o.Since)
	} else if !o.DryRun {
		o.printf("It begins at revision %d, and leaves each key that changes from now on.\n", o.Since)
	}
	if !o.DryRun {
		o.printf("To resume it on another machine, give --to-revision=%d --since-revision=%d. To undo it, run:\n  %s\n", o.Revision, o.Since, o.Reverse)
	}
	return o
}

func (o *undoOutput) printf(format string, args ...any) { _, _ = fmt.Fprintf(o.w, format, args...) }

func marshal(v any) []byte {
	text, _ := json.Marshal(v) // these types always can be
	return text
}

var leftBecause = map[undo.Outcome]string{
	undo.ChangedMeanwhile: "leave (changed meanwhile)",
	undo.LeaseEnded:       "leave (lease ended)",
	undo.TooLarge:         "leave (too large)",
}

// key lists a key that is left, and in a dry run any other too.
func (o *undoOutput) key(key []byte, outcome undo.Outcome) (err error) {
	switch {
	case !o.DryRun && !outcome.Left():
		return nil
	case o.asJSON:
		if o.listed {
			o.printf(",")
		}
		_, err = fmt.Fprintf(o.w, "\n{\"outcome\":%q,\"key\":%s}", outcome, marshal(key))
	case outcome.Left():
		_, err = fmt.Fprintln(o.w, leftBecause[outcome], display.Printable(string(key)))
	default:
		_, err = fmt.Fprintln(o.w, outcome, display.Printable(string(key)))
	}
	o.listed = true
	return err
}

func (o *undoOutput) progress(counts undo.Counts, preparing *admin.Preparation) {
	_ = o.w.Flush() // the next key, or the end, reports a failure
	if time.Since(o.shown) < undoProgressInterval {
		return
	}
	switch o.shown = time.Now(); {
	case preparing == nil:
		o.cmd.PrintErrf("Keys so far: %d.\n", counts.Written())
	case preparing.Queued:
		o.cmd.PrintErrln("Waiting: the member reads the backup for another undo.")
	default:
		o.cmd.PrintErrf("Reading the backup: %d%%.\n", preparing.Percent)
	}
}

func (o *undoOutput) end(c undo.Counts, complete bool) error {
	if o.asJSON {
		o.printf("\n],\"counts\":%s,\"complete\":%t}\n", marshal(c), complete)
		return o.w.Flush()
	}
	switch {
	case complete && !c.Found:
		o.printf("No such key existed at revision %d, and none does now. Check --prefix and the time or revision.\n", o.Revision)
	case o.DryRun && complete:
		o.printf("Would create %d, change %d and delete %d keys. Nothing was written.\n", c.Create, c.Change, c.Delete)
	case !o.DryRun && (complete || c.Written() > 0):
		o.printf("Created %d, changed %d and deleted %d keys.\n", c.Create, c.Change, c.Delete)
	}
	if c.ChangedMeanwhile > 0 {
		o.printf("Keys left because they changed after revision %d: %d.\n", o.Since, c.ChangedMeanwhile)
		if o.Resumed {
			o.printf("This undo was resumed. To undo those changes too, begin again with --afresh.\n")
		}
	}
	if c.LeaseEnded > 0 {
		o.printf("Keys left because their lease has ended: %d. They may be locks; --detach-ended-leases puts them back without a lease.\n", c.LeaseEnded)
	}
	return o.w.Flush()
}
