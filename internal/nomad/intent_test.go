package nomad

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/nomad/api"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/jobspec"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/nomadtest"
	"consul-auditor/internal/testkit/testenv"
)

// untilReported audits, with a job file unless that is "", until the findings are these. Each is "SEVERITY RULE SERVICE".
// It gives their messages and advice.
func (c *cluster) untilReported(t *testing.T, file string, want ...string) (text string) {
	t.Helper()
	var files *spec.Set
	if file != "" {
		files = must(jobspec.Read(&spec.File{Path: "job.nomad.hcl", Text: []byte(file), Named: true}))
		files.Files = []string{"job.nomad.hcl"}
	}
	c.Wait(t, func() error {
		view, snapshot := c.read()
		in := audittest.Input{Specs: files, Live: view, Snapshot: snapshot, State: c.watched, Now: time.Now(), Watching: true}
		var got []string
		text = ""
		for _, f := range in.Advance().Findings {
			// A count that was seen on its way down to 0 stays open, as unchecked.
			isBesideThePoint := f.Rule == "unexpected-service" || f.Status == finding.StatusUnchecked
			if line := fmt.Sprint(f.Severity, " ", f.Rule, " ", f.Service); !isBesideThePoint {
				got = append(got, line)
				text += fmt.Sprintln(f.Message, f.Advice, f.Fix)
			}
		}
		c.watched = in.State
		if !slices.Equal(got, want) {
			return fmt.Errorf("found %q, not %q: %s", got, want, text)
		}
		return nil
	})
	return text
}

func (c *cluster) untilStable(t *testing.T) {
	c.Wait(t, func() error {
		if job, _, err := c.API.Jobs().Info("web", nil); err != nil || !*job.Stable {
			return fmt.Errorf("the job is not stable yet: %w", err)
		}
		return nil
	})
}

func webJob(count int, service, group string) string {
	return sleepingJob("web", "", fmt.Sprintf("count = %d\nservice {\nname = %q\n}\n%s", count, service, group))
}

func TestAJobThatCannotBePlacedIsAnErrorWithNomadsReason(t *testing.T) {
	c := startCluster(t, false)
	c.Run(t, webJob(2, "web", ""))
	c.until(t, "web", "", "")
	c.Submit(t, webJob(2, "web", "constraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"plan9\"\n}"))
	running, _, err := c.API.Jobs().Allocations("web", false, nil)
	testenv.Must(t, err)
	for _, a := range running {
		_, err := c.API.Allocations().Stop(&api.Allocation{ID: a.ID}, nil)
		testenv.Must(t, err)
	}
	testenv.Contains(t, c.untilReported(t, "", "error missing-service web"), "wants 2, and cannot be placed", "plan9", "nomad job status")
}

func TestNomadOverrulesTheFilesOnWhatShouldRun(t *testing.T) {
	c := startCluster(t, false)
	const quickly = `update { min_healthy_time = "1s" }`
	file := webJob(2, "web", quickly)
	c.Run(t, file)
	c.untilReported(t, file)
	wantInfo := func(file, says string, want ...string) {
		t.Helper()
		testenv.Contains(t, c.untilReported(t, file, want...), says)
		for _, f := range c.watched.Open {
			testenv.Same(t, f.Severity, finding.Info)
		}
	}
	wantInfo(webJob(2, "shop", quickly), "Nomad runs version 0 of the job, which does not have it", "info missing-service shop")

	c.untilStable(t)
	_, _, err := c.API.Jobs().Scale("web", "g", new(0), "", false, nil, nil)
	testenv.Must(t, err)
	wantInfo(file, "was scaled to 0", "info missing-service web")

	c.Run(t, file)
	c.untilReported(t, file)
	_, _, err = c.API.Jobs().Deregister("web", false, nil)
	testenv.Must(t, err)
	wantInfo(file, "was stopped on purpose", "info missing-service web")
}

func TestAfterARevertTheFileIsNotRecommended(t *testing.T) {
	c := startCluster(t, false)
	release := func(version, task string) string {
		const job = `job "web" {
			update {
				auto_revert = true
				min_healthy_time = "1s"
				healthy_deadline = "5s"
				progress_deadline = "6s"
			}
			group "g" {
				restart { attempts = 0 }
				reschedule {
					attempts = 0
					unlimited = false
				}
				service {
					name = "web"
					tags = [%q]
				}
				%s
			}
		}`
		return fmt.Sprintf(job, version, task)
	}
	c.Run(t, release("v1", nomadtest.SleepTask))
	c.untilStable(t)
	broken := release("v2", strings.Replace(nomadtest.SleepTask, "600", "never", 1))
	c.Submit(t, broken)
	c.Wait(t, func() error {
		if view, _ := c.read(); !view.Groups[0].Reverted || view.Groups[0].RollingOut {
			return fmt.Errorf("the group is %+v", view.Groups[0])
		}
		return nil
	})
	text := c.untilReported(t, broken, "error tag-drift web")
	testenv.Contains(t, text, "Nomad reverted")
	testenv.Same(t, strings.Contains(text, "as it is written"), false)
}

func TestThePolicyWithoutListJobsKeepsWorking(t *testing.T) {
	c := startCluster(t, true)
	c.live = liveAt(c.Addr, c.Token(t, "older", "namespace \"*\" { capabilities = [\"read-job\"] }\nnode { policy = \"read\" }"))
	c.Run(t, webJob(1, "web", ""))
	c.until(t, "web", "")
	view, snapshot := c.read()
	report := audittest.Run(audittest.Input{Live: view, Snapshot: snapshot, Now: time.Now()})
	testenv.Same(t, report.Complete, true)
	testenv.Same(t, view.SeesAllReplicas, true)
	testenv.Contains(t, fmt.Sprint(report.Unchecked), "list-jobs")
}

func TestASystemJobThatFitsNoNodeIsAnError(t *testing.T) {
	c := startCluster(t, false)
	c.Submit(t, sleepingJob("web", `type = "system"`, "service { name = \"web\" }\nconstraint {\nattribute = \"${attr.kernel.name}\"\nvalue = \"plan9\"\n}"))
	c.Wait(t, func() error {
		view, snapshot := c.read()
		in := audittest.Input{Live: view, Snapshot: snapshot, Now: time.Now().Add(10 * time.Minute)}
		report := audittest.Run(in)
		if text := fmt.Sprint(report.Findings, report.Pending); !strings.Contains(text, "cannot be placed") {
			return fmt.Errorf("found %s", text)
		}
		return nil
	})
}
