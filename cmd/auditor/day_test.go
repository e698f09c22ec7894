package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	nomadapi "github.com/hashicorp/nomad/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/nomadtest"
	"consul-auditor/internal/testkit/slacktest"
	"consul-auditor/internal/testkit/testenv"
)

// day is two hosts with a Nomad client and a Consul agent each, which three auditors follow.
type day struct {
	t       *testing.T
	server  *consultest.Agent
	hosts   []*consultest.Agent
	nomad   *nomadtest.Agent
	second  *nomadtest.Agent
	jobs    string
	audits  map[string]*workdir
	serving map[string]*process
}

const (
	withNomad = "--nomad"
	withFiles = "job files"
	withNone  = "no spec"
)

func startDay(t *testing.T) *day {
	testenv.Slow(t)
	d := &day{t: t, server: startConsul(t), jobs: t.TempDir(), audits: map[string]*workdir{}, serving: map[string]*process{}}
	for _, name := range []string{"host-1", "host-2"} {
		d.hosts = append(d.hosts, consultest.Start(t, consultest.Options{Node: name, Client: true, Join: d.server}))
	}
	d.nomad = nomadtest.Start(t, nomadtest.Options{Consul: d.hosts[0]})
	d.second = d.nomad.AddClientOn(t, d.hosts[1])
	return d
}

// audit starts the auditors, with the default hold.
func (d *day) audit() {
	for name, args := range map[string][]string{withNomad: {"--nomad"}, withFiles: {"--spec", d.jobs}, withNone: nil} {
		w := newWorkdir(d.t, d.server.Addr, "")
		w.env = slices.DeleteFunc(w.env, func(v string) bool {
			return strings.HasPrefix(v, "AUDITOR_SPEC=") || strings.HasPrefix(v, "AUDITOR_SLACK_HOLD=")
		})
		w.env = append(w.env, "NOMAD_ADDR="+d.nomad.Addr)
		w.write("auditor.yaml", fmt.Sprintf("consul: {agents: [%q, %q]}", d.hosts[0].Addr, d.hosts[1].Addr))
		d.audits[name] = w
		d.serving[name] = w.serve(append(args, "--config", "auditor.yaml")...)
	}
}

// submit saves a job's file, and then runs it.
func (d *day) submit(name, hcl string) *nomadapi.Job {
	testenv.Must(d.t, os.WriteFile(filepath.Join(d.jobs, name+".nomad.hcl"), []byte(hcl), 0o600))
	return d.nomad.Submit(d.t, hcl)
}

// dayJob has a group whose service is checked, and whose task runs a shell command.
func dayJob(name, job, group, service, command string) string {
	return fmt.Sprintf(`job %[1]q {
  %[2]s
  group "g" {
    %[3]s
    network {
      port "http" {}
    }
    service {
      name = %[1]q
      port = "http"
      %[4]s
      check {
        type     = "script"
        task     = "t"
        command  = "/bin/true"
        interval = "2s"
        timeout  = "2s"
      }
    }
    task "t" {
      driver = "raw_exec"
      config {
        command = "/bin/sh"
        args    = ["-c", %[5]q]
      }
      resources {
        cpu    = 20
        memory = 32
      }
    }
  }
}`, name, job, group, service, command)
}

// deployWeb gives no hint of the version to Consul, which is the harder case.
func (d *day) deployWeb(version, count, canaries int) *nomadapi.Job {
	group := fmt.Sprintf(`count = %d
    update {
      max_parallel     = 1
      canary           = %d
      min_healthy_time = "1s"
    }
    migrate { min_healthy_time = "1s" }`, count, canaries)
	const service = `tags = ["live"]
      canary_tags = ["canary"]`
	return d.submit("web", dayJob("web", "", group, service, fmt.Sprint("exec sleep 900 # ", version)))
}

func (d *day) awaitDeployment(job *nomadapi.Job, ready func(*nomadapi.Deployment) bool) (id string) {
	d.nomad.Wait(d.t, func() error {
		deployment, _, err := d.nomad.API.Jobs().LatestDeployment(*job.ID, nil)
		if err != nil || deployment == nil || deployment.JobVersion != *job.Version || !ready(deployment) {
			return fmt.Errorf("the deployment is %+v: %w", deployment, err)
		}
		id = deployment.ID
		return nil
	})
	return id
}

func isDeployed(d *nomadapi.Deployment) bool { return d.Status == nomadapi.DeploymentStatusSuccessful }

func (d *day) awaitPassing(service string, count int) {
	d.nomad.Wait(d.t, func() error {
		all, _, err := d.server.API.Health().Service(service, "", false, nil)
		passing, _, _ := d.server.API.Health().Service(service, "", true, nil)
		if err != nil || len(all) != count || len(passing) != count {
			return fmt.Errorf("%d of %d instances of %s pass, and %d should: %w", len(passing), len(all), service, count, err)
		}
		return nil
	})
}

func (d *day) runningAllocation(job string) *nomadapi.Allocation {
	all, _, err := d.nomad.API.Jobs().Allocations(job, false, nil)
	testenv.Must(d.t, err)
	at := slices.IndexFunc(all, func(a *nomadapi.AllocationListStub) bool { return a.ClientStatus == nomadapi.AllocClientStatusRunning })
	allocation, _, err := d.nomad.API.Allocations().Info(all[at].ID, nil)
	testenv.Must(d.t, err)
	return allocation
}

func (d *day) warnings(audit string) []string {
	return brief(slices.DeleteFunc(d.serving[audit].live().Findings, func(f finding.Finding) bool { return f.Severity == finding.Info }))
}

func (d *day) history(audit string) string {
	return d.audits[audit].start("history", "--limit", "0").exits(0).stdout.String()
}

// opened lists every finding above info that an audit has ever had, as "SUBJECT RULE".
func (d *day) opened(audit string) []string {
	var all []string
	for _, match := range regexp.MustCompile(`(?m)  opened +(.+) \(.*(?:warning|error)\)`).FindAllStringSubmatch(d.history(audit), -1) {
		all = append(all, match[1])
	}
	return slices.Compact(slices.Sorted(slices.Values(all)))
}

func (d *day) awaitMessage(audit string) {
	for end := time.Now().Add(4 * time.Minute); len(d.audits[audit].slack.Messages()) == 0; time.Sleep(time.Second) {
		if time.Now().After(end) {
			d.t.Fatalf("with %s, Slack has heard nothing: %+v", audit, d.serving[audit].live().Findings)
		}
	}
}

func TestAnOrdinaryDayRaisesNoAlarm(t *testing.T) {
	d := startDay(t)
	jobs := d.nomad.API.Jobs()
	d.submit("legacy", dayJob("legacy", "", "", "", "exec sleep 900"))
	d.awaitDeployment(d.deployWeb(0, 2, 0), isDeployed)
	d.awaitPassing("legacy", 1)
	d.awaitPassing("nomad-client", 2)
	d.submit("report", dayJob("report", "type = \"batch\"\n  periodic { crons = [\"*/15 * * * * * *\"] }", "", "", "sleep 4"))
	d.registerStandbys()
	d.audit()

	for version := 1; version <= 4; version++ {
		d.awaitDeployment(d.deployWeb(version, 2, 0), isDeployed)
	}
	d.awaitDeployment(d.deployWeb(3, 2, 0), isDeployed)

	canary := d.deployWeb(5, 2, 1)
	id := d.awaitDeployment(canary, func(dep *nomadapi.Deployment) bool { return dep.TaskGroups["g"].HealthyAllocs > 0 })
	_, _, err := d.nomad.API.Deployments().PromoteAll(id, nil)
	testenv.Must(t, err)
	d.awaitDeployment(canary, isDeployed)
	d.awaitPassing("web", 2)

	for _, job := range []string{"web", "legacy"} {
		allocation := d.runningAllocation(job)
		for range 4 {
			testenv.Must(t, d.nomad.API.Allocations().Restart(allocation, "", nil))
			time.Sleep(4 * time.Second)
		}
	}
	d.deployAndRevert()
	for _, count := range []int{4, 0, 2} {
		d.deployWeb(5, count, 0)
		d.awaitPassing("web", count)
	}

	_, err = d.nomad.API.Nodes().UpdateDrain(d.second.NodeID, &nomadapi.DrainSpec{Deadline: time.Minute}, false, nil)
	testenv.Must(t, err)
	d.nomad.Wait(t, func() error {
		node, _, err := d.nomad.API.Nodes().Info(d.second.NodeID, nil)
		if err != nil || node.DrainStrategy != nil {
			return fmt.Errorf("the drain goes on: %w", err)
		}
		return nil
	})
	d.awaitPassing("web", 2)

	for _, rebooted := range []*consultest.Agent{d.hosts[1], d.server} {
		rebooted.Kill()
		testenv.Must(t, rebooted.Restart())
		time.Sleep(5 * time.Second) // Checks that an agent has restored are critical until they have run.
		d.awaitPassing("nomad-client", 2)
	}
	for range 3 {
		testenv.Must(t, d.hosts[0].Leave())
		testenv.Must(t, d.hosts[0].Restart())
		d.awaitPassing("web", 2)
	}
	testenv.Must(t, d.hosts[0].API.Agent().EnableNodeMaintenance("patching"))
	d.awaitDown("web")
	_, _, err = jobs.Deregister("legacy", false, nil)
	testenv.Must(t, err)
	time.Sleep(5 * time.Second)
	testenv.Must(t, d.hosts[0].API.Agent().DisableNodeMaintenance())

	// The stopped job's file is announced once it has lasted the hold. Anything earlier would have come first.
	d.awaitMessage(withFiles)
	for audit, want := range map[string][]string{withNomad: nil, withFiles: {"missing-service legacy"}, withNone: nil} {
		messages := d.audits[audit].slack.Messages()
		t.Logf("with %s, these opened: %q", audit, d.opened(audit))
		if got := d.warnings(audit); !slices.Equal(got, want) || len(messages) != len(want) {
			t.Errorf("with %s: the warnings are %q, and Slack has %q", audit, got, messages)
		}
		if audit != withFiles && len(d.opened(audit)) > 0 {
			t.Errorf("with %s:\n%s", audit, d.history(audit))
		}
	}
}

// registerStandbys adds a database of two members, in both ways that are usual. One check of each pair fails by design.
func (d *day) registerStandbys() {
	for at, statuses := range [][2]string{{api.HealthPassing, api.HealthCritical}, {api.HealthCritical, api.HealthPassing}} {
		for role, name := range []string{"pg-master", "pg-replica"} {
			check := &api.HealthCheck{CheckID: name, ServiceID: name, Status: statuses[role]}
			d.server.Register(d.t, fmt.Sprint("db-", at), &api.AgentService{Service: name, Port: 5432 + role}, check)
		}
	}
}

// deployAndRevert runs a release that fails, and waits until Nomad has gone back to the one before.
func (d *day) deployAndRevert() {
	const group = `count = 2
    restart { attempts = 0 }
    update {
      auto_revert       = true
      min_healthy_time  = "3s"
      healthy_deadline  = "15s"
      progress_deadline = "20s"
    }`
	d.awaitDeployment(d.submit("api", dayJob("api", "", group, "", "exec sleep 900")), isDeployed)
	reverted := d.submit("api", dayJob("api", "", group, "", "sleep 1; exit 1"))
	*reverted.Version++
	d.awaitDeployment(reverted, isDeployed)
}

func (d *day) awaitDown(service string) {
	testenv.Eventually(d.t, service+" is down", func() bool {
		passing, _, err := d.server.API.Health().Service(service, "", true, nil)
		return err == nil && len(passing) == 0
	})
}

func TestACrashLoopIsOneAlert(t *testing.T) {
	d := startDay(t)
	d.submit("steady", dayJob("steady", "", "", "", "exec sleep 900"))
	d.awaitPassing("steady", 1)
	d.audit()
	// Nomad's default policies, with shorter delays.
	d.submit("rescheduled", dayJob("rescheduled", "", `restart {
      attempts = 2
      delay    = "3s"
      mode     = "fail"
    }
    reschedule {
      delay          = "5s"
      delay_function = "exponential"
      max_delay      = "1h"
      unlimited      = true
    }
    update { max_parallel = 0 }`, "", "sleep 4; exit 1"))
	d.submit("inplace", dayJob("inplace", "", `restart {
      attempts = 100
      interval = "30m"
      delay    = "5s"
      mode     = "delay"
    }
    update { max_parallel = 0 }`, "", "sleep 4; exit 1"))

	d.awaitMessage(withNomad)
	d.awaitMessage(withFiles)
	time.Sleep(time.Minute)
	once := d.audits[withNomad].start("scan", "--nomad", "--no-state", "--dry-run", "--format", "json").exits(1).stdout.String()
	testenv.Contains(t, once, `a task of job \"inplace\" failed`, `a task of job \"rescheduled\" failed`)
	// Only Nomad's account tells a task that restarts in place from a check that fails.
	for audit, inPlace := range map[string]string{withNomad: "instance-churn", withFiles: "check-flapping", withNone: "check-flapping"} {
		got := slices.Sorted(slices.Values(d.warnings(audit)))
		messages := d.audits[audit].slack.Messages()
		if !slices.Equal(got, []string{inPlace + " inplace", "instance-churn rescheduled"}) {
			t.Errorf("with %s, the warnings are %q\n%s", audit, got, d.history(audit))
		}
		for _, service := range []string{"inplace", "rescheduled"} {
			about := slices.DeleteFunc(slices.Clone(messages), func(m slacktest.Message) bool { return !strings.Contains(m.String(), service) })
			if len(about) != 1 {
				t.Errorf("with %s, Slack heard this of %s: %q", audit, service, about)
			}
		}
	}
}
