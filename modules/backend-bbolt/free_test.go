package bbolt

import (
	"bytes"
	"errors"
	"testing"
)

// pointToOlderCopy changes the first row, and then damages the open file, so that
// the branch above that row leads to the leaf that held it before.
func pointToOlderCopy(t *testing.T) *store {
	dir, _ := auditedFile(t)
	s := openIdle(t, dir)
	f := s.latest.file
	pageSize := f.db.Info().PageSize
	firstLeaf := func() (parent, leaf pageID) {
		a := &auditor{from: f.handle.OS(), pageSize: pageSize}
		for leaf = pageID(s.latest.buckets[1].Root()); ; {
			p, err := a.readStart(leaf, 0)
			must(t, err)
			if p.kind() == leafPage {
				return parent, leaf
			}
			parent = leaf
			_, leaf = p.branch(0)
		}
	}
	must(t, finishAudit(s))
	_, older := firstLeaf()
	must(t, change(s, 0, 1, []byte("newer")))
	parent, _ := firstLeaf()
	_, err := f.handle.OS().WriteAt(native.AppendUint64(nil, uint64(older)), int64(parent)*int64(pageSize)+pageHeaderSize+8)
	must(t, err)
	t.Cleanup(func() { _ = s.Close() }) // it may repeat the failure
	return s
}

func TestAPointerToAnOlderCopyOfAPageIsAnError(t *testing.T) {
	for name, use := range map[string]func(*store) error{
		"a lookup": func(s *store) error {
			_, _, err := s.latest.Get(1, auditedKey(0))
			return err
		},
		"a lookup of an absent key": func(s *store) error {
			_, _, err := s.latest.Get(1, append(auditedKey(0), 0))
			return err
		},
		"a scan": func(s *store) (err error) {
			c := s.latest.Cursor(1, nil, nil)
			if c.Next() && !bytes.Equal(c.Value(), []byte("newer")) {
				return errors.Join(errors.New("an old value was read"), c.Close())
			}
			return c.Close()
		},
		"a write": func(s *store) error { return change(s, 1, 2, []byte("beside")) },
	} {
		t.Run(name, func(t *testing.T) { wantMessage(t, use(pointToOlderCopy(t)), "which is free") })
	}
}
