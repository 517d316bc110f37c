package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

type downgradeOptions struct {
	dryRun, cancel, ignoreUnreachable bool
	timeout                           time.Duration
	out                               *format
}

func newDowngrade(flags *connect.Flags) *cobra.Command {
	var o downgradeOptions
	cmd := &cobra.Command{
		Use:   "downgrade RELEASE",
		Short: "Lower the cluster version, and wait until the binaries can be replaced",
		Long: "Check every member, lower the cluster version to any release in the window, and wait until\n" +
			"all data is migrated. It is safe to interrupt, repeat or cancel.",
		Example:           "  rungctl downgrade 3.5 --dry-run\n  rungctl downgrade 3.5\n  rungctl downgrade --cancel",
		ValidArgsFunction: cobra.NoFileCompletions,
		Args: func(_ *cobra.Command, args []string) error {
			switch {
			case o.cancel && len(args) > 0:
				return errors.New("--cancel takes no release")
			case o.cancel:
				return nil
			case len(args) != 1:
				return errors.New("name one release, as in `rungctl downgrade 3.5`")
			}
			_, err := version.Parse(args[0])
			return err
		},
		RunE: connected(flags, func(ctx context.Context, c cluster, args []string) error {
			if o.timeout > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, o.timeout)
				defer cancel()
			}
			if o.cancel {
				return cancelDowngrade(ctx, c)
			}
			return o.run(ctx, c, args[0])
		}),
	}
	cmd.Flags().BoolVar(&o.dryRun, "dry-run", false, "report what would happen, and change nothing")
	cmd.Flags().BoolVar(&o.cancel, "cancel", false, "end the downgrade that is in progress")
	cmd.Flags().BoolVar(&o.ignoreUnreachable, "ignore-unreachable", false,
		"go ahead without members that are down; each must come back on its present binary, or be replaced")
	cmd.Flags().DurationVar(&o.timeout, "timeout", 0, "stop waiting after this long; 0 waits for as long as it takes")
	o.out = addFormat(cmd)
	cmd.MarkFlagsMutuallyExclusive("cancel", "dry-run")
	cmd.MarkFlagsMutuallyExclusive("cancel", "write-out")
	return cmd
}

func (o downgradeOptions) run(ctx context.Context, c cluster, target string) error {
	verdict, err := o.ask(ctx, c, target)
	if status.Code(err) == codes.Unavailable {
		// The member may have died just after the downgrade began, and another can tell.
		verdict, err = o.ask(ctx, c, target)
	}
	if err != nil {
		return explainTarget(ctx, c, target, err)
	}
	if err := checkAmbiguous(ctx, c, target, verdict); err != nil {
		return err
	}
	say := c.printf
	switch {
	case *o.out == jsonFormat:
		say = c.cmd.PrintErrf
		if err := c.printJSON(verdict); err != nil {
			return err
		}
	case verdict.From == verdict.Target:
		say("The cluster version is %s already.\n", verdict.Target)
	default:
		say("%s", display.Verdict(verdict))
	}
	if !verdict.Clear() {
		return fmt.Errorf("the downgrade to %s is blocked, and nothing was changed", display.Release(verdict.Target))
	}
	if o.dryRun {
		return nil
	}
	s, err := c.awaitSettled(ctx, func(s *admin.Status) ([]admin.Member, error) {
		switch {
		case s.ClusterVersion != verdict.Target:
			return nil, fmt.Errorf("the downgrade was cancelled: the cluster version is %s", s.ClusterVersion)
		case o.ignoreUnreachable:
			return reachable(s.Unsettled()), nil
		default:
			return s.Unsettled(), nil
		}
	})
	if err != nil {
		return err
	}
	which := "Every binary"
	if len(s.Unsettled()) > 0 {
		which = "The binary of every reachable member"
	}
	say("The cluster version is %s. %s can be replaced with %s.\nNext: %s\n", s.ClusterVersion, which, display.Release(verdict.Target), s.NextStep)
	return nil
}

func (o downgradeOptions) ask(ctx context.Context, c cluster, target string) (*downgrade.Verdict, error) {
	defer display.FollowPreflight(ctx, c.status, func(format string, args ...any) { c.cmd.PrintErrf(format+"\n", args...) })()
	if !o.dryRun {
		return c.Downgrade(ctx, admin.DowngradeRequest{Target: target, IgnoreUnreachable: o.ignoreUnreachable})
	}
	verdict, err := c.Preflight(ctx, target)
	if err == nil && o.ignoreUnreachable {
		verdict.Waive(downgrade.Unreachable)
	}
	return verdict, err
}

// checkAmbiguous refuses a series, such as "3.7", that stands for the present cluster
// version and also has an earlier release. The operator may mean the earlier one, whose
// binary names itself by the series alone in its advice.
func checkAmbiguous(ctx context.Context, c cluster, typed string, verdict *downgrade.Verdict) error {
	first, err := version.Parse(typed)
	if err != nil || typed != first.Series() || verdict.From != verdict.Target || first == verdict.Target {
		return err
	}
	if s, err := c.status(ctx); err != nil || s.Downgrading {
		return err
	}
	return fmt.Errorf("%s means %s, which is the cluster version already; to go down to %s, run `rungctl downgrade %[3]s`", typed, verdict.Target, first)
}

// explainTarget adds the values that etcd's fixed error texts leave out.
func explainTarget(ctx context.Context, c cluster, target string, refusal error) error {
	inProgress := errors.Is(refusal, rpctypes.ErrGRPCDowngradeInProcess)
	if !inProgress && !errors.Is(refusal, rpctypes.ErrGRPCInvalidDowngradeTargetVersion) {
		return refusal
	}
	s, err := c.status(ctx)
	if err != nil {
		return refusal
	}
	text := status.Convert(refusal).Message()
	if inProgress {
		return fmt.Errorf("%s, to %s: finish it, or run `rungctl downgrade --cancel`", text, display.Release(s.ClusterVersion))
	}
	var oldest version.Version
	for _, m := range s.Members {
		if oldest.Less(m.OldestVersion) {
			oldest = m.OldestVersion
		}
	}
	return fmt.Errorf("%s %s: the cluster version is %s, and its binaries go back as far as %s", text, target, s.ClusterVersion, oldest)
}

func cancelDowngrade(ctx context.Context, c cluster) error {
	before, err := c.status(ctx)
	if err != nil {
		return err
	}
	if err := c.withTimeout(ctx, c.CancelDowngrade); err != nil {
		return err
	}
	if before.Downgrading {
		c.printf("The downgrade is cancelled. Once all members have finished migrating, and unless it is held,\n" +
			"the cluster version rises to the newest release that they all run.\n")
	} else {
		c.printf("No downgrade is in progress.\n")
	}
	return nil
}
