package member

import (
	"context"
	"errors"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/engines"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/logging"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/config"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Build is what a binary brings to a member: its release, its plug-ins, its machine,
// and the sockets that its process was given.
type Build struct {
	Release release.Binary
	Engines engines.Set
	Host    host.Host
	Sockets listen.Inherited
	// Environ holds NAME=value pairs, among them the credentials of the backup's store.
	Environ []string
	// SharesProcess says that the process may run other members.
	SharesProcess bool
}

// Run is a member's whole life. It calls ready once clients are admitted. When
// ctx ends it stops without failing a request, and returns nil.
func Run(ctx context.Context, cfg *config.Config, build Build, log *logging.Log, ready func()) error {
	env, err := newEnvironment(cfg, build, log)
	if err != nil {
		return err
	}
	return env.live(ctx, func(running context.Context) error {
		env.logger.Info("starting", "name", cfg.Name, "version", env.release.Reported().String(), "commit", env.release.Commit(), "data-dir", cfg.DataDir)
		if err := env.startTracing(); err != nil {
			return err
		}
		env.watchCertificates()
		switch etcd, found, err := findEtcd(running, env); {
		case err != nil:
			return err
		case found:
			return replaceEtcd(running, env, etcd, ready)
		}
		return serve(running, env, ready)
	})
}

// Check does all of Run's checks that change nothing and need no other member.
func Check(cfg *config.Config, build Build, log *logging.Log) error {
	env, err := newEnvironment(cfg, build, log)
	if err := errors.Join(err, env.badFollow, env.checkCertificates(), checkDefaultDir(cfg)); err != nil {
		return err
	}
	switch etcd, found, err := findEtcdData(env); {
	// The settings can be checked while etcd still runs.
	case err != nil && (!errors.Is(err, etcddir.ErrInUse) || etcd.Series.IsZero()):
		return err
	case found:
		_, err := findChild(env, etcd)
		return errors.Join(err, checkReplacing(env, etcd))
	}
	if conversion, found := findRestored(env); found {
		return conversion.Check(context.Background())
	}
	if empty, err := datadir.Preview(cfg.DataDir, env.wants()); err != nil || !empty {
		return err
	}
	return errors.Join(cfg.CheckBootstrap(), checkNoDataNearby(cfg))
}

// serve returns once running ends. The member has failed if env.alive has too.
func serve(running context.Context, env *environment, ready func()) error {
	r, err := startReplica(running, env)
	if err != nil {
		return err
	}
	d, err := startBackground(env, r)
	if err != nil {
		return err
	}
	if err := servePeers(env, r); err != nil {
		return err
	}
	f, err := startFront(env, r, d)
	if err != nil {
		return err
	}

	if err = env.saveCertificates(); err == nil {
		err = catchUp(running, env, r, d)
	}
	if err == nil {
		err = d.checkFollow(r)
	}
	if err == nil {
		if r.state.Auth.View().Enabled() && !env.cfg.MemberListAuth {
			env.logger.Warn("authentication is on, but --member-list-auth=false lets anyone list the members")
		}
		f.admit()
		env.logger.Info("ready to serve client requests", "member", r.stamp.MemberID.String(),
			"backend", string(r.stamp.Backend), "consensus", string(r.stamp.Consensus), "urls", env.cfg.ListenClientURLs.Strings())
		ready()
		<-running.Done()
	}

	env.logger.Info("stopping")
	if failure := context.Cause(env.alive); err != nil || failure != nil && !errors.Is(failure, peer.ErrRemoved) {
		f.close(0)
		return err
	}
	d.stepDown(env, r, f)
	return nil
}
