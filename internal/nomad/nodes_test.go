package nomad

import (
	"fmt"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/nomadtest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

func TestLiveLeavesASecondClusterAlone(t *testing.T) {
	c := startCluster(t, false)
	theirAgent := consultest.Start(t, consultest.Options{Node: "theirs", Client: true, Join: c.consul})
	theirs := nomadtest.Start(t, nomadtest.Options{Consul: theirAgent, HCL: "consul { auto_advertise = false }"})
	theirs.Run(t, sleepingJob("web", "", `service { tags = ["theirs"] }`))
	c.until(t, "web-g", "theirs")
	view, snapshot := c.read()
	testenv.Contains(t, fmt.Sprint(audittest.Run(audittest.Input{Live: view, Snapshot: snapshot, Now: snapshot.Time}).Unchecked), "the allocations on 1 node (theirs)")

	// The same instance is a zombie on the node of this cluster's client, though nothing else of Nomad's is there.
	stray := *snapshot.Services[catalog.ServiceKey{Scope: catalogtest.Scope, Name: "web-g"}][0]
	stray.Node = must(c.consul.API.Agent().NodeName())
	stray.Service = "stray"
	snapshot.Add(&stray)
	spectest.WantVerdicts(t, spectest.LiveVerdicts(view, snapshot, finding.Warning), "zombie-instance stray allocation")
}
