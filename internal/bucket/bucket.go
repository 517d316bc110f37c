// Package bucket is an S3 store in memory, with faults. It answers the calls that a continuous
// backup makes, and checks no signature.
package bucket

import (
	"bytes"
	"encoding/xml"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	name = "backups"
	// pageEntries is far below S3's, so that small listings have several pages.
	pageEntries = 40
)

// Bucket is an [http.Handler]. The zero value is empty and has no fault.
type Bucket struct {
	mu      sync.Mutex
	objects map[string][]byte
	faults  []*injected
}

// URL returns the value of --backup-to for a bucket that is served at an address.
func URL(address string) string {
	return "s3://" + name + "?region=us-east-1&endpoint=http://" + address
}

// Credentials returns the variables of a client. A [Fault] can single out its user.
func Credentials(user string) []string {
	return []string{"AWS_ACCESS_KEY_ID=" + user, "AWS_SECRET_ACCESS_KEY=conformance-secret"}
}

func userOf(r *http.Request) string {
	_, credential, _ := strings.Cut(r.Header.Get("Authorization"), "Credential=")
	user, _, _ := strings.Cut(credential, "/")
	return user
}

// Keys returns those of all objects, in order.
func (b *Bucket) Keys() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.objects))
}

// Get returns a copy of an object.
func (b *Bucket) Get(key string) (data []byte, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	data, found = b.objects[key]
	return bytes.Clone(data), found
}

// Put stores an object, also in place of another.
func (b *Bucket) Put(key string, data []byte) { b.store(key, data, true) }

// Delete removes an object, if it exists.
func (b *Bucket) Delete(key string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.objects, key)
}

func (b *Bucket) store(key string, data []byte, replace bool) (stored bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, taken := b.objects[key]; taken && !replace {
		return false
	}
	if b.objects == nil {
		b.objects = map[string][]byte{}
	}
	b.objects[key] = data
	return true
}

// ServeHTTP implements [http.Handler].
func (b *Bucket) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		refuse(w, http.StatusBadRequest, "IncompleteBody")
		return
	}
	hit := b.suffer(r)
	switch bucket, key, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/"); {
	case hit[Down]:
		refuse(w, http.StatusServiceUnavailable, "ServiceUnavailable")
	case bucket != name:
		refuse(w, http.StatusNotFound, "NoSuchBucket")
	case r.Method == http.MethodPut && key != "":
		b.put(w, r, key, body, hit)
	case r.Method == http.MethodGet && key != "":
		b.get(w, r, key)
	case r.Method == http.MethodGet && r.URL.Query().Get("list-type") == "2":
		b.list(w, r)
	case r.Method == http.MethodPost && r.URL.Query().Has("delete"):
		b.deleteAll(w, body)
	default:
		refuse(w, http.StatusNotImplemented, "NotImplemented")
	}
}

func (b *Bucket) put(w http.ResponseWriter, r *http.Request, key string, data []byte, hit map[Kind]bool) {
	replace := r.Header.Get("If-None-Match") != "*" || hit[IgnoresConditions]
	switch {
	case hit[Full]:
		refuse(w, http.StatusInsufficientStorage, "XMinioStorageFull")
	case b.postpone(r, func() { b.store(key, data, replace) }):
		refuse(w, http.StatusServiceUnavailable, "ServiceUnavailable")
	case !b.store(key, data, replace):
		refuse(w, http.StatusPreconditionFailed, "PreconditionFailed")
	case hit[LosesReplies]:
		panic(http.ErrAbortHandler)
	}
}

func (b *Bucket) get(w http.ResponseWriter, r *http.Request, key string) {
	data, found := b.Get(key)
	if !found {
		refuse(w, http.StatusNotFound, "NoSuchKey")
		return
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	http.ServeContent(w, r, "", time.Now(), bytes.NewReader(data))
}

func (b *Bucket) list(w http.ResponseWriter, r *http.Request) {
	type object struct {
		Key  string
		Size int
	}
	type folder struct{ Prefix string }
	var page struct {
		XMLName               xml.Name `xml:"ListBucketResult"`
		IsTruncated           bool
		NextContinuationToken string
		Contents              []object
		CommonPrefixes        []folder
	}
	query := r.URL.Query()
	prefix, delimiter, last := query.Get("prefix"), query.Get("delimiter"), query.Get("continuation-token")
	for _, key := range b.Keys() {
		rest, within := strings.CutPrefix(key, prefix)
		first, _, isFolder := strings.Cut(rest, delimiter)
		if isFolder = isFolder && delimiter != ""; isFolder {
			key = prefix + first + delimiter
		}
		if !within || key <= last {
			continue
		}
		if len(page.Contents)+len(page.CommonPrefixes) == pageEntries {
			page.IsTruncated, page.NextContinuationToken = true, last
			break
		}
		if last = key; isFolder {
			page.CommonPrefixes = append(page.CommonPrefixes, folder{key})
		} else if data, found := b.Get(key); found {
			page.Contents = append(page.Contents, object{key, len(data)})
		}
	}
	answer(w, http.StatusOK, page)
}

func (b *Bucket) deleteAll(w http.ResponseWriter, body []byte) {
	var request struct{ Object []struct{ Key string } }
	if err := xml.Unmarshal(body, &request); err != nil {
		refuse(w, http.StatusBadRequest, "MalformedXML")
		return
	}
	for _, object := range request.Object {
		b.Delete(object.Key)
	}
	answer(w, http.StatusOK, struct {
		XMLName xml.Name `xml:"DeleteResult"`
		Deleted []struct{ Key string }
	}{Deleted: request.Object})
}

func refuse(w http.ResponseWriter, status int, code string) {
	answer(w, status, struct {
		XMLName xml.Name `xml:"Error"`
		Code    string
	}{Code: code})
}

func answer(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/xml")
	w.WriteHeader(status)
	_ = xml.NewEncoder(w).Encode(body) // the caller may have gone
}
