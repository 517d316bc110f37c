package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"time"
)

// Bucket is the one that an [S3] starts with.
const Bucket = "backups"

// S3 is an object store on loopback. It keeps its address and its objects through restarts.
type S3 struct {
	AccessKey, SecretKey string

	command Command
	// ready is a path that answers with a status below 500 once the store serves.
	ready   string
	port    port
	process *Process
}

// StartMinIO runs MinIO in a new directory. The caller must Close it.
func StartMinIO(ctx context.Context, program, dir string) (*S3, error) {
	return startS3(ctx, program, dir, func(s *S3) {
		s.ready = "/minio/health/cluster"
		s.command.Args = []string{"server", "--quiet", "--address", s.Address(), "data"}
		s.command.Env = append(s.command.Env, "MINIO_ROOT_USER="+s.AccessKey, "MINIO_ROOT_PASSWORD="+s.SecretKey,
			"MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off")
	})
}

// StartRclone is [StartMinIO] for `rclone serve s3`, which ignores conditional writes.
func StartRclone(ctx context.Context, program, dir string) (*S3, error) {
	return startS3(ctx, program, dir, func(s *S3) {
		s.command.Args = []string{"serve", "s3", "--quiet", "--addr", s.Address(), "--auth-key", s.AccessKey + "," + s.SecretKey, "data"}
	})
}

func startS3(ctx context.Context, program, dir string, configure func(*S3)) (_ *S3, err error) {
	s := &S3{AccessKey: rand.Text()[:20], SecretKey: rand.Text()}
	s.command = Command{Path: program, Dir: dir, Log: filepath.Join(dir, "store.log"), Env: []string{"HOME=" + dir}}
	// Both programs take each folder of their directory for a bucket.
	if err := os.MkdirAll(s.BucketDir(Bucket), 0o700); err != nil {
		return nil, err
	}
	if s.port, err = reservePort(); err != nil {
		return nil, err
	}
	configure(s)
	if err := s.Start(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Start runs a store that has been killed, and waits until it serves.
func (s *S3) Start(ctx context.Context) (err error) {
	if s.process, err = s.command.Start(); err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.Address()+s.ready, nil)
	if err != nil {
		return err
	}
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for ; !s.process.Exited() && ctx.Err() == nil; time.Sleep(pollInterval) {
		if answer, err := client.Do(request); err == nil && answer.Body.Close() == nil && answer.StatusCode < http.StatusInternalServerError {
			return nil
		}
	}
	return errors.Join(fmt.Errorf("%s does not serve:\n%s", s.command.Path, s.process.Output()), context.Cause(ctx))
}

// Process returns the latest.
func (s *S3) Process() *Process { return s.process }

// Address returns the host and the port.
func (s *S3) Address() string { return s.port.address }

// BucketDir returns the directory in which the store keeps a bucket, in a form of its own.
func (s *S3) BucketDir(bucket string) string { return filepath.Join(s.command.Dir, "data", bucket) }

// URL names a bucket as --backup-to does.
func (s *S3) URL(bucket string) string {
	return fmt.Sprintf("s3://%s?endpoint=http://%s&region=us-east-1", bucket, s.Address())
}

// Env returns the credentials, for [Settings.Env].
func (s *S3) Env() []string {
	return []string{"AWS_ACCESS_KEY_ID=" + s.AccessKey, "AWS_SECRET_ACCESS_KEY=" + s.SecretKey, "AWS_SESSION_TOKEN="}
}

// Close kills the store and frees its port.
func (s *S3) Close() {
	if s.process != nil {
		s.process.Kill()
	}
	s.port.release()
}
