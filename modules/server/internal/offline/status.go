package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

const skipHashUsage = "Accept a file whose hash is wrong or missing, such as the database of a stopped etcd."

func defineStatus(flags *flag.FlagSet) action {
	skipHash := flags.Bool("skip-hash-check", false, skipHashUsage)
	as := defineFormat(flags, simpleFormat, tableFormat, fieldsFormat, jsonFormat)
	return func(ctx context.Context, env Env, operands []string) error {
		if objectstore.IsURL(operands[0]) {
			return usagef("it takes a file. For a continuous backup, `rung backup list URL` describes it and `rung backup verify URL` checks it")
		}
		return withBackup(ctx, operands[0], *skipHash, nil, func(r *backup.Reader) error {
			s, err := r.Status(ctx)
			if err != nil {
				return err
			}
			return printStatus(env, s, *as)
		})
	}
}

func printStatus(env Env, s backup.Status, as format) error {
	switch as {
	case jsonFormat:
		return printJSON(env.Stdout, s)
	case tableFormat:
		return printColumns(env.Stdout, "HASH\tREVISION\tTOTAL KEYS\tTOTAL SIZE\tVERSION\tLEASES\tUSERS\tAUTH",
			fmt.Sprintf("%x\t%d\t%d\t%s\t%s\t%d\t%d\t%t", s.Hash, s.Revision, s.Keys, size(s.Size), s.Version, s.Leases, s.Users, s.AuthEnabled))
	case fieldsFormat:
		printf(env.Stdout, "\"Hash\" : %d\n\"Revision\" : %d\n\"Keys\" : %d\n\"Size\" : %d\n\"Version\" : %s\n", s.Hash, s.Revision, s.Keys, s.Size, s.Version)
	default:
		printf(env.Stdout, "%x, %d, %d, %s, %s\n", s.Hash, s.Revision, s.Keys, size(s.Size), s.Version)
	}
	return nil
}

// withBackup opens and checks a backup, showing progress if there is a meter.
func withBackup(ctx context.Context, path string, skipHash bool, m *meter, use func(*backup.Reader) error) error {
	// Opening a named pipe would wait for its other end.
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file; name the file that `etcdctl snapshot save` wrote", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	opts := backup.Options{SkipHashCheck: skipHash}
	if m != nil {
		opts.Progress = m.advance
	}
	r, err := backup.Open(ctx, file, info.Size(), opts)
	if m != nil {
		err = m.end(err)
	}
	if err == nil {
		err = use(r)
	}
	return nameBackup(path, err)
}

// nameBackup adds the file's name to an error that is about its content.
func nameBackup(path string, err error) error {
	if errors.Is(err, backup.ErrDamaged) || errors.Is(err, backup.ErrTooNew) {
		return fmt.Errorf("%s: %w", path, err)
	}
	return err
}
