package bbolt

import (
	"bytes"
	"sort"

	"github.com/rungkv/rung/modules/core/backend"
)

// auditStep is how many pages the pass over all leaves takes at a time.
const auditStep = 64

// leafEntry is what the branches say of a leaf. No leaf is rewritten before it is
// checked, so until then its page stays as it was when the file was opened.
type leafEntry struct {
	first     keySum
	table     backend.Table
	unchecked bool
}

// postpone claims a leaf, and leaves it to be checked later.
func (a *auditor) postpone(id pageID, t backend.Table, first []byte) error {
	if err := a.claim(id); err != nil {
		return err
	}
	a.leaves[id] = leafEntry{first: sumKey(t, first), table: t, unchecked: true}
	return nil
}

func (a *auditor) isUnchecked(id pageID) bool {
	return id < pageID(len(a.leaves)) && a.leaves[id].unchecked
}

func (a *auditor) checkLeaf(id pageID, level int) error {
	entry := &a.leaves[id]
	p, err := a.readClaimed(id, level)
	if err != nil {
		return err
	}
	if p.kind() != leafPage || p.count() == 0 {
		return damagedPage(id)
	}
	if _, key, _ := p.leaf(0); sumKey(entry.table, key) != entry.first {
		return damagedPage(id)
	}
	entry.unchecked = false
	return a.checkRows(p, entry.table)
}

// checkRows checks a leaf's rows and the links between them, and adds the links
// at its two ends to a.links.
func (a *auditor) checkRows(p page, t backend.Table) error {
	rows := chain{table: t}
	for i := range p.count() {
		flags, key, stored := p.leaf(i)
		if flags != 0 {
			return damagedPage(p.id())
		}
		if i > 0 {
			if _, err := rows.follow(key, stored); err != nil {
				return err
			}
			continue
		}
		rows.last = sumKey(t, key)
		_, link, err := unseal(t, rows.last, stored)
		if err != nil {
			return err
		}
		a.links ^= link ^ uint32(rows.last)
	}
	a.links ^= keySum(0).after(rows.last)
	return nil
}

// check runs a check unless the audit has ended, and remembers its failure.
func (a *auditor) check(run func() error) (done bool, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.leaves != nil && a.failure == nil {
		func() {
			defer catch(&a.failure)
			a.failure = run()
		}()
	}
	return a.leaves == nil || a.failure != nil, a.failure
}

// checkSome checks the next few leaves in the file, and reports whether the audit
// has ended.
func (a *auditor) checkSome() (done bool, err error) {
	return a.check(func() error {
		for end := a.next + auditStep; a.next < end; a.next++ {
			if a.isUnchecked(a.next) {
				if err := a.checkLeaf(a.next, 0); err != nil {
					return err
				}
			}
		}
		if a.next < pageID(len(a.leaves)) {
			return nil
		}
		return a.finish()
	})
}

// finish ends an audit that has checked every leaf.
func (a *auditor) finish() error {
	a.leaves, a.claimed, a.buffers = nil, nil, nil
	if a.links != 0 {
		return corrupt("a row is missing or out of place")
	}
	return nil
}

// checkAround checks the leaves that bbolt can rewrite when it applies ordered
// rows to the tree at root: those that the rows belong in, and their neighbours,
// with which it may merge them. A root of zero is inline, and already checked.
func (a *auditor) checkAround(root pageID, rows []backend.Row) error {
	_, err := a.check(func() error {
		if root == 0 {
			return nil
		}
		return a.descend(root, 0, rows, false, false)
	})
	return err
}

// descend is checkAround for one subtree of the present file. It also checks the subtree's
// first or last leaf if asked.
func (a *auditor) descend(id pageID, level int, rows []backend.Row, first, last bool) error {
	if a.isUnchecked(id) {
		return a.checkLeaf(id, level)
	}
	p, err := a.readStart(id, level)
	if err != nil || p.kind() != branchPage {
		return err
	}
	if int(p.overflow())*a.pageSize > p.count()*(elementSize+backend.MaxKeySize)+pageHeaderSize {
		return damagedPage(id)
	}
	if p, err = a.readOverflow(p, level); err != nil {
		return err
	}
	shares := make([][]backend.Row, p.count())
	for i := len(shares) - 1; i > 0; i-- {
		key, _ := p.branch(i)
		n := sort.Search(len(rows), func(j int) bool { return bytes.Compare(rows[j].Key, key) >= 0 })
		rows, shares[i] = rows[:n], rows[n:]
	}
	shares[0] = rows
	for i, share := range shares {
		wantFirst := i == 0 && first || i > 0 && len(shares[i-1]) > 0
		wantLast := i == len(shares)-1 && last || i < len(shares)-1 && len(shares[i+1]) > 0
		if len(share) > 0 || wantFirst || wantLast {
			_, child := p.branch(i)
			if err := a.descend(child, level+1, share, wantFirst, wantLast); err != nil {
				return err
			}
		}
	}
	return nil
}
