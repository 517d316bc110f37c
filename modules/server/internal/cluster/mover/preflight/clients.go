package preflight

import (
	"context"
	"fmt"
	"time"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/mover/verify"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
)

// streamSamples is how often the source's streams are counted. The lowest count is used,
// because this cluster's own short streams show in some samples, and a client's in all.
const streamSamples = 5

// Forwarded returns the later revisions that any member's forwarded requests have made.
type Forwarded func(ctx context.Context, after int64) (map[int64]bool, error)

// Clients watches the source for a while, and suspects each sign of a client that the
// closing would shut out. Finding none is no proof. This cluster watches the URL mirrored.
func (k Checker) Clients(ctx context.Context, mirrored string, forwarded Forwarded) error {
	span := max(2*k.Local.Election, time.Second)
	from, probes := k.Local.Revision(), k.Source.Probes()
	fewest, unread := map[string]source.Streams{}, map[string]error{}
	for range streamSamples {
		for _, m := range probes {
			sampling, cancel := context.WithTimeout(ctx, span)
			streams, err := m.Streams(sampling)
			cancel()
			if before, seen := fewest[m.URL]; err != nil {
				unread[m.URL] = err
			} else if fewest[m.URL] = streams; seen {
				fewest[m.URL] = source.Streams{Watches: min(before.Watches, streams.Watches), KeepAlives: min(before.KeepAlives, streams.KeepAlives)}
			}
		}
		if err := wake.Sleep(ctx, span/streamSamples); err != nil {
			return err
		}
	}
	const advice = "move its clients to this cluster first"
	for _, m := range probes {
		streams, read := fewest[m.URL]
		if m.URL == mirrored {
			streams.Watches--
		}
		switch {
		case !read:
			k.Suspect(fmt.Errorf("the metrics of %s cannot be read (%w), so it may still have clients", m.URL, unread[m.URL]))
		case streams.KeepAlives > 0:
			k.Suspect(fmt.Errorf("%s has streams that keep leases alive (%d), and those leases would expire; %s", m.URL, streams.KeepAlives, advice))
		case streams.Watches > 0:
			k.Suspect(fmt.Errorf("%s has watch streams that are not this cluster's (%d); %s", m.URL, streams.Watches, advice))
		}
	}
	unseen, err := k.unseenMember(ctx)
	if err != nil {
		return err
	}
	if unseen != nil {
		k.Suspect(fmt.Errorf("no URL in --follow has led to the source's member %.100q, so its version is unknown and it may still have clients; name every member there", unseen.Name))
	}
	return k.strayWrites(ctx, from, k.Local.Revision(), forwarded)
}

// strayWrites suspects a revision in (from, through] that no member has forwarded.
func (k Checker) strayWrites(ctx context.Context, from, through int64, forwarded Forwarded) error {
	var stray error
	// The copy may have a revision before its member has the answer.
	for range streamSamples {
		made, err := forwarded(ctx, from)
		if err != nil {
			return err
		}
		revision, key, err := k.firstStray(ctx, from, through, made)
		if err != nil || revision == 0 {
			return err
		}
		stray = fmt.Errorf("revision %d, which changed key %.100q, did not come through this cluster; move that client here first", revision, key)
		if err := wake.Sleep(ctx, k.Local.Election/streamSamples); err != nil {
			return err
		}
	}
	k.Suspect(stray)
	return nil
}

func (k Checker) firstStray(ctx context.Context, from, through int64, made map[int64]bool) (revision int64, key []byte, err error) {
	for own := k.Local.Parts.Keys.Cursor(from + 1); own.Next() <= through; {
		revision := own.Next()
		changed, err := own.Take(ctx)
		if err != nil || len(changed) == 0 {
			return 0, nil, err
		}
		if made[revision] {
			continue
		}
		before, err := verify.Before(ctx, k.Local, changed[0])
		if err != nil {
			return 0, nil, err
		}
		// The source itself deletes the keys of a lease that expires.
		if before.GetLease() == 0 || !verify.OnlyDeletes(changed) {
			return revision, changed[0].Key, nil
		}
	}
	return 0, nil, nil
}
