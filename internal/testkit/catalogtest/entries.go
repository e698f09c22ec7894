package catalogtest

import (
	"fmt"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
)

// EntryDoc writes a config entry as JSON.
func EntryDoc(kind, name, fields string) string {
	return fmt.Sprintf(`{"Kind": %q, "Name": %q%s}`, kind, name, strings.TrimSuffix(", "+fields, ", "))
}

// RouteTo writes a router with one route.
func RouteTo(name, destination string) string {
	return EntryDoc("service-router", name, `"Routes": [{"Match": {"HTTP": {"PathPrefix": "/x"}}, "Destination": {`+destination+`}}]`)
}

// Allowing writes an intention.
func Allowing(source, destination string) string {
	return EntryDoc("service-intentions", destination, fmt.Sprintf(`"Sources": [{"Name": %q, "Action": "allow"}]`, source))
}

// AllHTTP makes every service speak HTTP.
var AllHTTP = EntryDoc("proxy-defaults", "global", `"Config": {"protocol": "http"}`)

// MeshOf gives a catalog of instances, and of config entries that are given as JSON.
func MeshOf(t testing.TB, instances []catalog.Instance, entries ...string) *catalog.Snapshot {
	var pointers []*catalog.Instance
	for _, i := range instances {
		pointers = append(pointers, &i)
	}
	snapshot := New(pointers...)
	for _, doc := range entries {
		PutEntry(t, snapshot, doc)
	}
	return snapshot
}
