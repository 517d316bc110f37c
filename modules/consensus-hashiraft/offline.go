package hashiraft

import "github.com/rungkv/rung/modules/core/consensus"

// DecodeConfiguration implements [consensus.Driver].
func (Driver) DecodeConfiguration(r consensus.Record, _ consensus.Configuration) (*consensus.Configuration, error) {
	entries, err := toEntries([]consensus.Record{r})
	if err != nil || len(entries) == 0 {
		return nil, err
	}
	return entries[0].Configuration, nil
}
