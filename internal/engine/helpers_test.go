package engine_test

import (
	"fmt"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

func instance(service string, tags ...string) catalog.Instance {
	return catalog.Instance{Service: service, Tags: tags}
}

func on(node, service, id string, tags ...string) catalog.Instance {
	return catalog.Instance{Node: node, Service: service, ID: id, Tags: tags}
}

func allocationID(n int) string { return fmt.Sprintf("%08d-0000-4000-8000-000000000000", n) }

func nomadTask(node, service string, allocation int) catalog.Instance {
	return on(node, service, catalog.NomadTaskPrefix+allocationID(allocation)+"-task-"+service+"-http")
}

func allocations(byNumber map[int]workload.Replica) *workload.View {
	return audittest.Allocations(true, byNumber)
}

func waiver(rule string) []finding.Waiver {
	return []finding.Waiver{{Selector: finding.Selector{Rule: rule}, Reason: "known"}}
}

// lists wants exactly these findings, and none resolved or dropped.
func lists(t *testing.T, r *finding.Result, want ...string) {
	t.Helper()
	testenv.Same(t, enginetest.Brief(r.Findings), want)
	testenv.Same(t, enginetest.Brief(append(r.Resolved, r.Dropped...)), nil)
}

// scan must meet no error of recording or delivery.
func scan(t *testing.T, a *enginetest.Audit) *finding.Result {
	t.Helper()
	time.Sleep(second)
	s := a.Scan(0)
	testenv.Must(t, s.Err)
	return s.Result
}

func hears(t *testing.T, a *enginetest.Audit, want ...string) {
	t.Helper()
	testenv.Same(t, a.Receiver.Heard(), want)
}
