package rules_test

import (
	"fmt"
	"slices"
	"testing"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/testenv"
)

// BenchmarkRulesOnAMesh has 10,000 instances of 500 services, half of them sidecars with 5 upstreams.
// Each service has defaults, a resolver, a splitter and intentions.
func BenchmarkRulesOnAMesh(b *testing.B) {
	const services = 500
	name := func(n int) string { return fmt.Sprint("service-", n%services) }
	var running []catalog.Instance
	var entries []string
	for s := range services {
		for n := range 10 {
			i := simInstance(fmt.Sprint("node-", n), name(s), name(s), fmt.Sprint("v", n%2))
			running = append(running, i, simDialler(i, name(s+1), name(s+2), name(s+3), name(s+5), name(s+8)))
		}
		entries = append(entries, catalogtest.EntryDoc("service-defaults", name(s), `"Protocol": "http"`), catalogtest.Allowing(name(s+1), name(s)),
			catalogtest.EntryDoc("service-resolver", name(s),
				`"Subsets": {"v0": {"Filter": "v0 in Service.Tags"}, "v1": {"Filter": "v1 in Service.Tags"}}`),
			catalogtest.EntryDoc("service-splitter", name(s),
				`"Splits": [{"Weight": 90, "ServiceSubset": "v0"}, {"Weight": 10, "ServiceSubset": "v1"}]`))
	}
	plain := slices.Clone(running)
	for at := range plain {
		plain[at].Kind = ""
		plain[at].Proxy = nil
	}
	for catalogName, snapshot := range map[string]*catalog.Snapshot{"mesh": catalogtest.MeshOf(b, running, entries...), "no mesh": catalogtest.MeshOf(b, plain)} {
		for _, off := range []bool{true, false} {
			in := audittest.Input{Snapshot: snapshot}
			in.Settings.Rules = map[string]audit.RuleSettings{"dangling-reference": {Off: off}}
			b.Run(fmt.Sprint(catalogName, "/off=", off), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					testenv.Same(b, audittest.FindingsOf(audittest.Run(in), "dangling-reference"), nil)
				}
			})
		}
	}
}
