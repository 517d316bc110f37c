package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
	"github.com/rungkv/rung/tools/rungctl/internal/undo"
)

func newUndo(flags *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "undo",
		Short: "Put keys back as they were at a time or a revision",
		Long: "Put the keys under a prefix back as they were, on the running cluster, as new revisions that watchers see. They\n" +
			"come from the history, or from the continuous backup once that is compacted. Keys that did not exist then are\n" +
			"deleted. On a terminal it asks first.\n\n" +
			"A key that someone puts or deletes after the undo has begun is left, and so is one whose lease has ended. Both\n" +
			"are listed, and the exit status is still 0. If the undo is interrupted, the same command resumes it.",
		Example: "  rungctl undo --prefix=/config/ --to-time=2027-01-31T14:05:00Z --dry-run\n" +
			"  rungctl undo --kubernetes-namespace=shop --to-revision=81234",
		Args: cobra.NoArgs,
	}
	o := addUndoFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request, err := o.request(cmd.Flags())
		if err != nil {
			return err
		}
		members, err := eachMember(flags)
		if err != nil {
			return err
		}
		defer members.Close()
		return o.undo(cmd, members, request)
	}
	return cmd
}

func eachMember(flags *connect.Flags) (*undo.Cluster, error) {
	cfg, err := flags.Config()
	if err != nil {
		return nil, err
	}
	if len(cfg.Endpoints) == 0 {
		return nil, errors.New("--endpoints is empty")
	}
	members := &undo.Cluster{Timeout: flags.CommandTimeout}
	for _, endpoint := range cfg.Endpoints {
		members.Endpoints = append(members.Endpoints, func(ctx context.Context) (undo.Member, error) {
			session, err := connect.DialOne(ctx, cfg, endpoint)
			if err != nil {
				return undo.Member{}, err
			}
			return undo.Member{KeysAt: session.Admin.KeysAt, KV: pb.NewKVClient(session.Etcd.ActiveConnection()), Close: session.Close}, nil
		})
	}
	return members, nil
}

func (o *undoOptions) undo(cmd *cobra.Command, members *undo.Cluster, request admin.KeysRequest) error {
	ctx := cmd.Context()
	now, err := members.Locate(ctx, admin.KeysRequest{})
	if err != nil {
		return err
	}
	saved := undo.SavedFor(now.ClusterID, request)
	start, err := o.begin(ctx, members, request, saved)
	if err != nil {
		return err
	}
	start.DryRun, start.Reverse = o.dryRun, reverseCommand(cmd, start.Plan)
	out := newUndoOutput(cmd, *o.out, start)
	pass := func(dryRun bool, report func([]byte, undo.Outcome) error) (undo.Counts, error) {
		return (&undo.Run{
			Plan: start.Plan, Cluster: members, DryRun: dryRun, DetachEndedLeases: o.detach, Report: report, Progress: out.progress,
		}).Do(ctx)
	}

	if !o.dryRun && !o.yes && onTerminal(cmd) {
		counts, err := pass(true, func([]byte, undo.Outcome) error { return nil })
		if err == nil && counts.Written() > 0 && !confirm(cmd, fmt.Sprintf("Create %d keys, change %d and delete %d?", counts.Create, counts.Change, counts.Delete)) {
			err = errors.New("the undo was not confirmed, and nothing was changed")
		}
		if err != nil {
			_ = out.end(undo.Counts{}, false) // the first failure is the one to report
			return err
		}
	}
	resume := "the same command resumes it"
	if !o.dryRun {
		if err := saved.Save(start.Plan); err != nil {
			resume = fmt.Sprintf("to resume it, add --since-revision=%d", start.Since)
			cmd.PrintErrf("The undo goes on, but cannot be saved: %s. If it is interrupted, %s.\n", display.Printable(err.Error()), resume)
		}
	}

	counts, err := pass(o.dryRun, out.key)
	if err == nil && counts.TooLarge > 0 {
		err = fmt.Errorf("%d keys do not fit in a request together with their compare; raise the members' --max-request-bytes", counts.TooLarge)
	}
	unprinted := out.end(counts, err == nil)
	switch {
	case err == nil && !o.dryRun:
		if err := saved.Remove(); err != nil {
			cmd.PrintErrf("The undo is complete, but still saved: %s. To repeat it, add --afresh.\n", display.Printable(err.Error()))
		}
		return unprinted
	case err == nil:
		return unprinted
	case ctx.Err() != nil:
		err = errors.New("interrupted")
	}
	if o.dryRun {
		return err
	}
	return fmt.Errorf("%s\nThe undo is not complete; %s", explain(err), resume)
}

// begin makes the plan, or takes that of the same undo if it was interrupted.
func (o *undoOptions) begin(ctx context.Context, members *undo.Cluster, request admin.KeysRequest, saved undo.Saved) (undoStart, error) {
	const afresh = "To begin again from the present, add --afresh"
	var earlier *undo.Plan
	if !o.afresh && request.Since == 0 {
		var err error
		if earlier, err = saved.Load(); err != nil {
			return undoStart{}, fmt.Errorf("this undo was begun before, but %w\n%s", err, afresh)
		}
	}
	if earlier != nil {
		request.Time, request.Revision, request.Since = nil, earlier.Revision, earlier.Since
	}
	found, err := members.Locate(ctx, request)
	if err != nil && earlier != nil {
		return undoStart{}, fmt.Errorf("%s\nThis undo was begun before, at revision %d. %s", explain(err), earlier.Since, afresh)
	}
	if err != nil {
		return undoStart{}, err
	}
	start := undoStart{
		Plan:    undo.Plan{Selection: request.Selection, Revision: found.Revision, Reached: found.Reached, Since: found.Current},
		Resumed: request.Since != 0, FromBackup: found.FromBackup,
	}
	if start.Resumed {
		start.Since = request.Since
	}
	if earlier != nil {
		start.Reached = earlier.Reached
	}
	return start, nil
}
