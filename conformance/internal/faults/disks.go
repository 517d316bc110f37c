package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/rungkv/rung/conformance/internal/disk"
	"github.com/rungkv/rung/internal/cluster"
)

// Disks holds a simulated disk for each member of a cluster.
type Disks struct {
	// Calls is what the disks see.
	Calls disk.Calls

	mu       sync.Mutex
	byMember map[*cluster.Member]*disk.Disk
	// attached is in order, as the order of kills is part of a simulated run.
	attached []*cluster.Member
}

// Attach puts a disk under each member, from its next start on.
func (d *Disks) Attach(members ...*cluster.Member) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byMember == nil {
		d.byMember = map[*cluster.Member]*disk.Disk{}
	}
	for _, m := range members {
		under, err := disk.New(m.DataDir(), d.Calls)
		if err != nil {
			return err
		}
		d.byMember[m], m.Prepare, m.Host.Files = under, under.Attach, under
		d.attached = append(d.attached, m)
	}
	return nil
}

// Of returns a member's disk, or nil.
func (d *Disks) Of(m *cluster.Member) *disk.Disk {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byMember[m]
}

// CutPower kills the members, each within a sync if it comes to one soon, and
// drops what they had not synced. With tear it keeps a random part of that. It
// returns the number of sectors lost.
func (d *Disks) CutPower(ctx context.Context, tear *rand.Rand, members ...*cluster.Member) (lost int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	for _, m := range members {
		d.Of(m).Hang()
	}
	for _, m := range members {
		count, failure := d.Of(m).CutPower(ctx, m.Kill, tear)
		lost, err = lost+count, errors.Join(err, failure)
	}
	return lost, err
}

// Close kills the members and releases their disks.
func (d *Disks) Close() (err error) {
	for _, m := range d.attached {
		m.Kill()
		err = errors.Join(err, d.Of(m).Close())
	}
	return err
}
