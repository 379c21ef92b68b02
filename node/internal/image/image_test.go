package image

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"strings"
	"testing"
)

func TestAReferenceIsWrittenInFullOrRefused(t *testing.T) {
	digest := strings.Repeat("a", 64)
	for text, want := range map[string]string{
		"name":                            defaultRegistry + "/library/name",
		"docker://team/name:1.2":          defaultRegistry + "/team/name:1.2",
		"registry.example:5000/a/b":       "registry.example:5000/a/b",
		"localhost/name@sha256:" + digest: "localhost/name@sha256:" + digest,
		digest:                            defaultRegistry + "/library/" + digest,
	} {
		if got, err := ParseReference(text); string(got) != want {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
	for _, text := range []string{
		"", "--privileged", "-v.x/name", "a b", "Name", "name\n", "/etc/passwd", "../name", "a.b/../c", "dir:name", "oci-archive:/a.tar",
		"docker-daemon:name:1", "docker://containers-storage:name", "library://name", "docker://docker://name", strings.Repeat("a", maxReference),
	} {
		if got, err := ParseReference(text); err == nil {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestWhatLooksLikeAPath(t *testing.T) {
	for text, want := range map[string]bool{
		"./a": true, "/a": true, "~/a": true, "a.SIF": true, "b/a.tar.gz": true, `C:\a`: true,
		"name": false, "team/name:1.tar": false, "registry.example/name": false, "docker://a.tar": false,
	} {
		if LooksLikePath(text) != want {
			t.Errorf("%s: want %v", text, want)
		}
	}
}

func FuzzReference(f *testing.F) {
	f.Add("docker://registry.example:1/a/b:c")
	f.Fuzz(func(t *testing.T, text string) {
		full, err := ParseReference(text)
		if err != nil {
			return
		}
		if again, err := ParseReference(string(full)); again != full || strings.IndexAny(string(full), "-/.") == 0 || strings.ContainsAny(string(full), " \n\x00") {
			t.Errorf("%q became %q, and then %q, %v", text, full, again, err)
		}
	})
}

// archive makes a link of the name "link".
func archive(names ...string) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, name := range names {
		header := &tar.Header{Name: name}
		if name == "link" {
			header.Typeflag, header.Linkname = tar.TypeSymlink, "elsewhere"
		}
		_ = w.WriteHeader(header)
	}
	_ = w.Close()
	return data.Bytes()
}

func compress(plain []byte) []byte {
	var data bytes.Buffer
	w := gzip.NewWriter(&data)
	_, _ = w.Write(plain)
	_ = w.Close()
	return data.Bytes()
}

var sif = []byte(strings.Repeat("#", sifMagicAt) + sifMagic)

func TestAFileIsToldByItsContent(t *testing.T) {
	for name, c := range map[string]struct {
		content []byte
		kind    Kind
		fault   string
	}{
		"a SIF":            {content: sif, kind: SIF},
		"an OCI archive":   {content: archive("./oci-layout", "index.json"), kind: OCIArchive},
		"a docker archive": {content: archive("link", "manifest.json"), kind: DockerArchive},
		"both, compressed": {content: compress(archive("oci-layout", "manifest.json")), kind: DockerArchive},
		"nothing":          {fault: "not a SIF"},
		"a compressed SIF": {content: compress(sif), fault: "not a SIF"},
		"a plain archive":  {content: archive("a/manifest.json"), fault: "not a SIF"},
		"half an archive":  {content: archive("manifest.json", "layer")[:700], fault: "damaged"},
		"OCI with a link":  {content: archive("oci-layout", "link"), fault: "has a link"},
	} {
		kind, err := KindOf(bytes.NewReader(c.content), int64(len(c.content)))
		if kind != c.kind || (err == nil) != (c.fault == "") || err != nil && !strings.Contains(err.Error(), c.fault) {
			t.Errorf("%s: got %v, %v", name, kind, err)
		}
	}
}

func FuzzKind(f *testing.F) {
	f.Add(sif)
	f.Add(archive("oci-layout"))
	f.Add(compress(archive("manifest.json")))
	f.Fuzz(func(t *testing.T, content []byte) {
		if kind, err := KindOf(bytes.NewReader(content), int64(len(content))); (kind == InRegistry) == (err == nil) {
			t.Errorf("got %v, %v", kind, err)
		}
	})
}
