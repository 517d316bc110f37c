package cluster

import (
	"context"
	"os"
	"path/filepath"
	"strings"
)

// The steps of a move. MoveDraining and MovePromised are every member's, and the
// others the leader's.
const (
	MovePiece    Step = "move-piece"
	MoveStaged   Step = "move-staged"
	MoveClosed   Step = "move-closed"
	MoveHolding  Step = "move-holding"
	MoveDraining Step = "move-draining"
	MovePromised Step = "move-promised"
	MoveFenced   Step = "move-fenced"
	MoveOwned    Step = "move-owned"
	MoveReplayed Step = "move-replayed"
	MoveDrained  Step = "move-drained"
	MoveReturned Step = "move-returned"
	MoveOpened   Step = "move-opened"
	MoveDetached Step = "move-detached"
)

// FollowFlags returns the flags with which a new Rung cluster follows this one.
func (c *Cluster) FollowFlags() ([]string, error) {
	c.followed.Store(true)
	flags := []string{"--follow=" + strings.Join(c.Endpoints(), ",")}
	if c.config.TLS {
		flags = append(flags, "--follow-cacert="+c.authority.CertFile, "--follow-cert="+c.clientKeys.CertFile, "--follow-key="+c.clientKeys.KeyFile)
	}
	if !c.config.Auth {
		return flags, nil
	}
	file := filepath.Join(c.config.Dir, "password")
	return append(flags, "--follow-user="+RootUser, "--follow-password-file="+file), os.WriteFile(file, []byte(RootPassword+"\n"), 0o600)
}

// StartFollowing is Start for a cluster that has another's FollowFlags. It waits
// until every member serves the copy, whose users it does not touch.
func (c *Cluster) StartFollowing(ctx context.Context) error {
	for _, m := range c.Members() {
		if m.Running() {
			continue
		}
		if err := m.Start(); err != nil {
			return err
		}
	}
	// A client that logged in before the users were copied would get no token.
	for _, m := range c.Members() {
		err := c.Await(ctx, "member "+m.Name+" to serve the copy", func(ctx context.Context) error {
			_, err := m.getOK(ctx, "/readyz")
			return err
		})
		if err != nil {
			return err
		}
	}
	return c.AwaitReady(ctx)
}
