package catalog

import (
	"cmp"
	"encoding/json"
	"errors"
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
	// Body is the normalised entry as JSON, without its key and indexes.
	Body   json.RawMessage
	Writer Writer
	Indexes
}

// EntryKinds lists every kind of config entry that is read. Older servers lack some.
var EntryKinds = []string{
	"api-gateway", "control-plane-request-limit", "exported-services", "file-system-certificate", "http-route",
	"ingress-gateway", "inline-certificate", "jwt-provider", "mesh", "proxy-defaults", "sameness-group",
	"service-defaults", "service-intentions", "service-resolver", "service-router", "service-splitter",
	"tcp-route", "terminating-gateway",
}

// ParseEntry normalises a config entry given as JSON, by Consul or by a spec. Parts of the scope
// that the document does not name stay empty.
func ParseEntry(doc []byte) (*Entry, error) {
	return nil, errors.New("config entries are not read yet")
}

// CompareEntries lists the paths at which two normalised entries differ.
func CompareEntries(before, after *Entry) []FieldChange { return nil }
