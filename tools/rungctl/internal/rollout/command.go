package rollout

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/rungkv/rung/modules/server/admin"
)

// Replacement asks for one member to be restarted on a release.
type Replacement struct {
	Member admin.Member
	// From and To are releases such as "3.6" or "3.7.100". In a restart they are equal.
	From, To string
}

// Replacer stops a member with SIGTERM and starts it on a release. It
// need not wait for the member to serve. It must also work on a member that is
// stopped, failing to start, or already on that release.
type Replacer func(context.Context, Replacement) error

// Shell returns a Replacer that runs an operator's script with "sh -c". Members
// choose their own names and URLs, so those reach the script only as variables.
func Shell(script string) Replacer {
	return func(ctx context.Context, r Replacement) error {
		var output tail
		cmd := exec.CommandContext(ctx, "sh", "-c", script)
		cmd.Env = append(os.Environ(), r.environment()...)
		cmd.Stdout, cmd.Stderr = &output, &output
		// The script gets a process group, so that all of it ends with ctx.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		// A server that the script leaves running may hold its output open.
		cmd.WaitDelay = time.Second

		err := cmd.Run()
		if cmd.ProcessState != nil && cmd.ProcessState.Success() {
			return nil
		}
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("the command failed: %w%s", err, output.indented())
	}
}

func (r Replacement) environment() []string {
	var host string
	if len(r.Member.PeerURLs) > 0 {
		if peer, err := url.Parse(r.Member.PeerURLs[0]); err == nil {
			host = peer.Hostname()
		}
	}
	return []string{
		"RUNG_MEMBER_NAME=" + r.Member.Name,
		"RUNG_MEMBER_ID=" + r.Member.ID.String(),
		"RUNG_MEMBER_HOST=" + host,
		"RUNG_MEMBER_CLIENT_URLS=" + strings.Join(r.Member.ClientURLs, ","),
		"RUNG_MEMBER_PEER_URLS=" + strings.Join(r.Member.PeerURLs, ","),
		"RUNG_FROM=" + r.From,
		"RUNG_TO=" + r.To,
	}
}

// tail keeps the end of a command's output.
type tail struct{ text []byte }

func (t *tail) Write(p []byte) (int, error) {
	const limit = 4 << 10
	t.text = append(t.text, p...)
	t.text = t.text[max(0, len(t.text)-limit):]
	return len(p), nil
}

func (t *tail) indented() string {
	var text strings.Builder
	for line := range strings.Lines(strings.TrimSpace(string(t.text))) {
		text.WriteString("\n    " + strings.TrimRight(line, "\r\n"))
	}
	return text.String()
}
