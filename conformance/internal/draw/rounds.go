package draw

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
)

const roundsVariable = "RUNG_CONTRACT_ROUNDS"

// Rounds returns an ending for a spec's name for each time that the spec is to run.
func Rounds(t *testing.T) []string {
	t.Helper()
	count, err := strconv.Atoi(cmp.Or(os.Getenv(roundsVariable), "1"))
	if err != nil || count < 1 || count > 1000 {
		t.Fatalf("%s is %q; set it to a number from 1 to 1000", roundsVariable, os.Getenv(roundsVariable))
	}
	endings := make([]string, count)
	for i := 1; i < count; i++ {
		endings[i] = fmt.Sprintf(" (round %d)", i+1)
	}
	return endings
}
