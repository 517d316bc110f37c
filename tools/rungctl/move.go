package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// moveSteps are the subcommands of "move". One without help for --force lacks the flag.
var moveSteps = []struct {
	step               admin.MoveStep
	short, long, force string
}{
	{
		admin.MoveCutover, "Take over from the source, which then trails",
		"Compare every key with the source and look for clients that are still there. Then hold writes for a moment,\n" +
			"fence the source and take over. The source is kept equal, so `rungctl move back` loses nothing.",
		"go on despite signs of clients on the source, lower limits there, or a member of it that is down",
	},
	{
		admin.MoveBack, "Let the source decide again",
		"Slow writes until the source has them all, hold them for a moment, and follow the source again.\n" +
			"Clients can then return to the source one at a time.",
		"go on although a member of the source is down",
	},
	{
		admin.MoveFinalize, "End the move, and with it the way back",
		"Stop keeping the source equal, and leave it fenced. --follow is ignored from then on.",
		"go on although the source cannot be reached, and so not fenced",
	},
	{
		admin.MovePromote, "Take over from a source that is lost",
		"Take over without the source. The writes that had not been copied are lost, so the revision is raised and\n" +
			"compacted, and watchers start afresh. It ends the move.",
		"go on although the source still works",
	},
	{
		admin.MoveReseed, "Discard a copy that has diverged, and copy the source again",
		"After the source was restored from a backup, or replaced, this cluster stops following and keeps its copy.\n" +
			"This discards that copy. `rungctl move promote` keeps it.",
		"",
	},
}

func newMove(flags *connect.Flags) *cobra.Command {
	move := &cobra.Command{
		Use:   "move",
		Short: "Take over from the cluster named in --follow, or hand back to it",
		Long: "Steer a cluster that was started with --follow. --endpoints names that cluster, and not its source.\n" +
			"`rungctl status` shows the phase and the next step. A step that is interrupted can be run again.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, s := range moveSteps {
		request := admin.MoveRequest{Step: s.step}
		cmd := &cobra.Command{Use: string(s.step), Short: s.short, Long: s.long, Args: cobra.NoArgs}
		cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "make the checks, and change nothing")
		if s.force != "" {
			cmd.Flags().BoolVar(&request.Force, "force", false, s.force)
		}
		out := addFormat(cmd)
		cmd.RunE = connected(flags, func(ctx context.Context, c cluster, _ []string) error { return c.move(ctx, request, *out) })
		move.AddCommand(cmd)
	}
	return move
}

func (c cluster) move(ctx context.Context, request admin.MoveRequest, out format) error {
	// A step takes as long as the comparison of the data, so only this call shows
	// within --command-timeout that the cluster is there.
	if _, err := c.status(ctx); err != nil {
		return err
	}
	report, err := c.Move(ctx, request)
	if err != nil {
		return err
	}
	if out == jsonFormat {
		err = c.printJSON(report)
	} else {
		c.printf("%s", display.MoveReport(request, report))
	}
	if len(report.Blockers) > 0 {
		return fmt.Errorf("the step %s was not taken", request.Step)
	}
	if out != jsonFormat && report.Done {
		// The step stands even if its member has gone since.
		if s, err := c.status(ctx); err == nil {
			c.printf("Next: %s\n", display.Printable(s.NextStep))
		}
	}
	return err
}
