package catalog

import (
	"cmp"
	"encoding/json"
	"strings"
)

// EntryKey names a config entry. Name is in lower case, as Consul ignores its case.
type EntryKey struct {
	Scope
	Kind, Name string
}

// Compare orders config entries.
func (k EntryKey) Compare(o EntryKey) int {
	return cmp.Or(k.Scope.Compare(o.Scope), strings.Compare(k.Kind, o.Kind), strings.Compare(k.Name, o.Name))
}

// Entry is a config entry of any kind.
type Entry struct {
	EntryKey
	// WrittenName is set where the name was not written in lower case.
	WrittenName string
	// Body is the normalised entry as JSON, without its key and indexes.
	Body   json.RawMessage
	Writer Writer
	// Rejections are the conditions in its status by which Consul says that it does not serve an API gateway or a route.
	// The state file does not keep them.
	Rejections []string
	Indexes
}
