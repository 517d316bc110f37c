package discovery

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc/codes"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/listen"
	"github.com/rungkv/rung/modules/server/internal/base/wake"
)

const (
	pollPause  = 200 * time.Millisecond
	retryPause = time.Second
	// maxSize is far above the size of any Raft cluster.
	maxSize = 1000
)

// refusal is an error that asking again would not cure.
type refusal struct{ error }

// Registry is etcd's v3 discovery. Under /_etcd/registry/TOKEN, the operator puts the
// cluster's size at _config/size, and each member puts its pairs under members/. The
// first to register are the cluster.
type Registry struct {
	Host   host.Host
	Client clientv3.ConfigSpec
	Token  string
	Logger *slog.Logger
}

// Meet waits until the cluster is complete, and through outages of the registry, for
// as long as ctx lasts. A founder registers first, and must be among the members.
func (r Registry) Meet(ctx context.Context, self Member, founder bool) ([]string, error) {
	config, err := clientv3.NewClientConfig(&r.Client, zap.NewNop())
	if err != nil {
		return nil, fmt.Errorf("read --discovery-cacert, --discovery-cert and --discovery-key: %w", err)
	}
	config.Context, config.Logger = ctx, zap.NewNop()
	config.DialOptions = listen.DialOptions(r.Host)
	for {
		pairs, err := r.meet(ctx, *config, self, founder)
		if refused(err) {
			return nil, fmt.Errorf("discovery: %w", err)
		}
		if err == nil || ctx.Err() != nil {
			return pairs, ctx.Err()
		}
		r.Logger.Warn("cannot use the discovery registry yet, and will ask again", "endpoints", config.Endpoints, "error", err)
		if err := wake.Sleep(ctx, retryPause); err != nil {
			return nil, err
		}
	}
}

func refused(err error) bool {
	if answer, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		return answer.Code() == codes.InvalidArgument || answer.Code() == codes.PermissionDenied
	}
	return errors.As(err, new(refusal))
}

func (r Registry) meet(ctx context.Context, config clientv3.Config, self Member, founder bool) ([]string, error) {
	client, err := clientv3.New(config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = client.Close() }()
	do := func(op clientv3.Op) (clientv3.OpResponse, error) {
		ctx, cancel := context.WithTimeout(ctx, r.Client.RequestTimeout)
		defer cancel()
		return client.Do(ctx, op)
	}

	answer, err := do(clientv3.OpGet(r.key("_config", "size")))
	if err != nil {
		return nil, err
	}
	size, err := r.parseSize(answer.Get().Kvs)
	if err != nil {
		return nil, err
	}
	key, own := r.entry(self)
	first := clientv3.OpGet(r.key("members")+"/", clientv3.WithPrefix(), clientv3.WithLimit(int64(size)),
		clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	for seen := -1; ; {
		if answer, err = do(first); err != nil {
			return nil, err
		}
		members := answer.Get().Kvs
		place := slices.IndexFunc(members, func(kv *mvccpb.KeyValue) bool { return string(kv.Key) == key })
		switch {
		case len(members) == size && founder && place < 0:
			return nil, refusal{fmt.Errorf("the cluster has its %d members already; add this one with `etcdctl member add`, and start it as that prints", size)}
		case founder && (place < 0 || string(members[place].Value) != own):
			_, err = do(clientv3.OpPut(key, own))
		case len(members) == size:
			return pairsOf(members, key, own)
		default:
			if len(members) != seen {
				seen = len(members)
				r.Logger.Info("waiting for members to register", "registered", seen, "size", size)
			}
			err = wake.Sleep(ctx, pollPause)
		}
		if err != nil {
			return nil, err
		}
	}
}

func (r Registry) key(elements ...string) string {
	return path.Join("/_etcd/registry", r.Token, path.Join(elements...))
}

func (r Registry) parseSize(found []*mvccpb.KeyValue) (int, error) {
	if len(found) == 1 {
		if size, err := strconv.Atoi(strings.TrimSpace(string(found[0].Value))); err == nil && size > 0 && size <= maxSize {
			return size, nil
		}
	}
	return 0, refusal{errors.New("the registry has no size for this token; run `etcdctl put /_etcd/registry/TOKEN/_config/size 3` there")}
}

// entry returns a member's key and value. The key depends only on the URLs, so a
// member that starts again keeps its place.
func (r Registry) entry(m Member) (key, value string) {
	var addresses []string
	for _, u := range m.PeerURLs {
		addresses = append(addresses, u.String())
	}
	slices.Sort(addresses)
	sum := sha256.Sum256([]byte(strings.Join(addresses, ",")))
	return r.key("members", fmt.Sprintf("%x", sum[:8])), m.Name + "=" + strings.Join(addresses, ","+m.Name+"=")
}

// pairsOf takes this member's own pairs from its flags, as it may have been renamed.
// It refuses two members of one name, which would count as one.
func pairsOf(members []*mvccpb.KeyValue, ownKey, own string) (pairs []string, err error) {
	named := map[string]string{}
	for _, kv := range members {
		entry := string(kv.Value)
		if string(kv.Key) == ownKey {
			entry = own
		}
		name, _, _ := strings.Cut(entry, "=")
		if other, taken := named[name]; taken {
			return nil, refusal{fmt.Errorf("%q and %q are registered under one name; start each with a --name of its own, and then this member again", other, entry)}
		}
		named[name], pairs = entry, append(pairs, entry)
	}
	return pairs, nil
}
