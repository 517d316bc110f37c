package objectstore

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/rungkv/rung/modules/core/host"
)

func TestKeysAreRenewedEarlyAndOutlastTheirSource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		asked := 0
		cache := newKeyCache(func(ctx context.Context) (credentials.Value, error) {
			if asked++; asked > 2 {
				<-ctx.Done()
			}
			return credentials.Value{Expiration: time.Now().Add(time.Hour)}, ctx.Err()
		}, host.Host{})
		for i, step := range []struct {
			after time.Duration
			asked int
			works bool
		}{{0, 1, true}, {29 * time.Minute, 1, true}, {2 * time.Minute, 2, true}, {31 * time.Minute, 3, true}, {time.Second, 3, true}, {30 * time.Minute, 4, false}} {
			time.Sleep(step.after)
			ctx, stop := watchProgress(t.Context())
			if err := cache.refresh(ctx); asked != step.asked || (err == nil && ctx.Err() == nil) != step.works {
				t.Errorf("step %d: asked %d times, %v, %v", i, asked, err, ctx.Err())
			}
			stop()
		}
	})
}

func FuzzParseProfile(f *testing.F) {
	f.Add([]byte("[default]\naws_access_key_id = a # b\naws_secret_access_key = \"c\"\n"))
	f.Fuzz(func(t *testing.T, contents []byte) {
		if keys, err := parseProfile(contents, "default"); err == nil && (keys.AccessKeyID == "" || !isPrintable(keys.AccessKeyID+keys.SessionToken)) {
			t.Fatalf("%q", keys)
		}
	})
}
