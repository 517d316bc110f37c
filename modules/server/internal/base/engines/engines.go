// Package engines finds a backend or a consensus module among those that a
// binary was built with.
package engines

import (
	"errors"
	"fmt"
	"slices"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/backend/writeback"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/host"
)

// The engines of a new data directory, if the binary has them.
const (
	defaultBackend   backend.Name   = "pebble"
	defaultConsensus consensus.Name = "etcdraft"
)

// Set is the plug-ins in a binary, with the default of each kind first.
type Set struct {
	Backends  []backend.Driver
	Consensus []consensus.Driver
}

// New puts the defaults first.
func New(backends []backend.Driver, modules []consensus.Driver) (Set, error) {
	if len(backends) == 0 || len(modules) == 0 {
		return Set{}, errors.New("a server needs at least one backend and one consensus module")
	}
	return Set{preferring(defaultBackend, backends), preferring(defaultConsensus, modules)}, nil
}

// On returns the set with backends that open their files through a host's, and lie
// beneath the write-back layer.
func (e Set) On(files host.Files) Set {
	e.Backends = slices.Clone(e.Backends)
	for i, d := range e.Backends {
		e.Backends[i] = hosted{d, files}
	}
	return e
}

type hosted struct {
	backend.Driver
	files host.Files
}

func (h hosted) Open(dir string, opts backend.Options) (backend.Backend, error) {
	opts.Files = h.files
	opened, err := h.Driver.Open(dir, opts)
	if err != nil || opts.ReadOnly {
		return opened, err
	}
	return writeback.Wrap(opened)
}

// Backend finds a backend. No name means the default.
func (e Set) Backend(name backend.Name) (backend.Driver, error) {
	return find("backend", name, e.Backends)
}

// Module finds a consensus module. No name means the default.
func (e Set) Module(name consensus.Name) (consensus.Driver, error) {
	return find("consensus module", name, e.Consensus)
}

// Names lists the drivers' names.
func Names[N ~string, D driver[N]](drivers []D) (names []N) {
	for _, d := range drivers {
		names = append(names, d.Name())
	}
	return names
}

type driver[N ~string] interface{ Name() N }

func preferring[N ~string, D driver[N]](name N, drivers []D) []D {
	i := slices.Index(Names(drivers), name)
	if i < 0 {
		return drivers
	}
	return slices.Concat(drivers[i:i+1], drivers[:i], drivers[i+1:])
}

func find[N ~string, D driver[N]](kind string, name N, drivers []D) (found D, err error) {
	if name == "" {
		return drivers[0], nil
	}
	if i := slices.Index(Names(drivers), name); i >= 0 {
		return drivers[i], nil
	}
	return found, fmt.Errorf("this binary has no %s %q, only %q", kind, name, Names(drivers))
}
