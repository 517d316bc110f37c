package pace

import "github.com/rungkv/rung/modules/core/backend"

// Driver returns d with backends whose own background work takes p's steps.
func (p *Pacer) Driver(d backend.Driver) backend.Driver { return driver{d, p} }

type driver struct {
	backend.Driver
	pacer *Pacer
}

func (d driver) Open(dir string, opts backend.Options) (backend.Backend, error) {
	opts.Pacer = d.pacer
	return d.Driver.Open(dir, opts)
}
