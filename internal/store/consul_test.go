package store

import (
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/consultest"
	consul "consul-auditor/internal/scan"
)

func TestSeparateRunsOnARealConsul(t *testing.T) {
	agent := consultest.Start(t, consultest.Options{})
	client, err := consul.New(consul.Config{Address: agent.Addr})
	check(t, err)
	s := open(t, tempPath(t), Options{})
	run := func() []catalog.Change {
		snap, err := client.Snapshot(ctx, consul.Scope{})
		check(t, err)
		s = reopen(t, s)
		// The server's own registration may still be settling.
		return slices.DeleteFunc(scan(t, s, snap, masker(s)), func(c catalog.Change) bool { return c.Type != catalog.Gap && c.Service != "web" })
	}
	register := func(password string, tags ...string) {
		agent.Register(t, "n1", &api.AgentService{ID: "web1", Service: "web", Tags: tags, Meta: map[string]string{"password": password}},
			&api.HealthCheck{CheckID: "http", Name: "http", ServiceID: "web1", Status: api.HealthCritical, Output: "SECRET-output"})
	}
	register("SECRET-one", "http", "harmless")
	same(t, brief(run()), []string{"gap"})
	same(t, run(), nil)

	register("SECRET-two", "harmless", "http")
	same(t, fieldNames(run()), []string{"tags", "meta.password"})

	agent.Deregister(t, "n1", "web1")
	register("SECRET-two", "harmless", "http")
	changes := run()
	same(t, brief(changes), []string{"recreated web1"})
	same(t, changes[0].Fields, nil)

	agent.Deregister(t, "n1", "web1")
	same(t, run()[0].Mechanism, catalog.Reaped)
	holdsNoSecret(t, s, "harmless")
}
