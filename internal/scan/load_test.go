package scan_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/wait"
)

// fullReads collects the reasons for full reads.
type fullReads struct {
	mu      sync.Mutex
	reasons []scan.Reason
}

func (r *fullReads) add(reason scan.Reason) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reasons = append(r.reasons, reason)
}

func (r *fullReads) list() []scan.Reason {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.reasons)
}

// count counts the changes of a type so far, other than those to nodes.
func (f *followed) count(kind catalog.ChangeType) (count int) {
	for _, event := range f.events() {
		if strings.HasPrefix(event, string(kind)+" ") {
			count++
		}
	}
	return count
}

func TestADeployIsFollowedWithFewRequestsAndWithoutTheLeader(t *testing.T) {
	t.Parallel()
	if consultest.Old() {
		t.Skip("it is read through the leader")
	}
	shape := consultest.Shape{Instances: 4000, Services: 1000, Nodes: 500}
	agent, proxy := seeded(t, shape)
	f := follow(t, scan.Config{Address: proxy.Addr, MaxRate: 100})
	atMost(t, "requests of the scan that need the leader", proxy.ToLeader.Load(), 5)
	proxy.Requests.Store(0)
	proxy.ToLeader.Store(0)
	started := time.Now()
	const steps = 8
	for step := range steps {
		n := 100*(step/4) + shape.Services*(step%4)
		seen := 0
		testenv.Must(t, agent.DeployStep(shape, n, false, 0, func(string) {
			seen++
			testenv.Eventually(t, "the write is seen", func() bool { return len(f.events()) == 2*step+seen })
		}))
	}
	// Polls and the slow sweep go by the clock. Looking for a single one of the writes on every node would take 500.
	allowance := int64(100 + 15*time.Since(started).Seconds())
	atMost(t, "requests", proxy.Requests.Load(), allowance+steps*25)
	atMost(t, "requests that need the leader", proxy.ToLeader.Load(), steps/2)
}

func TestAWriteThatWasNeverReportedIsSweptUp(t *testing.T) {
	t.Parallel()
	for name, shape := range map[string]consultest.Shape{
		"by node":    {Instances: 400, Services: 200, Nodes: 130},
		"by service": {Instances: 390, Services: 130, Nodes: 200},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			agent, proxy := seeded(t, shape)
			f := follow(t, scan.Config{Address: proxy.Addr, MaxRate: 100})
			// One transaction has one index, and the new service in it accounts for that.
			node, hidden := shape.Instance(shape.Instances - 1)
			hidden.Port = 2
			_, _, _, err := agent.API.Txn().Txn(api.TxnOps{
				{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: *hidden}},
				{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: "node-0000", Service: api.AgentService{ID: "new", Service: "new"}}},
			}, nil)
			testenv.Must(t, err)
			written := time.Now()
			testenv.Eventually(t, "the view is as of after the write", func() bool { return f.Snapshot().AsOf.After(written) })
			events := f.events()
			slices.Sort(events)
			equal(t, "events", events, []string{"changed default/" + hidden.ID + " port=2", "registered default/new"})
		})
	}
}

func TestAScanUnderARateLimitIsCompleteAndSparesOthers(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	shape := consultest.Shape{Instances: 12_000, Services: 2000, Nodes: 2000}
	server := consultest.Start(t, consultest.Options{})
	testenv.Must(t, server.Seed(shape))
	limited := consultest.Start(t, consultest.Options{
		Node: "client", Client: true, Join: server, HCL: "limits { rpc_rate = 100, rpc_max_burst = 1000 }",
	})
	var refused atomic.Bool
	var reads, lost int64
	stop := wait.Background(t.Context(), func(ctx context.Context) {
		for wait.Sleep(ctx, 50*time.Millisecond) == nil {
			counts := refused.Load()
			_, _, err := limited.API.Catalog().Service("consul", "", nil)
			if counts {
				reads++
			}
			if counts && err != nil {
				lost++
			}
		}
	})
	snapshot := read(t, scan.Config{Address: limited.Addr, MaxRate: 100, OnRequest: func(status int) {
		refused.CompareAndSwap(false, status == http.StatusTooManyRequests)
	}}, scan.Scope{})
	stop()
	equal(t, "the limit was met", refused.Load(), true)
	equal(t, "visibility", snapshot.Coverage.Sites[0].Visibility, catalog.Full)
	equal(t, "services", len(snapshot.Services), shape.Services+1)
	atMost(t, fmt.Sprint("reads lost, of ", reads), lost, reads/50)
}

func TestAShortMaxQueryTimeCausesNoFullRead(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{HCL: `max_query_time = "500ms"`})
	proxy := consultest.NewProxy(t, agent.Addr)
	var ended atomic.Int64
	proxy.Set(consultest.Only("catalog/services", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		next.ServeHTTP(w, r)
		if r.URL.Query().Has("index") {
			ended.Add(1)
		}
	}))
	var reads fullReads
	follow(t, scan.Config{Address: proxy.Addr, OnFullRead: reads.add})
	testenv.Eventually(t, "several blocking queries have ended", func() bool { return ended.Load() >= 5 })
	equal(t, "full reads", reads.list(), []scan.Reason{scan.ForAudit})
}

func TestALongRoundTripUsesAllConnections(t *testing.T) {
	t.Parallel()
	_, proxy := seeded(t, consultest.Shape{Instances: 1200, Services: 200, Nodes: 200})
	proxy.Set(consultest.Delay(80 * time.Millisecond))
	read(t, scan.Config{Address: proxy.Addr, MaxRate: 100}, scan.Scope{})
	equal(t, "connections", proxy.PeakConnections.Load(), 30)
}

func TestAFailedAgentDoesNotWaitForManyFailingChecks(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	shape := consultest.Shape{Instances: 10_000, Services: 100, Nodes: 50}
	agent, proxy := seeded(t, shape)
	output := strings.Repeat("x", 4000)
	for first := 0; first < shape.Instances; first += 50 {
		var ops api.TxnOps
		for n := first; n < first+50; n++ {
			node, s := shape.Instance(n)
			check := consultest.Check(node, s, api.HealthCritical)
			check.Output = output
			ops = append(ops, &api.TxnOp{Check: &api.CheckTxnOp{Verb: api.CheckSet, Check: *check}})
		}
		_, _, _, err := agent.API.Txn().Txn(ops, nil)
		testenv.Must(t, err)
	}
	var wholeLists atomic.Int64
	proxy.Set(consultest.Only("health/state/critical", func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if !r.URL.Query().Has("filter") {
			wholeLists.Add(1)
		}
		next.ServeHTTP(w, r)
	}))
	f := follow(t, scan.Config{Address: proxy.Addr, MaxRate: 100})
	const changes = 6
	var written time.Time
	for n := range changes {
		status := []catalog.Health{catalog.Critical, catalog.Passing}[n%2]
		agent.Register(t, "node-0001", nil, &api.HealthCheck{CheckID: "agent", Name: "agent", Status: string(status)})
		written = time.Now()
		testenv.Eventually(t, "the node is "+string(status), func() bool {
			return f.Snapshot().Nodes[node("node-0001")].Health() == status
		})
	}
	atMost(t, "reads of all failing checks", wholeLists.Load(), changes-2)
	equal(t, "the view claims to be as of the last change", f.Snapshot().AsOf.After(written), false)
}

func TestARemovedCriticalCheckLeavesTheView(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	web := &api.AgentService{ID: "web", Service: "web"}
	agent.Register(t, "n1", web, consultest.Check("n1", web, api.HealthCritical),
		&api.HealthCheck{CheckID: "disk", Name: "disk", Status: "warning"})
	f := follow(t, scan.Config{Address: agent.Addr})
	remove := func(id string) {
		_, err := agent.API.Catalog().Deregister(&api.CatalogDeregistration{Node: "n1", CheckID: id}, nil)
		testenv.Must(t, err)
	}
	remove("service:web")
	testenv.Eventually(t, "the instance has no check", func() bool { return len(f.Snapshot().Services[service("web")][0].Checks) == 0 })
	remove("disk")
	testenv.Eventually(t, "the node has no check", func() bool { return len(f.Snapshot().Nodes[node("n1")].Checks) == 0 })
}

func TestASecondFullReadSharesWhatHasNotChanged(t *testing.T) {
	t.Parallel()
	shape := consultest.Shape{Instances: 30, Services: 3, Nodes: 5}
	agent, _ := seeded(t, shape)
	view := newClient(t, scan.Config{Address: agent.Addr}).NewView(scan.Scope{})
	testenv.Must(t, view.Refresh(t.Context()))
	before := view.Snapshot()
	node, failing := shape.Instance(1)
	agent.Register(t, node, nil, consultest.Check(node, failing, api.HealthCritical))
	testenv.Must(t, view.Refresh(t.Context()))
	after := view.Snapshot()
	for key := range before.Services {
		equal(t, key.Name+" is shared", catalog.SameList(before.Services[key], after.Services[key]), key.Name != failing.Service)
	}
	equal(t, "health before", before.Find(service(failing.Service), node, failing.ID).Health(), catalog.Passing)
	equal(t, "health after", after.Find(service(failing.Service), node, failing.ID).Health(), catalog.Critical)
}

func TestARestoreThatCutNoBlockingQueryShortIsStillAGap(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	agent.Register(t, "n1", &api.AgentService{Service: "web"})
	saved := agent.Save(t)
	view := newClient(t, scan.Config{Address: agent.Addr}).NewView(scan.Scope{})
	agent.Register(t, "n1", &api.AgentService{Service: "lost"})
	testenv.Must(t, view.Refresh(t.Context()))
	agent.Restore(t, saved)
	agent.Register(t, "n1", &api.AgentService{Service: "new"})
	f := &followed{View: view}
	defer wait.Background(t.Context(), view.Follow)()
	testenv.Eventually(t, "the lost service is gone", func() bool { return f.Snapshot().Services[service("lost")] == nil })
	equal(t, "removals", f.count(catalog.Deregistered), 0)
	equal(t, "gaps", f.count(catalog.Gap), 1)
}

func TestATokenThatAFollowerDoesNotKnowYetIsNoFailure(t *testing.T) {
	t.Parallel()
	proxy := consultest.NewProxy(t, consultest.Start(t, consultest.Options{}).Addr)
	proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if r.URL.Query().Has("stale") {
			http.Error(w, "rpc error making call: ACL not found", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
	f := follow(t, scan.Config{Address: proxy.Addr})
	started := time.Now()
	testenv.Eventually(t, "it is followed", func() bool { return f.Snapshot().AsOf.After(started) })
	equal(t, "visibility", f.Snapshot().Coverage.Sites[0].Visibility, catalog.Full)
	equal(t, "events", f.events(), nil)
}
