package offline

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/rungkv/rung/modules/core/host"
	"github.com/rungkv/rung/modules/server/internal/cluster/timeline"
)

const keepACopy = "Keep a copy of the file away from the cluster and from the backup, which cannot be restored without it."

func defineKeygen(flags *flag.FlagSet) action {
	rotate := flags.Bool("rotate", false, "Put a new key first in an existing file, and keep the others.")
	return func(_ context.Context, env Env, operands []string) error {
		path := operands[0]
		key, id, err := timeline.NewKey()
		if err != nil {
			return err
		}
		if !*rotate {
			if err = createKeyFile(env.Host.Files, path, key); err == nil {
				printf(env.Stdout, "Wrote key %s to %s.\n%s\n", id, printable(path), keepACopy)
			}
		} else if err = rotateKeyFile(env.Host.Files, path, key); err == nil {
			printf(env.Stdout, "Put key %s first in %s. Give every member this file; they need no restart.\n"+
				"The older keys are needed for as long as the retention.\n%s\n", id, printable(path), keepACopy)
		}
		return err
	}
}

func createKeyFile(files host.Files, path, key string) error {
	err := createPrivate(files, path, func(file host.File) error {
		_, err := io.WriteString(file, key)
		return err
	})
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%q exists, and a backup may need it. Name another file, or add a key to this one with --rotate", path)
	} else if err != nil {
		return err
	}
	return host.SyncDirs(files, filepath.Dir(path))
}

// rotateKeyFile reads the file only once it has made the next, so of two rotations at once
// one fails, and no key is lost.
func rotateKeyFile(files host.Files, given, key string) error {
	path, err := filepath.EvalSymlinks(given)
	if err != nil {
		return fmt.Errorf("--rotate needs an existing key file: %w", err)
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%q is not a regular file", given)
	}
	next := path + ".new"
	err = createPrivate(files, next, func(file host.File) error {
		former, err := timeline.ReadKeyFile(path)
		if err != nil {
			return err
		}
		if _, err := timeline.ParseKeys(former); err != nil {
			return fmt.Errorf("%q %w", given, err)
		}
		if _, err := io.WriteString(file, key+strings.TrimPrefix(former, "\ufeff")); err != nil {
			return err
		}
		if _, err := timeline.ReadKeyFile(next); err != nil {
			return fmt.Errorf("%q has no room for another key: %w", given, err)
		}
		if owner, known := info.Sys().(*syscall.Stat_t); known {
			if err := file.OS().Chown(int(owner.Uid), int(owner.Gid)); err != nil {
				return fmt.Errorf("cannot keep the owner of %q, so run this as root: %w", given, err)
			}
		}
		return file.OS().Chmod(info.Mode().Perm())
	})
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%q exists: another rotation is running, or was killed. In that case remove it", next)
	} else if err != nil {
		return err
	}
	if err := os.Rename(next, path); err != nil {
		return errors.Join(err, os.Remove(next))
	}
	return host.SyncDirs(files, filepath.Dir(path))
}

// createPrivate writes and syncs a file under a name that is free. After an error it has left none.
func createPrivate(files host.Files, path string, fill func(host.File) error) error {
	file, err := host.OpenFile(files, path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if err = fill(file); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(path))
	}
	return nil
}
