package store

import (
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	consul "consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestSeparateRunsOnARealConsul(t *testing.T) {
	agent := consultest.Start(t, consultest.Options{})
	client, err := consul.New(consul.Config{Address: agent.Addr})
	testenv.Must(t, err)
	s := open(t, tempPath(t), Options{})
	run := func() []catalog.Change {
		snap, err := client.Snapshot(ctx, consul.Scope{})
		testenv.Must(t, err)
		s = reopen(t, s)
		// The server's own registration may still be settling.
		return slices.DeleteFunc(scan(t, s, snap, masker(s)), func(c catalog.Change) bool { return c.Type != catalog.Gap && c.Service != "web" })
	}
	register := func(password string, tags ...string) {
		agent.Register(t, "n1", &api.AgentService{ID: "web1", Service: "web", Tags: tags, Meta: map[string]string{"password": password}},
			&api.HealthCheck{CheckID: "http", Name: "http", ServiceID: "web1", Status: api.HealthCritical, Output: "SECRET-output"})
	}
	register("SECRET-one", "http", "harmless")
	testenv.Same(t, brief(run()), []string{"gap"})
	testenv.Same(t, run(), nil)

	register("SECRET-two", "harmless", "http")
	testenv.Same(t, fieldNames(run()), []string{"tags", "meta.password"})

	agent.Deregister(t, "n1", "web1")
	register("SECRET-two", "harmless", "http")
	changes := run()
	testenv.Same(t, brief(changes), []string{"recreated web1"})
	testenv.Same(t, changes[0].Fields, nil)

	agent.Deregister(t, "n1", "web1")
	testenv.Same(t, run()[0].Mechanism, catalog.Reaped)
	holdsNoSecret(t, s, "harmless")
}
