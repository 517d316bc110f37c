package etcdctl

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/rungkv/rung/internal/cluster"
)

// shell runs etcdctl against a cluster, and remembers the command lines.
type shell struct {
	t       *testing.T
	ctx     context.Context
	program string
	cluster *cluster.Cluster
	// endpoints are the members that commands are sent to.
	endpoints []string
	history   *[]string
}

// at returns a shell that talks to one member.
func (s shell) at(m *cluster.Member) shell {
	s.endpoints = []string{m.ClientURL()}
	return s
}

func (s shell) args(line string) []string {
	*s.history = append(*s.history, line)
	return append([]string{"--endpoints=" + strings.Join(s.endpoints, ","), "--dial-timeout=30s", "--command-timeout=30s"}, strings.Fields(line)...)
}

func (s shell) exec(ctx context.Context, line, input string) (string, error) {
	cmd := exec.CommandContext(ctx, s.program, s.args(line)...)
	// An empty environment holds no ETCDCTL_* variable.
	cmd.Dir, cmd.Env, cmd.Stdin = s.cluster.Dir(), []string{}, strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// run expects a command to succeed with output that matches a pattern, and
// returns the pattern's last group.
func (s shell) run(line, pattern string) string {
	s.t.Helper()
	return s.feed(line, "", pattern)
}

// feed is run with standard input.
func (s shell) feed(line, input, pattern string) string {
	s.t.Helper()
	output, err := s.exec(s.ctx, line, input)
	require.NoError(s.t, err, "etcdctl %s\n%s", line, output)
	require.Regexp(s.t, pattern, output, "etcdctl %s", line)
	groups := regexp.MustCompile(pattern).FindStringSubmatch(output)
	return groups[len(groups)-1]
}

// refused expects a command to fail with a message.
func (s shell) refused(line, message string) {
	s.t.Helper()
	output, err := s.exec(s.ctx, line, "")
	require.Error(s.t, err, "etcdctl %s\n%s", line, output)
	require.Contains(s.t, output, message, "etcdctl %s", line)
}

// eventually repeats a command until it succeeds with output that matches.
func (s shell) eventually(line, pattern string) {
	s.t.Helper()
	require.NoError(s.t, s.cluster.Await(s.ctx, "etcdctl "+line, func(context.Context) error {
		output, err := s.exec(s.ctx, line, "")
		if err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return match(pattern, output)
	}))
}

// start leaves a command running, once its output matches.
func (s shell) start(line, pattern string) *cluster.Process {
	s.t.Helper()
	p, err := s.cluster.StartTool(cluster.Command{Path: s.program, Args: s.args(line)})
	require.NoError(s.t, err)
	s.awaitOutput(p, pattern)
	return p
}

func (s shell) awaitOutput(p *cluster.Process, pattern string) {
	s.t.Helper()
	require.NoError(s.t, s.cluster.Await(s.ctx, "etcdctl's output", func(context.Context) error { return match(pattern, p.Output()) }))
}

func match(pattern, output string) error {
	if !regexp.MustCompile(pattern).MatchString(output) {
		return fmt.Errorf("%q does not match %q", output, pattern)
	}
	return nil
}

// commands lists the commands that have no subcommands, as etcdctl's help does.
func commands(t *testing.T, program string, parent ...string) (leaves []string) {
	help, err := exec.CommandContext(t.Context(), program, append(slices.Clone(parent), "--help")...).Output()
	require.NoError(t, err)
	for _, section := range regexp.MustCompile(`(?m)^\S.* [cC]ommands:?\n((?:  .*\n)+)`).FindAllStringSubmatch(string(help), -1) {
		for line := range strings.Lines(section[1]) {
			leaves = append(leaves, commands(t, program, append(slices.Clone(parent), strings.Fields(line)[0])...)...)
		}
	}
	if leaves == nil {
		return []string{strings.Join(parent, " ")}
	}
	return leaves
}
