package demo

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// move replaces a loaded etcd cluster with Rung in place, goes all the way back, and then stays.
func (d *demo) move(ctx context.Context, dir string) (err error) {
	path, err := exec.LookPath(string(d.MoveFrom))
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		return fmt.Errorf("--move-from: %w", err)
	}
	etcd := cluster.Settings{Binary: cluster.Binary(path)}
	rung := cluster.Settings{Etcd: etcd.Binary, Backend: d.Backend, Consensus: d.Consensus}
	if rung.Binary, err = d.Releases.Release(d.newest); err != nil {
		return err
	}
	if d.cluster, err = cluster.New(cluster.Config{Dir: dir, Members: slices.Repeat([]cluster.Settings{etcd}, 3)}); err != nil {
		return err
	}
	defer closeCluster(d.cluster, &err)
	if err := d.startEtcd(ctx); err != nil {
		return err
	}
	defer d.load.Close()

	swapIn := func(ctx context.Context) error {
		if err := d.swap(ctx, "rung", rung); err != nil {
			return err
		}
		return d.awaitCopy(ctx)
	}
	for _, stage := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Swapping the binary on one node after another, with the same flags, directory and ports", swapIn},
		{"rungctl move cutover", d.step(admin.MoveCutover)},
		{"rungctl move back", d.step(admin.MoveBack)},
		{"Swapping back to etcd", func(ctx context.Context) error { return d.swap(ctx, "etcd", etcd) }},
		{"Swapping to Rung again, to stay", swapIn},
		{"rungctl move cutover", d.step(admin.MoveCutover)},
		{"rungctl move finalize", d.step(admin.MoveFinalize)},
	} {
		if err := d.serve(ctx); err != nil {
			return err
		}
		d.printf("\n== %s (%d writes so far)", stage.title, d.load.Progress().Writes)
		staging, cancel := context.WithTimeout(ctx, 2*stepTimeout)
		err := stage.run(staging)
		cancel()
		if err != nil {
			return err
		}
	}
	return d.verify(ctx)
}

func (d *demo) startEtcd(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	d.printf("== Starting three members of etcd")
	if err := d.cluster.Start(ctx); err != nil {
		return err
	}
	d.printf("%s", loadDescription)
	d.printf("While a watch is open, etcd takes 7 s to stop.")
	d.load, err = load.Start(ctx, load.Config{Client: d.cluster.ClientConfig(), Writers: 8})
	return err
}

// swap restarts each member on a server, the leader last.
func (d *demo) swap(ctx context.Context, name string, server cluster.Settings) error {
	members, err := d.cluster.LeaderLast(ctx)
	if err != nil {
		return err
	}
	for _, m := range members {
		began := d.load.Elapsed()
		if err := m.Stop(ctx); err != nil {
			return err
		}
		d.etcdStops = append(d.etcdStops, load.Span{From: began, To: d.load.Elapsed()})
		if err := m.Swap(ctx, server); err != nil {
			return err
		}
		d.printf("    %s runs %s at %s, after %s", m, name, m.ClientURL(), (d.load.Elapsed() - began).Round(100*time.Millisecond))
	}
	return nil
}

func (d *demo) awaitCopy(ctx context.Context) error {
	if err := d.cluster.AwaitCopy(ctx); err != nil {
		return err
	}
	status, err := d.cluster.Members()[0].RungStatus(ctx)
	if err == nil {
		_, err = fmt.Fprint(d.Out, display.Move(status.Move))
	}
	return err
}

func (d *demo) step(step admin.MoveStep) func(context.Context) error {
	return func(ctx context.Context) error {
		client, err := d.cluster.Client(ctx)
		if err != nil {
			return err
		}
		request := admin.MoveRequest{Step: step}
		report, err := admin.NewClient(client.ActiveConnection()).Move(ctx, request)
		if err != nil {
			return err
		}
		if _, _ = fmt.Fprint(d.Out, display.MoveReport(request, report)); !report.Done {
			return fmt.Errorf("the step %s was not taken", step)
		}
		return nil
	}
}
