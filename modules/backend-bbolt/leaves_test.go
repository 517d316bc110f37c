package bbolt

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/rungkv/rung/modules/core/backend"
)

const auditedRows = 2000

// auditedKey is long, so that the tree has several levels of branches.
func auditedKey(i int) []byte { return fmt.Appendf(nil, "%0300d", i) }

func change(s *store, from, to int, value []byte) error {
	var rows []backend.Row
	for i := from; i < to; i++ {
		rows = append(rows, backend.Row{Table: 1, Key: auditedKey(i), Value: value, Deleted: value == nil})
	}
	return s.Load(rows)
}

// auditedFile returns a closed backend's directory, and the content of its file.
func auditedFile(t *testing.T) (dir string, content []byte) {
	s := openIdle(t, t.TempDir())
	must(t, errors.Join(change(s, 0, auditedRows, []byte("value")), s.Close()))
	content, err := os.ReadFile(filepath.Join(s.dir, fileName))
	must(t, err)
	return s.dir, content
}

func uncheckedLeaves(a *auditor) (ids []pageID) {
	for id := range pageID(len(a.leaves)) {
		if a.isUnchecked(id) {
			ids = append(ids, id)
		}
	}
	return ids
}

func finishAudit(s *store) error { return s.auditLeaves(s.latest.file) }

func TestAWriteWaitsOnlyForTheLeavesAroundIt(t *testing.T) {
	dir, _ := auditedFile(t)
	s := openIdle(t, dir)
	a := s.latest.file.auditor
	before := len(uncheckedLeaves(a))
	must(t, change(s, 1000, 1001, []byte("new")))
	if checked := before - len(uncheckedLeaves(a)); before < 100 || checked == 0 || checked > 10 {
		t.Errorf("the write checked %d of %d leaves", checked, before)
	}
	must(t, errors.Join(finishAudit(s), s.Close()))
}

func TestNoLeafIsRewrittenBeforeItIsChecked(t *testing.T) {
	dir, content := auditedFile(t)
	for seed := range uint64(8) {
		must(t, os.WriteFile(filepath.Join(dir, fileName), content, 0o600))
		s, random := openIdle(t, dir), rand.New(rand.NewPCG(seed, 0))
		f := s.latest.file
		f.db.NoSync = true
		for range 25 {
			from := random.IntN(auditedRows)
			value := [][]byte{nil, nil, make([]byte, 900)}[random.IntN(3)]
			must(t, change(s, from, from+1+random.IntN(100), value))
			for _, id := range uncheckedLeaves(f.auditor) {
				if info, err := s.latest.tx.Page(int(id)); err != nil || info.Type != "leaf" {
					t.Fatalf("seed %d: page %d was not checked, and is now %+v, %v", seed, id, info, err)
				}
			}
		}
		must(t, errors.Join(finishAudit(s), s.Close()))
	}
}

func TestTheAuditFindsDamageThatNothingReads(t *testing.T) {
	dir, content := auditedFile(t)
	s := openIdle(t, dir)
	a := s.latest.file.auditor
	start := int(uncheckedLeaves(a)[50]) * a.pageSize
	must(t, s.Close())
	for name, damage := range map[string]func(page){
		"a value":      func(p page) { _, _, value := p.leaf(1); value[0]++ },
		"the last row": func(p page) { native.PutUint16(p[10:], uint16(p.count()-1)) },
		"the overflow": func(p page) { p[12]++ },
	} {
		damaged := bytes.Clone(content)
		damage(damaged[start:])
		must(t, os.WriteFile(filepath.Join(dir, fileName), damaged, 0o600))
		synctest.Test(t, func(t *testing.T) {
			var paced stepCounter
			db, err := Driver{}.Open(dir, backend.Options{Pacer: &paced})
			must(t, err)
			synctest.Wait()
			if _, err = db.Batch(); err == nil || name == "the last row" && paced == 0 {
				t.Errorf("damage to %s gave %v, after %d pauses", name, err, paced)
			}
			wantMessage(t, db.Close(), "corrupt")
		})
	}
}

// stepCounter is a pacer that never sleeps.
type stepCounter int

func (c *stepCounter) Step() { *c++ }
