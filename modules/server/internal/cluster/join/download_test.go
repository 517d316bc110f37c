package join_test

import (
	"net/http"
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
