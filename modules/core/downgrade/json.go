package downgrade

import (
	"encoding/json"
	"strconv"

	"github.com/rungkv/rung/modules/core/consensus"
)

// hexID is a member's ID as operators see it everywhere else, in hexadecimal.
type hexID consensus.ID

func (id hexID) MarshalText() ([]byte, error) { return []byte(consensus.ID(id).String()), nil }

func (id *hexID) UnmarshalText(text []byte) error {
	n, err := strconv.ParseUint(string(text), 16, 64)
	*id = hexID(n)
	return err
}

// document returns a struct that points to f's fields, with the ID in hexadecimal.
func (f *Finding) document() any {
	type fields Finding
	return &struct {
		ID *hexID `json:"id"`
		*fields
	}{(*hexID)(&f.ID), (*fields)(f)}
}

// MarshalJSON writes ID as "id", in hexadecimal.
func (f Finding) MarshalJSON() ([]byte, error) { return json.Marshal(f.document()) }

// UnmarshalJSON reads what MarshalJSON wrote.
func (f *Finding) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, f.document()) }

// document returns a struct that points to b's fields, with the ID in hexadecimal.
func (b *Blocker) document() any {
	type fields Blocker
	return &struct {
		Member *hexID `json:"member"`
		*fields
	}{(*hexID)(&b.Member), (*fields)(b)}
}

// MarshalJSON writes Member as "member", in hexadecimal.
func (b Blocker) MarshalJSON() ([]byte, error) { return json.Marshal(b.document()) }

// UnmarshalJSON reads what MarshalJSON wrote.
func (b *Blocker) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, b.document()) }
