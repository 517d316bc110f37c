package copying

import "github.com/rungkv/rung/modules/core/backend"

// Driver returns d with backends whose directories w watches.
func (w *Watcher) Driver(d backend.Driver) backend.Driver { return driver{d, w} }

type driver struct {
	backend.Driver
	watcher *Watcher
}

func (d driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	opts.Copies = d.watcher
	opened, err := d.Driver.Open(dir, opts)
	if err != nil {
		return nil, err
	}
	// An engine lists its directory as it opens, so the watch begins only now.
	return watched{opened, d.watcher.Watch(dir)}, nil
}

type watched struct {
	backend.Backend
	stop func()
}

func (w watched) Close() error {
	defer w.stop()
	return w.Backend.Close()
}
