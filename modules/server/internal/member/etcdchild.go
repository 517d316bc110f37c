package member

import (
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/server/internal/cluster/etcdchild"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
)

// newChild finds and checks the etcd that is to run in the directory private. It starts
// nothing. If there is no etcd, the error is an [etcdchild.ErrNoBinary].
func newChild(env *environment, data etcddir.Data, private string) (*etcdchild.Child, error) {
	rung, err := os.Executable()
	if err != nil && env.cfg.Etcd.Binary == "" {
		return nil, fmt.Errorf("%w: the path of this program is unknown (%w); set --etcd-binary", etcdchild.ErrNoBinary, err)
	}
	binary, err := etcdchild.Search{Series: data.Series, Named: env.cfg.Etcd.Binary, Rung: rung, Environ: env.cfg.Etcd.Environ}.Find()
	if err != nil {
		return nil, err
	}
	if err := source.Following.InEtcd(binary.Path, binary.Version); err != nil {
		return nil, fmt.Errorf("%w, by setting --etcd-binary to a later patch of its series", err)
	}
	cfg := env.cfg
	child := etcdchild.Config{
		Binary: binary, Private: private, Environ: cfg.Etcd.Environ, TLS: cfg.ClientTLS, ForceNewCluster: cfg.ForceNewCluster,
		ClientURLs: cfg.AdvertiseClientURLs.Strings(), PeerURLs: cfg.AdvertisePeerURLs.Strings(),
		LogLevel: cfg.Log.Level, Logger: env.logger, Relay: env.log.Relay,
		// etcd waits that long for the calls on its listeners, and again for the transfer of its leadership.
		StopTimeout: 3 * env.requestTimeout(),
	}
	for _, s := range cfg.Etcd.Settings {
		child.Settings = append(child.Settings, etcdchild.Setting(s))
	}
	if data.MemberID == 0 {
		child.Joins = cfg.InitialPairs()
	}
	return etcdchild.New(child)
}
