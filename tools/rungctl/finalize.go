package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

func newFinalize(flags *connect.Flags) *cobra.Command {
	return &cobra.Command{
		Use:   "finalize",
		Short: "End a hold, and let the cluster version rise",
		Long: "End a hold. The cluster version rises to the newest release that every member runs.\n" +
			"After that, the way back is `rungctl downgrade`.",
		Args: cobra.NoArgs,
		RunE: connected(flags, func(ctx context.Context, c cluster, _ []string) error {
			if err := c.withTimeout(ctx, c.Finalize); err != nil {
				return err
			}
			s, err := c.awaitApplied(ctx)
			if err != nil {
				return err
			}
			c.printf("The hold is released. The cluster version is %s.\nNext: %s\n", s.ClusterVersion, display.Printable(s.NextStep))
			return nil
		}),
	}
}
