package machine

import (
	"cmp"
	"slices"

	"github.com/rungkv/rung/modules/server/internal/format/recordpb"
)

// sessions remembers which commands have taken effect, so that a proposer may
// send one any number of times. It is sorted by member.
type sessions []*recordpb.Session

// open returns the session to which a proposal belongs, with its floor brought
// up to date, or nil if its member has since started again.
func (s *sessions) open(p *recordpb.Proposal) *recordpb.Session {
	i, known := slices.BinarySearchFunc(*s, p.Member, func(session *recordpb.Session, member uint64) int {
		return cmp.Compare(session.Member, member)
	})
	if !known {
		*s = slices.Insert(*s, i, &recordpb.Session{Member: p.Member, Boot: p.Boot})
	}
	session := (*s)[i]
	switch {
	case p.Boot < session.Boot:
		return nil
	case p.Boot > session.Boot:
		session.Boot, session.Floor, session.Runs = p.Boot, 0, nil
	}
	session.Floor = max(session.Floor, p.Floor)
	for len(session.Runs) > 0 && session.Runs[1] <= session.Floor {
		session.Runs = session.Runs[2:]
	}
	return session
}

// claim records a sequence, and reports whether this is the first time that
// its proposer could still have been waiting for it.
func claim(s *recordpb.Session, sequence uint64) bool {
	if sequence < s.Floor {
		return false
	}
	// i counts the bounds at or below sequence, so it is odd inside a run.
	i, _ := slices.BinarySearch(s.Runs, sequence+1)
	if i%2 == 1 {
		return false
	}
	extendsLeft := i > 0 && s.Runs[i-1] == sequence
	extendsRight := i < len(s.Runs) && s.Runs[i] == sequence+1
	switch {
	case extendsLeft && extendsRight:
		s.Runs = slices.Delete(s.Runs, i-1, i+1)
	case extendsLeft:
		s.Runs[i-1]++
	case extendsRight:
		s.Runs[i]--
	default:
		s.Runs = slices.Insert(s.Runs, i, sequence, sequence+1)
	}
	return true
}
