package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rungkv/rung/internal/cluster"
)

// The values of -store.
const (
	inDirectory = "directory"
	inMinIO     = "minio"
)

// store is where a trial's backup goes. The trial reads it as docs/formats.md says, and asks no member.
type store struct {
	url string
	env []string
	// dir is the store, unless there is a server.
	dir    string
	server *cluster.S3
	client *minio.Client
}

// openStore returns an empty one, which the caller closes.
func openStore(ctx context.Context, opts options, dir string) (*store, error) {
	if opts.store == inDirectory {
		return &store{url: "file://" + dir, dir: dir}, nil
	}
	server, err := cluster.StartMinIO(ctx, opts.minio, dir)
	if err != nil {
		return nil, err
	}
	client, err := minio.New(server.Address(), &minio.Options{Creds: credentials.NewStaticV4(server.AccessKey, server.SecretKey, ""), Region: "us-east-1"})
	if err != nil {
		server.Close()
		return nil, err
	}
	return &store{url: server.URL(cluster.Bucket), env: server.Env(), server: server, client: client}, nil
}

func (s *store) close() {
	if s.server != nil {
		s.server.Close()
	}
}

// has reports whether a file has been uploaded.
func (s *store) has(ctx context.Context, name string) (_ bool, err error) {
	if s.server == nil {
		_, err = os.Stat(filepath.Join(s.dir, name))
	} else {
		_, err = s.client.StatObject(ctx, cluster.Bucket, name, minio.StatObjectOptions{})
	}
	if errors.Is(err, fs.ErrNotExist) || minio.ToErrorResponse(err).Code == minio.NoSuchKey {
		return false, nil
	}
	return err == nil, err
}

// files returns the names of all that are beneath a folder, in order.
func (s *store) files(ctx context.Context, folder string) (names []string, err error) {
	if s.server == nil {
		err = fs.WalkDir(os.DirFS(s.dir), folder, func(name string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				names = append(names, name)
			}
			return err
		})
		return names, err
	}
	for object := range s.client.ListObjectsIter(ctx, cluster.Bucket, minio.ListObjectsOptions{Prefix: folder + "/", Recursive: true}) {
		names, err = append(names, object.Key), errors.Join(err, object.Err)
	}
	return names, err
}

// revision returns the last whole one of a segment or a snapshot.
func (s *store) revision(ctx context.Context, name string) (_ int64, err error) {
	var file io.ReadCloser
	if s.server == nil {
		file, err = os.Open(filepath.Join(s.dir, name))
	} else {
		file, err = s.client.GetObject(ctx, cluster.Bucket, name, minio.GetObjectOptions{})
	}
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	var header struct{ Position struct{ Revision int64 } }
	lines := bufio.NewReader(file)
	if _, err = lines.ReadString('\n'); err == nil {
		err = json.NewDecoder(lines).Decode(&header)
	}
	return header.Position.Revision, err
}

// A trial's cluster writes only the first timeline.
const (
	timelineFolder  = "0000000001"
	snapshotsFolder = timelineFolder + "/snapshots"
)

func segmentName(n int) string {
	return fmt.Sprintf("%s/segments/%010d/%010d", timelineFolder, n/1000, n)
}

// lastSegment returns the end of the timeline, which is known to reach a segment.
func (s *store) lastSegment(ctx context.Context, known int) (int, error) {
	for ; ; known++ {
		if found, err := s.has(ctx, segmentName(known+1)); !found {
			return known, err
		}
	}
}
