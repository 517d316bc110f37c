package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/connect"
)

// newRoot assembles the commands. Cobra adds "help" and "completion".
func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "rungctl",
		Short:         "Show and steer the version of a Rung cluster",
		Long:          "Show and steer the version of a Rung cluster.\n\nEach connection flag can also be set as etcdctl's variable, such as ETCDCTL_ENDPOINTS.",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := connect.Register(root.PersistentFlags())
	root.PersistentPreRunE = func(*cobra.Command, []string) error { return flags.ReadEnvironment() }
	root.AddCommand(
		newStatus(flags),
		newHold(flags),
		newFinalize(flags),
		newDowngrade(flags),
		newRollout(flags),
		newMove(flags),
		newUndo(flags),
		newDemo(),
		newVersion(),
	)
	return root
}

// cluster is a command's connection.
type cluster struct {
	*admin.Client
	flags *connect.Flags
	cmd   *cobra.Command
}

// connected returns a cobra RunE that dials the cluster and then calls run.
func connected(flags *connect.Flags, run func(ctx context.Context, c cluster, args []string) error) func(*cobra.Command, []string) error {
	return connectedBy((*connect.Flags).Dial, flags, run)
}

// connectedBy tries the endpoints one by one if a call has reached an etcd, as it may while
// that is replaced in place.
func connectedBy(
	dial func(*connect.Flags, context.Context) (*connect.Session, error), flags *connect.Flags, run func(context.Context, cluster, []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		through := func(flags *connect.Flags) error {
			session, err := dial(flags, cmd.Context())
			if err != nil {
				return err
			}
			defer session.Close()
			return run(cmd.Context(), cluster{session.Admin, flags, cmd}, args)
		}
		err := through(flags)
		if status.Code(err) != codes.Unimplemented {
			return err
		}
		for _, one := range flags.OneByOne() {
			if err := through(one); status.Code(err) != codes.Unimplemented && !connect.Unanswered(err) {
				return err
			}
		}
		return err
	}
}

// withTimeout makes one call under --command-timeout.
func (c cluster) withTimeout(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, c.flags.CommandTimeout)
	defer cancel()
	return call(ctx)
}

// reporterIsOlder reports whether the member that answered may know fewer releases than
// this program. Its advice can then be ambiguous, as when it calls both 3.7.0 and 3.7.100
// "3.7".
func reporterIsOlder(s *admin.Status) bool {
	return slices.ContainsFunc(s.Members, func(m admin.Member) bool {
		return m.ID == s.Reporter && m.BinaryVersion.Less(admin.Releases().Newest().Version)
	})
}

func (c cluster) status(ctx context.Context) (s *admin.Status, err error) {
	err = c.withTimeout(ctx, func(ctx context.Context) error {
		s, err = c.Status(ctx)
		return err
	})
	if err == nil && reporterIsOlder(s) {
		s.NextStep = s.Advice()
	}
	return s, err
}

func (c cluster) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(c.cmd.OutOrStdout(), format, args...)
}

func (c cluster) printJSON(document any) error {
	encoder := json.NewEncoder(c.cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	return encoder.Encode(document)
}

// format is the value of --write-out.
type format string

const jsonFormat format = "json"

var formats = []string{"table", "simple", string(jsonFormat)}

func addFormat(cmd *cobra.Command) *format {
	f := format(formats[0])
	cmd.Flags().VarP(&f, "write-out", "w", "output format: table or json")
	_ = cmd.RegisterFlagCompletionFunc("write-out", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	return &f
}

func (f *format) String() string { return string(*f) }

func (f *format) Type() string { return "format" }

func (f *format) Set(text string) error {
	if !slices.Contains(formats, text) {
		return fmt.Errorf("choose one of %v", formats)
	}
	*f = format(text)
	return nil
}
