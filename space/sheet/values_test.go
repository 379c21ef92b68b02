package sheet

import (
	"encoding/csv"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

func valuesOf(text string) (cells [][]string, err error) {
	table, err := ReadValues(strings.NewReader(text), func(heading string) bool { return heading == "v" || heading == "my v" })
	if err != nil {
		return nil, err
	}
	for _, row := range append([]Row{table.Header}, table.Rows...) {
		cells = append(cells, row.Cells)
	}
	return cells, nil
}

func TestValuesAreNotTakenForLayout(t *testing.T) {
	for text, want := range map[string]string{
		"v\n1,5\n2,5\n":                     `[["v"] ["1,5"] ["2,5"]]`,
		"v\na; b\nc|d\n\"e,f\"\n":           `[["v"] ["a; b"] ["c|d"] ["e,f"]]`,
		"v\n---\n007\n===\n":                `[["v"] ["---"] ["007"] ["==="]]`,
		"my v\n----\na  b\nc  d\n":          `[["my v"] ["a  b"] ["c  d"]]`,
		"Our \"samples\n\nv\na b\n":         `[["v"] ["a b"]]`,
		"Saved,today\nw;v\n1,5;0.10\nw;v\n": `[["w" "v"] ["1,5" "0.10"]]`,
		"v,w\n---,---\n,\n-,\n":             `[["v" "w"] ["---" "---"] ["-" ""]]`,
		"| v | w |\n|---|---|\n| a | b |\n": `[["v" "w"] ["a" "b"]]`,
		"v    w\n007  a b\n":                `[["v" "w"] ["007" "a b"]]`,
		"x\na\n---\n":                       `[["x"] ["a"] ["---"]]`,
		"v,w\n1,2\n3\n":                     `line 3 ends before the column "w"`,
		"title\nv,w\n1,2,3\n":               `line 3 has 3 cells, and the header on line 2 names only 2`,
		"v\na\nb,c\n":                       `line 3 has several cells`,
		"title\nv,w\n1,\"2\n3,4\n":          `line 3`,
	} {
		cells, err := valuesOf(text)
		if got := fmt.Sprintf("%q", cells); got != want && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gives %s, %v", text, got, err)
		}
	}
}

func TestAnyValuesAreReadAsTheyWereSaved(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"007", "0.10", "1,5", "---", "a  b", ";", "|", `"`, "a\nb", "$(x)", "=", "é"}
	for range 500 {
		want := [][]string{[]string{"v", "w", "x y"}[:1+random.IntN(3)]}
		var saved strings.Builder
		writer := csv.NewWriter(&saved)
		if len(want[0]) > 1 {
			writer.Comma = rune(",;\t"[random.IntN(3)])
		}
		for range 1 + random.IntN(4) {
			var row []string
			for range want[0] {
				row = append(row, pieces[random.IntN(len(pieces))]+pieces[random.IntN(len(pieces))])
			}
			want = append(want, row)
		}
		if err := writer.WriteAll(want); err != nil {
			t.Fatal(err)
		}
		if got, err := valuesOf(saved.String()); !reflect.DeepEqual(got, want) {
			t.Fatalf("\n%s\ngives %q, %v", &saved, got, err)
		}
	}
}
