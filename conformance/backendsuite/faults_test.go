package backendsuite

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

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
	cutKeys        fault = "long-keys-are-cut"
	sharedGet      fault = "get-does-not-copy"
	liveView       fault = "view-follows-commits"
	blindBatch     fault = "batch-misses-own-writes"
	discardCommits fault = "discard-commits"
	readOnlyWrites fault = "read-only-writes"
	lossyDefrag    fault = "defragment-loses-a-row"
	idleSync       fault = "sync-does-nothing"
	tornRecovery   fault = "recovery-tears-a-batch"

	// These offer a Load.
	soundLoad fault = "load-is-sound"
	lossyLoad fault = "load-skips-deletions"
	hastyLoad fault = "load-is-not-durable"
)

// caughtBy gives the start of the name of a spec that must fail for each fault, and the rule that it must name.
var caughtBy = map[fault]struct {
	spec string
	rule rule
}{
	inclusiveUpper: {withLongKeys, order},
	forwardSeek:    {withLongKeys, order},
	emptyIsMissing: {withLongKeys, ownWrites},
	sharedTables:   {withLongKeys, ownWrites},
	cutKeys:        {withLongKeys, keySize},
	sharedGet:      {withLongKeys, ownWrites},
	liveView:       {withLongKeys, isolation},
	blindBatch:     {withLongKeys, ownWrites},
	discardCommits: {withLongKeys, atomicity},
	readOnlyWrites: {withLongKeys, readOnly + "\nthe files that changed:\n  LOCK was created"},
	lossyDefrag:    {"returns the space", rewriteKeeps},
	idleSync:       {"recovers a prefix", durability},
	tornRecovery:   {"recovers a prefix", durability},
	lossyLoad:      {withLongKeys, rewriteKeeps},
	hastyLoad:      {"recovers a prefix", durability},
}

const withLongKeys = "keeps every rule with keys"

func TestContractCatchesPlantedFaults(t *testing.T) {
	drivers := []backend.Driver{sound, soundLoad}
	for f := range caughtBy {
		drivers = append(drivers, f)
	}
	serveAsChild(slices.Concat(drivers, throughLoad(drivers)))
	test := t.Name()
	passes := map[string]bool{}
	for f, want := range caughtBy {
		t.Run(string(f), func(t *testing.T) {
			var faulty, without backend.Driver = f, sound
			if offersLoad(t, f) {
				faulty, without = loading{f}, loading{soundLoad}
			}
			if control := string(without.Name()) + want.spec; !passes[control] {
				if failure := try(t, test, without, want.spec); failure != "" {
					t.Fatalf("%q fails without the fault: %s", want.spec, failure)
				}
				passes[control] = true
			}
			failure := string(try(t, test, faulty, want.spec))
			if !strings.HasPrefix(failure, "Rule: "+string(want.rule)) || !strings.Contains(failure, "The seed was 1.") {
				t.Fatalf("%q does not give the seed and the rule %q, but: %s", want.spec, want.rule, failure)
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
				f := &fixture{
					ctx: t.Context(), test: test, driver: driver, dir: t.TempDir(),
					skip:    func(reason string) { t.Skip(reason) },
					cleanUp: func(f func()) { cleanUps = append(cleanUps, f) },
				}
				s.run(f.start(1, 0, func(message string, _ ...int) { panic(specFailure(message)) }))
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
	if strings.HasPrefix(string(f), "load-") {
		return faultyLoader{faultyBackend{db, f}}, err
	}
	return faultyBackend{db, f}, err
}

type faultyLoader struct{ faultyBackend }

func (l faultyLoader) Load(rows []backend.Row) error {
	var changes []change
	for _, r := range rows {
		if !r.Deleted || l.fault != lossyLoad {
			changes = append(changes, change{place: place{r.Table, string(r.Key)}, value: string(r.Value), deleted: r.Deleted})
		}
	}
	if err := commit(l, changes); err != nil || l.fault == hastyLoad {
		return err
	}
	return l.Sync()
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
	if b.fault == cutKeys {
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
