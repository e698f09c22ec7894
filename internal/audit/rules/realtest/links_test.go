package realtest_test

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"

	"github.com/hashicorp/consul/api"
	"pgregory.net/rapid"
)

// put registers services, and replaces what was on the mesh's node.
func (m *liveMesh) put(services ...[]*api.AgentService) {
	m.must(m.Delete(meshNode, ""))
	for _, s := range slices.Concat(services...) {
		m.Register(m.t, meshNode, s)
	}
}

func meshOn(t *testing.T, options consultest.Options) *liveMesh {
	token := ""
	if options.ACL {
		token = consultest.RootToken
	}
	return &liveMesh{liveAuditor: auditorOf(t, consultest.Start(t, options), token)}
}

func drawIntentions(t *rapid.T, names []string) (docs []string) {
	anyName := rapid.SampledFrom(append([]string{"*"}, names...))
	for _, destination := range rapid.SliceOfNDistinct(anyName, 0, 4, rapid.ID).Draw(t, "destinations") {
		var sources []string
		for _, source := range rapid.SliceOfNDistinct(anyName, 1, 3, rapid.ID).Draw(t, "sources") {
			sources = append(sources, fmt.Sprintf(`{"Name": %q, "Action": %q}`, source, rapid.SampledFrom([]string{"allow", "deny"}).Draw(t, "action")))
		}
		docs = append(docs, catalogtest.EntryDoc("service-intentions", destination, `"Sources": [`+strings.Join(sources, ", ")+`]`))
	}
	return docs
}

func TestRealIntentionsAreJudgedAsConsulDoes(t *testing.T) {
	for _, deniesByDefault := range []bool{true, false} {
		t.Run(fmt.Sprint("denies by default: ", deniesByDefault), func(t *testing.T) {
			t.Parallel()
			m := meshOn(t, consultest.Options{ACL: deniesByDefault})
			names := []string{"a", "b", "c"}
			testenv.Property(t, func(t *rapid.T) {
				m.reset()
				for _, doc := range drawIntentions(t, names) {
					m.must(m.write(doc))
				}
				var services []*api.AgentService
				var denied []string
				for _, source := range names {
					var upstreams []api.Upstream
					for _, destination := range names {
						upstreams = append(upstreams, api.Upstream{DestinationName: destination})
						allowed, _, err := m.API.Connect().IntentionCheck(&api.IntentionCheck{Source: source, Destination: destination}, nil)
						testenv.Must(t, err)
						if !allowed {
							denied = append(denied, "warning "+source+" upstreams."+destination)
						}
					}
					services = append(services, withSidecar(source, "v1", upstreams...)...)
				}
				m.put(services)
				m.forget()
				testenv.Same(t, slices.Sorted(slices.Values(audittest.FindingsOf(m.scan(), "denied-upstream"))), denied)
			})
		})
	}
}

// runProxy runs Consul's own proxy as the sidecar of an instance.
func (m *liveMesh) runProxy(id string) {
	proxy := exec.Command(consultest.Binary(), "connect", "proxy", "-http-addr", m.Addr, "-token", consultest.RootToken, "-sidecar-for", id)
	m.must(proxy.Start())
	m.t.Cleanup(func() {
		_ = proxy.Process.Kill()
		_ = proxy.Wait()
	})
}

func TestRealTrafficIsDroppedWhereAnUpstreamIsCalledDenied(t *testing.T) {
	t.Parallel()
	m := meshOn(t, consultest.Options{ACL: true})
	db := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer db.Close()
	ports, err := consultest.FreePorts(4)
	m.must(err)
	register := func(name string, port int, sidecar *api.AgentServiceRegistration) {
		m.must(m.API.Agent().ServiceRegister(&api.AgentServiceRegistration{
			Name: name, Address: "127.0.0.1", Port: port, Connect: &api.AgentServiceConnect{SidecarService: sidecar},
		}))
		m.runProxy(name)
	}
	passing := &api.AgentServiceCheck{TTL: "1h", Status: api.HealthPassing}
	register("db", db.Listener.Addr().(*net.TCPAddr).Port, &api.AgentServiceRegistration{Port: ports[0], Check: passing})
	register("web", ports[1], &api.AgentServiceRegistration{Port: ports[2], Check: passing, Proxy: &api.AgentServiceConnectProxyConfig{
		Upstreams: []api.Upstream{{DestinationName: "db", LocalBindPort: ports[3]}},
	}})
	client := &http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	getsThrough := func() bool {
		response, err := client.Get(fmt.Sprint("http://127.0.0.1:", ports[3]))
		return err == nil && response.Body.Close() == nil
	}
	denyAll := catalogtest.EntryDoc("service-intentions", "db", `"Sources": [{"Name": "*", "Action": "deny"}]`)
	for _, c := range []struct {
		intention string
		allows    bool
	}{
		{catalogtest.Allowing("web", "db"), true}, {catalogtest.Allowing("other", "db"), false}, {catalogtest.Allowing("web", "*"), true}, {denyAll, false},
	} {
		m.must(m.write(c.intention))
		testenv.Eventually(t, "the proxy follows "+c.intention, func() bool { return getsThrough() == c.allows })
		testenv.Same(t, len(audittest.FindingsOf(m.lasting(), "denied-upstream")) == 0, c.allows)
	}
}

func TestRealPreparedQueries(t *testing.T) {
	m := &liveMesh{liveAuditor: startLiveAuditor(t)}
	web := withSidecar("web", "v1", api.Upstream{DestinationName: "nearest-db", DestinationType: "prepared_query"})
	m.put(web)
	testenv.Contains(t, m.comesTo("dangling-reference nearest-db query").Message, "no prepared query has this name")

	_, _, err := m.API.PreparedQuery().Create(&api.PreparedQueryDefinition{Name: "nearest-db", Service: api.ServiceQuery{Service: "db"}}, nil)
	m.must(err)
	testenv.Contains(t, m.comesTo("dangling-reference nearest-db query").Message, "finds no healthy instance")
	m.put(web, withSidecar("db", "v1"))
	m.comesTo("")

	m.must(m.write(catalogtest.EntryDoc("service-intentions", "db", `"Sources": [{"Name": "web", "Action": "deny"}]`)))
	testenv.Contains(t, m.comesTo("denied-upstream web upstreams.db").Message, `it dials "nearest-db"`)
}

// peer makes the clusters peers, under the names that each has for the other.
func peer(exporter, importer *liveMesh) {
	ctx := exporter.t.Context()
	var token *api.PeeringGenerateTokenResponse
	testenv.Succeeds(exporter.t, func() (err error) {
		token, _, err = exporter.API.Peerings().GenerateToken(ctx, api.PeeringGenerateTokenRequest{PeerName: "west"}, nil)
		return err
	})
	testenv.Succeeds(exporter.t, func() error {
		_, _, err := importer.API.Peerings().Establish(ctx, api.PeeringEstablishRequest{PeerName: "east", PeeringToken: token.PeeringToken}, nil)
		return err
	})
}

func exporting(service, peer string) string {
	return catalogtest.EntryDoc("exported-services", "default", fmt.Sprintf(`"Services": [{"Name": %q, "Consumers": [{"Peer": %q}]}]`, service, peer))
}

func TestRealPeers(t *testing.T) {
	t.Parallel()
	east := meshOn(t, consultest.Options{Datacenter: "east", Peering: true})
	west := meshOn(t, consultest.Options{Peering: true, ACL: true})
	peer(east, west)
	gateway := liveGateway(api.ServiceKindMeshGateway, "gate")
	gateway.Address = "10.0.0.1"
	east.put(withSidecar("db", "v1"), []*api.AgentService{gateway})
	dial := func(peer string) {
		west.put(withSidecar("web", "v1", api.Upstream{DestinationName: "db", DestinationPeer: peer}))
	}

	dial("esat")
	testenv.Contains(t, west.comesTo("dangling-reference db peer.esat").Message, `no peering is named "esat"`, `"east"`)
	dial("east")
	testenv.Contains(t, west.comesTo("dangling-reference db peer.east").Message, "nothing of it is imported")

	east.must(east.write(exporting("bd", "west")))
	testenv.Contains(t, east.comesTo("dangling-reference bd export").Message, "it is exported")
	west.comesTo("dangling-reference db peer.east")
	east.must(east.write(exporting("db", "wset")))
	testenv.Contains(t, east.comesTo("dangling-reference exported-services/default peer.wset").Message, `exported to "wset"`)

	east.must(east.write(exporting("db", "west")))
	east.comesTo("")
	west.comesTo("")
	testenv.Same(t, audittest.WhyUnchecked(west.lasting(), "the references"), "")

	east.Kill()
	failing := west.comesTo("peering-broken dc1 peer.east")
	testenv.Same(t, failing.Severity, finding.Error)
	testenv.Contains(t, failing.Message, "is failing", "web-sidecar-proxy")

	const withoutPeering = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" } mesh = "read" peering = "deny"`
	narrow := auditorOf(t, west.Agent, west.Token(t, "narrow", withoutPeering).SecretID).lasting()
	audittest.WantVerdict(t, narrow, "")
	testenv.Same(t, narrow.Complete, true)
	testenv.Same(t, audittest.WhyUnchecked(narrow, "the peerings"), "the token lacks peering:read")

	east.must(east.Restart())
	west.comesTo("")
	_, err := east.API.Peerings().Delete(t.Context(), "west", nil)
	east.must(err)
	testenv.Eventually(t, "the peering is terminated", func() bool {
		return strings.Contains(west.comesTo("peering-broken dc1 peer.east").Message, "has ended the peering")
	})
}

func TestRealFederation(t *testing.T) {
	testenv.Slow(t)
	t.Parallel()
	first := meshOn(t, consultest.Options{})
	second := meshOn(t, consultest.Options{Datacenter: "dc2", JoinWAN: first.Agent, HCL: `primary_datacenter = "dc1"`})
	first.datacenters = []string{"*"}
	second.put(withSidecar("db", "v1"))
	dial := func(datacenter string, mode api.MeshGatewayMode) {
		first.put(withSidecar("web", "v1", api.Upstream{DestinationName: "db", Datacenter: datacenter, MeshGateway: api.MeshGatewayConfig{Mode: mode}}))
	}
	dial("dc3", "")
	testenv.Contains(t, first.comesTo("dangling-reference db datacenter.dc3").Message, `no path to the datacenter "dc3"`)
	dial("dc2", api.MeshGatewayModeRemote)
	testenv.Contains(t, first.comesTo("dangling-reference mesh-gateway").Message, "no mesh gateway is in service in dc2")
	second.Register(t, meshNode, liveGateway(api.ServiceKindMeshGateway, "gate"))
	first.comesTo("")

	first.datacenters = nil
	first.comesTo("")
	second.must(second.Leave())
	first.comesTo("dangling-reference db datacenter.dc2")
}

func TestRealReplicationWithABadToken(t *testing.T) {
	t.Parallel()
	primary := meshOn(t, consultest.Options{ACL: true})
	secondary := meshOn(t, consultest.Options{Datacenter: "dc2", JoinWAN: primary.Agent, ACL: true, Replicates: true})
	primary.must(primary.write(catalogtest.AllHTTP))
	testenv.Eventually(t, "the entry is copied", func() bool { return len(secondary.snapshot().Entries) == 1 })
	secondary.comesTo("")

	replicateWith := func(token string) {
		_, err := secondary.API.Agent().UpdateReplicationACLToken(token, nil)
		secondary.must(err)
	}
	replicateWith("00000000-1111-2222-3333-444444444444")
	// The query that is waiting still has the good token, and brings one more change.
	primary.must(primary.write(catalogtest.EntryDoc("service-defaults", "first", "")))
	testenv.Eventually(t, "that query has ended", func() bool { return len(secondary.snapshot().Entries) == 2 })
	primary.must(primary.write(catalogtest.EntryDoc("service-defaults", "db", "")))
	testenv.Contains(t, secondary.comesTo("replication-stalled dc2 config_entries").Message, "service-defaults/db", "dc1")
}

func TestRealGhostNode(t *testing.T) {
	l := startLiveAuditor(t)
	client := l.join(consultest.Options{Node: "worker"})
	l.must(client.API.Agent().ServiceRegister(withTTL("db", "alive", api.HealthPassing)))
	l.awaitInCatalog("db")
	l.comesTo("")
	entries, _, err := l.API.Health().Service("db", "", false, nil)
	l.must(err)
	l.must(client.Leave())
	l.must(l.API.Agent().ForceLeavePrune("worker"))
	testenv.Eventually(t, "the node has left", func() bool { return len(l.snapshot().Nodes) == 1 })

	own := slices.DeleteFunc(entries[0].Checks, func(c *api.HealthCheck) bool { return c.ServiceID == "" })
	_, err = l.API.Catalog().Register(&api.CatalogRegistration{Node: "worker", Address: "127.0.0.1", Service: entries[0].Service, Checks: own}, nil)
	l.must(err)
	l.comesTo("ghost-node node worker")
}

func TestRealClustersOfOneNameThatWereJoined(t *testing.T) {
	l := startLiveAuditor(t)
	other := consultest.Start(t, consultest.Options{Node: "other"})
	l.comesTo("")
	l.must(l.API.Agent().Join(other.Gossip(), false))
	testenv.Eventually(t, "the audit tells", func() bool {
		return slices.Contains(audittest.FindingsOf(l.lasting(), "node-identity"), "error dc1 servers")
	})
}
