package main

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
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

func topFolder(path string) string {
	folder, _, _ := strings.Cut(path, "/")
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
		if path, ours := strings.CutPrefix(imported, module); ours && topFolder(path) != topFolder(file) {
			if checked++; !slices.Contains(mayImport[topFolder(file)], topFolder(path)) {
				t.Errorf("%s imports %s", file, path)
			}
		}
	})
	if checked == 0 {
		t.Fatal("no import between folders was seen")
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
	forbidden := regexp.MustCompile(`^(net|os|syscall|sync|atomic|context|mesh|store)\.|^(time|base)\.(Now|Since|Until|Sleep|After|NewTi|NewGroup|Peer$)|^rand\.[^R]`)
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
