package objectstore_test

import (
	"bufio"
	"context"
	"crypto/md5"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

var keys = []string{"AWS_ACCESS_KEY_ID=HiddenID", "AWS_SECRET_ACCESS_KEY=HiddenSecret"}

// dialer is a network that only dials.
type dialer func(ctx context.Context, address string) (net.Conn, error)

func (dialer) Listen(_, _ string) (net.Listener, error) { return nil, errors.ErrUnsupported }

func (d dialer) Dial(ctx context.Context, _, address string) (net.Conn, error) {
	return d(ctx, address)
}

// reaching returns a host that can connect to the test's own servers, and to nothing else.
func reaching(t *testing.T, endpoints ...string) host.Host {
	return host.Host{Network: dialer(func(ctx context.Context, address string) (net.Conn, error) {
		if !slices.ContainsFunc(endpoints, func(endpoint string) bool { return strings.HasSuffix(endpoint, "//"+address) }) {
			t.Errorf("the store dialled %s", address)
			return nil, syscall.ENETUNREACH
		}
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})}
}

func serve(t *testing.T, handle http.HandlerFunc) (endpoint string) {
	server := httptest.NewServer(handle)
	t.Cleanup(server.Close)
	return server.URL
}

func bucketAt(endpoint string) string { return "s3://bucket/prefix?region=here&endpoint=" + endpoint }

// inMemory returns a store whose every connection is to answer, for a test in a bubble.
func inMemory(t *testing.T, answer func(net.Conn, *http.Request)) objectstore.Store {
	return open(t, bucketAt("http://store.invalid"), host.Host{Network: dialer(func(context.Context, string) (net.Conn, error) {
		near, far := net.Pipe()
		go func() {
			defer func() { _ = far.Close() }()
			if request, err := http.ReadRequest(bufio.NewReader(far)); err == nil {
				answer(far, request)
			}
		}()
		return near, nil
	})}, append(keys, "AWS_SESSION_TOKEN=HiddenToken")...)
}

func reply(to net.Conn, status int, header, body string) {
	_, _ = fmt.Fprintf(to, "HTTP/1.1 %d Hidden\r\nConnection: close\r\n%sContent-Length: %d\r\n\r\n%s", status, header, len(body), body)
}

func TestCreateIsOneConditionalPut(t *testing.T) {
	var requests atomic.Int32
	endpoint := serve(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		sum := md5.Sum(body)
		if r.Method != http.MethodPut || r.URL.String() != "/bucket/prefix/a/b" || string(body) != "data" || r.Header.Get("If-None-Match") != "*" ||
			r.Header.Get("Content-MD5") != base64.StdEncoding.EncodeToString(sum[:]) || !strings.Contains(r.Header.Get("Authorization"), "content-md5;") {
			t.Errorf("%s %s %v %q", r.Method, r.URL, r.Header, body)
		}
		requests.Add(1)
		w.WriteHeader(http.StatusInternalServerError)
	})
	err := open(t, bucketAt(endpoint), reaching(t, endpoint), keys...).Create(t.Context(), "a/b", []byte("data"))
	if expectFailure(t, err, "the store has failed"); requests.Load() != 1 {
		t.Errorf("%d requests", requests.Load())
	}
}

func TestRefusalsAreExplainedAlikeAndWithoutSecrets(t *testing.T) {
	for _, c := range []struct {
		status     int
		code, want string
	}{
		{404, "NoSuchBucket", "the bucket does not exist"},
		{404, "", "the bucket does not exist, or"},
		{403, "AccessDenied", "access is denied"},
		{403, "InvalidAccessKeyId", "does not know the access key"},
		{403, "SignatureDoesNotMatch", "the secret key is wrong"},
		{403, "RequestTimeTooSkewed", "clock"},
		{400, "ExpiredToken", "has expired"},
		{301, "PermanentRedirect", "region=there"},
		{409, "ConditionalRequestConflict", "in progress"},
		{507, "XMinioStorageFull", "full"},
		{503, "SlowDown", "overloaded"},
		{400, "Unheard", "refuses the request (Unheard)"},
		{400, "HiddenToken", "(HTTP 400 Bad Request)"},
		{502, "", "(HTTP 502 Bad Gateway)"},
		{200, "", "not that of an S3 service"},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := inMemory(t, func(conn net.Conn, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				echo := fmt.Sprint(r.URL.Path, r.Header, time.Now())
				if c.code == "" {
					reply(conn, c.status, "Content-Type: text/html\r\n", "<html>"+echo+"</html>")
				} else {
					reply(conn, c.status, "", "<Error><Code>"+c.code+"</Code><Region>there</Region><Message>"+echo+"</Message></Error>")
				}
			})
			first, second := everyCall(t.Context(), store, "first"), everyCall(t.Context(), store, "second")
			if c.status == http.StatusOK { // an object may be a web page, but a list is none
				first, second = first[1:2], second[1:2]
			}
			for i, err := range first {
				if expectFailure(t, err, c.want); fmt.Sprint(err) != fmt.Sprint(second[i]) {
					t.Errorf("first %v, then %v", err, second[i])
				}
			}
		})
	}
}

func TestACallFailsOnlyWhenNoByteMoves(t *testing.T) {
	const header = "HTTP/1.1 200 OK\r\nLast-Modified: Sat, 01 Jan 2000 00:00:00 GMT\r\nContent-Length: %d\r\n\r\n"
	synctest.Test(t, func(t *testing.T) {
		silent := inMemory(t, func(conn net.Conn, _ *http.Request) { _, _ = io.Copy(io.Discard, conn) })
		start := time.Now()
		for _, err := range everyCall(t.Context(), silent, "a") {
			expectFailure(t, err, "no byte has moved for 15s")
		}
		if took := time.Since(start); took != 4*15*time.Second {
			t.Errorf("four calls took %s", took)
		}

		slow := inMemory(t, func(conn net.Conn, r *http.Request) {
			for err := error(nil); err == nil; _, err = io.CopyN(io.Discard, r.Body, 64<<10) {
				time.Sleep(5 * time.Second)
			}
			_, _ = fmt.Fprintf(conn, header, 3)
			for range 3 {
				time.Sleep(10 * time.Second)
				_, _ = io.WriteString(conn, "x")
			}
		})
		must(t, slow.Create(t.Context(), "a", make([]byte, 1<<20)))
		expectObject(t, slow, "a", 10, []byte("xxx"))

		for want, afterwards := range map[string]func(net.Conn){
			"no byte has moved":     func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) },
			"connection was closed": func(net.Conn) {},
		} {
			_, err := inMemory(t, func(conn net.Conn, _ *http.Request) {
				_, _ = fmt.Fprintf(conn, header+"half", 8)
				afterwards(conn)
			}).Read(t.Context(), "a", 10)
			expectFailure(t, err, want)
		}
	})
}

// The bubble fails if a goroutine outlives the test.
func TestCloseEndsIdleAndUnfinishedConnections(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must(t, inMemory(t, func(conn net.Conn, _ *http.Request) {
			_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			_, _ = io.Copy(io.Discard, conn)
		}).Create(t.Context(), "a", nil))

		unreachable := open(t, bucketAt("http://store.invalid"), host.Host{Network: dialer(func(ctx context.Context, _ string) (net.Conn, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		})}, keys...)
		expectFailure(t, unreachable.Create(t.Context(), "a", nil), "no byte has moved")
	})
}

func TestFaultsOfTheConnectionAreNamed(t *testing.T) {
	secure := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	bundle := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(bundle, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}), 0o600))
	plain := serve(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	on := reaching(t, secure.URL, plain)
	create := func(on host.Host, endpoint string, environ ...string) error {
		return open(t, bucketAt(endpoint), on, append(environ, keys...)...).Create(t.Context(), "a", nil)
	}

	must(t, create(on, secure.URL, "AWS_CA_BUNDLE="+bundle))
	expectFailure(t, create(on, secure.URL), "AWS_CA_BUNDLE")
	expectFailure(t, create(host.Host{Network: on.Network, ClockOffset: 200 * 365 * 24 * time.Hour}, secure.URL, "AWS_CA_BUNDLE="+bundle), "has expired")
	expectFailure(t, create(on, strings.Replace(secure.URL, "https", "http", 1)), "change its http to https")
	expectFailure(t, create(on, strings.Replace(plain, "http", "https", 1)), "does not speak TLS")
	expectFailure(t, create(on, plain), plain+": the connection was closed")
	refusing := host.Host{Network: dialer(func(context.Context, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	})}
	expectFailure(t, create(refusing, plain), "cannot write to s3://bucket/prefix: "+plain+": connection refused")
}

func TestTheEnvironmentNamesEndpointRegionAndProxy(t *testing.T) {
	proxy := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.String() != "http://store.invalid/bucket/a" || !strings.Contains(r.Header.Get("Authorization"), "/there/s3/") {
			w.WriteHeader(http.StatusProxyAuthRequired)
		}
	})
	withPassword := strings.Replace(proxy, "//", "//user:Hidden@", 1)
	environ := append(keys, "AWS_ENDPOINT_URL=http://other.invalid", "AWS_ENDPOINT_URL_S3=http://store.invalid", "AWS_DEFAULT_REGION=there",
		"http_proxy="+withPassword, "HTTPS_PROXY="+withPassword)
	must(t, open(t, "s3://bucket", reaching(t, proxy), environ...).Create(t.Context(), "a", nil))
	err := open(t, "s3://bucket?endpoint=https://store.invalid", reaching(t, proxy), environ...).Create(t.Context(), "a", nil)
	expectFailure(t, err, "the proxy refuses to connect, with HTTP 407")
}

func TestAPutOnAClosedConnectionIsRepeatedOnce(t *testing.T) {
	// The object that the repeat finds may be the first try's, and so is no other writer's.
	for status, want := range map[int]string{http.StatusOK: "<nil>", http.StatusPreconditionFailed: "the connection was closed"} {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int32
			store := inMemory(t, func(conn net.Conn, r *http.Request) {
				if body, _ := io.ReadAll(r.Body); requests.Add(1) == 2 && string(body) == "data" {
					reply(conn, status, "", "")
				}
			})
			if err := store.Create(t.Context(), "a", []byte("data")); !strings.Contains(fmt.Sprint(err), want) || requests.Load() != 2 {
				t.Errorf("after %d requests: %v", requests.Load(), err)
			}
		})
	}
}
