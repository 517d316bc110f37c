package timeline

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"filippo.io/age"
	"github.com/klauspost/compress/zstd"

	"github.com/rungkv/rung/modules/server/internal/base/objectstore"
	"github.com/rungkv/rung/modules/server/internal/state/backup"
)

const (
	magic = "rung-backup "
	// FormatVersion is written in every file. A release reads its own, and every earlier one.
	FormatVersion = 1

	maxHeadBytes = 64 << 10
	// maxBodyBytes leaves room for a file's last record, which may be all the users and roles.
	maxBodyBytes = 1<<30 - 1<<20
	// headRoom is usually enough for a file's first three lines.
	headRoom = 2 << 10
)

// Backup is the timelines at one URL.
type Backup struct {
	Store objectstore.Store
	Keys  Keys
}

// FileError is a file that is missing, or is not what was written.
type FileError struct{ Name, Fault string }

func (e FileError) Error() string {
	return fmt.Sprintf("%v: %s %s", backup.ErrDamaged, e.Name, e.Fault)
}

// Unwrap returns [backup.ErrDamaged].
func (FileError) Unwrap() error { return backup.ErrDamaged }

const missingFault = "is missing"

func missing(name string) error { return FileError{name, missingFault} }

func isMissing(err error) bool {
	file, found := errors.AsType[FileError](err)
	return found && file.Fault == missingFault
}

// Unreadable reports whether an error is about a backup's files, so that trying again is of no use.
func Unreadable(err error) bool {
	return errors.Is(err, backup.ErrDamaged) || errors.Is(err, backup.ErrTooNew) || errors.Is(err, ErrWrongKey)
}

func sum(data []byte) Digest {
	hash := sha256.Sum256(data)
	return Digest(hex.EncodeToString(hash[:]))
}

// seal completes a header, and returns the file. Its memory is new.
func (k Keys) seal(h *Header, compressed []byte) ([]byte, error) {
	key := k.current()
	file := bytes.NewBuffer(make([]byte, headRoom, 2*headRoom+len(compressed)+len(compressed)/2048))
	if key.recipient == nil || len(compressed) == 0 {
		file.Write(compressed)
	} else {
		encrypting, err := age.Encrypt(file, key.recipient)
		if err != nil {
			return nil, err
		}
		if _, err := encrypting.Write(compressed); err != nil {
			return nil, err
		}
		if err := encrypting.Close(); err != nil {
			return nil, err
		}
	}
	if body := file.Bytes()[headRoom:]; len(body) > 0 {
		h.Body.Size, h.Body.SHA256 = int64(len(body)), sum(body)
	}
	h.Key = key.id
	text, err := json.Marshal(h)
	if err != nil {
		return nil, err
	}
	head := fmt.Appendf(nil, "%s%d\n%s\n", magic, FormatVersion, text)
	h.digest = sum(head)
	if head = fmt.Appendf(head, "%s %x\n", h.digest, key.sign([]byte(h.digest))); len(head) > maxHeadBytes {
		return nil, fmt.Errorf("the header of %s has %d bytes, and the limit is %d", h.Name, len(head), maxHeadBytes)
	}
	return slices.Replace(file.Bytes(), 0, headRoom, head...), nil
}

// parseHead checks a file's first three lines, and returns the rest. It checks the HMAC only if it has the key.
func (k Keys) parseHead(name string, file []byte) (h Header, body []byte, err error) {
	lines := bytes.SplitN(file, []byte("\n"), 4)
	number, ours := bytes.CutPrefix(lines[0], []byte(magic))
	switch version, _ := strconv.Atoi(string(number)); {
	case !ours && !bytes.HasPrefix([]byte(magic), file):
		return h, nil, FileError{name, "is altered, or is no file of a backup"}
	case ours && version > FormatVersion:
		return h, nil, fmt.Errorf("%w: %s has format %d, and this build reads up to %d; use the build that wrote it, or a later one", backup.ErrTooNew, name, version, FormatVersion)
	case len(lines) < 4:
		return h, nil, FileError{name, "is cut short in its header"}
	}
	h.digest = sum(file[:len(lines[0])+len(lines[1])+2])
	claimed, signature, _ := bytes.Cut(lines[2], []byte(" "))
	if Digest(claimed) != h.digest || json.Unmarshal(lines[1], &h) != nil {
		return Header{}, nil, FileError{name, "is altered: its header does not match its checksum"}
	}
	if key, found := k.find(h.Key); found && !hmac.Equal(signature, hex.AppendEncode(nil, key.sign(claimed))) {
		return Header{}, nil, FileError{name, "is altered: its header was not signed with the key that it names"}
	}
	if h.Name != name {
		return Header{}, nil, FileError{name, fmt.Sprintf("is swapped: it was written as %.80q", h.Name)}
	}
	return h, lines[3], nil
}

func (b Backup) fetch(ctx context.Context, name string, limit int64) ([]byte, error) {
	file, err := b.Store.Read(ctx, name, limit)
	if errors.Is(err, objectstore.ErrNotFound) {
		return nil, missing(name)
	}
	return file, err
}

// header reads the start of a file, whatever its key.
func (b Backup) header(ctx context.Context, name string) (Header, error) {
	start, err := b.fetch(ctx, name, maxHeadBytes)
	if err != nil {
		return Header{}, err
	}
	h, body, err := b.Keys.parseHead(name, start)
	if err == nil && len(start) < maxHeadBytes {
		err = h.checkSize(body)
	}
	return h, err
}

func (h Header) checkSize(body []byte) error {
	switch size := int64(len(body)); {
	case size < h.Body.Size:
		return FileError{h.Name, fmt.Sprintf("is cut short: %d bytes are missing", h.Body.Size-size)}
	case size > h.Body.Size:
		return FileError{h.Name, fmt.Sprintf("is altered: it has %d bytes too many", size-h.Body.Size)}
	}
	return nil
}

// opener checks and decodes whole files, one at a time.
type opener struct {
	keys       Keys
	zstd       *zstd.Decoder
	compressed bytes.Buffer
}

// open returns a file's records, in the memory of into if that is enough.
func (o *opener) open(name string, file, into []byte) (h Header, records []byte, err error) {
	h, body, err := o.keys.parseHead(name, file)
	if err == nil {
		err = h.checkSize(body)
	}
	key, found := o.keys.find(h.Key)
	switch {
	case err != nil:
		return h, nil, err
	case !found:
		return h, nil, o.keys.lacks(h)
	case len(body) == 0:
		return h, into[:0], nil
	case sum(body) != h.Body.SHA256:
		return h, nil, FileError{name, "is altered: its content does not match its checksum"}
	}
	if records, err = o.decode(key, body, into[:0]); err != nil {
		return h, nil, FileError{name, fmt.Sprintf("cannot be decoded: %v", err)}
	}
	return h, records, nil
}

func (o *opener) decode(key key, body, into []byte) (records []byte, err error) {
	if key.identity != nil {
		var plain io.Reader
		if plain, err = age.Decrypt(bytes.NewReader(body), key.identity); err != nil {
			return nil, err
		}
		o.compressed.Reset()
		o.compressed.Grow(len(body) + bytes.MinRead)
		if _, err := o.compressed.ReadFrom(plain); err != nil {
			return nil, err
		}
		body = o.compressed.Bytes()
	}
	if o.zstd == nil { // with a concurrency of 1 it has no goroutine, and needs no closing
		if o.zstd, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(maxBodyBytes)); err != nil {
			return nil, err
		}
	}
	return o.zstd.DecodeAll(body, into)
}
