package nomadtest

import (
	"fmt"
	"testing"

	"github.com/hashicorp/nomad/api"
)

// SleepTask is a task block that does nothing for ten minutes.
const SleepTask = `
task "sleep" {
  driver = "raw_exec"
  config {
    command = "/bin/sleep"
    args    = ["600"]
  }
  resources {
    cpu    = 20
    memory = 32
  }
}
`

// Submit registers a job, given as HCL, and returns it at once.
func (a *Agent) Submit(t testing.TB, hcl string) *api.Job {
	t.Helper()
	job, err := a.API.Jobs().ParseHCL(hcl, true)
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := a.API.Jobs().Register(job, &api.WriteOptions{Namespace: *job.Namespace}); err != nil {
		t.Fatal(err)
	}
	registered, _, err := a.API.Jobs().Info(*job.ID, &api.QueryOptions{Namespace: *job.Namespace})
	if err != nil {
		t.Fatal(err)
	}
	return registered
}

// Run submits a job and waits until its new version has allocations and none of them is pending.
// Consul may hear of their services a moment later. A periodic or parameterized job needs Submit.
func (a *Agent) Run(t testing.TB, hcl string) *api.Job {
	t.Helper()
	job := a.Submit(t, hcl)
	a.Wait(t, func() error {
		allocations, _, err := a.API.Jobs().Allocations(*job.ID, false, &api.QueryOptions{Namespace: *job.Namespace})
		if err != nil {
			return err
		}
		err = fmt.Errorf("job %s has no allocation of version %d", *job.ID, *job.Version)
		for _, allocation := range allocations {
			if allocation.JobVersion != *job.Version {
				continue
			}
			if allocation.ClientStatus == api.AllocClientStatusPending {
				return fmt.Errorf("allocation %s is pending", allocation.Name)
			}
			err = nil
		}
		return err
	})
	return job
}

// Token creates a token with a policy of its own, given as HCL rules, and returns its secret.
func (a *Agent) Token(t testing.TB, name, rules string) string {
	t.Helper()
	if _, err := a.API.ACLPolicies().Upsert(&api.ACLPolicy{Name: name, Rules: rules}, nil); err != nil {
		t.Fatal(err)
	}
	token, _, err := a.API.ACLTokens().Create(&api.ACLToken{Name: name, Type: "client", Policies: []string{name}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return token.SecretID
}
