package configentry_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/testkit/testenv"
)

func parseEntry(t interface{ Fatal(...any) }, kind, fields string) *catalog.Entry {
	e, err := configentry.Parse(fmt.Appendf(nil, `{%s "Kind": %q, "Name": "web"}`, strings.TrimPrefix(fields+",", ","), kind))
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestParseEntryKey(t *testing.T) {
	e, err := configentry.Parse([]byte(`{"kind": "service-defaults", "name": "Web", "namespace": "shop", "CreateIndex": 3, "ModifyIndex": 9,
		"Hash": 1, "external_sni": "a", "meta": {"external-source": "kubernetes"}}`))
	if err != nil {
		t.Fatal(err)
	}
	key := catalog.EntryKey{Scope: catalog.Scope{Namespace: "shop"}, Kind: "service-defaults", Name: "web"}
	if e.EntryKey != key || e.Indexes != (catalog.Indexes{Create: 3, Modify: 9}) || e.Writer != catalog.WriterK8s ||
		string(e.Body) != `{"ExternalSNI":"a","Meta":{"external-source":"kubernetes"}}` {
		t.Errorf("got %+v, body %s", e.EntryKey, e.Body)
	}
	for _, doc := range []string{``, `[]`, `{"Name": "a"}`, `{"Kind": "service-router"}`, `{"Kind": "mesh"} x`} {
		if _, err := configentry.Parse([]byte(doc)); err == nil {
			t.Errorf("%s was taken for an entry", doc)
		}
	}
}

func TestCompareEntries(t *testing.T) {
	const a, b, c = `{"Weight": 1, "Service": "a"}`, `{"Weight": 2, "Service": "b"}`, `{"Weight": 3, "Service": "c"}`
	for _, test := range []struct {
		kind, before, after string
		want                []string
	}{
		{"service-defaults", `"Protocol": "", "Meta": null, "Mode": false, "Expose": {"Paths": []}, "MaxInboundConnections": 0`, ``, nil},
		{"service-defaults", `"new_xds_field": {"drain_timeout": "60s"}`, `"NewXDSField": {"DrainTimeout": 60000000000}`, nil},
		{"service-defaults", ``, `"NewXDSField": 1`, []string{`NewXDSField: (absent) > 1`}},
		{"service-defaults", `"Meta": {"Key": "", "a": "1"}`, `"Meta": {"key": "", "a": "1"}`, []string{`Meta.Key: "" > (absent)`, `Meta.key: (absent) > ""`}},
		{"service-defaults", ``, `"Meta": {"a": "1", "b": "2"}`, []string{`Meta.a: (absent) > "1"`, `Meta.b: (absent) > "2"`}},
		{"service-defaults", ``, `"Destination": {"Port": 1, "Addresses": ["a"]}`, []string{`Destination: (absent) > "{\"Addresses\":[\"a\"],\"Port\":1}"`}},
		{"service-defaults", `"UpstreamConfig": {"Defaults": {"Limits": {"MaxConnections": 0}}}`, ``, []string{`UpstreamConfig.Defaults.Limits.MaxConnections: 0 > (absent)`}},
		{"proxy-defaults", `"Config": {"a": false, "b": 1, "c": 1.0, "d": {}}`, `"Config": {"b": "1", "c": 1}`, []string{`Config.a: false > (absent)`, `Config.b: 1 > "1"`}},
		{"service-resolver", `"Subsets": {"v1": {}, "v2": {"Filter": "x"}}`, `"Subsets": {"v1": {}}`, []string{`Subsets.v2: "{\"Filter\":\"x\"}" > (absent)`}},
		{"service-resolver", `"Failover": {"*": {"Datacenters": ["a", "b"]}}`, `"Failover": {"*": {"Datacenters": ["b", "a"]}}`, []string{`Failover.*.Datacenters: ["a", "b"] > ["b", "a"]`}},
		{"service-splitter", `"Splits": [` + a + `,` + b + `]`, `"Splits": [` + a + `,{"Service": "b"}]`, []string{`Splits[1].Weight: 2 > 0`}},
		{"service-splitter", `"Splits": [` + b + `,` + c + `]`, `"Splits": [` + a + `,` + b + `,` + c + `]`, []string{`Splits[0]: (absent) >`}},
		{"service-splitter", `"Splits": [` + a + `,` + b + `]`, `"Splits": [` + b + `,` + a + `]`, []string{`Splits: `}},
		{"service-splitter", `"Splits": [` + a + `,` + b + `]`, `"Splits": [` + c + `]`, []string{`Splits: `}},
		{"service-intentions", `"Sources": [{"Name": "a"}, {"Name": "a", "Peer": "p"}]`, `"Sources": [{"Name": "a", "LegacyID": "1"}]`, []string{`Sources[a,peer=p]: `}},
		{"ingress-gateway", `"Listeners": [{"Port": 2}, {"Port": "1"}]`, `"Listeners": [{"Port": 1, "Protocol": "http"}, {"Port": 2}]`, []string{`Listeners[1].Protocol: "tcp" > "http"`}},

		// What Consul Enterprise and newer versions fill in.
		{"service-intentions", `"Sources": [{"Name": "a"}, {"Name": "b", "Peer": "p"}]`,
			`"Namespace": "shop", "Sources": [{"Name": "a", "Namespace": "shop", "Partition": "default"}, {"Name": "b", "Peer": "p", "Namespace": "default"}]`, nil},
		{"service-router", `"Routes": [{"Destination": {"Service": "a"}}]`, `"Namespace": "shop", "Routes": [{"Destination": {"Service": "a", "Namespace": "default"}}]`,
			[]string{`Routes[0].Destination.Namespace: (absent) > "default"`}},
		{"http-route", `"Parents": [{"Name": "g"}], "Rules": [{"Matches": [{"Method": "get"}], "Services": [{"Name": "a"}]}]`,
			`"Status": {"Conditions": [{"Type": "Bound"}]}, "Parents": [{"Name": "g", "Kind": "api-gateway"}],
			"Rules": [{"Matches": [{"Method": "GET", "Path": {"Match": "prefix", "Value": "/"}}], "Services": [{"Name": "a"}]}]`, nil},
		{"api-gateway", `"listeners": [{"name": "l", "protocol": "HTTP", "tls": {"tls_min_version": "TLSv1_2", "certificates": [{"name": "c"}]}}]`,
			`"Listeners": [{"Name": "l", "Protocol": "http", "TLS": {"MinVersion": "TLSv1_2", "Certificates": [{"Name": "c", "Kind": "inline-certificate"}]}}]`, nil},
	} {
		var got []string
		for _, change := range configentry.Compare(parseEntry(t, test.kind, test.before), parseEntry(t, test.kind, test.after)) {
			got = append(got, fmt.Sprintf("%s: %s > %s", change.Field, change.Before, change.After))
		}
		if !slices.EqualFunc(got, test.want, strings.HasPrefix) {
			t.Errorf("%s\n%s\ngot  %q\nwant %q", test.before, test.after, got, test.want)
		}
	}
}

// entryFields draws the fields of an entry, in any shape, sensible or not.
func entryFields(t *rapid.T, depth int) string {
	keys := rapid.SampledFrom([]string{
		"Protocol", "protocol", "connect_timeout", "Sources", "listeners", "splits", "weight", "Subsets", "meta", "Config", "limits",
		"max_connections", "methods", "Precedence", "matches", "services", "peer_name", "port", "tls_min_version", "x_y", "xy", "_",
	})
	return strings.Join(rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string {
		return fmt.Sprintf("%q: %s", keys.Draw(t, "key"), entryValue(t, depth))
	}), 0, 4).Draw(t, "fields"), ",")
}

func entryValue(t *rapid.T, depth int) string {
	switch shape := rapid.IntRange(0, 2).Draw(t, "shape"); {
	case depth > 0 && shape == 1:
		return "{" + entryFields(t, depth-1) + "}"
	case depth > 0 && shape == 2:
		items := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) string { return entryValue(t, depth-1) }), 0, 3)
		return "[" + strings.Join(items.Draw(t, "items"), ",") + "]"
	}
	return rapid.SampledFrom([]string{`null`, `0`, `-0.0`, `0.001`, `33.335`, `1e3`, `true`, `false`, `""`, `"0"`, `"90s"`, `"0s"`, `"Http"`}).Draw(t, "scalar")
}

func TestNormalisingIsIdempotent(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		kind := rapid.SampledFrom(configentry.KindNames()).Draw(t, "kind")
		once := parseEntry(t, kind, entryFields(t, 4))
		if twice := parseEntry(t, kind, string(once.Body[1:len(once.Body)-1])); !bytes.Equal(once.Body, twice.Body) {
			t.Fatalf("once %s\ntwice %s", once.Body, twice.Body)
		}
	})
}

func TestComparingIsSymmetric(t *testing.T) {
	testenv.Property(t, func(t *rapid.T) {
		a, b := parseEntry(t, "service-defaults", entryFields(t, 3)), parseEntry(t, "service-defaults", entryFields(t, 3))
		forth, back := configentry.Compare(a, b), configentry.Compare(b, a)
		mirrored := func(x, y catalog.FieldChange) bool {
			return strings.EqualFold(x.Field, y.Field) && x.Before.Equal(y.After) && x.After.Equal(y.Before) && !x.Before.Equal(x.After)
		}
		if _, err := json.Marshal(forth); err != nil || !slices.EqualFunc(forth, back, mirrored) {
			t.Fatalf("%v\nforth %v\nback %v", err, forth, back)
		}
	})
}

func BenchmarkParseEntry(b *testing.B) {
	doc := []byte(`{"Kind":"service-intentions","Name":"web","Sources":[{"Name":"a","Action":"allow","Precedence":9,"Type":"consul"},
		{"Name":"*","Action":"deny","Precedence":8,"Type":"consul"}],"Meta":{"external-source":"kubernetes"},"CreateIndex":44,"ModifyIndex":44}`)
	for b.Loop() {
		if _, err := configentry.Parse(doc); err != nil {
			b.Fatal(err)
		}
	}
}

func TestZeroAndFalseCountWhereConsulGivesThemAMeaning(t *testing.T) {
	parse := func(kind, fields string) *catalog.Entry {
		entry, err := configentry.Parse([]byte(`{"Kind": "` + kind + `", "Name": "a", ` + fields + `}`))
		testenv.Must(t, err)
		return entry
	}
	weights := func(blue, green string) string {
		return `"Rules": [{"Services": [{"Name": "blue"` + blue + `}, {"Name": "green"` + green + `}]}]`
	}
	const zero, one = `, "Weight": 0`, `, "Weight": 1`
	checked := func(fields string) string {
		return `"UpstreamConfig": {"Defaults": {"PassiveHealthCheck": {"MaxFailures": 1` + fields + `}}}`
	}
	for _, c := range []struct {
		kind, spec, live string
		differences      int
	}{
		{"http-route", weights(one, zero), weights(zero, one), 2},
		{"http-route", weights("", ""), weights(zero, one), 0},
		{"api-gateway", `"Meta": {}`, `"ExtAuthz": {"Enabled": false}`, 1},
		{"api-gateway", `"ExtAuthz": {}`, `"ExtAuthz": {"Enabled": false}`, 0},
		{"http-route", `"Rules": [{"Filters": {}}]`, `"Rules": [{"Filters": {"ExtAuthz": {"Enabled": false}}}]`, 1},
		{"service-defaults", checked(""), checked(`, "Consecutive5xx": 0, "BaseEjectionTime": 0`), 2},
	} {
		if got := configentry.Drift(parse(c.kind, c.spec), configentry.Leeway{}, parse(c.kind, c.live), false); len(got) != c.differences {
			t.Errorf("%s against %s: %v", c.spec, c.live, got)
		}
	}
	testenv.Contains(t, string(parse("http-route", weights(zero, one)).Body), `"Weight":0`)
}
