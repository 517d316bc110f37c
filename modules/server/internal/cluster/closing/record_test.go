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

// storedKeys hold it.
var storedKeys = []string{
	"rung-move/secret/1/\x90\x94\x8d\x84\x95\x93\x89\x90\x8c\xb5\x9c\xb7\x96\x93\x91\x9a\x94" +
		"\x94\x9d\x88\x93\xa5\xa5\x98\x8c\xb4\xbd\x9a\x95\xa5\x98\xb7\x94\xa5\x98",
	"rung-move/secret/2/\x91\x84\x8c\xb4\x94\xa5\xa5\x81\x8c\xa5\x85\x8f\x94\xb4\xad\x92\x92" +
		"\x94\x99\x81\x8d\xb5\xa4\xb4\x91\x93\x91\x98\x90\xb4\xb9\x92\x8d\xa5\xa4",
	"rung-move/record/1/eCB4KPbu1lRCdvFTmN1Odekoyqrbr5PtpArgDUnbVFRHBOJ5uHORYsYC7CctyGoIYlRTw0Q3/VY7DR3OV+xDuXLNPvXFnP3Mu9TRjKqwNXOO3X6X22y2+Sn/Q" +
		"SDKWutcU/59FyCDIfdoueIFWXFJl5rRCqwk7gBV03qhgce8NRxoCeM4ONtjWb9dfjSbGsQj5YrB026kTv2QBHHqzVX9eL5Lmgn3EM+qbfUojhdx+7oYNfogrecLeDekvQJLhxJgERDEg" +
		"x4DAcHtAqnMzNvjrf0uc/Ze3IpctzltAIv8DXZOsHMe1Fgcki8NkGW3sIxVRhk=",
	"rung-move/stage/2", "rung-move/seal/31",
}

func held(t testing.TB, plain []byte) []permission {
	var zipped bytes.Buffer
	zip, _ := gzip.NewWriterLevel(&zipped, gzip.NoCompression)
	_, _ = zip.Write(plain)
	_ = zip.Close()
	perms, err := encrypt(zipped.Bytes())
	must(t, err)
	return perms
}

func TestAStoredRecordIsRead(t *testing.T) {
	var perms []permission
	for _, key := range storedKeys {
		perms = append(perms, permission{Key: []byte(key)})
	}
	r, err := parseRecord(perms)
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
	f.Add([]byte(`null`), held(f, []byte(stored))[2].Key)
	f.Add([]byte(stored), []byte(storedKeys[0]))
	f.Fuzz(func(t *testing.T, plain, other []byte) {
		r, err := parseRecord(append([]permission{{Key: other}}, held(t, plain)...))
		if err != nil {
			return
		}
		closed := &source{directory: r.closed(), record: r}
		changes(closed.directory, closed.opened(r))
		perms, err := r.encode()
		must(t, err)
		again, err := parseRecord(perms)
		must(t, err)
		if again.ClusterID != r.ClusterID || again.Stage != r.Stage || len(changes(r.Rung, again.Rung)) > 0 {
			t.Errorf("%+v was read back as %+v", r, again)
		}
	})
}
