// Package datadir owns a member's data directory.
//
//	stamp      versions, engines, identity and the live generation
//	history    the IDs of the founders' directories: see [History]
//	progress   how far each member has come: see [Progress]
//	identity   what tells the directory from its copies: see [Dir.IsCopy]
//	log/       the Raft log, or with --wal-dir a link to it
//	state-N/   generation N of the backend
//	scratch/   temporary files
//
// # Two layouts
//
// At a storage version with [release.MemberDirectory] all of that is in the
// directory "member", where etcd's operators look for it. Below, it is at the top,
// and "member" is a plain file.
//
// The layout changes while the engines are open, and they know their directories by
// path. So they are given the paths at the top, which in the newer layout are
// shortcuts: links into "member". A directory changes places with its shortcut in one
// step. Shortcuts hold nothing, and are made anew at each start.
//
// # Beside etcd
//
// While etcd is replaced in place, "member" is etcd's, and Rung's data is at the top at
// every storage version. The stamp says so. [Dir.SetEtcdAside] ends that: it notes its
// intent in the stamp, and its commit point is the renaming of etcd's "member". Before
// that the directory is etcd's, and after it the next start finishes the work.
//
// # Invariants
//
//   - The lock is taken on the directory itself, and the stamp is judged
//     before anything is written, so a refusal leaves every byte as it was.
//   - The stamp is replaced by a rename, and is the commit point of every
//     change: creation, a new storage version, a switch of generation.
//   - A stamp in "member" means that all the data is there. A stamp at the top with
//     the newer storage version means that the layout was changing, and the next
//     start moves everything in.
//   - Creation begins by making the file that later becomes the stamp. Data
//     beside that file is an interrupted creation and is discarded; data with
//     neither it nor a stamp is refused, never deleted.
//   - A restore leaves a mark until it has made the stamp. A server refuses that
//     mark, as it would otherwise start empty where data is expected.
//   - Generations that the stamp does not name, and scratch files, are deleted
//     when the directory is next opened for writing.
//   - A log that has lost an applied entry, and a state that has lost a
//     migration, are refused: see [Dir.CheckLog] and [Dir.CheckMigrations].
//   - Beside a stamp that another process wrote, no stamp is written and no
//     generation is made or deleted.
//   - What root writes in another user's directory is given to that user.
//   - Files with other names are left alone.
//
// A first start goes:
//
//	dir, err := datadir.Open(path, wants)
//	if dir.Empty() {
//		gen, err := dir.NewGeneration()
//		// Open a backend in gen.Path(), fill it and sync it.
//		err = dir.Create(datadir.Stamp{...}, gen)
//	}
package datadir
