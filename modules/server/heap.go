package server

import (
	"os"
	"runtime"
)

// heapFloor is added to the heap that the collector sees. A member's own heap is
// small, and collecting each time that it doubles would cost a fifth of the
// processor under load.
const heapFloor = 48 << 20

// padHeap makes collections rarer until release is called, unless the operator
// has tuned them. The padding is never touched, so it takes no memory itself.
func padHeap() (release func()) {
	var padding []byte
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		padding = make([]byte, heapFloor)
	}
	return func() { runtime.KeepAlive(padding) }
}
