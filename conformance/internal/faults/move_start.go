package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/rungkv/rung/internal/cluster"
)

// start starts the source and its clients, and prepares Rung.
func (m *mover) start(ctx context.Context) error {
	ctx, cancel := m.plan.bounded(ctx)
	defer cancel()
	return inOrder(ctx, m.startSource, m.fillSource, m.noteAccounts, m.prepareRung, m.observe, m.replaceStray,
		func(ctx context.Context) error { return m.startLoad(ctx, m.source) })
}

// cheapHashes is for both sides. A closing adds users even where auth is off.
const cheapHashes = "--bcrypt-cost=4"

func (m *mover) startSource(ctx context.Context) (err error) {
	from, p := m.plan.Move.Source, m.plan
	p.Members, p.Backup = from.Members, nil
	if !from.Etcd {
		p.Start, p.Consensus = from.Release, from.Consensus
	} else if m.etcd.Binary, err = m.world.Etcd.Release(from.Release); err != nil {
		return err
	}
	m.source, err = newRunner(m.world, p, "source", func(c *cluster.Config) {
		if from.Etcd {
			c.Flags, c.Members = nil, slices.Repeat([]cluster.Settings{m.etcd}, from.Members)
		}
		c.Flags = append(c.Flags, cheapHashes)
	})
	if err != nil {
		return err
	}
	if !from.Etcd {
		return m.source.start(ctx)
	}
	for _, member := range m.source.Cluster.Members() {
		member.Prepare = nil
	}
	return m.source.Cluster.Start(ctx)
}

func (m *mover) fillSource(ctx context.Context) error {
	const valueKilobytes = 4
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueKilobytes<<10)
	var puts []clientv3.Op
	for i := range m.plan.Move.Source.Kilobytes / valueKilobytes {
		_, _ = random.Read(value) // it cannot fail
		puts = append(puts, clientv3.OpPut(fmt.Sprint("seeded/", i), string(value)))
	}
	for batch := range slices.Chunk(puts, 50) {
		err := m.source.call(ctx, "the first keys", func(ctx context.Context, client *clientv3.Client) error {
			_, err := client.Txn(ctx).Then(batch...).Commit()
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (m *mover) prepareRung(context.Context) error {
	if m.plan.Move.InPlace {
		m.rung = m.source
		return nil
	}
	flags, err := m.source.Cluster.FollowFlags()
	if err != nil {
		return err
	}
	route, err := m.source.Cluster.NewRoute()
	if err != nil {
		return err
	}
	m.route = &sharedRoute{route: route}
	flags = append(flags, "--follow="+strings.Join(route.Endpoints(), ","), cheapHashes)
	m.rung, err = newRunner(m.world, m.plan, "rung", func(c *cluster.Config) { c.Flags = append(c.Flags, flags...) })
	return err
}

func (m *mover) observe(context.Context) (err error) {
	config := m.rung.Cluster.ClientConfig()
	config.Username, config.Password = "", ""
	m.observer, err = clientv3.New(config)
	return err
}
