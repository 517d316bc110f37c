package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

func newStatus(flags *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each member's versions, which is safe to stop, and the next step",
		Long:  "Show the whole cluster, as any one reachable member finds it. It needs no quorum.\nWith authentication on, it needs a --user.",
		Args:  cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.RunE = connectedBy((*connect.Flags).DialForStatus, flags, func(ctx context.Context, c cluster, _ []string) error {
		s, err := c.status(ctx)
		if err != nil {
			return err
		}
		if *out == jsonFormat {
			return c.printJSON(s)
		}
		c.printf("%s", display.Status(s))
		return nil
	})
	return cmd
}
