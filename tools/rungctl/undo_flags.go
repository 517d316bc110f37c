package main

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
	"github.com/rungkv/rung/tools/rungctl/internal/undo"
)

const kubernetesPrefix = "/registry/"

var namespaceName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// undoOptions are the flags of "undo".
type undoOptions struct {
	prefix, namespace, time     string
	revision, since             int64
	dryRun, detach, afresh, yes bool
	out                         *format
}

func addUndoFlags(cmd *cobra.Command) *undoOptions {
	o, set := &undoOptions{out: addFormat(cmd)}, cmd.Flags()
	set.StringVar(&o.prefix, "prefix", "", "the keys to put back; --prefix='' means all")
	set.StringVar(&o.namespace, "kubernetes-namespace", "", "only this namespace and its objects; --prefix is then kube-apiserver's, by default "+kubernetesPrefix)
	set.StringVar(&o.time, "to-time", "", "the time to go back to, in RFC 3339")
	set.Int64Var(&o.revision, "to-revision", 0, "the revision to go back to")
	set.BoolVar(&o.dryRun, "dry-run", false, "list what would be created, changed, deleted and left, and write nothing")
	set.BoolVar(&o.detach, "detach-ended-leases", false, "also put back the keys whose lease has ended, without a lease")
	set.Int64Var(&o.since, "since-revision", 0, "resume the undo that began at this revision, as on another machine")
	set.BoolVar(&o.afresh, "afresh", false, "do not resume an interrupted undo, and so also undo what has changed since it began")
	set.BoolVarP(&o.yes, "yes", "y", false, "do not ask first on a terminal")
	return o
}

// request checks the flags, and returns what they ask of the cluster.
func (o *undoOptions) request(set *pflag.FlagSet) (r admin.KeysRequest, err error) {
	prefix, inNamespace := o.prefix, set.Changed("kubernetes-namespace")
	switch {
	case inNamespace && !namespaceName.MatchString(o.namespace):
		return r, fmt.Errorf("--kubernetes-namespace=%q is not the name of a namespace", o.namespace)
	case !inNamespace && !set.Changed("prefix"):
		return r, errors.New("say which keys to put back, with --prefix or --kubernetes-namespace; --prefix='' means all")
	case set.Changed("to-time") == set.Changed("to-revision"):
		return r, errors.New("give either --to-time or --to-revision")
	case set.Changed("to-revision") && o.revision < 1, set.Changed("since-revision") && o.since < 1:
		return r, errors.New("a revision is 1 or more")
	case o.afresh && o.since != 0:
		return r, errors.New("give only one of --afresh and --since-revision")
	case !set.Changed("prefix"):
		prefix = kubernetesPrefix
	case inNamespace:
		prefix = strings.TrimSuffix(prefix, "/") + "/"
	}
	r = admin.KeysRequest{Selection: admin.Selection{Prefix: []byte(prefix), Namespace: o.namespace}, Revision: o.revision, Since: o.since}
	if set.Changed("to-time") {
		// `date --rfc-3339` writes a space for the T.
		at, err := time.Parse(time.RFC3339Nano, strings.ToUpper(strings.Replace(o.time, " ", "T", 1)))
		if err != nil {
			return r, fmt.Errorf("--to-time=%q is not a date and time with a zone, such as 2027-01-31T14:05:00Z or 2027-01-31T15:05:00.25+01:00", o.time)
		}
		r.Time = &at
	}
	return r, nil
}

// reverseCommand returns the command that undoes an undo. It names the same cluster, and has no
// user or password.
func reverseCommand(cmd *cobra.Command, p undo.Plan) string {
	words := []string{"rungctl undo --prefix=" + display.ShellWord(string(p.Prefix))}
	if p.Namespace != "" {
		words = append(words, "--kubernetes-namespace="+p.Namespace)
	}
	words = append(words, fmt.Sprintf("--to-revision=%d", p.Since))
	for _, name := range []string{
		"endpoints", "discovery-srv", "discovery-srv-name", "insecure-discovery", "cacert", "cert", "key", "insecure-transport", "insecure-skip-tls-verify",
	} {
		flag := cmd.Flag(name)
		value := flag.Value.String()
		if list, is := flag.Value.(pflag.SliceValue); is {
			value = strings.Join(list.GetSlice(), ",")
		}
		if flag.Changed {
			words = append(words, "--"+name+"="+display.ShellWord(value))
		}
	}
	return strings.Join(words, " ")
}
