package spec

import (
	"encoding/base64"
	"io/fs"
	"math"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/orthant/orthant/node/internal/files"
	"github.com/orthant/orthant/node/internal/jobs/wire"
)

const (
	// sparseMode is added to the permission bits of a file that has holes.
	sparseMode = 1 << 16
	// noTime stands for a time that is not known, or is beyond the years 1678 to 2262 that nanoseconds can count.
	noTime = math.MinInt64
	// rawPrefix begins a name that is in base64 because it is not UTF-8, as protobuf's strings must be. No name holds a NUL.
	rawPrefix = "\x00"
)

// PackInputs divides a task's inputs into what is signed and what travels in the annex.
func PackInputs(entries []files.Entry) (inputs []*wire.Input, attributes *wire.InputAttributes) {
	attributes = &wire.InputAttributes{}
	for _, entry := range entries {
		mode, modified := uint32(entry.Mode.Perm()), entry.ModTime.UnixNano()
		if entry.Sparse {
			mode |= sparseMode
		}
		if !time.Unix(0, modified).Equal(entry.ModTime) {
			modified = noTime
		}
		inputs = append(inputs, PackInput(entry))
		attributes.Modes, attributes.ModifiedUnixNanos = append(attributes.Modes, mode), append(attributes.ModifiedUnixNanos, modified)
	}
	return inputs, attributes
}

// PackInput returns what is signed of one input.
func PackInput(entry files.Entry) *wire.Input {
	return &wire.Input{
		Path: packName(entry.Path), Digest: entry.Digest[:], Size: entry.Size, Executable: entry.Executable, Dir: entry.Dir,
		Link: packName(entry.Link), SameAs: packName(entry.SameAs),
	}
}

// unpackInputs is the inverse of PackInputs. The attributes are unsigned, and may be absent or of any length.
// Those of the inputs begin at first.
func unpackInputs(inputs []*wire.Input, attributes *wire.InputAttributes, first int) (entries []files.Entry) {
	modes, times := attributes.GetModes(), attributes.GetModifiedUnixNanos()
	modes, times = modes[min(first, len(modes)):], times[min(first, len(times)):]
	for i, input := range inputs {
		entry := unpackInput(input)
		if i < len(modes) {
			entry.Mode, entry.Sparse = fs.FileMode(modes[i]).Perm(), modes[i]&sparseMode != 0
		}
		if i < len(times) && times[i] != noTime {
			entry.ModTime = time.Unix(0, times[i])
		}
		entries = append(entries, entry)
	}
	return entries
}

func unpackInput(input *wire.Input) files.Entry {
	entry := files.Entry{
		Path: unpackName(input.GetPath()), Size: input.GetSize(), Executable: input.GetExecutable(), Dir: input.GetDir(),
		Link: unpackName(input.GetLink()), SameAs: unpackName(input.GetSameAs()),
	}
	copy(entry.Digest[:], input.GetDigest())
	return entry
}

func packName(name string) string {
	if utf8.ValidString(name) {
		return name
	}
	return rawPrefix + base64.StdEncoding.EncodeToString([]byte(name))
}

// unpackName leaves a malformed name as it is, and its NUL has it refused.
func unpackName(text string) string {
	if encoded, raw := strings.CutPrefix(text, rawPrefix); raw {
		if name, err := base64.StdEncoding.DecodeString(encoded); err == nil {
			return string(name)
		}
	}
	return text
}

// needsSecondFormat reports whether a peer of the first release would refuse an input, or lay it out wrongly.
func needsSecondFormat(input *wire.Input) bool {
	return input.GetLink() != "" || input.GetSameAs() != "" || strings.HasPrefix(input.GetPath(), rawPrefix)
}
