package demo

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/rungkv/rung/internal/cluster"
	"github.com/rungkv/rung/internal/load"
	"github.com/rungkv/rung/modules/server/admin"
	"github.com/rungkv/rung/tools/rungctl/internal/display"
)

// move takes a loaded etcd cluster to Rung and back.
func (d *demo) move(ctx context.Context, dir string) (err error) {
	etcd, err := exec.LookPath(string(d.MoveFrom))
	if err == nil {
		etcd, err = filepath.Abs(etcd)
	}
	if err != nil {
		return fmt.Errorf("--move-from: %w", err)
	}
	rung, err := d.Releases.Release(d.newest)
	if err != nil {
		return err
	}
	d.source, err = cluster.New(cluster.Config{Dir: filepath.Join(dir, "etcd"), Members: slices.Repeat([]cluster.Settings{{Binary: cluster.Binary(etcd)}}, 3)})
	if err != nil {
		return err
	}
	defer closeCluster(d.source, &err)
	flags, err := d.source.FollowFlags()
	if err != nil {
		return err
	}
	settings := cluster.Settings{Binary: rung, Backend: d.Backend, Consensus: d.Consensus}
	d.cluster, err = cluster.New(cluster.Config{Dir: filepath.Join(dir, "rung"), Members: slices.Repeat([]cluster.Settings{settings}, 3), Flags: flags})
	if err != nil {
		return err
	}
	defer closeCluster(d.cluster, &err)

	var clients load.Switch
	if err := d.startEtcd(ctx, &clients); err != nil {
		return err
	}
	defer d.load.Close()
	clientsTo := func(endpoints ...string) func(context.Context) error {
		return func(ctx context.Context) error { return clients.To(ctx, d.load, endpoints...) }
	}
	both := slices.Concat(d.source.Endpoints(), d.cluster.Endpoints())
	for _, stage := range []struct {
		title string
		run   func(context.Context) error
	}{
		{"Starting three members of Rung with --follow", d.follow},
		{"Spreading the requests over etcd and Rung", clientsTo(both...)},
		{"Moving all clients to Rung", clientsTo(d.cluster.Endpoints()...)},
		{"rungctl move cutover", d.step(admin.MoveCutover)},
		{"rungctl move back", d.step(admin.MoveBack)},
		{"Moving all clients back to etcd", clientsTo(d.source.Endpoints()...)},
	} {
		if err := d.serve(ctx); err != nil {
			return err
		}
		d.printf("\n== %s, after %d writes", stage.title, d.load.Progress().Writes)
		staging, cancel := context.WithTimeout(ctx, stepTimeout)
		err := stage.run(staging)
		cancel()
		if err != nil {
			return err
		}
	}
	return d.verify(ctx)
}

func (d *demo) startEtcd(ctx context.Context, clients *load.Switch) (err error) {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	d.printf("== Starting three members of etcd")
	if err := d.source.Start(ctx); err != nil {
		return err
	}
	d.printf("%s", loadDescription)
	d.load, err = load.Start(ctx, load.Config{Client: clients.Configure(d.source.ClientConfig()), Writers: 8})
	return err
}

func (d *demo) follow(ctx context.Context) error {
	if err := d.cluster.StartFollowing(ctx); err != nil {
		return err
	}
	return d.withAdmin(ctx, func(client *admin.Client) error {
		status, err := client.Status(ctx)
		if err == nil {
			_, err = fmt.Fprint(d.Out, display.Status(status))
		}
		return err
	})
}

func (d *demo) step(step admin.MoveStep) func(context.Context) error {
	return func(ctx context.Context) error {
		return d.withAdmin(ctx, func(client *admin.Client) error {
			request := admin.MoveRequest{Step: step}
			report, err := client.Move(ctx, request)
			if err != nil {
				return err
			}
			if _, _ = fmt.Fprint(d.Out, display.MoveReport(request, report)); !report.Done {
				return fmt.Errorf("the step %s was not taken", step)
			}
			return nil
		})
	}
}

func (d *demo) withAdmin(ctx context.Context, use func(*admin.Client) error) error {
	client, err := d.cluster.Client(ctx)
	if err != nil {
		return err
	}
	return use(admin.NewClient(client.ActiveConnection()))
}
