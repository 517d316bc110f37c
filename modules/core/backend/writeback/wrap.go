package writeback

import "github.com/rungkv/rung/modules/core/backend"

// wrappedLimit is the limit for an engine of which nothing is known.
const wrappedLimit = 4 << 20

// Wrap puts a backend beneath the layer, unless it came from [New]. The result closes b,
// and so does a failure of Wrap.
func Wrap(b backend.Backend) (backend.Backend, error) {
	if _, layered := b.(*layer); layered {
		return b, nil
	}
	return New(wrapped{b}, wrappedLimit)
}

// wrapped is a whole backend as a store.
type wrapped struct{ backend.Backend }

func (wrapped) Err() error { return nil }

func (w wrapped) Load(rows []backend.Row) error {
	if loader, offered := w.Backend.(backend.Loader); offered {
		return loader.Load(rows)
	}
	b, err := w.Batch()
	if err != nil {
		return err
	}
	for _, row := range rows {
		if err := write(b, row); err != nil {
			b.Discard()
			return err
		}
	}
	if err := b.Commit(); err != nil {
		return err
	}
	return w.Sync()
}

func write(b backend.Batch, row backend.Row) error {
	if row.Deleted {
		return b.Delete(row.Table, row.Key)
	}
	return b.Put(row.Table, row.Key, row.Value)
}
