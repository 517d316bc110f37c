// Rung-example is a Rung server whose only backend is the example engine.
package main

import (
	"github.com/rungkv/rung/conformance/example"
	etcdraft "github.com/rungkv/rung/modules/consensus-etcdraft"
	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/server"
)

func main() {
	server.Main(server.Engines{
		Backends:  []backend.Driver{example.Driver{}},
		Consensus: []consensus.Driver{etcdraft.Driver{}},
	})
}
