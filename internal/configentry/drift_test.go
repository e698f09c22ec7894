package configentry_test

import (
	"testing"

	"consul-auditor/internal/configentry"
	"consul-auditor/internal/testkit/testenv"
)

// What Consul Enterprise and newer servers hold is worked out from Consul's source.
func TestDrift(t *testing.T) {
	const (
		teamA    = `"Namespace": "team-a", `
		exported = `"Services": [{"Name": "*", "Namespace": "*", "Consumers": [{"Peer": "p"}]}]`
		sources  = `"Sources": [{"Name": "a", "Action": "allow"}, {"Name": "b", "Action": "deny"}]`
	)
	oneSource := configentry.Leeway{OnlySource: "b"}
	for name, c := range map[string]struct {
		kind, want, have string
		leeway           configentry.Leeway
		enterprise       bool
		fields           []string
	}{
		"Community Edition drops a namespace": {
			kind: "exported-services", want: exported, have: `"Services": [{"Name": "*", "Consumers": [{"Peer": "p"}]}]`,
		},
		"Enterprise keeps it": {
			kind: "exported-services", want: exported, have: `"Services": [{"Name": "*", "Namespace": "default", "Consumers": [{"Peer": "p"}]}]`,
			enterprise: true, fields: []string{"Services[*]", "Services[*,namespace=*]"},
		},
		"a sameness group's source is in default": {
			kind: "service-intentions", enterprise: true, want: `"Sources": [{"Name": "a", "SamenessGroup": "g"}]`,
			have: teamA + `"Sources": [{"Name": "a", "SamenessGroup": "g", "Namespace": "default"}]`,
		},
		"a peer's override is in the entry's namespace": {
			kind: "service-defaults", enterprise: true, want: `"UpstreamConfig": {"Overrides": [{"Name": "a", "Peer": "p"}]}`,
			have: teamA + `"UpstreamConfig": {"Overrides": [{"Name": "a", "Peer": "p", "Namespace": "team-a"}]}`,
		},
		"a path without Match is replaced": {
			kind: "http-route", want: `"Rules": [{"Matches": [{"Path": {"Value": "/api"}}]}]`,
			have: `"Rules": [{"Matches": [{"Path": {"Match": "prefix", "Value": "/"}}]}]`,
		},
		"a path with Match is not": {
			kind: "http-route", want: `"Rules": [{"Matches": [{"Path": {"Match": "prefix", "Value": "/api"}}]}]`,
			have: `"Rules": [{"Matches": [{"Path": {"Match": "prefix", "Value": "/"}}]}]`, fields: []string{"Rules[0].Matches[0].Path.Value"},
		},
		"a prefix of meta keys": {
			kind: "terminating-gateway", have: `"Meta": {"a/b/last-rotation": "1", "a": "1"}`,
			leeway: configentry.Leeway{Ignore: []string{"Meta.a/"}}, fields: []string{"Meta.a"},
		},
		"a newer key": {
			kind: "service-defaults", want: `"Protocol": "http", "Expose": {"new_key": 1}`, have: `"Protocol": "grpc"`,
			leeway: configentry.Leeway{IgnoreKeys: []string{"newkey"}}, fields: []string{"Protocol"},
		},
		"one source that is right": {
			kind: "service-intentions", want: `"Sources": [{"Name": "b", "Action": "deny"}]`, have: sources + `, "Meta": {"k": "v"}`, leeway: oneSource,
		},
		"one source that differs": {
			kind: "service-intentions", want: `"Sources": [{"Name": "b", "Action": "allow"}]`, have: sources, leeway: oneSource,
			fields: []string{"Sources[b].Action"},
		},
		"one source that is absent": {
			kind: "service-intentions", want: `"Sources": [{"Name": "b", "Action": "deny"}]`, have: `"Sources": [{"Name": "a"}]`, leeway: oneSource,
			fields: []string{"Sources[b]"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			var fields []string
			for _, change := range configentry.Drift(parseEntry(t, c.kind, c.want), c.leeway, parseEntry(t, c.kind, c.have), c.enterprise) {
				fields = append(fields, change.Field)
			}
			testenv.Same(t, fields, c.fields)
		})
	}
}
