package consensus_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/rungkv/rung/modules/core/consensus"
)

// A node checks each call of Reconfigure this way. A member learns before it
// votes.
func ExampleConfiguration_With() {
	c := consensus.Configuration{Voters: []consensus.ID{1}}
	_, err := c.With(2, consensus.Voter)
	fmt.Println("refused:", errors.Is(err, consensus.ErrInvalid))

	for _, role := range []consensus.Role{consensus.Learner, consensus.Voter} {
		if c, err = c.With(2, role); err != nil {
			log.Fatal(err)
		}
		fmt.Println("voters", c.Voters, "learners", c.Learners)
	}
	// Output:
	// refused: true
	// voters [1] learners [2]
	// voters [1 2] learners []
}
