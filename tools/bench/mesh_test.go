package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"sync/atomic"
	"testing"
	"time"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

const meshServices, meshPeers = 500, 10

// BenchmarkReachability has 500 services, 2,000 config entries and 10 peers. Each service dials five others and one of a peer.
// It gives what following that traffic adds to a scan, and the requests for it that a scan and a server make.
func BenchmarkReachability(b *testing.B) {
	for _, replicas := range []int{2, 10, 100} {
		b.Run(fmt.Sprint(meshServices*replicas, "-sidecars"), func(b *testing.B) { timeReachability(b, replicas) })
	}
}

func timeReachability(b *testing.B, replicas int) {
	c := &cluster{agent: consultest.Start(b, consultest.Options{Peering: true}), dir: b.TempDir()}
	c.addr = c.agent.Addr
	for n := range meshPeers {
		addPeer(b, c.agent, n)
	}
	var writers errgroup.Group
	writers.SetLimit(32)
	for n := range meshServices {
		writers.Go(func() error { return putMeshService(c.agent, n, replicas) })
	}
	testenv.Must(b, writers.Wait())

	off := writeFile(b, "off.yaml", "rules: {dangling-reference: off, denied-upstream: off, peering-broken: off, replication-stalled: off, rejected-route: off}")
	scan := []string{"scan", "--no-state", "--format", "json"}
	ms := race(roundsFor(2*meshServices*replicas), map[string]func(){"on": c.run(b, scan...), "off": c.run(b, append(scan, "--config", off)...)})
	b.ReportMetric(ms["on"], "scan-ms")
	b.ReportMetric(ms["on"]-ms["off"], "added-ms")

	var requests atomic.Int64
	isLink := regexp.MustCompile(`^/v1/(peerings|connect/intentions|health/connect|query|acl/replication)`)
	c.throughProxy(b).Set(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		if isLink.MatchString(r.URL.Path) {
			requests.Add(1)
		}
		next.ServeHTTP(w, r)
	})
	c.run(b, scan...)()
	b.ReportMetric(float64(requests.Load()), "scan-requests")
	c.spec = writeFile(b, "none.yaml", "services: []")
	c.serve(b)
	requests.Store(0)
	const period = 61
	time.Sleep(period * time.Second)
	b.ReportMetric(float64(requests.Load())/period, "serve-requests/s")
	b.ReportMetric(0, "ns/op")
}

// addPeer starts a cluster that exports the services that are dialled in it.
func addPeer(b *testing.B, importer *consultest.Agent, n int) {
	name := fmt.Sprint("peer-", n)
	peer := consultest.Start(b, consultest.Options{Datacenter: name, Peering: true})
	peer.Register(b, "apps", &api.AgentService{Kind: api.ServiceKindMeshGateway, Service: "gate", Address: "192.0.2.1", Port: 8443})
	for s := n; s < meshServices; s += meshPeers {
		peer.Register(b, "apps", &api.AgentService{Service: fmt.Sprint("far-", s), Port: s + 1, Connect: &api.AgentServiceConnect{Native: true}})
	}
	testenv.Succeeds(b, func() error {
		token, _, err := peer.API.Peerings().GenerateToken(b.Context(), api.PeeringGenerateTokenRequest{PeerName: "main"}, nil)
		if err == nil {
			_, _, err = importer.API.Peerings().Establish(b.Context(), api.PeeringEstablishRequest{PeerName: name, PeeringToken: token.PeeringToken}, nil)
		}
		return err
	})
	testenv.Must(b, putEntry(peer, "exported-services", "default", `"Services": [{"Name": "*", "Consumers": [{"Peer": "main"}]}]`))
}

func putEntry(agent *consultest.Agent, kind, name, fields string) error {
	_, err := agent.API.Raw().Write("/v1/config", json.RawMessage(catalogtest.EntryDoc(kind, name, fields)), nil, nil)
	return err
}

func putMeshService(agent *consultest.Agent, n, replicas int) error {
	nameOf := func(n int) string { return fmt.Sprint("s", n%meshServices) }
	name := nameOf(n)
	upstreams := []api.Upstream{{DestinationName: fmt.Sprint("far-", n), DestinationPeer: fmt.Sprint("peer-", n%meshPeers), LocalBindPort: 9000}}
	for step := 1; step <= 5; step++ {
		upstreams = append(upstreams, api.Upstream{DestinationName: nameOf(n + step), LocalBindPort: 9000 + step})
	}
	errs := []error{
		putEntry(agent, "service-defaults", name, `"Protocol": "http"`),
		putEntry(agent, "service-intentions", name, `"Sources": [{"Name": "*", "Action": "allow"}]`),
		putEntry(agent, "service-resolver", name, `"Subsets": {"v0": {"Filter": "v0 in Service.Tags"}, "v1": {"Filter": "v1 in Service.Tags"}}`),
		putEntry(agent, "service-splitter", name, `"Splits": [{"Weight": 90, "ServiceSubset": "v0"}, {"Weight": 10, "ServiceSubset": "v1"}]`),
	}
	for replica := range replicas {
		at := n*replicas + replica
		node, tags := fmt.Sprint("node-", at%499), []string{fmt.Sprint("v", replica%2)}
		service := &api.AgentService{ID: fmt.Sprint(name, "-", replica), Service: name, Tags: tags, Address: fmt.Sprintf("2001:db8::%x", at+1), Port: 8080}
		errs = append(errs, agent.Put(node, service), agent.Put(node, &api.AgentService{
			Kind: api.ServiceKindConnectProxy, ID: service.ID + catalog.SidecarSuffix, Service: name + catalog.SidecarSuffix,
			Tags: tags, Address: service.Address, Port: 20000,
			Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: name, DestinationServiceID: service.ID, Upstreams: upstreams},
		}))
	}
	return errors.Join(errs...)
}
