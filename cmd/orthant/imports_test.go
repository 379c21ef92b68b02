package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/orthant/orthant/"

// eachImport visits the imports of every Go file in the repository, whatever system it is built for.
func eachImport(t *testing.T, visit func(file, imported string)) {
	repository := os.DirFS("../..")
	err := fs.WalkDir(repository, ".", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(file, ".go") {
			return err
		}
		parsed, err := parser.ParseFile(token.NewFileSet(), "../../"+file, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		for _, spec := range parsed.Imports {
			visit(file, strings.Trim(spec.Path.Value, `"`))
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func topFolder(name string) string {
	folder, _, _ := strings.Cut(name, "/")
	return folder
}

func TestImportsPointDownwards(t *testing.T) {
	mayImport := map[string][]string{
		"overlay":   {"space"},
		"scheduler": {"space"},
		"node":      {"internal", "space", "overlay", "scheduler"},
		"testnet":   {"space", "overlay", "scheduler", "node"},
		"cmd":       {"internal", "space", "overlay", "scheduler", "node", "testnet"},
	}
	checked := 0
	eachImport(t, func(file, imported string) {
		if name, ours := strings.CutPrefix(imported, module); ours && topFolder(name) != topFolder(file) {
			if checked++; !slices.Contains(mayImport[topFolder(file)], topFolder(name)) {
				t.Errorf("%s imports %s", file, name)
			}
		}
	})
	if checked == 0 {
		t.Fatal("no import between folders was seen")
	}
}

// nodeLayers has the packages of node/internal, the lowest layer first.
var nodeLayers = []string{
	"authority cgroup files gossip grouping image presence routine",
	"executor mesh probe state",
	"address federation guard membership rpc socket trees",
	"local login token watch jobs/wire",
	"jobs/spec jobs/request/lineup",
	"jobs/blobs jobs/ledger",
	"jobs/store jobs/tier",
	"confinement duty joining resources jobs/draft jobs/follow jobs/manager jobs/usage jobs/request/decide",
	"dashboard doctor reach jobs/keeper jobs/servicenode",
	"standing jobs/request",
	"scribe jobs/control",
}

// A package may import only those of lower layers, and the folders inside or around its own. So none calls back, to another or to node.
func TestImportsInsideNodePointDownwards(t *testing.T) {
	const inside = "node/internal/"
	layerOf := map[string]int{}
	for layer, names := range nodeLayers {
		for name := range strings.FieldsSeq(names) {
			layerOf[name] = layer + 1
		}
	}
	// unit is the listed package that a folder is, or lies in.
	unit := func(folder string) string {
		for folder != "." && layerOf[folder] == 0 {
			folder = path.Dir(folder)
		}
		return folder
	}
	seen := map[string]bool{}
	eachImport(t, func(file, imported string) {
		from, isInside := strings.CutPrefix(path.Dir(file), inside)
		if !isInside || strings.HasSuffix(file, "_test.go") {
			return
		}
		from = unit(from)
		seen[from] = true
		to, staysInside := strings.CutPrefix(imported, module+inside)
		switch {
		case layerOf[from] == 0:
			t.Fatalf("the package of %s is in no layer", file)
		case imported == module+"node", staysInside && unit(to) != from && layerOf[unit(to)] >= layerOf[from]:
			t.Errorf("%s imports %s", file, imported)
		}
	})
	if len(seen) != len(layerOf) {
		t.Errorf("%d packages are listed, and %d exist", len(layerOf), len(seen))
	}
}

func TestThePureFoldersTouchNoSystem(t *testing.T) {
	eachImport(t, func(file, imported string) {
		pure := slices.Contains([]string{"space", "overlay", "scheduler"}, topFolder(file)) && !strings.HasSuffix(file, "_test.go")
		if pure && (slices.Contains([]string{"net", "os", "syscall"}, topFolder(imported)) || strings.Contains(imported, "libp2p")) {
			t.Errorf("%s imports %s", file, imported)
		}
	})
}

// These packages share types with those that do I/O, so their imports alone prove nothing.
func TestAJobsDecisionsHaveNoGoroutineLockOrClock(t *testing.T) {
	forbidden := regexp.MustCompile(`^(net|os|syscall|sync|atomic|context|mesh|store)\.|^(time|tier|routine)\.(Now|Since|Until|Sleep|After|NewTi|NewScope|Peer$)|^rand\.[^R]`)
	for _, folder := range []string{"ledger", "request/decide", "request/lineup", "keeper", "keeper/pulse", "../authority"} {
		files, _ := filepath.Glob("../../node/internal/jobs/" + folder + "/*.go")
		if files = slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, "_test.go") }); len(files) == 0 {
			t.Fatalf("%s has no code", folder)
		}
		for _, file := range files {
			parsed, err := parser.ParseFile(token.NewFileSet(), file, nil, parser.ParseComments)
			if err != nil {
				t.Fatal(err)
			}
			if ast.IsGenerated(parsed) {
				continue // messages, which decide nothing
			}
			for node := range ast.Preorder(parsed) {
				switch node := node.(type) {
				case *ast.GoStmt, *ast.ChanType:
					t.Errorf("%s has a goroutine or a channel", file)
				case *ast.SelectorExpr:
					if name := types.ExprString(node); forbidden.MatchString(name) {
						t.Errorf("%s uses %s", file, name)
					}
				}
			}
		}
	}
}
