package bucket

import (
	"encoding/xml"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

// caller returns a function that sends a user's conditional request. Its status is 0 if no reply came.
func caller(t *testing.T, b *Bucket) func(user, method, path, body string) (status int, reply string) {
	server := httptest.NewServer(b)
	t.Cleanup(server.Close)
	return func(user, method, path, body string) (int, string) {
		request, err := http.NewRequestWithContext(t.Context(), method, server.URL+"/"+name+path, strings.NewReader(body))
		if err != nil {
			t.Fatal(err)
		}
		request.Header.Set("Authorization", "AWS4-HMAC-SHA256 Credential="+user+"/20300101")
		request.Header.Set("If-None-Match", "*")
		response, err := server.Client().Do(request)
		if err != nil {
			return 0, ""
		}
		defer func() { _ = response.Body.Close() }()
		reply, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(reply)
	}
}

func TestWhatEachFaultMakesOfAPut(t *testing.T) {
	for _, c := range []struct {
		fault         Fault
		before        string
		status        int
		during, after string
	}{
		{Fault{Kind: Slow, By: 1}, "old", http.StatusPreconditionFailed, "old", "old"},
		{Fault{Kind: IgnoresConditions}, "old", http.StatusOK, "new", "new"},
		{Fault{Kind: Down}, "", http.StatusServiceUnavailable, "", ""},
		{Fault{Kind: Down, User: "m1"}, "", http.StatusServiceUnavailable, "", ""},
		{Fault{Kind: Hangs, User: "m2"}, "", http.StatusOK, "new", "new"},
		{Fault{Kind: Full}, "", http.StatusInsufficientStorage, "", ""},
		{Fault{Kind: LosesReplies}, "", 0, "new", "new"},
		{Fault{Kind: PutsLate}, "", http.StatusServiceUnavailable, "", "new"},
		{Fault{Kind: PutsLate}, "old", http.StatusServiceUnavailable, "old", "old"},
	} {
		b := new(Bucket)
		if c.before != "" {
			b.Put("key", []byte(c.before))
		}
		mend := b.Inject(c.fault)
		status, _ := caller(t, b)("m1", http.MethodPut, "/key", "new")
		during, _ := b.Get("key")
		mend()
		if after, _ := b.Get("key"); status != c.status || string(during) != c.during || string(after) != c.after {
			t.Errorf("%+v: status %d, and the object was %q and then %q", c, status, during, after)
		}
	}
}

func TestAListingHasEachEntryOnceOverItsPages(t *testing.T) {
	b := new(Bucket)
	b.Put("other/file", nil)
	var want, got []string
	for i := range pageEntries + 1 {
		entry := fmt.Sprintf("top/%03d", i)
		b.Put(entry, nil)
		b.Put(entry+"/a", nil)
		b.Put(entry+"/b", nil)
		want = append(want, entry, entry+"/")
	}
	call, token := caller(t, b), ""
	for range 3 {
		var page struct {
			NextContinuationToken string
			Keys                  []string `xml:"Contents>Key"`
			Folders               []string `xml:"CommonPrefixes>Prefix"`
		}
		_, reply := call("m1", http.MethodGet, "/?list-type=2&prefix=top/&delimiter=/&continuation-token="+token, "")
		if err := xml.Unmarshal([]byte(reply), &page); err != nil {
			t.Fatal(err)
		}
		got, token = slices.Concat(got, page.Keys, page.Folders), page.NextContinuationToken
	}
	if slices.Sort(got); !slices.Equal(got, want) || token != "" {
		t.Errorf("the pages have %q, and go on at %q", got, token)
	}
}
