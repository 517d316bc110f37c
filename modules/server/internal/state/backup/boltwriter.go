package backup

import (
	"errors"

	"go.etcd.io/bbolt"
	"google.golang.org/protobuf/proto"
)

// boltWriter fills a database in transactions of bounded size.
type boltWriter struct {
	db      *bbolt.DB
	tx      *bbolt.Tx
	pending int
}

func (w *boltWriter) begin() (err error) {
	w.tx, err = w.db.Begin(true)
	return err
}

// commit ends a transaction and begins the next.
func (w *boltWriter) commit() error {
	tx := w.tx
	w.tx, w.pending = nil, 0
	if err := tx.Commit(); err != nil {
		return err
	}
	return w.begin()
}

// put keeps value until the next commit. Rows come in order of key, so pages
// are filled to the brim.
func (w *boltWriter) put(name string, key, value []byte) error {
	b := w.tx.Bucket([]byte(name))
	b.FillPercent = 1
	if err := b.Put(key, value); err != nil {
		return err
	}
	if w.pending += len(key) + len(value) + rowOverhead; w.pending < batchBytes {
		return nil
	}
	return w.commit()
}

func (w *boltWriter) putMessage(name string, key []byte, m proto.Message) error {
	value, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return w.put(name, key, value)
}

func (w *boltWriter) close() (err error) {
	if w.tx != nil {
		err = w.tx.Rollback()
	}
	return errors.Join(err, w.db.Close())
}
