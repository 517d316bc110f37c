package etcdraft

import "github.com/rungkv/rung/modules/core/consensus"

// DecodeConfiguration implements [consensus.Driver].
func (Driver) DecodeConfiguration(r consensus.Record, before consensus.Configuration) (*consensus.Configuration, error) {
	entry := newEntries(1)[0]
	setEntry(entry, r)
	c, err := decodeChange(entry, before)
	if err != nil {
		return nil, err
	}
	return &c.result, nil
}
