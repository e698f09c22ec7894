package scan_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestAFrozenFollowerBehindALoadBalancerBlindsNobody(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	// Consul would otherwise deregister the frozen server after a few seconds, which is a change too.
	cluster := consultest.StartCluster(t, "autopilot { cleanup_dead_servers = false }")
	leader := cluster.Leader(t)
	shape := consultest.Shape{Instances: 20, Services: 4, Nodes: 5}
	testenv.Must(t, leader.Seed(shape))
	cluster.FreezeFollower(t)

	f := follow(t, scan.Config{Address: consultest.NewProxy(t, cluster.Addrs()...).Addr})
	equal(t, "instances", len(f.Snapshot().Services[service("service-0002")]), 5)
	node, s := shape.Instance(2)
	s.Port = 99
	leader.Register(t, node, s)
	f.expect(t, "changed default/service-0002-0 port=99")
	equal(t, "readable", f.Snapshot().Coverage.Read(service("").Scope), true)
}

func TestTheFirstRequestsMayAllReachAFrozenServer(t *testing.T) {
	t.Parallel()
	_, proxy := seeded(t, consultest.Shape{Instances: 5, Services: 1, Nodes: 5})
	var requests atomic.Int64
	proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if requests.Add(1) <= 3 {
			<-r.Context().Done()
			return
		}
		next.ServeHTTP(w, r)
	})
	snapshot, err := newClient(t, scan.Config{Address: proxy.Addr}).Snapshot(t.Context(), scan.Scope{})
	testenv.Must(t, err)
	equal(t, "instances", len(snapshot.Services[service("service-0000")]), 5)
}

func TestALargeServiceIsNotReadForEachWrite(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	const writes = 60
	shape := consultest.Shape{Instances: 1500, Services: 1, Nodes: 1500}
	agent, proxy := seeded(t, shape)
	f := follow(t, scan.Config{Address: proxy.Addr})
	var wholeReads atomic.Int64
	proxy.Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		isProbe := r.URL.Query().Has("filter") || r.URL.Query().Has("tag")
		if strings.HasSuffix(r.URL.Path, "/service/service-0000") && !isProbe {
			wholeReads.Add(1)
		}
		next.ServeHTTP(w, r)
	})

	began := time.Now()
	t.Log("each change of health is seen, although the service rests")
	// Writes that come closer together are read as one, however small the service.
	apart := time.NewTicker(200 * time.Millisecond)
	defer apart.Stop()
	for n := range writes {
		<-apart.C
		node, s := shape.Instance(n)
		s.Port = 99
		agent.Register(t, node, s)
		if n%10 == 9 {
			node, s = shape.Instance(1000 + n)
			agent.Register(t, node, nil, consultest.Check(node, s, api.HealthCritical))
			testenv.Eventually(t, "the check is seen", func() bool { f.events(); return len(f.health) > n/10 })
		}
	}
	testenv.Eventually(t, "every write is seen", func() bool { return f.count(catalog.Changed) == writes })
	// The reads are paced by the clock, so a loaded machine has time for more.
	const burst, rest = 25, time.Second
	atMost(t, "reads of the whole service", wholeReads.Load(), burst+int64(time.Since(began)/rest))
}
