package main

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestTranslatedAddressesNeitherOpenNorResolveAFinding(t *testing.T) {
	t.Parallel()
	near := consultest.Start(t, consultest.Options{Datacenter: "west", HCL: "translate_wan_addrs = true"})
	far := consultest.Start(t, consultest.Options{Datacenter: "east", JoinWAN: near})
	// The addresses are from the ranges for documentation, and are never dialled.
	const gateway = "203.0.113.1"
	wan := map[string]api.ServiceAddress{"wan": {Address: gateway, Port: 443}}
	for n, s := range []*api.AgentService{
		{Service: "web", Port: 80, Address: "192.0.2.10", TaggedAddresses: wan},
		{Service: "drifted", Port: 81, Address: "192.0.2.11", TaggedAddresses: wan},
		{Service: "db", Port: 5432},
		{Service: "ledger", Port: 5432},
	} {
		_, err := far.API.Catalog().Register(&api.CatalogRegistration{
			Node: fmt.Sprint("n", n), Address: fmt.Sprint("192.0.2.", n+1), TaggedAddresses: map[string]string{"wan": gateway}, Service: s,
		}, nil)
		testenv.Must(t, err)
	}
	testenv.Succeeds(t, func() error {
		_, _, err := near.API.Catalog().Nodes(&api.QueryOptions{Datacenter: "east"})
		return err
	})
	const spec = "services: [{name: web, port: 80, address: 192.0.2.10}, {name: drifted, port: 443}, {name: db}, {name: ledger}]"
	s := newWorkdir(t, far.Addr, spec)
	scanThrough := func(agent *consultest.Agent) finding.Result {
		return s.start("scan", "--format", "json", "--name", "east", "--datacenter", "east", "--http-addr", agent.Addr).exits(1).result()
	}
	testenv.Same(t, brief(scanThrough(far).Findings), []string{"field-drift drifted"})

	translated := scanThrough(near)
	testenv.Same(t, brief(translated.Findings), []string{"field-drift drifted"})
	testenv.Same(t, translated.Findings[0].Status, finding.StatusUnchecked)
	testenv.Contains(t, fmt.Sprint(translated.Unchecked), "the address and port of 2 instances", "translate_wan_addrs")
}
