package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

func newHold(flags *connect.Flags) *cobra.Command {
	return &cobra.Command{
		Use:   "hold",
		Short: "Keep the cluster version where it is",
		Long: "Keep the cluster version where it is, so that new binaries can run for as long as you like\n" +
			"and be rolled back with no other step. `rungctl finalize` ends the hold.",
		Args: cobra.NoArgs,
		RunE: connected(flags, func(ctx context.Context, c cluster, _ []string) error {
			if err := c.withTimeout(ctx, c.Hold); err != nil {
				return err
			}
			s, err := c.awaitApplied(ctx)
			if err != nil {
				return err
			}
			c.printf("The cluster version is held at %s.\nNext: %s\n", s.ClusterVersion, display.Printable(s.NextStep))
			return nil
		}),
	}
}
