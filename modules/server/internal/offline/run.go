// Package offline is the commands that work on files while no server does:
// migrate, inspect, snapshot save, status and restore, and those of the continuous backup.
//
// Each judges all that it can through read-only handles before it writes, so a
// refusal or a dry run changes nothing. Each that writes can be killed at any
// point and run again. Results go to standard output, and progress and errors
// to standard error.
package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Env is what the commands take from the program around them.
type Env struct {
	Stdout, Stderr io.Writer
	Release        release.Binary
	Engines        engines.Set
	Host           host.Host
	// Environ holds NAME=value pairs, among them the credentials of a backup's store.
	Environ []string
}

// The exit codes.
const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

// secrets matches a key, or a URL's credentials, that an error quotes because it was given in the wrong place.
var secrets = regexp.MustCompile(`AGE-SECRET-KEY-[\w-]+|[^\s"/:]+:/?[^\s"/][^\s"]*@`)

// usageError is a fault in the command line itself.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// action runs a command whose flags have been parsed.
type action func(ctx context.Context, env Env, operands []string) error

type subcommand struct {
	name, operand, summary string
	// define declares the flags.
	define func(*flag.FlagSet) action
}

var subcommands = []subcommand{
	{"migrate", "", "Changes the storage version or the backend of a stopped member.", defineMigrate},
	{"inspect", "", "Shows a data directory's versions, engines and log, and changes nothing.", defineInspect},
	{"snapshot save", "FILE", "Writes a backup of all that a stopped member has, its log included, and changes nothing.", defineSave},
	{"snapshot status", "FILE", "Checks a backup from Rung or etcd, and describes it.", defineStatus},
	{"snapshot restore", "FILE|URL", "Makes one member's data directory, for a new cluster, from a backup from Rung or etcd, or from a continuous backup.", defineRestore},
	{"backup keygen", "FILE", "Makes a key for the continuous backup.", defineKeygen},
	{"backup list", "URL", "Shows what can be restored from a continuous backup. It needs no key.", defineList},
	{"backup verify", "URL", "Reads and checks every file of a continuous backup.", defineVerify},
}

// Handles reports whether a program's first argument names an offline command.
func Handles(first string) bool {
	return slices.ContainsFunc(subcommands, func(c subcommand) bool { return strings.Fields(c.name)[0] == first })
}

// Run carries out a command line, given without the program's name, and
// returns the exit code.
func Run(ctx context.Context, args []string, env Env) int {
	for _, c := range subcommands {
		if words := strings.Fields(c.name); slices.Equal(words, args[:min(len(words), len(args))]) {
			return c.run(ctx, args[len(words):], env)
		}
	}
	out, code := env.Stderr, exitUsage
	if len(args) > 0 && slices.Contains([]string{"-h", "-help", "--help"}, args[len(args)-1]) {
		out, code = env.Stdout, exitOK
	}
	printf(out, "The offline commands are:\n")
	for _, c := range subcommands {
		printf(out, "  rung %-26s %s\n", c.name+" "+c.operand, c.summary)
	}
	return code
}

func (c subcommand) run(ctx context.Context, args []string, env Env) int {
	flags := flag.NewFlagSet(c.name, flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	act := c.define(flags)
	operands, err := c.parse(flags, args)
	if errors.Is(err, flag.ErrHelp) {
		c.help(env.Stdout, flags)
		return exitOK
	}
	if err != nil {
		err = usageError{err}
	} else if err = act(ctx, env, operands); err == nil {
		return exitOK
	}
	printf(env.Stderr, "rung %s: %s\n", c.name, secrets.ReplaceAllString(err.Error(), "[secret]"))
	if errors.As(err, new(usageError)) {
		printf(env.Stderr, "See `rung %s --help`.\n", c.name)
		return exitUsage
	}
	return exitFailure
}

// parse lets flags follow the operand, as etcdutl does.
func (c subcommand) parse(flags *flag.FlagSet, args []string) (operands []string, err error) {
	for {
		if err := flags.Parse(args); err != nil {
			return nil, err
		}
		if flags.NArg() == 0 {
			break
		}
		operands, args = append(operands, flags.Arg(0)), flags.Args()[1:]
	}
	switch want := len(strings.Fields(c.operand)); {
	case len(operands) > want:
		return nil, fmt.Errorf("unexpected argument %q", operands[want])
	case len(operands) < want:
		return nil, fmt.Errorf("%s is missing", c.operand)
	}
	return operands, nil
}

func (c subcommand) help(w io.Writer, flags *flag.FlagSet) {
	printf(w, "Usage: rung %s [flags]\n\n%s\n\n", strings.TrimSpace(c.name+" "+c.operand), c.summary)
	flags.VisitAll(func(f *flag.Flag) {
		dashes := "--"[:min(2, len(f.Name))]
		value, text := flag.UnquoteUsage(f)
		printf(w, "  %s\n      %s\n", strings.TrimSpace(dashes+f.Name+" "+value), text)
	})
}
