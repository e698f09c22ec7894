package consultest

import (
	"bytes"
	"io"
	"testing"

	"github.com/hashicorp/consul/api"
)

// Put registers an instance through the catalog API, on a node without an agent.
func (a *Agent) Put(node string, service *api.AgentService, checks ...*api.HealthCheck) error {
	_, err := a.API.Catalog().Register(&api.CatalogRegistration{
		Node: node, Address: node + ".test", SkipNodeUpdate: true, Service: service, Checks: checks,
	}, nil)
	return err
}

// Delete deregisters an instance through the catalog API, or the whole node if id is empty.
func (a *Agent) Delete(node, id string) error {
	_, err := a.API.Catalog().Deregister(&api.CatalogDeregistration{Node: node, ServiceID: id}, nil)
	return err
}

// Register is Put for a test.
func (a *Agent) Register(t testing.TB, node string, service *api.AgentService, checks ...*api.HealthCheck) {
	t.Helper()
	if err := a.Put(node, service, checks...); err != nil {
		t.Fatal(err)
	}
}

// Deregister is Delete for a test.
func (a *Agent) Deregister(t testing.TB, node, id string) {
	t.Helper()
	if err := a.Delete(node, id); err != nil {
		t.Fatal(err)
	}
}

// Token creates a token with a policy of its own, given as HCL rules.
func (a *Agent) Token(t testing.TB, name, rules string) *api.ACLToken {
	t.Helper()
	policy, _, err := a.API.ACL().PolicyCreate(&api.ACLPolicy{Name: name, Rules: rules}, nil)
	if err != nil {
		t.Fatal(err)
	}
	token, _, err := a.API.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return token
}

// Save takes a Raft snapshot.
func (a *Agent) Save(t testing.TB) []byte {
	t.Helper()
	stream, _, err := a.API.Snapshot().Save(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer stream.Close()
	saved, err := io.ReadAll(stream)
	if err != nil {
		t.Fatal(err)
	}
	return saved
}

// Restore takes the cluster back to a snapshot.
func (a *Agent) Restore(t testing.TB, saved []byte) {
	t.Helper()
	if err := a.API.Snapshot().Restore(nil, bytes.NewReader(saved)); err != nil {
		t.Fatal(err)
	}
}
