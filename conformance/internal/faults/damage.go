package faults

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

const markerKey = "marker"

// mark stores a value that does not compress, so that it can be found in a member's files.
func (r *Runner) mark(ctx context.Context, m *cluster.Member) ([]byte, error) {
	marker := make([]byte, 48)
	for i := range marker {
		marker[i] = byte(r.random.Uint32())
	}
	err := r.call(ctx, "a marker", func(ctx context.Context, client *clientv3.Client) error {
		_, err := client.Put(ctx, markerKey, string(marker))
		return err
	})
	return marker, errors.Join(err, m.AwaitReady(ctx))
}

// edit changes each file of a stopped member that holds the marker, and whose path starts with part.
func (r *Runner) edit(m *cluster.Member, part string, marker []byte, change func(content []byte) []byte) (found bool, err error) {
	err = filepath.WalkDir(m.DataFile(), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || !strings.HasPrefix(path, m.DataFile(part)) {
			return err
		}
		content, err := os.ReadFile(path)
		if err != nil || !bytes.Contains(content, marker) {
			return err
		}
		found = true
		return os.WriteFile(path, change(content), 0o600)
	})
	return found, errors.Join(err, r.Disks.Of(m).Settle())
}

// damage flips a byte of a value in a member's backend. The member may then serve the true
// value or none, and is replaced.
func (r *Runner) damage(ctx context.Context, step Step, m *cluster.Member) error {
	marker, err := r.mark(ctx, m)
	if err != nil {
		return err
	}
	flipped := bytes.Clone(marker)
	flipped[len(flipped)-1]++
	r.retire(m)
	err = r.cycle(ctx, m, func() error {
		_, err := r.edit(m, "state-", marker, func(content []byte) []byte { return bytes.ReplaceAll(content, marker, flipped) })
		return err
	})
	if err := errors.Join(err, r.expectTrueOrNothing(ctx, m, marker)); err != nil {
		return err
	}
	r.keepAway(m)
	m.Kill()
	return r.during(ctx, step.Faults, func(ctx context.Context) error { return r.replace(ctx, m) })
}

// blankLog takes from a member entries that it has acknowledged. It must refuse, and is replaced.
func (r *Runner) blankLog(ctx context.Context, step Step, m *cluster.Member) error {
	marker, err := r.mark(ctx, m)
	if err != nil {
		return err
	}
	// A follower can apply an entry before it has synced it.
	sleep(ctx, r.plan.heartbeats(4))
	r.retire(m)
	r.keepAway(m)
	m.Kill()
	// A short log may have dropped the marker.
	found, err := r.edit(m, "log", marker, func(content []byte) []byte {
		clear(content[bytes.Index(content, marker):])
		return content
	})
	if err == nil && found {
		err = r.expectRefusal(ctx, m, "corrupt")
	}
	if err != nil {
		return err
	}
	return r.during(ctx, step.Faults, func(ctx context.Context) error { return r.replace(ctx, m) })
}

func (r *Runner) expectTrueOrNothing(ctx context.Context, m *cluster.Member, marker []byte) error {
	reading, cancel := context.WithTimeout(ctx, r.plan.heartbeats(20))
	defer cancel()
	client, err := m.Client(reading)
	var read *clientv3.GetResponse
	if err == nil {
		read, err = client.Get(reading, markerKey)
	}
	if err == nil && (len(read.Kvs) != 1 || !bytes.Equal(read.Kvs[0].Value, marker)) {
		return fmt.Errorf("member %s served a damaged value: %v", m, read.Kvs)
	}
	if m.Running() {
		return nil
	}
	exit, err := m.AwaitExit(ctx)
	return errors.Join(err, checkExit(exit, "corrupt", "damaged"))
}
