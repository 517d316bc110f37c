package join_test

import (
	"net/http"
	"strings"
	"testing"
)

func TestAnAdmissionIsGoodForOneDownload(t *testing.T) {
	_, j := serve(t, "3.5")
	if _, err := j.Join(t.Context(), stage); err != nil {
		t.Fatal(err)
	}
	if code, text := request(t, j, http.MethodGet, "snapshot?member=7", ""); code != http.StatusServiceUnavailable {
		t.Errorf("before the member has started, a second download got %d %s", code, text)
	}
}

// forgetful refuses the first download, as a member does that has restarted and not yet applied the admission again.
type forgetful struct {
	http.RoundTripper
	refused bool
}

func (f *forgetful) RoundTrip(r *http.Request) (*http.Response, error) {
	if f.refused || !strings.HasSuffix(r.URL.Path, "/snapshot") {
		return f.RoundTripper.RoundTrip(r)
	}
	f.refused = true
	return &http.Response{StatusCode: http.StatusConflict, Body: http.NoBody}, nil
}

func TestARefusedDownloadIsAskedForAgain(t *testing.T) {
	_, j := serve(t, "3.5")
	peer := &forgetful{RoundTripper: j.Client.Transport}
	j.Client = &http.Client{Transport: peer}
	if _, err := j.Join(t.Context(), stage); err != nil || !peer.refused {
		t.Errorf("got %v, with a refusal: %t", err, peer.refused)
	}
}
