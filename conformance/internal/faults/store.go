package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rungkv/rung/internal/bucket"
	"github.com/rungkv/rung/internal/cluster"
)

// Backup makes a plan's cluster back up continuously, to a store that only the simulator has.
// A zero duration leaves its flag at the default.
type Backup struct {
	Retention     time.Duration `json:",omitempty"`
	CheckInterval time.Duration `json:",omitempty"`
	Hold          time.Duration `json:",omitempty"`
}

func (b Backup) flags() []string {
	return strings.Fields(mention(" --backup-retention=%v", b.Retention) + mention(" --backup-check-interval=%v", b.CheckInterval) + mention(" --backup-hold=%v", b.Hold))
}

func (b Backup) String() string {
	return strings.Join(append([]string{"a continuous backup"}, b.flags()...), " ")
}

// storeFault is what a kind of fault does to the bucket, for all members or for its victim alone.
type storeFault struct {
	kind  bucket.Kind
	alone bool
}

var (
	storeFaults = map[Kind]storeFault{
		StoreDown: {kind: bucket.Down}, SlowStore: {kind: bucket.Slow}, HangStore: {kind: bucket.Hangs}, FullStore: {kind: bucket.Full},
		LoseReplies: {kind: bucket.LosesReplies}, LatePuts: {bucket.PutsLate, true}, CutOffStore: {bucket.Hangs, true},
	}
	storeKinds = []Kind{StoreDown, SlowStore, HangStore, FullStore, LoseReplies, LatePuts, CutOffStore, LoseFile, AlterFile, RotateKey}
)

func (f Fault) hitsStore() bool { return slices.Contains(storeKinds, f.Kind) }

// store is where a cluster backs up, and what the harness has seen of that cluster meanwhile.
type store struct {
	bucket       bucket.Bucket
	server       http.Server
	url, keyFile string
	// random belongs to the samples and the checks.
	random *rand.Rand
	// damaged says that a fault has deleted or altered a file.
	damaged bool
	// wentBack says that the cluster may have given revisions up without a jump, so that the older
	// timelines have other writes under their numbers.
	wentBack bool
	// files counts the restored ones.
	files int

	samples      []sample
	writes       []write
	stopSampling func()
}

// newStore serves an empty bucket, and points the members at it.
func newStore(w World, p Plan, config *cluster.Config) (*store, error) {
	if w.System == nil {
		return nil, errors.New("only the simulator has a store to back up to")
	}
	address := w.System.Reserve()
	listener, err := w.System.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	s := &store{url: bucket.URL(address), keyFile: filepath.Join(config.Dir, "backup.key"), random: rand.New(rand.NewPCG(p.Seed, 3)), stopSampling: func() {}}
	s.server.Handler = &s.bucket
	go func() { _ = s.server.Serve(listener) }() // it ends when the server is closed
	config.Flags = slices.Concat(config.Flags, p.Backup.flags(), []string{"--backup-to=" + s.url, "--backup-key-file=" + s.keyFile})
	return s, nil
}

// close does nothing if s is nil.
func (s *store) close() error {
	if s == nil {
		return nil
	}
	s.stopSampling()
	return s.server.Close()
}

// prepareBackup gives the founders a key and their credentials.
func (r *Runner) prepareBackup() error {
	if r.store == nil {
		return nil
	}
	r.admitToStore(r.Cluster.Members()...)
	_, err := r.tool(context.Background(), "backup", "keygen", r.store.keyFile)
	return err
}

// admitToStore gives members credentials of their own, by which a fault tells them apart.
func (r *Runner) admitToStore(members ...*cluster.Member) {
	for _, m := range members {
		if r.store != nil {
			r.configure(m, func(s *cluster.Settings) { s.Env = bucket.Credentials(s.Name) })
		}
	}
}

// tool runs an offline command of the plan's first release, on a machine of its own.
func (r *Runner) tool(ctx context.Context, args ...string) (output string, err error) {
	binary, err := r.world.Builds.Current.Release(r.plan.Start)
	if err != nil {
		return "", err
	}
	exit, err := r.Cluster.RunTool(ctx, cluster.Command{Path: string(binary), Args: args, Env: bucket.Credentials("operator"), Machine: "operator"})
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("rung %s %s %w: %s", args[0], args[1], errRefused, lastWords(exit))
	}
	return exit.Output, err
}

var errRefused = errors.New("failed")

// lastWords returns the error with which a command ended, and then all that it wrote.
func lastWords(exit cluster.Exit) string {
	output := strings.TrimSpace(exit.Output)
	return output[strings.LastIndexByte(output, '\n')+1:] + "\n" + exit.String()
}

// onBackup runs a command that reads the backup.
func (r *Runner) onBackup(ctx context.Context, group, command string, flags ...string) (output string, err error) {
	return r.tool(ctx, slices.Concat([]string{group, command, r.store.url, "--backup-key-file=" + r.store.keyFile}, flags)...)
}

func (r *Runner) failStore(ctx context.Context, f Fault, victim *cluster.Member) error {
	switch f.Kind {
	case RotateKey:
		_, err := r.tool(ctx, "backup", "keygen", "--rotate", r.store.keyFile)
		return err
	case LoseFile, AlterFile:
		r.damageStore(f)
	default:
		fault := bucket.Fault{Kind: storeFaults[f.Kind].kind, By: f.By}
		if storeFaults[f.Kind].alone {
			fault.User = victim.Name
		}
		defer r.store.bucket.Inject(fault)()
		sleep(ctx, f.Lasts)
	}
	return nil
}

// damageStore deletes a file, flips a byte of it, cuts it short, or puts another in its place.
func (r *Runner) damageStore(f Fault) {
	b, random := &r.store.bucket, rand.New(rand.NewPCG(r.plan.Seed, uint64(f.Count)))
	keys := b.Keys()
	if len(keys) == 0 {
		return
	}
	key := oneOf(random, keys...)
	data, _ := b.Get(key)
	r.store.damaged = true
	r.world.Logf("%s: %s", f.Kind, key)
	switch at, way := random.IntN(max(len(data), 1)), random.IntN(3); {
	case f.Kind == LoseFile || len(data) == 0:
		b.Delete(key)
	case way == 0:
		data[at] ^= 1 << random.IntN(8)
		b.Put(key, data)
	case way == 1:
		b.Put(key, data[:at])
	default:
		other, _ := b.Get(oneOf(random, keys...))
		b.Put(key, other)
	}
}

// end is where a timeline has got to.
type end struct {
	Timeline int
	Position struct{ Revision int64 }
}

// end reads the header of the newest timeline's last segment. It is zero if there is none that can be read.
func (s *store) end() (e end) {
	for _, key := range slices.Backward(s.bucket.Keys()) {
		if strings.Contains(key, "/segments/") {
			file, _ := s.bucket.Get(key)
			_, header, _ := bytes.Cut(file, []byte("\n"))
			_ = json.NewDecoder(bytes.NewReader(header)).Decode(&e) // a fault may have altered it
			break
		}
	}
	return e
}
