package timeline

import (
	"bytes"
	"errors"
	"strings"
	"testing"
	"time"

	"filippo.io/age"
	"go.etcd.io/etcd/api/v3/authpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/state/auth"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
	"github.com/rungkv/rung/modules/server/internal/state/lease"
	"github.com/rungkv/rung/modules/server/internal/state/mvcc"
)

const sampleName = "0000000001/segments/0000000000/0000000001"

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func newKeys() (Keys, string) {
	text, _, err := NewKey()
	return must(ParseKeys(must(text, err))), text
}

func everyKind() *Records {
	r := new(Records)
	r.AddChange(mvcc.Change{Revision: 2, KV: &mvccpb.KeyValue{Key: []byte("k"), Value: []byte("v"), CreateRevision: 2, Version: 1, Lease: -5}})
	r.AddChange(mvcc.Change{Revision: 3, Sub: 1, Deleted: true, KV: &mvccpb.KeyValue{Key: []byte("k")}})
	r.AddTime(3, time.Unix(5, 0), true)
	r.AddLease(lease.Change{Record: lease.Record{ID: -5, TTL: 60}})
	r.AddLease(lease.Change{Record: lease.Record{ID: -5}, Ended: true})
	r.ForgetLeases()
	r.ReplaceAuth(auth.State{Enabled: true, Revision: 4, Users: []*authpb.User{{Name: []byte("u")}}, Roles: []*authpb.Role{{Name: []byte("r")}}})
	r.AddAuth(&auth.Difference{DeletedUsers: []string{"u"}, DeletedRoles: []string{"r"}})
	return r
}

func sample(keys Keys) []byte {
	return must(keys.seal(&Header{Name: sampleName, Timeline: 1, Sequence: 1}, must(everyKind().compress())))
}

func open(keys Keys, file []byte) ([]byte, error) {
	_, records, err := (&opener{keys: keys}).open(sampleName, file, nil)
	return records, err
}

func TestNoChangedByteAndNoCutPasses(t *testing.T) {
	encrypting, _ := newKeys()
	for _, keys := range []Keys{{}, encrypting} {
		file := sample(keys)
		if got := must(open(keys, file)); !bytes.Equal(got, everyKind().data) {
			t.Fatalf("got %x", got)
		}
		for i := range file {
			changed := bytes.Clone(file)
			changed[i] ^= 1
			if _, err := open(keys, changed); !errors.Is(err, backup.ErrDamaged) {
				t.Fatalf("byte %d changed: %v", i, err)
			}
			if _, err := open(keys, file[:i]); err == nil || !strings.Contains(err.Error(), "is cut short") {
				t.Fatalf("cut at %d: %v", i, err)
			}
		}
	}
}

// age lets anyone who knows the public key encrypt.
func TestAFileFromSomeoneWithoutTheSecretKeyIsRefused(t *testing.T) {
	keys, _ := newKeys()
	public := Keys{all: []key{{id: keys.Current(), recipient: keys.current().recipient}}}
	if _, err := open(keys, sample(public)); err == nil || !strings.Contains(err.Error(), "not signed") {
		t.Fatalf("got %v", err)
	}
	other, _ := newKeys()
	for _, test := range []struct {
		writer, reader Keys
		words          string
	}{{Keys{}, keys, "is not encrypted"}, {keys, Keys{}, "give --backup-key-file"}, {keys, other, string(keys.Current())}} {
		if _, err := open(test.reader, sample(test.writer)); !errors.Is(err, ErrWrongKey) || !strings.Contains(err.Error(), test.words) {
			t.Errorf("got %v, want %q", err, test.words)
		}
	}
}

func TestALaterFormatIsNamed(t *testing.T) {
	if _, err := open(Keys{}, []byte("rung-backup 2\nanything")); !errors.Is(err, backup.ErrTooNew) {
		t.Fatalf("got %v", err)
	}
}

func TestKeyFilesAsPeopleSaveThem(t *testing.T) {
	keys, text := newKeys()
	classic := must(age.GenerateX25519Identity()) //nolint:staticcheck // operators have such keys
	for _, saved := range []string{strings.TrimSpace(text), "\ufeff" + text, strings.ReplaceAll(text, "\n", " \r\n  "), text + classic.String()} {
		if got := must(ParseKeys(saved)); got.Current() != keys.Current() {
			t.Errorf("%q has key %s", saved, got.Current())
		}
	}
	older := must(ParseKeys(classic.String()))
	must(open(older, sample(older)))
	for _, wrong := range []string{"", "# only a comment", text[:len(text)-3], classic.Recipient().String()} {
		if _, err := ParseKeys(wrong); err == nil || strings.Contains(err.Error(), "KEY-PQ-1") {
			t.Errorf("%.30q: %v", wrong, err)
		}
	}
}

func FuzzFile(f *testing.F) {
	f.Add(sample(Keys{}))
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := open(Keys{}, file); err != nil && !Unreadable(err) {
			t.Fatal(err)
		}
	})
}

// FuzzRecords also requires that what is read can be written again, and reads the same.
func FuzzRecords(f *testing.F) {
	rewrite := func(data []byte) ([]byte, error) {
		var again Records
		err := visitRecords(sampleName, data, func(r *record) error {
			switch r.kind {
			case putKind, deletionKind:
				again.AddChange(r.change)
			case timeKind:
				again.AddTime(r.change.Revision, r.time, r.late)
			case grantKind, revocationKind:
				again.AddLease(r.lease)
			case authKind:
				again.AddAuth(r.auth)
			default:
				again.begin(r.kind)
			}
			return nil
		})
		return again.data, err
	}
	if data := everyKind().data; !bytes.Equal(must(rewrite(data)), data) {
		f.Fatal("the records do not read as they were written")
	}
	f.Add(everyKind().data)
	f.Fuzz(func(t *testing.T, data []byte) {
		once, err := rewrite(data)
		if err != nil && !errors.Is(err, backup.ErrDamaged) || !bytes.Equal(must(rewrite(once)), once) {
			t.Fatalf("%x: %v", once, err)
		}
	})
}

func FuzzKeys(f *testing.F) {
	_, text := newKeys()
	f.Add(text)
	f.Fuzz(func(t *testing.T, text string) {
		if keys, err := ParseKeys(text); (err == nil) != (keys.Current() != "") {
			t.Fatalf("key %q, %v", keys.Current(), err)
		}
	})
}
