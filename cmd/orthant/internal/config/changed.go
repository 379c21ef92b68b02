package config

import (
	"reflect"
	"slices"
)

// Changed returns the keys of the settings that differ, in alphabetical order.
func (s Settings) Changed(other Settings) (keys []string) {
	ours, theirs := reflect.ValueOf(s), reflect.ValueOf(other)
	for i := range ours.NumField() {
		a, b := ours.Field(i), theirs.Field(i)
		bothEmpty := a.Kind() == reflect.Slice && a.Len()+b.Len() == 0
		if !bothEmpty && !reflect.DeepEqual(a.Interface(), b.Interface()) {
			keys = append(keys, ours.Type().Field(i).Tag.Get("koanf"))
		}
	}
	slices.Sort(keys)
	return keys
}
