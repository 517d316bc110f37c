package datadir

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"github.com/rungkv/rung/modules/core/backend"
	"github.com/rungkv/rung/modules/core/consensus"
	"github.com/rungkv/rung/modules/core/version"
	"github.com/rungkv/rung/modules/server/internal/release"
)

// Stamp is what a directory says about itself.
type Stamp struct {
	// Storage is the oldest release that may open the directory.
	Storage   version.Version `json:"storage_version"`
	Backend   backend.Name    `json:"backend"`
	Consensus consensus.Name  `json:"consensus"`
	ClusterID uint64          `json:"cluster_id"`
	MemberID  consensus.ID    `json:"member_id"`
	// Mark must be equal on every member. A joiner takes its cluster's.
	Mark Mark `json:"mark,omitempty"`
}

// record is the content of the stamp file. A release ignores keys that it does
// not know, so it can always report the storage version of a later one.
type record struct {
	Stamp
	Generation uint64 `json:"generation"`
	Boots      uint64 `json:"boots"`
	// MarkedTerm is the last term in the log when the mark was made.
	MarkedTerm consensus.Term `json:"marked_term,omitempty"`
	// Migrating is the target of an unfinished offline migration.
	Migrating version.Version `json:"migrating_to,omitzero"`
	// Snapshot is the index of the last snapshot that was installed.
	Snapshot consensus.Index `json:"snapshot_index,omitempty"`
	// Migrations is a count of finished migrations that the live generation has
	// durably reached.
	Migrations uint64 `json:"migrations,omitempty"`
	// MemberFile says that the plain file "member" names this member and start. A
	// release that does not keep that file up drops this key.
	MemberFile bool `json:"member_file,omitempty"`
	// Identified says that the identity file counts. A release that does not keep that
	// file drops this key.
	Identified bool `json:"identified,omitempty"`
	// Etcd is set until etcd's files in the directory have been set aside.
	Etcd etcdStage `json:"etcd,omitempty"`
}

// storedRecord is a record as it is written. Beside etcd, it names a storage version that
// the releases which would ignore the key "etcd" refuse.
type storedRecord struct {
	record
	// Actual is then the storage version.
	Actual version.Version `json:"actual_storage_version,omitzero"`
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksumLine(body []byte) []byte {
	return fmt.Appendf(nil, "crc32c %08x\n", crc32.Checksum(body, castagnoli))
}

// encodeChecked gives one line of JSON and one with its checksum.
func encodeChecked[R any](r R) ([]byte, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	return fmt.Appendf(nil, "%s\n%s", body, checksumLine(body)), nil
}

func decodeChecked[R any](file []byte, into *R) error {
	body, sum, _ := bytes.Cut(file, []byte("\n"))
	if !bytes.Equal(sum, checksumLine(body)) {
		return errors.New("its checksum does not match")
	}
	return json.Unmarshal(body, into)
}

func (r record) encode() ([]byte, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	stored := storedRecord{record: r}
	if since, _ := release.All().Since(release.InPlace); r.Etcd != noEtcd && r.Storage.Less(since) {
		stored.Storage, stored.Actual = since, r.Storage
	}
	return encodeChecked(stored)
}

func decodeRecord(file []byte) (record, error) {
	var stored storedRecord
	if err := decodeChecked(file, &stored); err != nil {
		return record{}, err
	}
	r := stored.record
	r.Storage = cmp.Or(stored.Actual, r.Storage)
	return r, r.validate()
}

func (r record) validate() error {
	if r.Storage.IsZero() || r.Backend == "" || r.Consensus == "" || r.Generation == 0 {
		return errors.New("the stamp lacks a storage version, an engine or a generation")
	}
	_, err := r.Mark.round()
	return err
}
