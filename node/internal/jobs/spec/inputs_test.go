package spec

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func TestInputsSurviveTheWire(t *testing.T) {
	plain := []files.Entry{
		{Path: "two\nlines", Size: 1, Attributes: files.Attributes{Mode: 0o440, ModTime: time.Unix(-5, 7), Sparse: true}},
		{Path: "epoch", Dir: true, Attributes: files.Attributes{Mode: 0o700, ModTime: time.Unix(0, 0)}},
		{Path: "undated"},
	}
	unusual := []files.Entry{{Path: "\xff"}, {Path: "link", Link: "\xff"}, {Path: "same", SameAs: "\xff"}}
	entries := slices.Concat(plain, unusual)
	inputs, attributes := PackInputs(entries)
	if _, err := proto.Marshal(&wire.Task{Inputs: inputs}); err != nil {
		t.Fatal(err)
	}
	if got := unpackInputs(inputs, attributes, 0); !reflect.DeepEqual(got, entries) {
		t.Errorf("got %+v", got)
	}
	for i, input := range inputs {
		if got := needsSecondFormat(input); got != (i >= len(plain)) {
			t.Errorf("%q needs the second format: %v", entries[i].Path, got)
		}
	}
	if got := unpackInputs(inputs, &wire.InputAttributes{Modes: []uint32{0o7755}}, 0); got[0].Mode != 0o755 || got[1].Attributes != (files.Attributes{}) {
		t.Errorf("a short annex gave %+v", got)
	}
}
