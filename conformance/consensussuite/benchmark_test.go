package consensussuite

import (
	"fmt"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rungkv/rung/conformance/internal/engines"
	"github.com/rungkv/rung/modules/core/consensus"
)

// The benchmarks run three members whose disks and network cost nothing, and so
// show what a plug-in itself adds.

const maxWindow = 64

var drivers = engines.ConsensusModules()

// signalling reports each command that its machine has applied.
type signalling struct {
	consensus.StateMachine
	applied chan<- struct{}
}

func (m signalling) Apply(entries []consensus.Entry) error {
	err := m.StateMachine.Apply(entries)
	for _, e := range entries {
		if len(e.Command) > 0 && e.Command[0] == 0 {
			m.applied <- struct{}{}
		}
	}
	return err
}

// observed is a driver whose first member is signalling.
type observed struct {
	consensus.Driver
	applied chan struct{}
}

func (d observed) Start(cfg consensus.Config) (consensus.Node, error) {
	if cfg.ID == 1 {
		cfg.Machine = signalling{cfg.Machine, d.applied}
	}
	return d.Driver.Start(cfg)
}

func benchmark(b *testing.B, body func(b *testing.B, c *cluster, leader *member, applied <-chan struct{})) {
	for _, driver := range drivers {
		b.Run(string(driver.Name()), func(b *testing.B) {
			applied := make(chan struct{}, maxWindow)
			spec{body: func(c *cluster) {
				leader := c.growWithoutTimers()
				sent := c.network.sent.Load()
				b.ReportAllocs()
				body(b, c, leader, applied)
				b.ReportMetric(float64(c.network.sent.Load()-sent)/float64(b.N), "messages/op")
			}}.run(func(message string, _ ...int) { b.Fatal(message) }, observed{driver, applied}, io.Discard, 1, 0)
		})
	}
}

func BenchmarkCommit(b *testing.B) {
	for _, window := range []int{1, maxWindow} {
		b.Run(fmt.Sprintf("window=%d", window), func(b *testing.B) {
			benchmark(b, func(b *testing.B, _ *cluster, leader *member, applied <-chan struct{}) {
				for inFlight := 0; b.Loop(); {
					if err := leader.Propose(make([]byte, 256)); err != nil {
						b.Fatal(err)
					}
					if inFlight++; inFlight == window {
						<-applied
						inFlight--
					}
				}
			})
		})
	}
}

func BenchmarkReadIndex(b *testing.B) {
	benchmark(b, func(b *testing.B, c *cluster, leader *member, _ <-chan struct{}) {
		for b.Loop() {
			if _, err := leader.ReadIndex(c.ctx); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkTransfer(b *testing.B) {
	benchmark(b, func(b *testing.B, c *cluster, leader *member, _ <-chan struct{}) {
		for b.Loop() {
			next := c.members(leader)[0]
			if err := leader.Transfer(c.ctx, next.id); err != nil {
				b.Fatal(err)
			}
			leader = next
		}
	})
}

// BenchmarkRecovery times, with the default timers, how long it takes until all
// members apply a new command.
func BenchmarkRecovery(b *testing.B) {
	usual := timers{100 * time.Millisecond, time.Second}
	for _, outage := range []struct {
		name    string
		victims func(c *cluster) []*member
		restart bool
	}{
		{"follower returns", func(c *cluster) []*member { return c.members(c.leader())[:1] }, true},
		{"all return", func(c *cluster) []*member { return c.members() }, true},
		{"leader is lost", func(c *cluster) []*member { return []*member{c.leader()} }, false},
	} {
		for _, driver := range drivers {
			b.Run(outage.name+"/"+string(driver.Name()), func(b *testing.B) {
				var total, worst time.Duration
				for b.Loop() {
					spec{body: func(c *cluster) {
						c.bootstrap(3, usual)
						victims := outage.victims(c)
						for _, m := range victims {
							m.crash()
						}
						if outage.restart {
							time.Sleep(usual.heartbeat + rand.N(usual.heartbeat))
						}
						start := time.Now()
						for _, m := range victims {
							if outage.restart {
								m.restart()
							}
						}
						c.converge()
						total, worst = total+time.Since(start), max(worst, time.Since(start))
					}}.run(func(message string, _ ...int) { b.Fatal(message) }, driver, io.Discard, 1, 0)
				}
				b.ReportMetric(float64(total)/float64(b.N), "ns/op")
				b.ReportMetric(float64(worst.Milliseconds()), "worst-ms")
			})
		}
	}
}
