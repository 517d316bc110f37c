package host

import (
	"testing"
	"time"
)

// A step of the wall clock would otherwise prolong the grace of a revoked certificate.
func TestNowHasAMonotonicReading(t *testing.T) {
	if now := (Host{ClockOffset: time.Hour}).Now(); now == now.Round(0) { //nolint:staticcheck // Equal ignores the reading
		t.Fatalf("%v has none", now)
	}
}
