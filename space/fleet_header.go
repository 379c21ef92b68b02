package space

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/orthant/orthant/space/sheet"
)

// otherNames gives what spreadsheets and other tools call each standard key, the surest first.
var otherNames = []struct {
	key   string
	names []string
}{
	{nameKey, []string{"nodelist", "hostnames", "hostname", "host_name", "nodename", "node_name", "machine", "host", "node", "server"}},
	{CPU, []string{"cpus", "totalcpus", "ncpus", "ncpu", "num_cpus", "cpu_count", "vcpus", "vcpu", "cpu_cores", "cores"}},
	{Mem, []string{"totalmemory", "realmemory", "memory", "memtot", "ram"}},
	{Disk, []string{"tmp_disk"}},
	{GPU, []string{"gpus", "totalgpus", "ngpus", "num_gpus", "gpu_count"}},
	{Net, nil},
	{MHz, nil},
}

// A column says how to read the cells at one index of the rows.
type column struct {
	index   int
	heading string
	key     string
	// unit is that of a bare number.
	unit string
}

var (
	bracketedUnit = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(.+?)\s*[(\[]\s*(?:in )?(.+?)\s*[)\]]$`) })
	trailingUnit  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(.+?)[\s_/-]+([A-Za-z]{2,}(?:/s)?)$`) })
)

func headingKey(heading string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(fold(heading), ":", " ")), "_")
}

// parseHeading reads a heading such as "GPU model", "CPU(s)" or "Mem (GiB)".
func parseHeading(index int, heading string) column {
	c := column{index: index, heading: heading, key: headingKey(heading)}
	if parts := bracketedUnit().FindStringSubmatch(heading); parts != nil {
		switch key, unit := headingKey(parts[1]), parts[2]; {
		case fold(unit) == "cores", fold(unit) == "s" && standardKey(key) != "":
			c.key = key
		case fold(unit) == "bytes":
			c.key, c.unit = key, "B"
		case takesUnit(key, unit):
			c.key, c.unit = key, unit
		case standardKey(key) == "":
			c.key = key + "_" + headingKey(unit)
		}
	}
	return c
}

func takesUnit(key, unit string) bool {
	if standard := standardKey(key); standard != "" {
		key = standard
	}
	_, err := ParseQuantity(key, "1 "+unit)
	return err == nil
}

// standardKey returns the standard key that a key is, or is another name for, or else "".
func standardKey(key string) string {
	for _, other := range otherNames {
		if key == other.key || slices.Contains(other.names, key) {
			return other.key
		}
	}
	return ""
}

// withoutTrailingUnit reads a column such as mem_gb as mem, in GB.
func (c column) withoutTrailingUnit() column {
	if parts := trailingUnit().FindStringSubmatch(c.heading); parts != nil && takesUnit(headingKey(parts[1]), parts[2]) {
		c.key, c.unit = headingKey(parts[1]), parts[2]
	}
	return c
}

// standardKeys returns the standard keys that a row names, if it is taken for a header.
func standardKeys(cells []string) (keys []string) {
	for i, cell := range cells {
		if key := standardKey(parseHeading(i, cell).withoutTrailingUnit().key); key != "" && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// findHeader returns the index of the first row that names a standard key.
func findHeader(rows []sheet.Row) (int, error) {
	naming := func(least int) int {
		return slices.IndexFunc(rows, func(row sheet.Row) bool { return len(standardKeys(row.Cells)) >= least })
	}
	at := naming(1)
	if at < 0 {
		for _, row := range rows {
			if len(standardKeys(strings.Fields(strings.Join(row.Cells, " ")))) > 1 {
				return 0, fmt.Errorf("line %d looks like a header, but spaces do not cut it and the rows into the same columns; put commas between the cells", row.Line)
			}
		}
		return 0, fmt.Errorf("line %d is not a header: it has no column called name, cpu, mem, disk or gpu; rename its columns, or start the file with a line like name,cpu,mem", rows[0].Line)
	}
	// A lone word such as "Host" may belong to a title.
	if cells := rows[at].Cells; !slices.ContainsFunc(cells, func(cell string) bool { return fold(cell) == nameKey || alwaysAttribute(fold(cell)) }) {
		at = max(at, naming(2))
	}
	return at, nil
}

func parseHeader(header sheet.Row) (columns []column, err error) {
	for i, heading := range header.Cells {
		c := parseHeading(i, heading)
		if err := checkKey(c.key); err != nil && c.key != "" {
			return nil, fmt.Errorf("line %d, column %d: %w; a unit goes in brackets, like mem (GiB)", header.Line, i+1, err)
		}
		if c.key != "" && indexOfKey(columns, c.key) >= 0 {
			return nil, fmt.Errorf("line %d: column %s is there twice; remove or rename one", header.Line, c.key)
		}
		columns = append(columns, c)
	}
	return columns, nil
}

func indexOfKey(columns []column, key string) int {
	return slices.IndexFunc(columns, func(c column) bool { return c.key == key })
}

// standIns returns a column for each standard key that the header has only under another name.
// Such a column is read twice, so a requirement may name it either way.
func standIns(columns []column, rows []sheet.Row) (found []column) {
	for _, other := range otherNames {
		if indexOfKey(columns, other.key) >= 0 {
			continue
		}
		for _, name := range append([]string{other.key}, other.names...) {
			at := slices.IndexFunc(columns, func(c column) bool { return c.withoutTrailingUnit().key == name })
			if at >= 0 && (other.key == nameKey || hasQuantity(rows, at)) {
				c := columns[at].withoutTrailingUnit()
				c.key = other.key
				found = append(found, c)
				break
			}
		}
	}
	return found
}

var quantityLike = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^\d[\d.,' ]*[A-Za-z/+]*$`) })

// hasQuantity tells a column such as "gpus" that counts from one that describes.
func hasQuantity(rows []sheet.Row, index int) bool {
	return slices.ContainsFunc(rows, func(row sheet.Row) bool { return quantityLike().MatchString(row.Cell(index)) })
}
