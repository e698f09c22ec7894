package deploy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/testkit/nomadtest"
)

// execClient adds the job's driver and volume. The task's root folder gets the auditor, and the list of
// users that Nomad 1.9 looks for there.
const execClient = `
client {
  options = { "driver.allowlist" = "raw_exec,exec" }
  chroot_env { %q = %q, "/etc/passwd" = "/etc/passwd" }
  host_volume "auditor" { path = %q }
}`

const shopJob = `
job "shop" {
  group "shop" {
    service {
      name = "shop"
      tags = ["v1"]
    }` + nomadtest.SleepTask + `}
}`

// The job file is as shipped. Its own settings give Consul's address, a short watch and hold, and a schedule that stays away.
func TestNomadJob(t *testing.T) {
	t.Parallel()
	const nobody = 65534
	host := newJail(t, installed, nobody, nobody)
	host.writable(t, "state")
	e := newEstate(t)
	nomad := nomadtest.Start(t, nomadtest.Options{
		Consul: e.consul, ACL: true, HCL: fmt.Sprintf(execClient, host.path(installed), installed, host.path("state")),
	})
	cli := func(args ...string) *exec.Cmd {
		cmd := exec.Command(nomad.Binary, args...)
		cmd.Env = []string{"NOMAD_ADDR=" + nomad.Addr, "NOMAD_TOKEN=" + nomadtest.RootToken, "PATH=" + os.Getenv("PATH")}
		return cmd
	}
	nomad.Run(t, shopJob)
	run(t, cli("acl", "policy", "apply", "-namespace", "default", "-job", "auditor", "auditor", "../configs/nomad-policy.hcl"))
	tokenFile := filepath.Join(t.TempDir(), "consul-token")
	write(t, tokenFile, e.token+"\n", 0o600)
	nomad.Wait(t, func() error { // The keyring takes a moment.
		return cli("var", "put", "nomad/jobs/auditor",
			"CONSUL_HTTP_TOKEN=@"+tokenFile, "AUDITOR_SLACK_WEBHOOK_URL="+e.slack.WebhookURL(), "AUDITOR_SLACK_HOLD=1s").Run()
	})
	run(t, cli("job", "run", "-var", "consul_addr="+e.consul.Addr, "-var", "watch=1s", "-var", "schedule=@yearly", "nomad/auditor.nomad.hcl"))

	for range 2 {
		allocation := launch(t, nomad)
		if allocation.ClientStatus != api.AllocClientStatusComplete {
			logs, _ := cli("alloc", "logs", "-stderr", allocation.ID).CombinedOutput()
			t.Fatalf("the run failed:\n%s%s", run(t, cli("alloc", "status", allocation.ID)), logs)
		}
		// A service is unexpected only if there are expectations, and here they can only be Nomad's.
		wantText(t, run(t, cli("alloc", "fs", allocation.ID, "alloc/report.html")), standing, "unexpected-service")
		e.wantAlerts(t, standing)
	}

	// Without the variable the job still starts, and here a blind audit then fails it.
	run(t, cli("var", "purge", "nomad/jobs/auditor"))
	blind := launch(t, nomad)
	if blind.ClientStatus != api.AllocClientStatusFailed {
		t.Errorf("a blind run is %s", blind.ClientStatus)
	}
	wantText(t, run(t, cli("alloc", "logs", blind.ID)), "view-incomplete")
}

// launch starts a run ahead of its schedule, and waits for its end.
func launch(t *testing.T, nomad *nomadtest.Agent) (ended *api.AllocationListStub) {
	t.Helper()
	evaluation, _, err := nomad.API.Jobs().PeriodicForce("auditor", nil)
	check(t, err)
	launched, _, err := nomad.API.Evaluations().Info(evaluation, nil)
	check(t, err)
	nomad.Wait(t, func() error {
		allocations, _, err := nomad.API.Jobs().Allocations(launched.JobID, false, nil)
		if err != nil {
			return err
		}
		for _, ended = range allocations {
			if ended.ClientStatus == api.AllocClientStatusComplete || ended.ClientStatus == api.AllocClientStatusFailed {
				return nil
			}
		}
		return fmt.Errorf("%s has %d allocations, and none has ended", launched.JobID, len(allocations))
	})
	return ended
}
