package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// moveStep is a subcommand of "move".
type moveStep struct {
	step        admin.MoveStep
	short, long string
	// force is the help for --force. A step without it lacks the flag.
	force string
	// question is asked on a terminal, ahead of a step that cannot be undone.
	question string
}

// moveSteps are the subcommands that ask Rung to take a step.
var moveSteps = []moveStep{
	{
		step:  admin.MoveCutover,
		short: "Take over from the source, which is closed and then trails",
		long: "Compare every key with the source, and close it to all clients but Rung. Then hold writes for a moment, and\n" +
			"take over. The source is kept equal, so `rungctl move back` loses nothing.\n\n" +
			"After an outage of all its members, Rung serves nothing until it reaches the source. --force lets it go on\n" +
			"without that: be sure that nobody has run `rungctl move abandon`.",
		force: "go on despite the blockers that say so, such as clients on the source or a check that cannot be made",
	},
	{
		step:  admin.MoveBack,
		short: "Let the source decide again, and open it",
		long: "Slow writes until the source has them all, hold them for a moment, and follow the source again. It is opened\n" +
			"with the users and roles that Rung has. Clients can then return to it one at a time.\n\n" +
			"This needs a Rung that works. Without one, run `rungctl move abandon`.",
		force: "go on although a member of the source is down",
	},
	{
		step:  admin.MoveFinalize,
		short: "End the move, and with it the way back",
		long: "Stop keeping the source equal, and leave it closed and fenced for good. --follow is ignored from then on.\n" +
			"An etcd that is replaced in place is stopped, and its files are set aside.",
		force:    "go on although the source cannot be reached; it is closed when it can be, while --follow is given",
		question: "Give up the way back to the source for good?",
	},
	{
		step:  admin.MovePromote,
		short: "Take over from a source that is lost",
		long: "Take over without the source, and end the move. The writes that had not been copied are lost, so the revision\n" +
			"jumps, and a watcher that is ahead of the copy starts afresh. If the source returns, it is closed and fenced\n" +
			"as soon as it can be reached, while --follow is given.",
		force:    "go on although the source still works",
		question: "Take over without the source, and lose the writes that were not copied?",
	},
	{
		step:  admin.MoveReseed,
		short: "Copy the side that decides again",
		long: "In the phases diverged and abandoned, discard this cluster's data and follow the source again. Save the output\n" +
			"of `rungctl move missing` first; `rungctl move promote` keeps a copy that has diverged.\n\n" +
			"In the phase detached, keep this cluster's history until a backup of it has been restored on the source's\n" +
			"members, at the same URLs. The source then trails again.",
		question: "Replace the data of the side that does not decide?",
	},
}

func newMove(flags *connect.Flags) *cobra.Command {
	move := &cobra.Command{
		Use:   "move",
		Short: "Take over from etcd or another cluster, or hand back to it",
		Long: "Steer a cluster that replaces etcd in place, or that was started with --follow. The source is that etcd, or the\n" +
			"cluster that is followed. --endpoints names Rung, except for abandon, which takes the source. `rungctl status`\n" +
			"shows the phase and the next step. A step that is interrupted can be run again. On a terminal, a step that\n" +
			"cannot be undone asks first.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, s := range moveSteps {
		cmd, options := s.command()
		cmd.RunE = connected(flags, func(ctx context.Context, c cluster, _ []string) error { return c.move(ctx, options) })
		move.AddCommand(cmd)
	}
	move.AddCommand(newAbandon(flags), newMissing(flags))
	return move
}

// stepOptions are the flags of one step.
type stepOptions struct {
	admin.MoveRequest
	out *format
	// question is empty if the step does not ask.
	question string
	yes      bool
}

func (s moveStep) command() (*cobra.Command, *stepOptions) {
	cmd := &cobra.Command{Use: string(s.step), Short: s.short, Long: s.long, Args: cobra.NoArgs}
	o := &stepOptions{MoveRequest: admin.MoveRequest{Step: s.step}, out: addFormat(cmd), question: s.question}
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "make the checks, and change nothing")
	if s.force != "" {
		cmd.Flags().BoolVar(&o.Force, "force", false, s.force)
	}
	if s.question != "" {
		cmd.Flags().BoolVarP(&o.yes, "yes", "y", false, "do not ask first on a terminal")
	}
	return cmd, o
}

// take takes the step through try. If it has to ask first, it shows what a dry run finds,
// and returns that report if the step is blocked or has been taken already.
func (o *stepOptions) take(cmd *cobra.Command, try func(admin.MoveRequest) (*admin.MoveReport, error)) (*admin.MoveReport, error) {
	if o.question != "" && !o.yes && !o.DryRun && onTerminal(cmd) {
		report, err := try(admin.MoveRequest{Step: o.Step, Force: o.Force, DryRun: true})
		if err != nil || report.Done || len(report.Blockers) > 0 {
			return report, err
		}
		if !confirm(cmd, display.MoveReport(o.MoveRequest, report)+o.question) {
			return nil, fmt.Errorf("the step %s was not confirmed, and nothing was changed", o.Step)
		}
	}
	return try(o.MoveRequest)
}

// show prints a report, or as JSON the document that holds it. It fails if the step was blocked.
func (o *stepOptions) show(c cluster, report *admin.MoveReport, document any) (err error) {
	if *o.out == jsonFormat {
		err = c.printJSON(document)
	} else {
		c.printf("%s", display.MoveReport(o.MoveRequest, report))
	}
	if len(report.Blockers) > 0 {
		return fmt.Errorf("the step %s was not taken", o.Step)
	}
	return err
}

func (c cluster) move(ctx context.Context, o *stepOptions) error {
	// A step takes as long as the comparison of the data, so only this call shows
	// within --command-timeout that the cluster is there.
	if _, err := c.status(ctx); err != nil {
		return err
	}
	report, err := o.take(c.cmd, func(request admin.MoveRequest) (*admin.MoveReport, error) { return c.Move(ctx, request) })
	if err != nil && ctx.Err() != nil {
		return fmt.Errorf("interrupted; the step %s may still complete, so see `rungctl status`", o.Step)
	}
	if err != nil {
		return err
	}
	if err := o.show(c, report, report); err != nil {
		return err
	}
	if *o.out != jsonFormat && report.Done {
		// The step stands even if its member has gone since.
		if s, err := c.status(ctx); err == nil {
			c.printf("Next: %s\n", display.Printable(s.NextStep))
		}
	}
	return nil
}
