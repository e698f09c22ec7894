package engine_test

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/secrettest"
)

func TestRulesKnowAnInstanceWhoseIDIsRememberedMasked(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		dead := on("n1", "db", "https://user:QZXJ@db/health")
		a.Cluster.Put(dead, on("n2", "db", "db2"))
		a.Cluster.SetHealth(dead, catalog.Critical)
		lists(t, scan(t, a))
		time.Sleep(25 * hour)
		report := scan(t, a)
		lists(t, report, "zombie-instance db")
		secrettest.NoneIn(t, "the report", fmt.Sprint(report))

		// With no sibling left the rule does not fire, but the instance is still there and critical.
		a.Cluster.Remove(on("n2", "db", "db2"))
		for _, f := range scan(t, a).Resolved {
			t.Errorf("%s has resolved", f.Rule)
		}
	})
}
