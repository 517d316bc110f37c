package faults

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
)

// Log is the data of the entries in a member's Raft log, by index. It is read as
// package raftlog describes it and with none of the server's code, so that it can
// contradict the server.
type Log map[uint64][]byte

const (
	segmentHeaderSize = 32
	groupHeadSize     = 16
)

// ReadLog reads the log under a member's home directory, up to any group that a crash has torn.
func ReadLog(home string) (Log, error) {
	segments, err := filepath.Glob(filepath.Join(home, "log", "*.seg"))
	log := Log{}
	for _, path := range segments {
		segment, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		for at := segmentHeaderSize; at+groupHeadSize <= len(segment); {
			head, rest := segment[at:], segment[at+groupHeadSize:]
			length := binary.LittleEndian.Uint64(head)
			if length == 0 || length > uint64(len(rest)) ||
				crc32.Checksum(rest[:length], crc32.MakeTable(crc32.Castagnoli)) != binary.LittleEndian.Uint32(head[8:]) {
				break
			}
			log.addGroup(bytes.NewBuffer(rest[:length]))
			// Two or more bytes pad a group to a multiple of 16.
			at += (groupHeadSize + int(length) + 2 + 15) / 16 * 16
		}
	}
	return log, err
}

func (l Log) addGroup(payload *bytes.Buffer) {
	number := func() uint64 {
		n, _ := binary.ReadUvarint(payload) // the payload has passed its checksum
		return n
	}
	var fields [7]uint64 // term vote voteTerm commit base baseTerm from
	for i := range fields {
		fields[i] = number()
	}
	base, from := fields[4], fields[6]
	maps.DeleteFunc(l, func(index uint64, _ []byte) bool { return index <= base || index >= from })
	for index := from; payload.Len() > 0; index++ {
		number()        // term
		payload.Next(1) // kind
		l[index] = payload.Next(int(number()))
	}
}

// HasKey reports whether an entry names a key.
func (l Log) HasKey(key string) bool {
	field := append(binary.AppendUvarint(nil, uint64(len(key))), key...)
	for _, data := range l {
		if bytes.Contains(data, field) {
			return true
		}
	}
	return false
}
