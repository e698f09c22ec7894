package engine_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"consul-auditor/internal/audit"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/testenv"
)

func TestASlowAuditRestsWhileWaitsKeepEndingAndStillAnnouncesEachFinding(t *testing.T) {
	const services, auditTime, longestRest = 60, 200 * time.Millisecond, 5 * second
	var audits atomic.Int64
	// For a minute, one more of its findings has waited long enough each second.
	slow := &audit.Rule{ID: "slow", Severity: finding.Warning, Check: func(in *audit.Input) (result audit.Result) {
		audits.Add(1)
		time.Sleep(auditTime)
		for n, s := range in.Services {
			draft := in.About(s.Instances...)
			draft.Wait = finding.Wait{For: time.Duration(n+1) * second, Meanwhile: finding.Awaited}
			result.Add(draft)
		}
		return result
	}}
	enginetest.Run(t, func(t *testing.T, a *enginetest.Audit) {
		a.Rules = []*audit.Rule{slow}
		for n := range services {
			a.Cluster.Put(instance(fmt.Sprint("web-", n)))
		}
		server := a.Serve()
		defer server.Stop()
		server.After(minute)
		if busy := time.Duration(audits.Load()) * auditTime; busy > minute/8 {
			t.Fatalf("audits took %s of a minute", busy)
		}
		// One rest can put off the end of the last wait, and another the end of its hold.
		server.After(a.Hold + 2*longestRest)
		testenv.Same(t, len(a.Receiver.Heard()), services)
	})
}
