package source

import (
	"slices"
	"time"
)

// Pause leaves the probes as a process finds them that has stood still for a time.
func (c *Cluster) Pause(d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.probes = slices.Clone(c.probes)
	for i := range c.probes {
		c.probes[i].At = c.probes[i].At.Add(-d)
	}
}
