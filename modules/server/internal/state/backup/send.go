package backup

import (
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// blobSize is the size of one message of the Snapshot RPC.
const blobSize = 256 << 10

// Send passes the backup on as the Snapshot RPC does: the database in pieces, and then
// its hash. It sets no header, and send may keep each message.
func (b *Backup) Send(ctx context.Context, send func(*pb.SnapshotResponse) error) error {
	hash, err := b.Write(ctx, &blobWriter{left: b.shape.size(), send: send})
	if err != nil {
		return err
	}
	return send(&pb.SnapshotResponse{Blob: hash, Version: writtenLayout.String()})
}

// blobWriter sends a known number of bytes.
type blobWriter struct {
	left int64
	blob []byte
	send func(*pb.SnapshotResponse) error
}

func (w *blobWriter) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		if w.blob == nil {
			w.blob = make([]byte, 0, blobSize)
		}
		n := min(len(p)-written, blobSize-len(w.blob))
		w.blob = append(w.blob, p[written:written+n]...)
		written, w.left = written+n, w.left-int64(n)
		if len(w.blob) == blobSize || w.left == 0 {
			err = w.send(&pb.SnapshotResponse{RemainingBytes: uint64(max(w.left, 0)), Blob: w.blob, Version: writtenLayout.String()})
			w.blob = nil
		}
	}
	return written, err
}
