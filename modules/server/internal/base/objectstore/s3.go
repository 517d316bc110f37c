package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rungkv/rung/modules/core/host"
)

const (
	amazonEndpoint = "https://s3.amazonaws.com"
	maxObjectBytes = 1 << 30
	// attempts is for calls other than Create, whose repeat could take its own object for another writer's.
	attempts = 3
)

// variables is an environment, as NAME=value pairs.
type variables []string

// first returns the first of the variables that has a value. Space around the value is
// dropped, such as the end of the line that a Kubernetes Secret often holds.
func (v variables) first(names ...string) (name, value string) {
	for _, name := range names {
		for _, pair := range slices.Backward(v) {
			if value, found := strings.CutPrefix(pair, name+"="); found {
				if value = strings.TrimSpace(value); value != "" {
					return name, value
				}
				break
			}
		}
	}
	return "", ""
}

func (v variables) get(names ...string) string {
	_, value := v.first(names...)
	return value
}

// parse checks the value that [variables.first] finds. Without one it returns fallback.
func (v variables) parse(check func(string) (string, error), fallback string, names ...string) (string, error) {
	name, value := v.first(names...)
	if name == "" {
		return fallback, nil
	}
	value, err := check(value)
	if err != nil {
		return "", fmt.Errorf("%s: %w", name, err)
	}
	return value, nil
}

// s3 keeps objects in a bucket.
type s3 struct {
	url      URL
	endpoint string
	client   *minio.Core
	network  *network
	keys     *keyCache
}

func openS3(u URL, on host.Host, env variables) (_ Store, err error) {
	s, region := &s3{url: u, endpoint: u.endpoint}, u.region
	if s.endpoint == "" {
		if s.endpoint, err = env.parse(parseEndpoint, amazonEndpoint, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"); err != nil {
			return nil, err
		}
	}
	if region == "" { // if it stays so, the library asks the store
		if region, err = env.parse(parseRegion, "", "AWS_REGION", "AWS_DEFAULT_REGION"); err != nil {
			return nil, err
		}
	}
	if s.network, err = newNetwork(on, env); err != nil {
		return nil, err
	}
	source, err := chooseKeySource(u, env, region, s.network)
	if err != nil {
		return nil, err
	}
	s.keys = newKeyCache(source, on)
	scheme, address, _ := strings.Cut(s.endpoint, "://")
	s.client, err = minio.NewCore(address, &minio.Options{
		Creds: credentials.New(s.keys), Secure: scheme == "https", Region: region, Transport: s.network.proxied, MaxRetries: attempts,
	})
	if err != nil {
		return nil, fmt.Errorf("the endpoint %s is not valid", s.endpoint)
	}
	return s, nil
}

func (s *s3) key(name string) string { return path.Join(s.url.prefix, name) }

// call runs requests with fresh credentials, ends them if they stall, and explains their failure.
func (s *s3) call(ctx context.Context, verb string, requests func(context.Context) error) error {
	ctx, stop := watchProgress(ctx)
	defer stop()
	err := s.keys.refresh(ctx)
	if err == nil {
		if err = requests(ctx); err == nil || err == ErrExists || err == ErrNotFound {
			return err
		}
		err = explain(ctx, err, s.endpoint, s.keys.last())
	}
	return fmt.Errorf("cannot %s s3://%s: %w", verb, path.Join(s.url.bucket, s.url.prefix), err)
}

func (s *s3) Create(ctx context.Context, name string, data []byte) error {
	if err := checkNames(name); err != nil {
		return err
	}
	if len(data) > maxObjectBytes {
		return errors.New("an object must not exceed 1 GiB")
	}
	// MD5 is the one checksum that every store takes, and a bucket with object lock demands one.
	// Its header is signed, so the body needs no second hash for the signature.
	sum := md5.Sum(data)
	options := minio.PutObjectOptions{DisableContentSha256: true}
	options.SetMatchETagExcept("*")
	put := func(ctx context.Context) error {
		body := &borrowed{data: data}
		defer body.giveBack()
		_, err := s.client.PutObject(ctx, s.url.bucket, s.key(name), body, int64(len(data)), base64.StdEncoding.EncodeToString(sum[:]), "", options)
		if minio.ToErrorResponse(err).StatusCode == http.StatusPreconditionFailed {
			return ErrExists
		}
		return err
	}
	return s.call(ctx, "write to", func(ctx context.Context) error {
		err := put(ctx)
		// A store may have closed a connection that was kept, as MinIO does after it has refused a put.
		if err != nil && isCutOff(err) {
			if again := put(ctx); again != ErrExists {
				return again
			}
		}
		return err
	})
}

// borrowed reads the caller's memory until that is given back, since net/http may read on after
// it has had an answer. It cannot seek, so the library sends it only once.
type borrowed struct {
	mu   sync.Mutex
	data []byte
}

func (b *borrowed) Read(into []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.data) == 0 {
		return 0, io.EOF
	}
	n := copy(into, b.data)
	b.data = b.data[n:]
	return n, nil
}

func (b *borrowed) giveBack() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.data = nil
}

func (s *s3) Read(ctx context.Context, name string, limit int64) ([]byte, error) {
	if err := checkNames(name); err != nil {
		return nil, err
	}
	limit = max(0, min(limit, maxObjectBytes+1))
	var options minio.GetObjectOptions
	if err := options.SetRange(0, max(0, limit-1)); err != nil {
		return nil, err
	}
	var data bytes.Buffer
	err := s.call(ctx, "read from", func(ctx context.Context) error {
		body, info, _, err := s.client.GetObject(ctx, s.url.bucket, s.key(name), options)
		switch answer := minio.ToErrorResponse(err); {
		case answer.StatusCode == http.StatusRequestedRangeNotSatisfiable: // an empty object has no first byte
			return nil
		case answer.Code == minio.NoSuchKey && isFromS3(answer):
			return ErrNotFound
		case err != nil:
			return err
		}
		defer func() { _ = body.Close() }()
		data.Grow(int(max(0, min(limit, info.Size))) + bytes.MinRead)
		_, err = data.ReadFrom(io.LimitReader(body, limit))
		return err
	})
	if err != nil {
		return nil, err
	}
	return data.Bytes(), nil
}

func (s *s3) List(ctx context.Context, folder string) ([]Entry, error) {
	if err := checkFolder(folder); err != nil {
		return nil, err
	}
	options := minio.ListObjectsOptions{Prefix: strings.TrimPrefix(s.key(folder)+"/", "/"), FetchOwner: new(false)}
	var entries []Entry
	err := s.call(ctx, "list", func(ctx context.Context) error {
		for object := range s.client.ListObjectsIter(ctx, s.url.bucket, options) {
			if object.Err != nil {
				return object.Err
			}
			// A console marks a folder with an empty object of the folder's name.
			name, _, isFolder := strings.Cut(strings.TrimPrefix(object.Key, options.Prefix), "/")
			if name != "" && !isHidden(name) {
				entries = append(entries, Entry{Name: name, Size: object.Size, Folder: isFolder})
			}
		}
		return ctx.Err() // on which the library ends a list in silence
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Name, b.Name) })
	return slices.Compact(entries), nil // a store may repeat a folder on the next page
}

func (s *s3) Delete(ctx context.Context, names []string) error {
	if err := checkNames(names...); err != nil || len(names) == 0 {
		return err
	}
	objects := make([]minio.ObjectInfo, len(names))
	for i, name := range names {
		objects[i].Key = s.key(name)
	}
	return s.call(ctx, "delete from", func(ctx context.Context) error {
		results, err := s.client.RemoveObjectsWithIter(ctx, s.url.bucket, slices.Values(objects), minio.RemoveObjectsOptions{})
		if err != nil {
			return err
		}
		for result := range results {
			if result.Err != nil && minio.ToErrorResponse(result.Err).Code != minio.NoSuchKey {
				return result.Err
			}
		}
		return ctx.Err()
	})
}

func (s *s3) Close() { s.network.close() }
