package example

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"fmt"
	"hash/crc32"
)

// A journal is a sequence of frames, one for each batch:
//
//	length:8 checksum:4 rows
const frameHeadSize = 12

// encodeFrame panics only if gob cannot encode a row, which it always can.
func encodeFrame(rows []row) []byte {
	buffer := bytes.NewBuffer(make([]byte, frameHeadSize))
	if err := gob.NewEncoder(buffer).Encode(rows); err != nil {
		panic(err)
	}
	frame := buffer.Bytes()
	binary.BigEndian.PutUint64(frame, uint64(len(frame)-frameHeadSize))
	binary.BigEndian.PutUint32(frame[8:], crc32.ChecksumIEEE(frame[frameHeadSize:]))
	return frame
}

// replay applies a journal's whole frames to t, and returns where they end. What
// follows is taken to be a write that a crash interrupted.
func replay(journal []byte, t *tree) (end int, err error) {
	for rest := journal; len(rest) > frameHeadSize; rest = journal[end:] {
		length, body := binary.BigEndian.Uint64(rest), rest[frameHeadSize:]
		if length == 0 || length > uint64(len(body)) || crc32.ChecksumIEEE(body[:length]) != binary.BigEndian.Uint32(rest[8:]) {
			break
		}
		var rows []row
		if err := gob.NewDecoder(bytes.NewReader(body[:length])).Decode(&rows); err != nil {
			return 0, fmt.Errorf("the journal's frame at offset %d: %w", end, err)
		}
		for _, r := range rows {
			r.applyTo(t)
		}
		end += frameHeadSize + int(length)
	}
	return end, nil
}
