package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"

	"github.com/spf13/cobra"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

func newMissing(flags *connect.Flags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "missing",
		Short: "Print the writes that an abandoned Rung has and the source may lack",
		Long: "After `rungctl move abandon`, print each put and deletion that had not been seen on the source, oldest first.\n" +
			"--endpoints names Rung, in the phase abandoned. Nothing is written to the source: its clients have gone on, so\n" +
			"only you can tell which changes still apply.\n\n" +
			"A line has the revision, put or delete, and the quoted key and value. With -w json it is one object, whose key\n" +
			"and value are in base64. Notes go to the error stream.",
		Args: cobra.NoArgs,
	}
	out := addFormat(cmd)
	cmd.RunE = connected(flags, func(ctx context.Context, c cluster, _ []string) error { return c.missing(ctx, *out) })
	return cmd
}

func (c cluster) missing(ctx context.Context, out format) error {
	w, count := bufio.NewWriter(c.cmd.OutOrStdout()), 0
	for from := new(admin.MissingPosition); from != nil; {
		var page *admin.MissingPage
		err := c.withTimeout(ctx, func(ctx context.Context) (err error) {
			page, err = c.Missing(ctx, *from)
			return err
		})
		if err != nil {
			return err
		}
		for _, note := range page.Notes {
			c.cmd.PrintErrln(display.Printable(note))
		}
		for _, change := range page.Changes {
			if err := printChange(w, change, out); err != nil {
				return err
			}
		}
		if err := w.Flush(); err != nil {
			return err
		}
		from, count = page.Next, count+len(page.Changes)
	}
	c.cmd.PrintErrf("Changes printed: %d.\n", count)
	return nil
}

func printChange(w io.Writer, change admin.MissingChange, out format) error {
	if out == jsonFormat {
		return json.NewEncoder(w).Encode(change)
	}
	_, err := io.WriteString(w, display.MissingChange(change))
	return err
}
