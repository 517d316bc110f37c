package backendsuite

import (
	"testing"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/backend/writeback"
)

// loading is a driver as the server uses it. If its backends are a [backend.Loader], all
// their writes then go through Load, so each spec checks that too, and the crash specs
// that a load is atomic and durable.
type loading struct{ backend.Driver }

func (l loading) Name() backend.Name { return l.Driver.Name() + "-through-load" }

func (l loading) Open(dir string, opts backend.Options) (backend.Backend, error) {
	db, err := l.Driver.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	return writeback.Wrap(db)
}

func throughLoad(drivers []backend.Driver) (all []backend.Driver) {
	for _, d := range drivers {
		all = append(all, loading{d})
	}
	return all
}

// offersLoad leaves a failure to the specs, which explain it.
func offersLoad(t *testing.T, d backend.Driver) bool {
	db, err := d.Open(t.TempDir(), backend.Options{})
	if err != nil {
		return false
	}
	_, offered := db.(backend.Loader)
	return db.Close() == nil && offered
}
