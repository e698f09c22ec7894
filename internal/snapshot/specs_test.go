package snapshot_test

import (
	"fmt"
	"testing"

	"consul-auditor/internal/audit/match"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/secret"
	"consul-auditor/internal/snapshot"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

func TestAMaskStandsForOneExpectedTag(t *testing.T) {
	marking := secret.New([]byte("key"), []string{"plain-looking"}, nil)
	c := snapshot.Live(catalogtest.New(web("a", "http", "plain-looking", "dsn=pg://u:hunter22@db")), marking)
	for _, test := range []struct {
		tags []string
		fits bool
	}{
		{[]string{"http", "plain-looking", "dsn=pg://u:hunter22@db"}, true},
		{[]string{"http", "plain-looking", "dsn=pg://u:hunter22@${host}"}, true},
		{[]string{"grpc", "plain-looking", "dsn=pg://u:hunter22@db"}, false},
		{[]string{"http", "plain-looking", "dsn=pg://u:hunter22@other"}, false},
		{[]string{"http", "dsn=pg://u:hunter22@db"}, false},
	} {
		want := &spec.Service{Name: spec.Template("w${x}"), Tags: &spec.Tags{}}
		for _, tag := range test.tags {
			want.Tags.Items = append(want.Tags.Items, spec.Template(tag))
		}
		set := &spec.Set{Services: []*spec.Service{want}}
		c.LeaveOpen(set, masker)
		testenv.Same(t, fmt.Sprint(test.tags, match.Mismatches(want.Tags, c.Instances()[0].Tags) == 0), fmt.Sprint(test.tags, test.fits))
		testenv.Contains(t, fmt.Sprint(set.Unchecked), "(web)", "the snapshot masks them")
	}
}

func TestMaskedPortsNodesAndEntriesAreLeftOpen(t *testing.T) {
	entry := func(protocol string) string {
		return fmt.Sprintf(`{"Kind": "proxy-defaults", "Name": "global", "Meta": {"token": "hunter22"},
			"Config": {"protocol": %q, "envoy_tracing_json": "{ \"password\": \"hunter22\" }"}}`, protocol)
	}
	raw := catalogtest.New(&catalog.Instance{Service: "web", Port: 80})
	raw.Nodes[catalogtest.Scope.Node("n1")].Meta = map[string]string{"token": "hunter22", "rack": "r1"}
	key := catalogtest.PutEntry(t, raw, entry("http")).EntryKey
	c := snapshot.Live(raw, secret.New([]byte("key"), nil, []secret.Field{{Owner: "web", Path: "port"}}))

	wanted, err := configentry.Parse([]byte(entry("grpc")))
	testenv.Must(t, err)
	meta := spec.Meta{Values: map[string]spec.Pattern{"token": spec.Literal("hunter22"), "rack": spec.Literal("r2")}}
	set := &spec.Set{
		Services: []*spec.Service{{Name: spec.Literal("web"), Port: new(80)}},
		Nodes:    []*spec.Node{{Name: "N1", Meta: meta}}, Entries: []*spec.Entry{{Entry: wanted}},
	}
	c.LeaveOpen(set, masker)

	var fields []string
	for _, d := range match.CompareMeta(set.Nodes[0].Meta, c.Nodes[catalogtest.Scope.Node("n1")].Meta) {
		fields = append(fields, d.Field)
	}
	for _, f := range match.CompareEntry(set.Entries[0], c.Entries[key], &c.Coverage.Sites[0]) {
		fields = append(fields, f.Field)
	}
	testenv.Same(t, fields, []string{"meta.rack", "Config.protocol"})
	testenv.Same(t, set.Services[0].Port, nil)
	testenv.Contains(t, fmt.Sprint(set.Unchecked), "N1, proxy-defaults/global, web")
}
