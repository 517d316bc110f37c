package objectstore_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
)

// signedStore starts a mock of S3. expectKey makes a call, and checks who signed it.
func signedStore(t *testing.T) (endpoint string, expectKey func(store objectstore.Store, id, token string)) {
	var last atomic.Value
	endpoint = serve(t, func(_ http.ResponseWriter, r *http.Request) {
		id, _, _ := strings.Cut(strings.TrimPrefix(r.Header.Get("Authorization"), "AWS4-HMAC-SHA256 Credential="), "/")
		last.Store(id + " " + r.Header.Get("X-Amz-Security-Token"))
	})
	return endpoint, func(store objectstore.Store, id, token string) {
		t.Helper()
		if err := store.Create(t.Context(), "a", nil); err != nil || last.Load() != id+" "+token {
			t.Errorf("signed by %q, %v, want %s %s", last.Load(), err, id, token)
		}
	}
}

func writeFile(t *testing.T, name, contents string) string {
	must(t, os.MkdirAll(filepath.Dir(name), 0o700))
	must(t, os.WriteFile(name, []byte(contents), 0o600))
	return name
}

func TestKeysComeFromVariablesOrAFileThatMayChange(t *testing.T) {
	endpoint, expectKey := signedStore(t)
	home, on := t.TempDir(), reaching(t, endpoint)
	file := writeFile(t, home+"/.aws/credentials", "\ufeff# saved on Windows\r\n[default]\r\naws_access_key_id = one # old\r\naws_secret_access_key = s\r\n"+
		"[other]\r\nAWS_ACCESS_KEY_ID=\"two\"\r\naws_secret_access_key=s\r\naws_session_token=a#b;c==\r\n")
	expectKey(open(t, bucketAt(endpoint), on, "HOME="+home, "AWS_ACCESS_KEY_ID=id\n", "AWS_SECRET_ACCESS_KEY=s\n", "AWS_SESSION_TOKEN=t"), "id", "t")
	expectKey(open(t, bucketAt(endpoint), on, "AWS_SHARED_CREDENTIALS_FILE="+file, "AWS_PROFILE=other"), "two", "a#b;c==")

	store := open(t, bucketAt(endpoint), on, "HOME="+home)
	expectKey(store, "one", "")
	writeFile(t, file, "[default]\naws_access_key_id = Hidden\n")
	expectFailure(t, store.Create(t.Context(), "a", nil), "no AWS_SECRET_ACCESS_KEY")
	writeFile(t, file, "[default]\naws_access_key_id = rotated\naws_secret_access_key = s\n")
	expectKey(store, "rotated", "")
}

func TestOpenNamesAFaultInTheEnvironment(t *testing.T) {
	dir := t.TempDir()
	file := func(name, contents string) string {
		return "AWS_SHARED_CREDENTIALS_FILE=" + writeFile(t, filepath.Join(dir, name), contents)
	}
	for variable, want := range map[string]string{
		"HOME=" + dir:                                     "there are no credentials",
		"AWS_ACCESS_KEY_ID=Hidden":                        "no AWS_SECRET_ACCESS_KEY",
		"AWS_SECRET_ACCESS_KEY=Hidden":                    "no AWS_ACCESS_KEY_ID",
		"AWS_ACCESS_KEY_ID=“Hidden”":                      "typographic quotes",
		"AWS_PROFILE=other":                               "HOME is not set",
		"AWS_SHARED_CREDENTIALS_FILE=" + dir + "/missing": "no such file",
		file("csv", "ID,Secret\nHidden,Hidden\n"):         "NAME = VALUE",
		file("bare", "aws_access_key_id=Hidden\n"):        "no line [default]",
		"AWS_CA_BUNDLE=" + dir + "/csv":                   "holds no certificate",

		"AWS_CONTAINER_CREDENTIALS_FULL_URI=http://agent.invalid/Hidden": "must be an https URL",
	} {
		_, err := tryOpen(t, bucketAt("http://store.invalid"), reaching(t), variable)
		expectFailure(t, err, want)
	}
	_, err := tryOpen(t, "s3://bucket", reaching(t), "AWS_ENDPOINT_URL=http://user:Hidden@store.invalid")
	expectFailure(t, err, "AWS_ENDPOINT_URL: the URL must not hold credentials")
}

func TestRolesAreAskedForKeysUntilTheyHaveValidOnes(t *testing.T) {
	endpoint, expectKey := signedStore(t)
	var expiration atomic.Value
	var issued atomic.Int32
	service := serve(t, func(w http.ResponseWriter, r *http.Request) {
		session := r.Header.Get("X-Aws-Ec2-Metadata-Token")
		switch route := r.Method + " " + r.URL.Path; {
		case expiration.Load() == "":
			w.WriteHeader(http.StatusForbidden)
			_, _ = fmt.Fprint(w, "<Error><Code>Forbidden</Code><Message>HiddenToken</Message></Error>")
		case route == "POST /" && r.FormValue("WebIdentityToken") == "HiddenToken" && r.FormValue("RoleArn") == "role":
			_, _ = fmt.Fprintf(w, `<AssumeRoleWithWebIdentityResponse xmlns="https://sts.amazonaws.com/doc/2011-06-15/"><AssumeRoleWithWebIdentityResult><Credentials>
				<AccessKeyId>id%d</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>%s</Expiration>
				</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>`, issued.Add(1), expiration.Load())
		case route == "PUT /latest/api/token":
			_, _ = fmt.Fprint(w, "session")
		case route == "GET /latest/meta-data/iam/security-credentials/" && session == "session":
			_, _ = fmt.Fprint(w, "role\n")
		case route == "GET /latest/meta-data/iam/security-credentials/role" && session == "session",
			route == "GET /container" && r.Header.Get("Authorization") == "HiddenToken":
			_, _ = fmt.Fprintf(w, `{"AccessKeyId": "id%d", "SecretAccessKey": "s", "Token": "t", "Expiration": %q}`, issued.Add(1), expiration.Load())
		default:
			t.Errorf("%s %v", route, r.Header)
		}
	})
	token := writeFile(t, t.TempDir()+"/token", "HiddenToken\n")
	instance := "AWS_EC2_METADATA_SERVICE_ENDPOINT=" + service
	for _, c := range []struct {
		parameter string
		environ   []string
	}{
		{"", []string{"AWS_WEB_IDENTITY_TOKEN_FILE=" + token, "AWS_ROLE_ARN=role", "AWS_ENDPOINT_URL_STS=" + service}},
		{"", []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + service + "/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN=HiddenToken"}},
		{"", []string{"AWS_CONTAINER_CREDENTIALS_FULL_URI=" + service + "/container", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=" + token}},
		{"&credentials=instance", append([]string{instance}, keys...)},
	} {
		issued.Store(0)
		expiration.Store("")
		store := open(t, bucketAt(endpoint)+c.parameter, reaching(t, endpoint, service), c.environ...)
		expectFailure(t, store.Create(t.Context(), "a", nil), "Forbidden")
		expiration.Store(time.Now().Add(-time.Second).Format(time.RFC3339))
		expectKey(store, "id1", "t")
		expiration.Store(time.Now().Add(time.Hour).Format(time.RFC3339))
		expectKey(store, "id2", "t")
		expectKey(store, "id2", "t")
	}

	_, err := tryOpen(t, bucketAt(endpoint), reaching(t), instance)
	expectFailure(t, err, "add credentials=instance")
}
