package engine_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/catalog"
	"consul-auditor/internal/engine"
	"consul-auditor/internal/evidence"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

const shutdownDelay = 30 * time.Second

// restartingJob is Consul and Nomad for a job of three instances, of which absent names the one that is away.
type restartingJob struct {
	began  time.Time
	absent func(elapsed time.Duration) string
}

func (*restartingJob) Refresh(context.Context) error            { return nil }
func (*restartingJob) Follow(context.Context)                   {}
func (*restartingJob) Changed() <-chan struct{}                 { return nil }
func (*restartingJob) Confirm(context.Context, catalog.Recheck) {}

func (j *restartingJob) Drain() (*catalog.Snapshot, []catalog.Change) {
	var instances []*catalog.Instance
	for _, id := range []string{"a", "b", "c"} {
		if id != j.absent(time.Since(j.began)) {
			instances = append(instances, &catalog.Instance{Service: "web", ID: id})
		}
	}
	snapshot := catalogtest.New(instances...)
	snapshot.Time = time.Now()
	return snapshot, nil
}

func (*restartingJob) Load(context.Context) (*workload.View, error) {
	view := allocations(nil)
	set := view.Specs
	job := &spec.Job{Name: "web"}
	for _, id := range []string{"a", "b", "c"} {
		set.Services = append(set.Services, &spec.Service{
			Origin: spec.NomadLive, Source: finding.Source{File: "Nomad job web"}, Job: job,
			Name: spec.Literal("web"), ID: new(spec.Literal(id)), Count: spec.Range{Min: 1, Max: 1}, MayPause: shutdownDelay,
		})
	}
	return view, nil
}

func TestAnAbsenceMustOutlastTheShutdownDelay(t *testing.T) {
	inTurn := func(ids ...string) func(time.Duration) string {
		return func(elapsed time.Duration) string { return ids[min(int(elapsed/shutdownDelay), len(ids)-1)] }
	}
	for name, c := range map[string]struct {
		absent    func(time.Duration) string
		isMissing bool
	}{
		"a restart":         {inTurn("a", ""), false},
		"a rolling restart": {inTurn("a", "b", "c", ""), false},
		"a lasting absence": {inTurn("a"), true},
	} {
		with := func(mode string, reportsMissing func(*testing.T, *engine.Engine) bool) {
			t.Run(name+" under "+mode, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					job := &restartingJob{time.Now(), c.absent}
					nomad := engine.Scheduler(evidence.Nomad, time.Minute, job.Load, nil)
					e := engine.New(engine.Config{Rules: rules.All, Catalog: job, Sources: []engine.Source{nomad}, Retention: time.Hour})
					defer e.Close()
					testenv.Same(t, reportsMissing(t, e), c.isMissing)
				})
			})
		}
		with("scan", func(t *testing.T, e *engine.Engine) bool {
			report, err := e.Scan(t.Context(), engine.Scan{Publish: func(*finding.Result) error { return nil }})
			testenv.Must(t, err)
			return len(report.Findings) > 0
		})
		with("serve", func(t *testing.T, e *engine.Engine) bool {
			ctx, cancel := context.WithTimeout(t.Context(), 5*shutdownDelay)
			defer cancel()
			e.Read(ctx)
			reported := false
			e.Follow(ctx, nil, func(step *engine.Step) { reported = reported || len(step.Report.Findings) > 0 })
			return reported
		})
	}
}

func TestWhatLeavesWithAnAgentGetsTimeToComeBack(t *testing.T) {
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.WriteSpec("spec.yaml", "services: [{name: db}, {name: web, count: 2}]")
		db := nomadTask("n1", "db", 1)
		join := func() {
			a.Cluster.SetAgent("n1", catalog.Passing)
			a.Cluster.Put(db, nomadTask("n1", "web", 2))
		}
		join()
		a.Cluster.Put(nomadTask("n2", "web", 3))
		server := a.Serve()
		defer server.Stop()
		server.After(minute)

		a.Cluster.Leave("n1")
		waiting := server.After(20 * second).Report
		lists(t, waiting)
		testenv.Same(t, enginetest.Brief(waiting.Pending), []string{"missing-service db", "instance-count web"})
		join()
		lists(t, server.After(hour).Report)

		a.Cluster.Remove(db)
		lists(t, server.After(5*second).Report, "missing-service db")
		a.Cluster.Leave("n1")
		lists(t, server.After(20*second).Report, "missing-service db")
		lists(t, server.After(15*second).Report, "missing-service db", "instance-count web")
	})
}
