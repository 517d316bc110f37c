package objectstore_test

import (
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

// startServer runs the program that a variable names in an empty directory, which is its home too,
// and returns once it serves S3. ADDRESS in its arguments stands for a free port on loopback.
func startServer(t *testing.T, variable, args string, environ ...string) (endpoint string, admin *minio.Client) {
	program := os.Getenv(variable)
	if program == "" {
		t.Skipf("%s is not set; run make test-s3", variable)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	address := listener.Addr().String()
	must(t, listener.Close())

	server := exec.CommandContext(t.Context(), program, strings.Fields(strings.ReplaceAll(args, "ADDRESS", address))...)
	server.Dir, server.Stdout, server.Stderr = t.TempDir(), t.Output(), t.Output()
	server.Env = append(environ, "HOME="+server.Dir, "PATH="+os.Getenv("PATH"))
	must(t, os.Mkdir(server.Dir+"/data", 0o700))
	must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() }) // the end of the test's context has killed it

	admin, err = minio.New(address, &minio.Options{Creds: credentials.NewStaticV4("HiddenID", "HiddenSecret", ""), Region: "us-east-1", MaxRetries: 1})
	must(t, err)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		if _, err := admin.ListBuckets(t.Context()); err == nil {
			return "http://" + address, admin
		} else if time.Now().After(deadline) {
			t.Fatalf("%s has not started: %v", program, err)
		}
	}
}

func TestMinIO(t *testing.T) {
	endpoint, admin := startServer(t, "RUNG_MINIO", "server --quiet --address ADDRESS data",
		"MINIO_ROOT_USER=HiddenID", "MINIO_ROOT_PASSWORD=HiddenSecret", "MINIO_BROWSER=off", "MINIO_UPDATE=off", "MINIO_CALLHOME_ENABLE=off")
	at := func(t *testing.T, place string, environ ...string) objectstore.Store {
		return open(t, "s3://"+place+"?endpoint="+endpoint, reaching(t, endpoint), append(keys, environ...)...)
	}
	must(t, admin.MakeBucket(t.Context(), "bucket", minio.MakeBucketOptions{}))
	checkContract(t, 1010, func(t *testing.T) objectstore.Store { return at(t, "bucket/my backups/"+rand.Text()) })

	t.Run("a bucket with object lock", func(t *testing.T) {
		must(t, admin.MakeBucket(t.Context(), "locked", minio.MakeBucketOptions{ObjectLocking: true}))
		must(t, admin.SetObjectLockConfig(t.Context(), "locked", new(minio.Governance), new(uint(1)), new(minio.Days)))
		store := at(t, "locked")
		must(t, store.Create(t.Context(), "a/b", []byte("data")))
		if err := store.Create(t.Context(), "a/b", nil); !errors.Is(err, objectstore.ErrExists) {
			t.Errorf("second create: %v", err)
		}
		expectList(t, store, "", objectstore.Entry{Name: "a", Folder: true})
		must(t, store.Delete(t.Context(), []string{"a/b"}))
		expectList(t, store, "a")
	})
	t.Run("faults are named", func(t *testing.T) {
		for _, region := range []string{"AWS_REGION=", "AWS_REGION=us-east-1"} {
			for want, store := range map[string]objectstore.Store{
				"the bucket does not exist":    at(t, "missing", region),
				"does not know the access key": at(t, "bucket", region, "AWS_ACCESS_KEY_ID=HiddenOther"),
				"the secret key is wrong":      at(t, "bucket", region, "AWS_SECRET_ACCESS_KEY=HiddenOther"),
				"the session token":            at(t, "bucket", region, "AWS_SESSION_TOKEN=HiddenOther"),
			} {
				for _, err := range append(everyCall(t.Context(), store, "a"), store.Create(t.Context(), "large", make([]byte, 16<<20))) {
					expectFailure(t, err, want)
				}
			}
		}
	})
}

// This is the fault that a writer finds by creating one name twice.
func TestRcloneIgnoresTheConditionAndOverwrites(t *testing.T) {
	endpoint, admin := startServer(t, "RUNG_RCLONE", "serve s3 --quiet --addr ADDRESS --auth-key HiddenID,HiddenSecret data")
	must(t, admin.MakeBucket(t.Context(), "bucket", minio.MakeBucketOptions{}))
	store := open(t, "s3://bucket/prefix?endpoint="+endpoint, reaching(t, endpoint), keys...)
	expectList(t, store, "")
	must(t, store.Create(t.Context(), "a", []byte("first")))
	must(t, store.Create(t.Context(), "a", []byte("second")))
	expectObject(t, store, "a", 100, []byte("second"))
}
