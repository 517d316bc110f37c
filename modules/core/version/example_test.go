package version_test

import (
	"fmt"
	"log"

	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
)

// Two members that serve 1.0 and 1.1 start a cluster, and raise it to 1.1. In a
// real program each transition is a log entry, which every member applies.
func Example() {
	serves := version.Range{Oldest: version.MustParse("1.0"), Newest: version.MustParse("1.1")}
	members := []*version.Local{{ID: 1, Range: serves, Leader: true}, {ID: 2, Range: serves}}
	state := version.Bootstrap(1, 2)

	var at consensus.Index
	for range 4 {
		for _, m := range members {
			at++
			switch step := state.NextStep(*m); step.Action {
			case version.Initialize:
				state = state.Initialize(at, step.Version)
				fmt.Println(m.ID, "starts the cluster at", state.Cluster)
			case version.Announce:
				var err error
				if state, err = state.Announce(at, m.ID, m.Range); err != nil {
					log.Fatal(err)
				}
				m.Announced = true
				fmt.Println(m.ID, "announces", m.Range)
			case version.Stamp:
				m.Storage = step.Version
				fmt.Println(m.ID, "stamps its data", m.Storage)
			case version.Promise:
				state = state.Promise(at, m.ID, version.Raise{Name: step.Index, Target: step.Version})
				fmt.Println(m.ID, "promises: the cluster is", state.Phase(), "at", state.Cluster)
			}
		}
	}
	// Output:
	// 1 starts the cluster at 1.0.0
	// 2 announces 1.0.0 to 1.1.0
	// 1 announces 1.0.0 to 1.1.0
	// 2 stamps its data 1.1.0
	// 1 stamps its data 1.1.0
	// 2 promises: the cluster is raising at 1.0.0
	// 1 promises: the cluster is stable at 1.1.0
}

// Code asks whether a feature is on at the cluster version, and never compares
// version numbers.
func ExampleCatalogue_Enabled() {
	const compression version.Feature = "compression"
	catalogue, err := version.NewCatalogue(
		version.Release{Version: version.MustParse("1.0")},
		version.Release{Version: version.MustParse("1.1"), Adds: []version.Feature{compression}},
	)
	if err != nil {
		log.Fatal(err)
	}
	for _, release := range catalogue.Releases() {
		fmt.Println(release.Version, catalogue.Enabled(release.Version, compression))
	}
	// Output:
	// 1.0.0 false
	// 1.1.0 true
}
