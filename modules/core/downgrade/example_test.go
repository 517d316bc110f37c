package downgrade_test

import (
	"fmt"
	"log"

	"github.com/rungkv/rung/modules/core/downgrade"
	"github.com/rungkv/rung/modules/core/version"
)

// A member that is down blocks a downgrade, unless the operator accepts that.
func ExampleJudge() {
	v10, v11 := version.MustParse("1.0"), version.MustParse("1.1")
	catalogue, err := version.NewCatalogue(
		version.Release{Version: v10},
		version.Release{Version: v11, Adds: []version.Feature{"compression"}},
	)
	if err != nil {
		log.Fatal(err)
	}
	state := version.Bootstrap(1, 2).Initialize(2, v11)

	verdict := downgrade.Judge(catalogue, state, v10, []downgrade.Finding{
		{ID: 1, Name: "a", Reachable: true},
		{ID: 2, Name: "b"},
	})
	fmt.Println("loses", verdict.Disables)
	for _, blocker := range verdict.Blockers {
		fmt.Println("member", blocker.Member, "is", blocker.Cause)
	}
	verdict.Waive(downgrade.Unreachable)
	fmt.Println("clear:", verdict.Clear())
	// Output:
	// loses [compression]
	// member 2 is unreachable
	// clear: true
}
