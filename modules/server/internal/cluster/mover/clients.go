package mover

import (
	"context"
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/rungkv/rung/modules/server/internal/base/wake"
	"github.com/rungkv/rung/modules/server/internal/cluster/source"
	"github.com/rungkv/rung/modules/server/internal/state/move"
)

// This file looks for clients that are still on the source. What it finds is
// evidence, and finding nothing is no proof.

// streamSamples are taken over the look. This cluster's own short streams show in
// some, and a client's in all.
const streamSamples = 5

// lookForClients watches the source for a while. It reports signs of clients, and
// members of this cluster that do not answer.
func (p *step) lookForClients(ctx context.Context, own *source.Member) error {
	span := max(2*p.cfg.Election, time.Second)
	from, probes := p.revision(), p.cfg.Source.Probes()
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
	p.reportStreams(probes, fewest, unread)
	if members, err := pb.NewClusterClient(own.Conn).MemberList(ctx, new(pb.MemberListRequest)); err == nil && len(members.Members) > len(probes) {
		p.note("The source has %d members, and --follow names %d. Streams to the others were not looked for.", len(members.Members), len(probes))
	}
	return p.lookForWrites(ctx, from, p.revision())
}

func (p *step) reportStreams(probes []source.Probe, fewest map[string]source.Streams, unread map[string]error) {
	const advice = "move its clients to this cluster first"
	for _, m := range probes {
		streams, read := fewest[m.URL]
		if mirrored := p.mirrored.Load(); mirrored == m.Member {
			streams.Watches--
		}
		switch {
		case !read:
			p.note("The metrics of %s could not be read (%v), so its streams were not looked for.", m.URL, unread[m.URL])
		case streams.KeepAlives > 0:
			p.suspect(fmt.Errorf("%s has %d streams that keep leases alive, and those leases would expire here; %s", m.URL, streams.KeepAlives, advice))
		case streams.Watches > 0:
			p.suspect(fmt.Errorf("%s has %d watch streams that are not this cluster's; %s", m.URL, streams.Watches, advice))
		}
	}
}

// lookForWrites finds a revision in (from, through] that no member has forwarded.
func (p *step) lookForWrites(ctx context.Context, from, through int64) error {
	var stray error
	// The copy may have a revision before its member has the answer.
	for range streamSamples {
		made := map[int64]bool{}
		for _, id := range move.Forwarders(p.cfg.State.Members.Current()) {
			reply, err := p.call(ctx, id, request{MadeAfter: &from})
			if err != nil {
				member, _ := p.cfg.State.Members.Current().Member(id)
				return fmt.Errorf("member %s does not answer, and every member has to promise; start it, or remove it", member)
			}
			for _, revision := range reply.Made {
				made[revision] = true
			}
		}
		revision, key, err := p.firstStray(ctx, from, through, made)
		if err != nil || revision == 0 {
			return err
		}
		stray = fmt.Errorf("revision %d, which changed key %.100q, did not come through this cluster; move that client here first", revision, key)
		if err := wake.Sleep(ctx, p.cfg.Election/streamSamples); err != nil {
			return err
		}
	}
	p.suspect(stray)
	return nil
}

func (p *step) firstStray(ctx context.Context, from, through int64, made map[int64]bool) (revision int64, key []byte, err error) {
	for h := (history{store: p.cfg.State.Keys, next: from + 1}); h.next <= through; {
		revision := h.next
		changed, err := h.take(ctx)
		if err != nil || len(changed) == 0 {
			return 0, nil, err
		}
		if made[revision] {
			continue
		}
		before, err := p.before(ctx, changed[0])
		if err != nil {
			return 0, nil, err
		}
		// The source itself deletes the keys of a lease that expires.
		if before.GetLease() == 0 || !onlyDeletes(changed) {
			return revision, changed[0].Key, nil
		}
	}
	return 0, nil, nil
}

func onlyDeletes(changed []*mvccpb.KeyValue) bool {
	return !slices.ContainsFunc(changed, func(kv *mvccpb.KeyValue) bool { return kv.Version > 0 })
}

// before returns a changed key as it was one revision earlier,
// or nil if it did not exist.
func (l *leader) before(ctx context.Context, changed *mvccpb.KeyValue) (*mvccpb.KeyValue, error) {
	reply, err := l.cfg.State.Keys.Range(ctx, &pb.RangeRequest{Key: changed.Key, Revision: changed.ModRevision - 1})
	return keyAt(reply.GetKvs(), 0), err
}
