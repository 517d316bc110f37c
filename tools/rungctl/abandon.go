package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/modules/server/admin/abandon"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

var abandonStep = moveStep{
	step:  "abandon",
	short: "Open the source again without Rung",
	long: "Go back to the source while Rung is down or broken. --endpoints names the SOURCE. Give the --user or certificate\n" +
		"that has the root role, as before the move, with its present password on Rung. Give none if auth is off.\n\n" +
		"This shuts Rung out, lifts its fences, renews every lease, and gives the source its users and roles back. Writes\n" +
		"that had not been replayed are not there. Rung stands down when it reaches the source, and `rungctl move missing`\n" +
		"then prints them. If Rung works, run `rungctl move back` instead, which loses nothing.",
	force:    "go on although the move was finalized; stop Rung for good first",
	question: "Open the source, without the writes that it lacks?",
}

func newAbandon(flags *connect.Flags) *cobra.Command {
	cmd, options := abandonStep.command()
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		cfg, err := flags.Config()
		if err != nil {
			return err
		}
		var last *abandon.Report
		report, err := options.take(cmd, func(step admin.MoveRequest) (_ *admin.MoveReport, err error) {
			request := abandon.Request{
				User: cfg.Username, Password: cfg.Password, JWT: cfg.Token, Timeout: flags.CommandTimeout, DryRun: step.DryRun, Force: step.Force,
			}
			if last, err = abandonAtAny(cmd, cfg, request); err != nil {
				return nil, err
			}
			return &last.MoveReport, nil
		})
		if err != nil {
			return err
		}
		if err := options.show(cluster{flags: flags, cmd: cmd}, report, last); err != nil || len(last.Failures) == 0 {
			return err
		}
		return fmt.Errorf("the source is open, but this failed; mend it and run the command again:\n%s", strings.Join(last.Failures, "\n"))
	}
	return cmd
}

// abandonAtAny uses one endpoint at a time, so that a list that mixes two clusters cannot
// spread the requests over both. It needs only one member that has a quorum.
func abandonAtAny(cmd *cobra.Command, cfg clientv3.Config, request abandon.Request) (*abandon.Report, error) {
	for i, endpoint := range cfg.Endpoints {
		report, err := abandonAt(cmd.Context(), cfg, endpoint, request)
		if !connect.Unanswered(err) || i == len(cfg.Endpoints)-1 {
			return report, err
		}
		cmd.PrintErrf("%s does not answer, so the next endpoint is tried.\n", display.Printable(endpoint))
	}
	return nil, errors.New("--endpoints is empty")
}

func abandonAt(ctx context.Context, cfg clientv3.Config, endpoint string, request abandon.Request) (*abandon.Report, error) {
	session, err := connect.DialWithoutLogin(ctx, cfg, endpoint)
	if err != nil {
		return nil, err
	}
	defer session.Close()
	return abandon.Source(ctx, session.Etcd.ActiveConnection(), request)
}
