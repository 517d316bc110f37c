package machine

import (
	"cmp"
	"errors"
	"io"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server/internal/base/pace"
	"github.com/rungkv/rung/modules/server/internal/disk/snapshot"
	"github.com/rungkv/rung/modules/server/internal/release"
	"github.com/rungkv/rung/modules/server/internal/state/membership"
	"github.com/rungkv/rung/modules/server/internal/state/migration"
)

// capture is a state on its way to another member.
type capture struct {
	view    backend.View
	at      consensus.Position
	release release.Binary
	// sent ends the transfer.
	sent func()
}

// Snapshot implements consensus.StateMachine.
func (m *Machine) Snapshot() (consensus.Snapshot, error) {
	view, err := m.view()
	if err != nil {
		return nil, err
	}
	at, err := ReadPosition(view)
	if err != nil {
		return nil, errors.Join(err, view.Close())
	}
	return &capture{view: m.Pacer(pace.Awaited).View(view), at: at, release: m.cfg.Release, sent: m.transfers.Begin(at.Index)}, nil
}

// SnapshotInTransit returns the lowest index of a snapshot that is being sent, or
// has just been.
func (m *Machine) SnapshotInTransit() (consensus.Index, bool) { return m.transfers.Lowest() }

func (c *capture) Position() consensus.Position { return c.at }

func (c *capture) WriteTo(w io.Writer) (int64, error) {
	cluster, err := membership.Read(c.view)
	if err != nil {
		return 0, err
	}
	return snapshot.Write(w, c.view, migration.Schema(), cmp.Or(cluster.Version.Cluster, c.release.Range().Oldest))
}

func (c *capture) Close() error {
	c.sent()
	return c.view.Close()
}
