package etcdsuites

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/tests/v3/framework/e2e"
	"go.etcd.io/etcd/tests/v3/robustness/client"
	"go.etcd.io/etcd/tests/v3/robustness/identity"
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

// betweenKills is how long the traffic runs on a whole cluster.
const betweenKills = time.Second

// TestRobustness has etcd's traffic generators drive three members, each of which is
// killed once, and etcd's model judge all that the clients saw.
func TestRobustness(t *testing.T) {
	workloads := map[string]traffic.Traffic{
		"leases": traffic.EtcdPutDeleteLease, "puts": traffic.EtcdPut, "deletes": traffic.EtcdDelete,
		"kubernetes": traffic.Kubernetes, "kubernetes-create-delete": traffic.KubernetesCreateDelete,
	}
	for _, backend := range engines(t, "backend") {
		for _, consensus := range engines(t, "consensus") {
			for name, workload := range workloads {
				t.Run(backend+"-"+consensus+"/"+name, func(t *testing.T) {
					t.Setenv("ETCD_BACKEND", backend)
					t.Setenv("ETCD_CONSENSUS", consensus)
					h := record(t, workload)
					verdict := h.judge()
					require.NoError(t, verdict.Error())
					for _, part := range []validate.Result{verdict.Linearization.Result, verdict.Watch, verdict.Serializable} {
						require.Equal(t, validate.Success, part.Status)
					}
				})
			}
		}
	}
}

// engines returns the names of those of a kind, from their folders.
func engines(t *testing.T, kind string) []string {
	prefix := "../../modules/" + kind + "-"
	names, err := filepath.Glob(prefix + "*")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for i := range names {
		names[i] = strings.TrimPrefix(names[i], prefix)
	}
	return names
}

func TestRobustnessRejectsAWrongRevision(t *testing.T) {
	h := record(t, traffic.EtcdPutDeleteLease)
	for _, r := range h.reports {
		for i, op := range r.KeyValue {
			if answer := op.Output.(model.MaybeEtcdResponse); answer.LeaseRevoke != nil {
				answer.Revision += 1000
				r.KeyValue[i].Output = answer
			}
		}
	}
	require.Equal(t, validate.Failure, h.judge().Linearization.Status)
}

// history is what the clients saw, and the writes that the cluster kept.
type history struct {
	workload traffic.Traffic
	reports  []report.ClientReport
	kept     []model.EtcdRequest
}

func (h history) judge() validate.RobustnessResult {
	config := validate.Config{ExpectRevisionUnique: h.workload.ExpectUniqueRevision()}
	return validate.ValidateAndReturnVisualize(zap.NewNop(), config, h.reports, h.kept, 5*time.Minute)
}

func record(t *testing.T, workload traffic.Traffic) history {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	e2e.BinPath.Etcd = built(t, "suites", "etcd")
	e2e.BinPath.Etcdctl = filepath.Join(filepath.Dir(e2e.BinPath.Etcd), "etcdctl")
	cluster, err := e2e.NewEtcdProcessCluster(ctx, t, e2e.WithClusterSize(3), e2e.WithSnapshotCount(100), e2e.WithSnapshotCatchUpEntries(50),
		e2e.WithWatchProcessNotifyInterval(100*time.Millisecond), func(c *e2e.EtcdProcessClusterConfig) { c.Logger = zap.NewNop() })
	require.NoError(t, err)
	defer func() { require.NoError(t, cluster.Close()) }()

	ids, began := identity.NewIDProvider(), time.Now()
	callers, watchers := client.NewSet(ids, began), client.NewSet(ids, began)
	defer callers.Close()
	defer watchers.Close()
	killed, lastRevision := make(chan report.FailpointInjection, 1), make(chan int64, 1)
	var beside errgroup.Group
	beside.Go(func() error {
		defer close(killed)
		if err := killEach(ctx, cluster); err != nil {
			return err
		}
		killed <- report.FailpointInjection{Start: betweenKills, End: time.Since(began)}
		return nil
	})
	beside.Go(func() error {
		return client.CollectClusterWatchEvents(ctx, client.CollectClusterWatchEventsParam{
			Lg: zap.NewNop(), Endpoints: cluster.EndpointsGRPC(), MaxRevisionChan: lastRevision, ClientSet: watchers,
		})
	})

	// Speed is not this test's business.
	load := traffic.KeyValueMedium
	load.MinimalQPS = 0
	seen := traffic.SimulateTraffic(ctx, t, zap.NewNop(), cluster, traffic.Profile{KeyValue: &load, Watch: &traffic.WatchDefault}, workload, killed, callers)
	last := report.OperationsMaxRevision(seen)
	lastRevision <- last
	require.NoError(t, beside.Wait())
	require.NoError(t, client.CheckEndOfTestHashKV(ctx, cluster))
	t.Logf("%d revisions", last)
	return history{workload, slices.Concat(callers.Reports(), watchers.Reports()), keptWrites(ctx, t, cluster.EndpointsGRPC(), last)}
}

func killEach(ctx context.Context, cluster *e2e.EtcdProcessCluster) error {
	for _, member := range cluster.Procs {
		time.Sleep(betweenKills)
		if err := member.Kill(); err != nil {
			return err
		}
		_ = member.Wait(ctx) // it reports the kill
		if err := member.Start(ctx); err != nil {
			return err
		}
	}
	time.Sleep(betweenKills)
	return nil
}

// keptWrites stands in for etcd's log files, from which the model learns which of the
// failed requests took effect. It makes a transaction of each revision in the history,
// which is why the traffic has no compactions.
func keptWrites(ctx context.Context, t *testing.T, endpoints []string, last int64) (kept []model.EtcdRequest) {
	c, err := clientv3.New(clientv3.Config{Endpoints: endpoints, Logger: zap.NewNop()})
	require.NoError(t, err)
	defer func() { _ = c.Close() }()
	granted, revision := map[int64]bool{0: true}, int64(1)
	var txn *model.TxnRequest
	for response := range c.Watch(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(1)) {
		require.NoError(t, response.Err())
		for _, event := range response.Events {
			kv := event.Kv
			if !granted[kv.Lease] {
				granted[kv.Lease] = true
				kept = slices.Insert(kept, 0, model.EtcdRequest{Type: model.LeaseGrant, LeaseGrant: &model.LeaseGrantRequest{LeaseID: kv.Lease}})
			}
			if kv.ModRevision != revision {
				revision, txn = kv.ModRevision, new(model.TxnRequest)
				kept = append(kept, model.EtcdRequest{Type: model.Txn, Txn: txn})
			}
			op := model.EtcdOperation{Type: model.DeleteOperation, Delete: model.DeleteOptions{Key: string(kv.Key)}}
			if event.Type == mvccpb.PUT {
				op = model.EtcdOperation{Type: model.PutOperation, Put: model.PutOptions{Key: string(kv.Key), Value: model.ToValueOrHash(string(kv.Value)), LeaseID: kv.Lease}}
			}
			txn.OperationsOnSuccess = append(txn.OperationsOnSuccess, op)
		}
		if revision >= last {
			return kept
		}
	}
	t.Fatalf("the history ends at revision %d of %d", revision, last)
	return nil
}
