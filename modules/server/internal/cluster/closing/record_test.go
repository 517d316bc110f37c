package closing

import (
	"bytes"
	"compress/gzip"
	"testing"
)

// stored is a record as 3.7.200 writes it. Every later rungctl must open such a source.
const stored = `{"clusterID":7,"final":true,"rung":{"enabled":true,` +
	`"users":{"kube":{"noPassword":true,"roles":["app"]},"root":{"hash":"aGFzaCBvZiBy","roles":["root"]}},` +
	`"roles":{"app":[{"type":2,"key":"YQ==","end":"Yw=="}]}},` +
	`"keyHash":"aw==","rescueHash":"cg==","secret":"s","stage":1,"behind":true,"stale":["kube"]}`

func zipped(plain []byte) []byte {
	key := bytes.NewBufferString(recordKey)
	zip, _ := gzip.NewWriterLevel(key, gzip.NoCompression)
	_, _ = zip.Write(plain)
	_ = zip.Close()
	return key.Bytes()
}

func TestAStoredRecordIsRead(t *testing.T) {
	r, err := parseRecord([]permission{{Key: zipped([]byte(stored))}, {Key: []byte(stageMark + "2")}, {Key: []byte(sealMark + "31")}})
	must(t, err)
	if r.ClusterID != 7 || !r.Final || r.Stage != lockedAll || r.seal != 31 || !r.Behind || len(r.Stale) != 1 ||
		r.Secret != "s" || string(r.KeyHash) != "k" || string(r.RescueHash) != "r" ||
		!sameUsers(r.Rung, directoryOf(users(true, "root r root", "kube - app", "role app rw:a-c"))) {
		t.Errorf("read %+v", r)
	}
}

func FuzzParseRecord(f *testing.F) {
	f.Add([]byte(stored), []byte(sealMark+"31"))
	f.Add([]byte(`{"rung":{"users":null}}`), []byte(stageMark+"9"))
	f.Add([]byte(`null`), zipped([]byte(stored)))
	f.Fuzz(func(t *testing.T, plain, other []byte) {
		r, err := parseRecord([]permission{{Key: zipped(plain)}, {Key: other}})
		if err != nil {
			return
		}
		closed := &source{directory: r.closed(), record: r}
		changes(closed.directory, closed.opened(r))
		key, err := r.encode()
		must(t, err)
		again, err := parseRecord([]permission{{Key: key}})
		must(t, err)
		if again.ClusterID != r.ClusterID || again.Stage != r.Stage || len(changes(r.Rung, again.Rung)) > 0 {
			t.Errorf("%+v was read back as %+v", r, again)
		}
	})
}
