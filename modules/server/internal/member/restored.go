package member

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/url"
	"sync"
	"time"

	"github.com/rungkv/rung/modules/server/internal/cluster/inplace"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/offline"
)

// restoredPeerTimeout bounds the question to a peer that may not be up yet.
const restoredPeerTimeout = time.Second

// awaitsConversion reports whether etcd's data is a backup that etcdutl has just restored, and
// has no replacement in place under way beside it.
func awaitsConversion(dir etcddir.Dir, data etcddir.Data) bool {
	return data.Restored && !datadir.HasCopy(dir.Path) && !dir.HasPrivate()
}

// findRestored leaves it to the opening of the directory to refuse any other data of etcd's.
func findRestored(env *environment) (c offline.Conversion, found bool) {
	dir := etcdDir(env)
	data, _, err := dir.Find()
	return offline.Conversion{
		Env: offline.Env{Stdout: io.Discard, Stderr: io.Discard, Release: env.release, Engines: env.engines, Host: env.host},
		Dir: dir, Data: data, Wants: env.wants(),
	}, err == nil && awaitsConversion(dir, data)
}

// convertRestored makes a directory Rung's, if etcdutl has just restored it.
func convertRestored(ctx context.Context, env *environment) error {
	if env.inside != nil {
		return nil
	}
	conversion, found := findRestored(env)
	if !found {
		return nil
	}
	if err := checkNoPeerRunsEtcd(ctx, env, conversion.Data); err != nil {
		return err
	}
	env.logger.Info("converting the backup that etcdutl has restored", "data-dir", env.cfg.DataDir, "bytes", conversion.Data.Bytes)
	outcome, err := conversion.Run(ctx)
	if err != nil {
		return fmt.Errorf("convert the backup that etcdutl has restored: %w", err)
	}
	env.logger.Info("converted the backup; to free etcd's files, delete the folder etcd-member in the data directory, and etcd-wal in --wal-dir", "outcome", outcome)
	return nil
}

// checkNoPeerRunsEtcd refuses to leave the cluster that etcdutl has founded, if another member
// serves it. That member may have writes, and the converted one could never speak to it.
func checkNoPeerRunsEtcd(ctx context.Context, env *environment, data etcddir.Data) error {
	ctx, cancel := context.WithTimeout(ctx, restoredPeerTimeout)
	defer cancel()
	refusals := make([]error, len(data.Founders))
	var asking sync.WaitGroup
	for i, f := range data.Founders {
		asking.Go(func() {
			for _, address := range f.PeerURLs {
				if f.ID != data.MemberID && clusterAt(ctx, env, address) == data.ClusterID {
					refusals[i] = fmt.Errorf("etcdutl has restored %s as a member of etcd's cluster %x, and member %s runs etcd in that cluster, at %s. "+
						"Nothing was changed. To serve the backup with Rung, stop every member, restore it on each, and start Rung on each. "+
						"To join the members that run, start etcd here once, and then Rung in its place", env.cfg.DataDir, data.ClusterID, f.Name, address)
				}
			}
		})
	}
	asking.Wait()
	return cmp.Or(refusals...)
}

func clusterAt(ctx context.Context, env *environment, peerURL string) uint64 {
	return inplace.ClusterAt(ctx, func(ctx context.Context) (net.Conn, error) {
		to, err := url.Parse(peerURL)
		if err != nil {
			return nil, err
		}
		return env.peerDialer().Dial(ctx, to)
	})
}
