package backendsuite_test

import (
	"testing"

	"github.com/rungkv/rung/conformance/backendsuite"
	bbolt "github.com/rungkv/rung/modules/backend-bbolt"
	pebble "github.com/rungkv/rung/modules/backend-pebble"
)

func TestEngines(t *testing.T) {
	backendsuite.Run(t, bbolt.Driver{}, pebble.Driver{})
}
