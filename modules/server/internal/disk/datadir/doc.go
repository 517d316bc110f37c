// Package datadir owns a member's data directory.
//
//	stamp      versions, engines, identity and the live generation
//	history    the IDs of the founders' directories: see [History]
//	progress   how far each member has come: see [Progress]
//	member     a plain file, on which etcd exits
//	log/       the Raft log, or with --wal-dir a link to it
//	state-N/   generation N of the backend
//	scratch/   temporary files
//
// # Invariants
//
//   - The lock is taken on the directory itself, and the stamp is judged
//     before anything is written, so a refusal leaves every byte as it was.
//   - The stamp is replaced by a rename, and is the commit point of every
//     change: creation, a new storage version, a switch of generation.
//   - Creation begins by making the file that later becomes the stamp. Data
//     beside that file is an interrupted creation and is discarded; data with
//     neither it nor a stamp is refused, never deleted.
//   - A restore leaves a mark until it has made the stamp. A server refuses that
//     mark, as it would otherwise start empty where data is expected.
//   - Generations that the stamp does not name, and scratch files, are deleted
//     when the directory is next opened for writing.
//   - A log that has lost an applied entry, and a state that has lost a
//     migration, are refused: see [Dir.CheckLog] and [Dir.CheckMigrations].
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
