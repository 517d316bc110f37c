package objectstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"gopkg.in/ini.v1"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/limit"
)

const (
	maxKeyFileBytes = 1 << 20
	// minRenewalGap is the least time between two requests for a role's keys, while the last are valid.
	minRenewalGap = 30 * time.Second
)

// A keySource gets credentials. Its errors are safe to show. The library's own sources are
// passed over, because they read the process's environment, run programs, and quote secrets.
type keySource func(context.Context) (credentials.Value, error)

// chooseKeySource takes the first source that is named, and never falls back from one that fails.
func chooseKeySource(u URL, env variables, region string, over *network) (keySource, error) {
	defaultFile := ""
	if home := env.get("HOME"); home != "" {
		defaultFile = filepath.Join(home, ".aws", "credentials")
	}
	switch {
	case u.instanceRole:
		return instanceRole(env, over.direct)
	case env.get("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") != "":
		keys, err := readKeys(func(name string) string { return env.get(strings.ToUpper(name)) })
		if err != nil {
			return nil, fmt.Errorf("the environment has %w", err)
		}
		return func(context.Context) (credentials.Value, error) { return keys, nil }, nil
	case env.get("AWS_SHARED_CREDENTIALS_FILE", "AWS_PROFILE") != "":
		return sharedFile(cmp.Or(env.get("AWS_SHARED_CREDENTIALS_FILE"), defaultFile), cmp.Or(env.get("AWS_PROFILE"), "default"))
	case env.get("AWS_WEB_IDENTITY_TOKEN_FILE") != "":
		return webIdentityRole(env, region, over.proxied)
	case env.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI") != "":
		return containerRole(env, over.direct)
	}
	if _, err := os.Stat(defaultFile); !errors.Is(err, fs.ErrNotExist) {
		return sharedFile(defaultFile, "default")
	}
	return nil, errors.New("there are no credentials for S3; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SHARED_CREDENTIALS_FILE, or add credentials=instance to the URL for the machine's own role")
}

// readKeys takes the three values by their names in a credentials file.
func readKeys(get func(name string) string) (keys credentials.Value, err error) {
	for _, part := range []struct {
		name  string
		field *string
	}{{"aws_access_key_id", &keys.AccessKeyID}, {"aws_secret_access_key", &keys.SecretAccessKey}, {"aws_session_token", &keys.SessionToken}} {
		switch *part.field = get(part.name); {
		case *part.field == "" && part.field != &keys.SessionToken:
			return keys, fmt.Errorf("no %s", strings.ToUpper(part.name))
		case !isPrintable(*part.field) || strings.ContainsAny(*part.field, "“”‘’«»„\u00a0"):
			return keys, fmt.Errorf("typographic quotes or an invisible character in %s", strings.ToUpper(part.name))
		}
	}
	return keys, nil
}

// sharedFile reads the file at once, and then for each call, so that its keys can be rotated.
func sharedFile(name, profile string) (keySource, error) {
	if name == "" {
		return nil, errors.New("AWS_PROFILE needs AWS_SHARED_CREDENTIALS_FILE, since HOME is not set")
	}
	source := func(context.Context) (keys credentials.Value, err error) {
		contents, err := limit.ReadFile(name, maxKeyFileBytes)
		if err != nil {
			return keys, fmt.Errorf("cannot read the credentials file: %w", err)
		}
		if keys, err = parseProfile(contents, profile); err != nil {
			return keys, fmt.Errorf("the credentials file %q %w", name, err)
		}
		return keys, nil
	}
	_, err := source(context.Background())
	return source, err
}

func parseProfile(contents []byte, profile string) (keys credentials.Value, err error) {
	file, err := ini.LoadSources(ini.LoadOptions{InsensitiveKeys: true, SpaceBeforeInlineComment: true, IgnoreContinuation: true}, contents)
	if err != nil { // which quotes the line
		return keys, errors.New("is not UTF-8 text with lines of the forms [PROFILE] and NAME = VALUE")
	}
	for _, section := range file.Sections() {
		if strings.TrimSpace(strings.TrimPrefix(section.Name(), "profile ")) != profile {
			continue
		}
		if keys, err = readKeys(func(name string) string { return section.Key(name).Value() }); err != nil {
			return keys, fmt.Errorf("has, in the profile %q, %w", profile, err)
		}
		return keys, nil
	}
	return keys, fmt.Errorf("has no line [%s] above its keys", profile)
}

// keyCache keeps keys that expire for half of their life. It is a [credentials.Provider] that
// does no I/O, since the library would do that with no deadline.
type keyCache struct {
	source keySource
	on     host.Host
	keys   atomic.Pointer[credentials.Value]

	turn    chan struct{} // a lock on renewAt, whose wait a context can end
	renewAt time.Time
}

func newKeyCache(source keySource, on host.Host) *keyCache {
	c := &keyCache{source: source, on: on, turn: make(chan struct{}, 1)}
	c.keys.Store(new(credentials.Value))
	return c
}

func (c *keyCache) last() credentials.Value { return *c.keys.Load() }

func (c *keyCache) areValid() bool { return c.on.Now().Before(c.last().Expiration) }

// refresh goes on with keys that are still valid, if their source fails.
func (c *keyCache) refresh(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if c.areValid() {
		if c.on.Now().Before(c.renewAt) {
			return nil
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, stallTime/5) // which leaves the call time to use the last keys
		defer cancel()
	}
	keys, err := c.source(ctx)
	c.renewAt = c.on.Now().Add(minRenewalGap)
	if err != nil {
		if c.areValid() {
			return nil
		}
		return err
	}
	keys.SignerType = credentials.SignatureV4
	c.keys.Store(&keys)
	c.renewAt = c.on.Now().Add(max(minRenewalGap, keys.Expiration.Sub(c.on.Now())/2))
	return nil
}

func (c *keyCache) IsExpired() bool { return true }

func (c *keyCache) Retrieve() (credentials.Value, error) { return c.last(), nil }

func (c *keyCache) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return c.last(), nil
}
