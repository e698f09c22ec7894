package rules_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/history"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
)

// benchCatalog holds 100,000 instances of 5,000 services on 2,500 nodes, with 30 tags each.
func benchCatalog(shared bool) *catalog.Snapshot {
	var instances []*catalog.Instance
	for s := range 5000 {
		name, meta := fmt.Sprint("service-", s), map[string]string{"external-source": "nomad", "team": "shop"}
		tags := []string{"traefik.enable=true", "traefik.http.routers." + name + ".rule=Host(`" + name + "`)"}
		for len(tags) < 30 {
			tags = append(tags, fmt.Sprint("label-", len(tags), "=some-value"))
		}
		for n := s * 20; n < (s+1)*20; n++ {
			i := &catalog.Instance{
				Node: fmt.Sprint("node-", n%2500), Service: name, ID: fmt.Sprint(name, "-", n), Tags: tags, Meta: meta,
				Address: fmt.Sprintf("10.0.%d.%d", n%2500/250, n%250+1), Port: 20000 + n/2500,
			}
			if !shared {
				i.Tags, i.Meta = append(slices.Clone(tags), i.ID), maps.Clone(meta)
			}
			instances = append(instances, i)
		}
	}
	return catalogtest.New(instances...)
}

func BenchmarkRulesWithoutSpecs(b *testing.B) {
	run := func(name string, in audittest.Input) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				audittest.Run(in)
			}
		})
	}
	in := audittest.Input{Snapshot: benchCatalog(true), Now: catalogtest.Time}
	run("shared tags", in)
	run("own tags", audittest.Input{Snapshot: benchCatalog(false), Now: in.Now})

	in.Past.Intervals = []history.Interval{{Site: catalogtest.Scope.Site(), From: in.Now.Add(-time.Hour), To: in.Now}}
	for n := range 10_000 {
		i := in.Snapshot.Services[catalog.ServiceKey{Scope: catalogtest.Scope, Name: fmt.Sprint("service-", n%5000)}][n%7]
		in.Past.Changes = append(in.Past.Changes, catalog.Change{
			Time: in.Now.Add(time.Duration(n-10_000) * 100 * time.Millisecond), Type: catalog.Recreated, Scope: i.Scope, Service: i.Service, Node: i.Node, ID: i.ID,
		})
	}
	run("10000 changes", in)
}
