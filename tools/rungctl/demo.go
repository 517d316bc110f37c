package main

import (
	"github.com/spf13/cobra"

	"github.com/rungkv/rung/tools/rungctl/internal/demo"
)

func newDemo() *cobra.Command {
	var o demo.Options
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Roll a local cluster up and back down under checked load",
		Long: "Start three members on loopback with the oldest release, load them through etcd's Go client, roll them\n" +
			"to the newest release and back, and verify every acknowledged write. It touches no other cluster.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if o.Releases == "" {
				if o.Releases, err = demo.FindReleases(); err != nil {
					return err
				}
			}
			o.Out, o.Live = cmd.OutOrStdout(), canRedraw(cmd.OutOrStdout())
			return demo.Run(cmd.Context(), o)
		},
	}
	cmd.Flags().StringVar((*string)(&o.MoveFrom), "move-from", "", "path of etcd: replace a cluster of it with Rung in place instead")
	cmd.Flags().StringVar(&o.Backend, "backend", "", "storage engine (default: the server's)")
	cmd.Flags().StringVar(&o.Consensus, "consensus", "", "consensus module (default: the server's)")
	cmd.Flags().StringVar((*string)(&o.Releases), "releases", "",
		"directory that holds 3.4/rung and so on (default: \"releases\" beside this program, or ../lib/rung/releases)")
	return cmd
}
