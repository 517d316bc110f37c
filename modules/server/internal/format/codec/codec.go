package codec

import (
	"errors"

	"google.golang.org/protobuf/proto"
)

var (
	errMalformed   = errors.New("the protocol buffer is malformed")
	errTooDeep     = errors.New("the protocol buffer is nested too deeply")
	errInvalidUTF8 = errors.New("string field contains invalid UTF-8")
	errWrongSize   = errors.New("the buffer does not have the size of the message")
)

// Size returns the length of m's encoding. Unlike [proto.Size] it may cache
// nothing in m, so it does not prepare for the runtime's UseCachedSize.
func Size(m proto.Message) int {
	if size, generated := sizeAny(m); generated {
		return size
	}
	return proto.Size(m)
}

// Marshal returns m's encoding.
func Marshal(m proto.Message) ([]byte, error) {
	encoded := make([]byte, Size(m))
	if err := MarshalInto(encoded, m); err != nil {
		return nil, err
	}
	return encoded, nil
}

// MarshalInto fills buffer with m's encoding. The buffer's length must be what
// [Size] has returned for m since m last changed; a shorter one may cause a panic.
func MarshalInto(buffer []byte, m proto.Message) error {
	w := writer{buffer: buffer, at: len(buffer)}
	if !writeAny(&w, m) {
		encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend(buffer[:0:len(buffer)], m)
		w.at, w.err = len(buffer)-len(encoded), err
	}
	if w.err == nil && w.at != 0 {
		return errWrongSize
	}
	return w.err
}

// Unmarshal replaces m with the message that encoded holds, less its unknown fields.
func Unmarshal(encoded []byte, m proto.Message) error {
	if generated, err := parseAny(m, encoded); generated {
		return err
	}
	return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, m)
}
