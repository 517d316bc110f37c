package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/rungkv/rung/tools/rungctl/internal/connect"
	"github.com/rungkv/rung/tools/rungctl/internal/rollout"
)

type rolloutOptions struct {
	rollout.Options
	to, script string
	noBackup   bool
}

func newRollout(flags *connect.Flags) *cobra.Command {
	var o rolloutOptions
	cmd := &cobra.Command{
		Use:   "rollout (--to RELEASE | --restart) --exec COMMAND",
		Short: "Move the cluster to another release, up or down, or restart it, one member at a time",
		Long: "Check the cluster, save a backup, and replace each member through your command, the leader last.\n" +
			"If a member fails to come up, those that were changed are put back. It is safe to interrupt and repeat.\n\n" +
			"The command runs under `sh -c` and restarts one member on the release in RUNG_TO. It also gets RUNG_FROM,\n" +
			"RUNG_MEMBER_NAME, RUNG_MEMBER_ID, RUNG_MEMBER_HOST, RUNG_MEMBER_CLIENT_URLS and RUNG_MEMBER_PEER_URLS.",
		Example: "  rungctl rollout --to 3.7.200 --dry-run\n  rungctl rollout --to 3.7.200 --soak 10m --exec ./replace-member\n" +
			"  rungctl rollout --restart --exec ./replace-member",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.complete(); err != nil {
				return err
			}
			config, err := flags.Config()
			if err != nil {
				return err
			}
			o.RequestTimeout, o.Out, o.Live = flags.CommandTimeout, cmd.OutOrStdout(), canRedraw(cmd.OutOrStdout())
			return rollout.Run(cmd.Context(), config, o.Options)
		},
	}
	cmd.Flags().StringVar(&o.to, "to", "", "the release, such as 3.7.200, or a series, such as 3.7, for its newest release")
	cmd.Flags().BoolVar(&o.Restart, "restart", false, "replace every member on its present release, for a new build or new flags")
	cmd.Flags().DurationVar(&o.Soak, "soak", 0, "time to watch the first member, and then the held cluster; a crash or ill health rolls back")
	cmd.Flags().StringVar(&o.script, "exec", "", "shell command that restarts one member on $RUNG_TO")
	cmd.Flags().BoolVar(&o.DryRun, "dry-run", false, "make the checks and show the plan, and write nothing")
	cmd.Flags().BoolVar(&o.KeepHold, "keep-hold", false, "leave the cluster version held, so that going back needs no migration")
	cmd.Flags().StringVar(&o.BackupDir, "backup-dir", ".", "directory for the backup")
	cmd.Flags().BoolVar(&o.noBackup, "no-backup", false, "save no backup")
	cmd.Flags().DurationVar(&o.MemberTimeout, "member-timeout", 5*time.Minute, "time allowed for the command, and then for the member to catch up")
	cmd.Flags().DurationVar(&o.Pause, "pause", rollout.DefaultPause, "least time between one member's return and the next one's stop")
	cmd.MarkFlagsMutuallyExclusive("backup-dir", "no-backup")
	return cmd
}

// complete checks the flags and derives the rest of the options from them.
func (o *rolloutOptions) complete() (err error) {
	if o.to != "" {
		if o.To, err = rollout.ParseTarget(o.to); err != nil {
			return fmt.Errorf("--to: %w", err)
		}
	}
	switch {
	case o.Restart == (o.to != ""):
		return errors.New("give either --to, with a release such as 3.7.200, or --restart")
	case o.Soak < 0:
		return errors.New("--soak must not be negative")
	case o.script == "" && !o.DryRun:
		return errors.New("--exec is needed: the command that restarts one member on $RUNG_TO")
	case o.MemberTimeout <= 0:
		return errors.New("--member-timeout must be positive")
	case o.BackupDir == "":
		return errors.New("--backup-dir is empty; use --no-backup to go without one")
	}
	o.Replace = rollout.Shell(o.script)
	if o.noBackup {
		o.BackupDir = ""
	}
	return nil
}

// canRedraw reports whether out is a terminal that can move its cursor.
func canRedraw(out io.Writer) bool {
	file, ok := out.(*os.File)
	return ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}
