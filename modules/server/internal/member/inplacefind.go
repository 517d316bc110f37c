package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/inplace"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/front/passthrough"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// This file finds out whether there is an etcd to replace, and which.

// foundEtcd is the data of an etcd that is to be replaced.
type foundEtcd struct {
	etcddir.Data
	// damage is why the data cannot be read, on a node that does not need it.
	damage error
}

// joins reports whether there is no data yet.
func (e foundEtcd) joins() bool { return e.MemberID == 0 && e.damage == nil }

// findEtcd reports whether this start is one in place of etcd: on a directory that etcd has
// run on, or as a new member of a cluster in which etcd decides.
func findEtcd(ctx context.Context, env *environment) (etcd foundEtcd, found bool, err error) {
	etcd, found, err = findEtcdData(env)
	joins := !found && env.release.Has(release.InPlace) && env.cfg.InitialClusterState == config.ExistingCluster && !datadir.HoldsData(env.cfg.DataDir)
	if undecided := found && etcd.Undecided; err != nil || !joins && !undecided {
		return etcd, found, err
	}
	joiner := env.joiner()
	if series, running := inplace.SeriesAt(ctx, joiner.Client, joiner.Peers[len(joiner.Self):]); running {
		etcd.Series, found = series, true
	}
	return etcd, found, nil
}

// findEtcdData leaves out a backup that has just been restored, which needs no etcd.
func findEtcdData(env *environment) (etcd foundEtcd, found bool, err error) {
	dir := etcdDir(env)
	if env.release.Has(release.InPlace) {
		etcd.Data, found, err = findOnceFree(dir)
	}
	if barred, _ := dir.Barred(); err != nil && barred && !errors.Is(err, etcddir.ErrInUse) && datadir.HasCopy(dir.Path) {
		return foundEtcd{damage: err}, true, nil
	}
	return etcd, found && !awaitsConversion(dir, etcd.Data), err
}

// findOnceFree gives the etcd of a Rung that was just killed the time to die too.
func findOnceFree(dir etcddir.Dir) (etcddir.Data, bool, error) {
	const patience, pause = 5 * time.Second, 20 * time.Millisecond
	for began := time.Now(); ; time.Sleep(pause) {
		data, found, err := dir.Find()
		if !errors.Is(err, etcddir.ErrInUse) || !dir.HasPrivate() || time.Since(began) > patience {
			return data, found, err
		}
	}
}

func etcdDir(env *environment) etcddir.Dir {
	return etcddir.Dir{Files: env.host.Files, Path: env.cfg.DataDir, WALDir: env.cfg.WALDir}
}

// checkReplacing refuses the settings and the data that make no sense in place of etcd.
func checkReplacing(env *environment, data foundEtcd) error {
	barred, err := etcdDir(env).Barred()
	switch {
	case err != nil:
		return err
	case len(env.cfg.Follow.URLs) > 0:
		return fmt.Errorf("%s holds etcd's data, which is replaced in place; remove --follow, or give an empty --data-dir to follow another cluster", env.cfg.DataDir)
	case barred && data.Restored:
		return fmt.Errorf("a backup has been restored into %s, which also holds the data with which Rung decides; to start on the backup, restore it into an empty directory", env.cfg.DataDir)
	case barred && env.cfg.ForceNewCluster:
		return errors.New("--force-new-cluster cannot be used between the cut-over and `rungctl move finalize`; run `rung snapshot save --data-dir DIR FILE`, and restore that")
	}
	return datadir.CheckRoomForCopy(env.cfg.DataDir, env.cfg.WALDir)
}

// etcdProcess is an [etcdchild.Child], or [noEtcd].
type etcdProcess interface {
	inplace.Etcd
	passthrough.Etcd
	Run(ctx context.Context, mustRun func() bool) error
	Dismiss()
}

// findChild lets a node on which Rung decides go on without etcd's binary or data.
func findChild(env *environment, etcd foundEtcd) (child etcdProcess, err error) {
	if err = etcd.damage; err == nil {
		child, err = newChild(env, etcd.Data, filepath.Join(env.cfg.DataDir, etcddir.PrivateName))
	}
	if barred, _ := etcdDir(env).Barred(); err != nil && barred {
		env.logger.Error("going on without this node's etcd, which the way back needs", "error", err)
		return noEtcd{err}, nil
	}
	return child, err
}

// noEtcd is an etcd that cannot be started.
type noEtcd struct{ why error }

func (e noEtcd) DialPeer(context.Context) (net.Conn, error)       { return nil, e.why }
func (e noEtcd) DialHTTP(context.Context) (net.Conn, error)       { return nil, e.why }
func (e noEtcd) DialAs(context.Context, string) (net.Conn, error) { return nil, e.why }
func (e noEtcd) Dismiss()                                         {}
func (e noEtcd) Version() string                                  { return "" }
func (e noEtcd) Problem() error                                   { return e.why }

// Run fails once the node passes calls through again.
func (e noEtcd) Run(ctx context.Context, mustRun func() bool) error {
	for wake.Sleep(ctx, time.Second) == nil {
		if mustRun() {
			return e.why
		}
	}
	return nil
}
