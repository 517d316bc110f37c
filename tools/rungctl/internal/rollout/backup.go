package rollout

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// saveBackup writes a snapshot under a new name in dir, and returns its path.
// The file gets that name only once it is verified and durable.
func saveBackup(ctx context.Context, client *clientv3.Client, dir string) (path string, err error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	file, err := os.CreateTemp(dir, "rung-"+time.Now().UTC().Format("20060102-150405")+"-*.db.part")
	if err != nil {
		return "", err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err := errors.Join(download(ctx, client, file), file.Close()); err != nil {
		return "", err
	}
	path = strings.TrimSuffix(file.Name(), ".part")
	if err := os.Rename(file.Name(), path); err != nil {
		return "", err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	return path, errors.Join(parent.Sync(), parent.Close())
}

// checkWritable finds out, without writing, whether saveBackup could use dir.
func checkWritable(dir string) error {
	const writeAndSearch = 0o3
	// With the slash, a file that is no directory fails too.
	err := syscall.Access(dir+"/", writeAndSearch)
	if parent := filepath.Dir(filepath.Clean(dir)); errors.Is(err, os.ErrNotExist) && parent != dir {
		return checkWritable(parent)
	}
	return err
}

func download(ctx context.Context, client *clientv3.Client, file *os.File) error {
	reply, err := client.SnapshotWithVersion(ctx)
	if err != nil {
		return err
	}
	size, err := io.Copy(file, reply.Snapshot)
	if err := errors.Join(err, reply.Snapshot.Close()); err != nil {
		return err
	}
	if err := verifyChecksum(file, size); err != nil {
		return err
	}
	return file.Sync()
}

// verifyChecksum checks that a snapshot ends with the SHA-256 of the rest.
func verifyChecksum(file io.ReaderAt, size int64) error {
	body := size - sha256.Size
	if body <= 0 {
		return errors.New("the snapshot is empty")
	}
	computed, stored := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.Copy(computed, io.NewSectionReader(file, 0, body)); err != nil {
		return err
	}
	if _, err := file.ReadAt(stored, body); err != nil {
		return err
	}
	if !bytes.Equal(computed.Sum(nil), stored) {
		return errors.New("the snapshot does not match its checksum")
	}
	return nil
}
