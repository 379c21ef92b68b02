package spec

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/orthant/orthant/node/internal/jobs/wire"
)

func imageFile(kind wire.Image_Kind, digest byte) *wire.Image {
	return &wire.Image{Kind: kind, File: &wire.Input{Path: "image", Size: 7, Digest: bytes.Repeat([]byte{digest}, 32)}}
}

func signWithImage(t *testing.T, given *wire.Image) *Job {
	t.Helper()
	j, err := signTasks(t, &wire.Task{Command: []string{"true"}, Image: given})
	if err != nil {
		t.Fatal(err)
	}
	return j
}

func TestAnImageAsksForItsRuntimeEvenAfterARetryWithAnotherNeed(t *testing.T) {
	for label, given := range map[string]*wire.Image{
		"apptainer": imageFile(wire.Image_SIF, 1), "containers": imageFile(wire.Image_OCI_ARCHIVE, 1), "podman": {Reference: "localhost/name"},
	} {
		j := signWithImage(t, given)
		retried, err := j.WithLimits(testKey(t), []uint32{0}, &wire.Retry{Need: "cpu=2"}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if first, second := j.Groups[0].GetNeed(), retried.Groups[0].GetNeed(); first != "cpu=1 "+label+"=yes" || second != "cpu=2 "+label+"=yes" {
			t.Errorf("it needs %q, and then %q", first, second)
		}
		if j.CheckEdition(wire.EditionUsers-1) == nil || j.Groups[0].InputBytes != given.GetFile().GetSize() {
			t.Errorf("%s: format %d, with %d bytes of inputs", label, j.message.GetVersion(), j.Groups[0].InputBytes)
		}
	}
}

func TestASignedImageIsCheckedAgain(t *testing.T) {
	for fault, task := range map[string]*wire.Task{
		"not an image in a registry": {Image: &wire.Image{Reference: "oci-archive:/image.tar"}},
		"does not name its registry": {Image: &wire.Image{Reference: "name"}},
		"neither a file nor":         {Image: &wire.Image{}},
		"known kind":                 {Image: imageFile(9, 1)},
		"neither a reference":        {Image: &wire.Image{Kind: wire.Image_SIF, File: &wire.Input{Path: "a", Link: "b"}}},
		"only letters":               {Image: imageFile(wire.Image_SIF, 1), Env: []string{"A*=1"}},
		"HOME":                       {Image: imageFile(wire.Image_SIF, 1), Env: []string{"HOME=/"}},
	} {
		task.Command = []string{"true"}
		if _, err := signTasks(t, task); err == nil || !strings.Contains(err.Error(), fault) {
			t.Errorf("want %q, got %v", fault, err)
		}
	}
}

func TestOnlyASubtaskWithAnImageHasThatPartOfTheKey(t *testing.T) {
	key := func(given *wire.Image) *wire.CacheKey { return signWithImage(t, given).CacheKey("", 0, nil) }
	none, first, second := key(nil), key(imageFile(wire.Image_SIF, 1)), key(imageFile(wire.Image_SIF, 2))
	if len(none.GetParts()) != slices.Index(keyParts[:], "image") {
		t.Errorf("with no image it has %d parts", len(none.GetParts()))
	}
	if changed := ChangedParts(first, second); !slices.Equal(changed, []string{"image"}) || bytes.Equal(first.GetDigest(), second.GetDigest()) {
		t.Errorf("another image changed %q", changed)
	}
	if changed := ChangedParts(first, none); !slices.Contains(changed, "image") {
		t.Errorf("no image changed %q", changed)
	}
}
