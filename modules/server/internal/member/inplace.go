package member

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/etcdchild"
	"github.com/rungkv/rung/modules/server/internal/cluster/inplace"
	"github.com/rungkv/rung/modules/server/internal/cluster/peer"
	"github.com/rungkv/rung/modules/server/internal/disk/datadir"
	"github.com/rungkv/rung/modules/server/internal/disk/etcddir"
	"github.com/rungkv/rung/modules/server/internal/disk/space"
	"github.com/rungkv/rung/modules/server/internal/front/passthrough"
)

// A copy that keeps failing is made again after pauses between these two, since each
// costs etcd a snapshot.
const (
	firstCopyPause   = 5 * time.Second
	longestCopyPause = 10 * time.Minute
)

// replacement is a process that replaces etcd in place. It holds the ports and runs etcd
// for its whole life. The member inside it, the copy, comes and goes.
type replacement struct {
	env   *environment
	dir   etcddir.Dir
	child etcdProcess
	node  *inplace.Node
	calls *passthrough.Switch
	front *front
	// stopChild returns once etcd has exited.
	stopChild func()
	// admit lets clients in. Only the first call counts.
	admit func()
	// copy is nil while none runs.
	copy atomic.Pointer[etcdCopy]
}

// replaceEtcd is [serve] in place of etcd.
func replaceEtcd(running context.Context, env *environment, data foundEtcd, ready func()) error {
	p := &replacement{env: env, dir: etcdDir(env)}
	if err := p.start(data); err != nil {
		return err
	}
	p.admit = sync.OnceFunc(func() {
		p.front.admit()
		env.logger.Info("ready to serve client requests", "passing-through", p.node.Passes(), "urls", env.cfg.ListenClientURLs.Strings())
		ready()
	})
	err := env.saveCertificates()
	if err == nil {
		err = p.node.AwaitEtcd(running)
	}
	if err == nil {
		err = p.keepCopy(running)
	}
	if running.Err() != nil && env.alive.Err() == nil {
		p.front.close(env.requestTimeout())
	} else {
		p.front.close(0)
	}
	return err
}

// start takes the ports before it runs etcd. It stops in the reverse order, so that etcd can
// hand over its leadership through the peer port.
func (p *replacement) start(data foundEtcd) (err error) {
	env := p.env
	if err := checkReplacing(env, data); err != nil {
		return err
	}
	if p.child, err = findChild(env, data); err != nil {
		return err
	}
	draining, endStreams := context.WithCancel(context.Background())
	p.calls = passthrough.New(passthrough.Config{
		Etcd: p.child, Transport: env.transport(), ClientCertAuth: env.cfg.ClientTLS.ClientCertAuth, Admin: passingAdmin{p}, Draining: draining,
	})
	env.onStop(func() error { endStreams(); p.calls.Close(); return nil })
	peers, err := p.listenToPeers()
	if err != nil {
		return err
	}
	if data.joins() {
		env.onStop(p.dir.UndoFailedJoin)
	}
	if _, err := p.dir.Private(); err != nil {
		return err
	}
	p.node, err = inplace.Open(inplace.Config{
		Dir: nodeDir{p.dir}, Etcd: p.child, Calls: nodeCalls{p}, Peers: env.peerDialer().Client(),
		SetAside: p.setAside, Timeout: env.requestTimeout(), Logger: env.logger,
	})
	if err != nil {
		return err
	}
	p.node.Identify(data.MemberID)
	if p.front, err = startPassingFront(draining, p, endStreams); err != nil {
		return err
	}
	if peers != nil {
		peers.Serve(p.peerRoutes(), env.logger)
	}
	env.logger.Info("replacing etcd in place; `rungctl status` gives the next step", "etcd-version", p.child.Version())
	p.stopChild = env.run(p.runChild)
	return nil
}

func (p *replacement) runChild(ctx context.Context) {
	switch err := p.child.Run(ctx, p.node.Passes); {
	case errors.Is(err, etcdchild.ErrRemoved):
		p.env.fail(peer.ErrRemoved)
	case err != nil:
		p.env.fail(err)
	}
}

// listenToPeers returns nil for a port that must stay closed, as only one member's can.
func (p *replacement) listenToPeers() (port *peer.Port, err error) {
	if why := p.env.cfg.PeerPortClosed; why != nil {
		p.env.logger.Warn("no other member can reach this one", "error", why)
		return nil, nil //nolint:nilnil // a closed port is no failure
	}
	if port, err = peer.Listen(p.env.host, p.env.cfg.ListenPeerURLs, p.env.peerTLS); err == nil {
		p.env.onStop(port.Close)
	}
	return port, err
}

// peerRoutes gives etcd its own routes for as long as it runs.
func (p *replacement) peerRoutes() http.Handler {
	ofCopy := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if c := p.copy.Load(); c != nil {
			c.peerRoutes.ServeHTTP(w, r)
		} else {
			http.Error(w, "this node replaces etcd in place, and has yet to found Rung's cluster", http.StatusServiceUnavailable)
		}
	})
	// The copy guards its routes by its own members, which are known even if etcd is down.
	guarded := func(next http.Handler) http.Handler { return guardPeerRoutes(p.env, p.node.Members, next) }
	own := http.NewServeMux()
	own.Handle("/", ofCopy)
	own.Handle("GET "+inplace.Route, guarded(p.node))
	withEtcd := peer.Split(own, guarded(peer.Splice(p.child.DialPeer)))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if p.node.Finished() {
			ofCopy(w, r)
		} else {
			withEtcd.ServeHTTP(w, r)
		}
	})
}

// keepCopy runs a copy whenever the nodes have founded one, until running ends. While
// calls pass through, nothing that happens to the copy stops them.
func (p *replacement) keepCopy(running context.Context) error {
	pauses := wake.Backoff(firstCopyPause, longestCopyPause)
	for {
		if p.node.Passes() {
			p.admit()
		}
		founding, err := p.node.AwaitFounding(running)
		if err != nil {
			return err
		}
		err = p.runCopy(running, founding)
		switch _, outdated := errors.AsType[inplace.Outdated](err); {
		case running.Err() != nil || !p.node.Passes():
			if err != nil && !outdated {
				p.env.fail(err) // also one that comes from stopping the copy
			}
			return nil
		case !outdated:
			p.node.Failed(running, err)
			if err := wake.Sleep(running, pauses.NextBackOff()); err != nil {
				return err
			}
		}
	}
}

func (p *replacement) setAside() error {
	p.child.Dismiss()
	p.stopChild()
	if err := p.copy.Load().replica.dir.SetEtcdAside(p.dir.WALDir); err != nil {
		return err
	}
	p.env.logger.Info("Rung has replaced etcd; to free its files, delete the folder etcd-member in the data directory, and etcd-wal in --wal-dir")
	return nil
}

// nodeDir is an [inplace.Dir].
type nodeDir struct{ etcddir.Dir }

func (d nodeDir) HasCopy() bool      { return datadir.HasCopy(d.Path) }
func (d nodeDir) DiscardCopy() error { return datadir.DiscardCopy(d.Files, d.Path) }
func (d nodeDir) Free() int64        { return space.Free(d.Path) }

// nodeCalls is an [inplace.Calls].
type nodeCalls struct{ *replacement }

func (c nodeCalls) ToEtcd(ctx context.Context) error { return c.calls.ToEtcd(ctx) }

func (c nodeCalls) ToRung(ctx context.Context) error {
	running := c.copy.Load()
	if running == nil {
		return errors.New("its copy of etcd is starting")
	}
	return c.calls.ToOwn(ctx, running.own)
}
