package backendsuite

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/onsi/gomega"

	"github.com/rungkv/rung/conformance/internal/operations"
	pebble "github.com/rungkv/rung/modules/backend-pebble"
	"github.com/rungkv/rung/modules/core/backend"
)

// fault is a driver: a sound engine with one planted defect.
type fault backend.Name

const (
	sound          fault = "sound"
	inclusiveUpper fault = "inclusive-upper-bound"
	forwardSeek    fault = "seek-only-forward"
	emptyIsMissing fault = "empty-value-is-missing"
	sharedTables   fault = "tables-share-rows"
	shortKeys      fault = "long-keys-are-cut"
	sharedGet      fault = "get-does-not-copy"
	liveView       fault = "view-follows-commits"
	blindBatch     fault = "batch-misses-own-writes"
	discardCommits fault = "discard-commits"
	readOnlyWrites fault = "read-only-writes"
	lossyDefrag    fault = "defragment-loses-a-row"
	idleSync       fault = "sync-does-nothing"
	tornRecovery   fault = "recovery-tears-a-batch"
)

// caughtBy gives the start of the name of a spec that must fail for each fault.
var caughtBy = map[fault]string{
	inclusiveUpper: "includes the lower bound",
	forwardSeek:    "seeks both ways",
	emptyIsMissing: "tells an empty value",
	sharedTables:   "keeps all 256 tables",
	shortKeys:      "stores the longest keys",
	sharedGet:      "gives Get's caller",
	liveView:       "agrees with a model",
	blindBatch:     "keeps the last write",
	discardCommits: "leaves no trace",
	readOnlyWrites: "changes no byte",
	lossyDefrag:    "returns the space",
	idleSync:       "recovers a prefix",
	tornRecovery:   "recovers a prefix",
}

func TestContractCatchesPlantedFaults(t *testing.T) {
	drivers := []backend.Driver{sound}
	for f := range caughtBy {
		drivers = append(drivers, f)
	}
	serveAsChild(drivers)
	test := t.Name()
	for f, name := range caughtBy {
		t.Run(string(f), func(t *testing.T) {
			if failure := try(t, test, sound, name); failure != "" {
				t.Fatalf("%q fails without the fault: %s", name, failure)
			}
			if try(t, test, f, name) == "" {
				t.Fatalf("%q passes with the fault", name)
			}
		})
	}
}

type specFailure string

// try runs one spec outside Ginkgo, and returns its first failure.
func try(t *testing.T, test string, driver backend.Driver, name string) (failure specFailure) {
	t.Helper()
	guarded := func(f func()) {
		defer func() {
			switch cause := recover().(type) {
			case nil:
			case specFailure:
				failure += cause
			default:
				panic(cause)
			}
		}()
		f()
	}
	for _, part := range contract {
		for _, s := range part.specs {
			if !strings.HasPrefix(s.name, name) {
				continue
			}
			var cleanUps []func()
			guarded(func() {
				s.run(&fixture{
					Gomega: gomega.NewGomega(func(message string, _ ...int) { panic(specFailure(message)) }),
					ctx:    t.Context(), test: test, driver: driver, dir: t.TempDir(), random: rand.New(rand.NewPCG(1, 1)),
					log: new(operations.Log), skip: func(reason string) { t.Skip(reason) },
					cleanUp: func(f func()) { cleanUps = append(cleanUps, f) },
				})
			})
			for _, f := range slices.Backward(cleanUps) {
				guarded(f)
			}
			return failure
		}
	}
	t.Fatalf("no spec is named %q", name)
	return ""
}

func (f fault) Name() backend.Name { return backend.Name(f) }

func (f fault) Open(dir string, opts backend.Options) (backend.Backend, error) {
	db, err := pebble.Driver{}.Open(dir, opts)
	switch {
	case err != nil:
	case f == readOnlyWrites && opts.ReadOnly:
		err = os.WriteFile(filepath.Join(dir, "LOCK"), nil, 0o600)
	case f == tornRecovery && !opts.ReadOnly:
		err = commit(db, []change{remove(255, "stamp")})
	}
	return faultyBackend{db, f}, err
}

type faultyBackend struct {
	backend.Backend
	fault fault
}

func (b faultyBackend) View() (backend.View, error) {
	v, err := b.Backend.View()
	r := &faultyReader{Reader: v, fault: b.fault}
	if b.fault == liveView {
		r.live = b.Backend
	}
	return faultyView{r, v.Close}, err
}

func (b faultyBackend) Batch() (backend.Batch, error) {
	inner, err := b.Backend.Batch()
	r := &faultyReader{Reader: inner, fault: b.fault}
	if b.fault == blindBatch {
		r.live = b.Backend
	}
	return faultyBatch{r, inner}, err
}

func (b faultyBackend) Sync() error {
	if b.fault == idleSync {
		return nil
	}
	return b.Backend.Sync()
}

func (b faultyBackend) Defragment(ctx context.Context) error {
	if b.fault == lossyDefrag {
		if err := commit(b.Backend, []change{remove(1, "bulk/000100")}); err != nil {
			return err
		}
	}
	return b.Backend.Defragment(ctx)
}

type faultyReader struct {
	backend.Reader
	fault fault
	live  backend.Backend // if set, Get reads its latest state
	last  []byte
}

func (r *faultyReader) Get(t backend.Table, key []byte) ([]byte, bool, error) {
	if r.live != nil {
		v, err := r.live.View()
		if err != nil {
			return nil, false, err
		}
		value, found, err := v.Get(t, key)
		return value, found, errors.Join(err, v.Close())
	}
	value, found, err := r.Reader.Get(t, key)
	if r.fault == sharedGet {
		if r.last == nil {
			r.last = value
		}
		value = r.last
	}
	return value, found && (r.fault != emptyIsMissing || len(value) > 0), err
}

func (r *faultyReader) Cursor(t backend.Table, lower, upper []byte) backend.Cursor {
	if r.fault == inclusiveUpper && upper != nil {
		upper = append(bytes.Clone(upper), 0)
	}
	c := r.Reader.Cursor(t, lower, upper)
	if r.fault == forwardSeek {
		return &forwardCursor{Cursor: c}
	}
	return c
}

type forwardCursor struct {
	backend.Cursor
	furthest string
}

func (c *forwardCursor) Seek(key []byte) bool {
	c.furthest = max(c.furthest, string(key))
	return c.Cursor.Seek([]byte(c.furthest))
}

type faultyView struct {
	*faultyReader
	close func() error
}

func (v faultyView) Close() error { return v.close() }

type faultyBatch struct {
	*faultyReader
	inner backend.Batch
}

func (b faultyBatch) Put(t backend.Table, key, value []byte) error {
	if b.fault == sharedTables {
		t %= 128
	}
	if b.fault == shortKeys {
		key = key[:min(len(key), backend.MaxKeySize-1)]
	}
	return b.inner.Put(t, key, value)
}

func (b faultyBatch) Delete(t backend.Table, key []byte) error { return b.inner.Delete(t, key) }
func (b faultyBatch) Commit() error                            { return b.inner.Commit() }

func (b faultyBatch) Discard() {
	if b.fault == discardCommits {
		_ = b.inner.Commit() // the spec sees the rows
	} else {
		b.inner.Discard()
	}
}
