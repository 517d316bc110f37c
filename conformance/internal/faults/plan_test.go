package faults

import (
	"encoding/json"
	"reflect"
	"testing"

	"github.com/rungkv/rung/internal/cluster"
)

var everything = Space{
	Releases: []cluster.Release{"3.4", "3.5", "3.6", "3.7.0", "3.7.100", "3.7.200"},
	Backends: cluster.Backends(), Consensus: cluster.ConsensusModules(), Simulated: true,
}

func TestAPlanSurvivesJSON(t *testing.T) {
	for seed := range uint64(200) {
		text, err := json.Marshal(Generate(seed, everything))
		if err != nil {
			t.Fatal(err)
		}
		var read Plan
		if err := json.Unmarshal(text, &read); err != nil {
			t.Fatal(err)
		}
		if want := Generate(seed, everything); !reflect.DeepEqual(read, want) {
			t.Fatalf("wrote\n%s\nand read\n%s", want, read)
		}
	}
}
