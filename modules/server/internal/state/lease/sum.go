package lease

import "math/bits"

// Sum is a checksum of the leases' IDs and granted times, kept up with each change.
// It leaves out the time left, which an offline migration may drop.
func (w *Writer) Sum() uint64 { return w.sum }

// sum is zero for the zero Lease, which stands for none.
func (l Lease) sum(id int64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	return (bits.RotateLeft64(uint64(id)*odd, 29)*odd<<1 | 1) * bits.RotateLeft64(uint64(l.TTL)*odd, 29)
}

func sumAll(leases map[int64]Lease) (sum uint64) {
	for id, lease := range leases {
		sum += lease.sum(id)
	}
	return sum
}
