package realtest_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/configentry"
	"consul-auditor/internal/finding"
	"consul-auditor/internal/testkit/audittest"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// liveMesh is a real Consul whose mesh can be built and cleared again.
type liveMesh struct {
	*liveAuditor
	written []*catalog.Entry
}

const meshNode = "mesh-node"

func (m *liveMesh) write(doc string) error {
	_, err := m.API.Raw().Write("/v1/config", json.RawMessage(doc), nil, nil)
	if err == nil {
		entry, _ := configentry.Parse([]byte(doc))
		m.written = append(m.written, entry)
	}
	return err
}

// reset deletes the entries in the reverse order, in which none is still needed by another.
func (m *liveMesh) reset() {
	for _, entry := range slices.Backward(m.written) {
		_, err := m.API.ConfigEntries().Delete(entry.Kind, entry.Name, nil)
		m.must(err)
	}
	m.written = nil
	m.must(m.Delete(meshNode, ""))
}

// withSidecar gives a service and its sidecar, whose meta has the version.
func withSidecar(name, version string, upstreams ...api.Upstream) []*api.AgentService {
	id := name + "-" + version
	for at := range upstreams {
		upstreams[at].LocalBindPort = 9000 + at
	}
	return []*api.AgentService{liveService(name, id), {
		Kind: api.ServiceKindConnectProxy, Service: name + "-sidecar-proxy", ID: id + "-sidecar-proxy", Port: 21000,
		Meta:  map[string]string{"version": version},
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: name, DestinationServiceID: id, Upstreams: upstreams},
	}}
}

func liveGateway(kind api.ServiceKind, name string) *api.AgentService {
	return &api.AgentService{Kind: kind, Service: name, ID: name, Port: 8443}
}

const versionSubsets = `"Subsets": {"v1": {"Filter": "Service.Meta.version == v1"}, "v2": {"Filter": "Service.Meta.version == v2"}}`

// meshCase is a mesh in which web dials something, and billing runs in version v1.
type meshCase struct {
	dials    string
	upstream api.Upstream
	services []*api.AgentService
	entries  []string
}

func (m *liveMesh) build(c meshCase) *finding.Result {
	m.reset()
	c.upstream.DestinationName = cmp.Or(c.dials, "billing")
	for _, s := range slices.Concat(withSidecar("web", "v1", c.upstream), withSidecar("billing", "v1"), c.services) {
		m.Register(m.t, meshNode, s)
	}
	for _, doc := range c.entries {
		m.must(m.write(doc))
	}
	m.forget()
	return m.scan()
}

// danglingForm is a fault with its one finding, and a mesh much like it that has none.
type danglingForm struct {
	fault, twin meshCase
	want, words string
}

func danglingForms() map[string]danglingForm {
	resolver := func(name, fields string) string { return catalogtest.EntryDoc("service-resolver", name, fields) }
	entries := func(dials string, docs ...string) meshCase { return meshCase{dials: dials, entries: docs} }
	split := func(weight int) string {
		return catalogtest.EntryDoc("service-splitter", "billing",
			fmt.Sprintf(`"Splits": [{"Weight": %d, "ServiceSubset": "v1"}, {"Weight": %d, "ServiceSubset": "v2"}]`, 100-weight, weight))
	}
	ingress := func(service string, running bool) meshCase {
		c := entries("", catalogtest.EntryDoc("ingress-gateway", "edge", `"Listeners": [{"Port": 80, "Services": [{"Name": "`+service+`"}]}]`))
		if running {
			c.services = []*api.AgentService{liveGateway(api.ServiceKindIngressGateway, "edge")}
		}
		return c
	}
	behind := func(gateway, service string) meshCase {
		c := entries("legacy", catalogtest.EntryDoc("terminating-gateway", gateway, `"Services": [{"Name": "`+service+`"}]`))
		c.services = []*api.AgentService{liveService("legacy", "legacy"), liveGateway(api.ServiceKindTerminatingGateway, "egress")}
		return c
	}
	speaking := func(sent, spoken string) meshCase {
		c := entries("", catalogtest.EntryDoc("service-defaults", "billing", `"Protocol": "`+spoken+`"`))
		c.upstream.Config = map[string]any{"protocol": sent}
		return c
	}
	const nearest = `the nearest name is "billing"`
	return map[string]danglingForm{
		"an upstream": {entries("biling"), entries("BILLING"), "warning biling", nearest},
		"a route": {
			entries("shop", catalogtest.AllHTTP, catalogtest.RouteTo("shop", `"Service": "biling"`)),
			entries("shop", catalogtest.AllHTTP, catalogtest.RouteTo("shop", `"Service": "billing"`)),
			"warning biling", `by "service-router/shop"; ` + nearest,
		},
		"a virtual router's own subset": {
			entries("biling", catalogtest.AllHTTP, resolver("biling", versionSubsets+`, "Redirect": {"Service": "biling", "ServiceSubset": "v1"}`)),
			entries("biling", catalogtest.AllHTTP, resolver("biling", versionSubsets+`, "Redirect": {"Service": "biling", "ServiceSubset": "v1"}`),
				catalogtest.RouteTo("biling", `"Service": "billing"`)),
			"warning biling", nearest,
		},
		"a redirect": {
			entries("shop", resolver("shop", `"Redirect": {"Service": "biling"}`)),
			entries("shop", resolver("shop", `"Redirect": {"Service": "billing"}`)), "warning biling", nearest,
		},
		"an entry that nothing dials": {
			entries("", resolver("shop", `"Redirect": {"Service": "biling"}`)),
			entries("", resolver("shop", `"Redirect": {"Service": "billing"}`)), "info biling", nearest,
		},
		"a failover": {
			entries("biling", resolver("biling", `"Failover": {"*": {"Service": "gone"}}`)),
			entries("biling", resolver("biling", `"Failover": {"*": {"Service": "billing"}}`),
				resolver("billing", `"Failover": {"*": {"Service": "gone"}}`)),
			"warning biling", nearest,
		},
		"a subset's failover": {
			entries("biling", resolver("biling", versionSubsets+`, "DefaultSubset": "v2", "Failover": {"v1": {"Service": "billing"}}`)),
			entries("biling", resolver("biling", versionSubsets+`, "DefaultSubset": "v2", "Failover": {"v2": {"Service": "billing"}}`)),
			"warning biling", nearest,
		},
		"a split": {
			entries("", catalogtest.AllHTTP, resolver("billing", versionSubsets), split(10)),
			entries("", catalogtest.AllHTTP, resolver("billing", versionSubsets), split(0)),
			"warning billing subset.v2", `the nearest subset that has one is "v1"`,
		},
		"a default subset": {
			entries("", resolver("billing", `"DefaultSubset": "v2", `+versionSubsets)),
			entries("", resolver("billing", `"DefaultSubset": "v1", `+versionSubsets)), "warning billing subset.v2", `"v1"`,
		},
		"an ingress gateway's service": {
			ingress("biling", true), ingress("billing", true), "warning biling", nearest,
		},
		"an ingress gateway": {
			ingress("billing", false), ingress("billing", true), "info edge", "no ingress-gateway of this name",
		},
		"a terminating gateway": {
			behind("egres", "legacy"), behind("egress", "legacy"), "warning egres", `the nearest name is "egress"`,
		},
		"no sidecar": {
			behind("egress", "billing"), behind("egress", "*"), "warning legacy", "no sidecar",
		},
		"HTTP to TCP": {
			speaking("http", "tcp"), speaking("tcp", "http"), "warning billing protocol", "speaks tcp",
		},
		"gRPC to HTTP": {
			speaking("grpc", "http"), speaking("grpc", "http2"), "warning billing protocol", "dialled with grpc",
		},
		"an intention": {
			entries("", catalogtest.Allowing("biling", "web")), entries("", catalogtest.Allowing("billing", "web")), "info biling", nearest,
		},
	}
}

func TestRealDanglingReferencesAndTheirTwins(t *testing.T) {
	m := &liveMesh{liveAuditor: startLiveAuditor(t)}
	for name, form := range danglingForms() {
		if twin := m.build(form.twin); len(twin.Findings) > 0 || audittest.WhyUnchecked(twin, "the references") != "" {
			t.Errorf("the twin of %s gives %+v and %+v", name, twin.Findings, twin.Unchecked)
		}
		result := m.build(form.fault)
		got := audittest.FindingsOf(result, "dangling-reference")
		if len(result.Findings) != 1 || !slices.Equal(got, []string{form.want}) ||
			!strings.Contains(result.Findings[0].Message, form.words) {
			t.Errorf("%s: want %s with %q, got %+v", name, form.want, form.words, result.Findings)
		}
	}
}

func TestRealAgentCopiesProtocolsWithNoClash(t *testing.T) {
	m := &liveMesh{liveAuditor: startLiveAuditor(t)}
	services := slices.Concat(withSidecar("web", "v1", api.Upstream{DestinationName: "billing"}), withSidecar("billing", "v1"))
	services[3].Port++
	m.registerWithAgent(m.Agent, services...)
	for _, protocol := range []string{"http", "grpc", "tcp"} {
		m.must(m.write(catalogtest.EntryDoc("service-defaults", "billing", `"Protocol": "`+protocol+`"`)))
		testenv.Eventually(t, "the agent has copied the protocol", func() bool {
			all := m.snapshot().Services
			web := all[catalog.ServiceKey{Scope: catalogtest.Scope, Name: "web-sidecar-proxy"}]
			billing := all[catalog.ServiceKey{Scope: catalogtest.Scope, Name: "billing-sidecar-proxy"}]
			return web != nil && billing != nil && web[0].Proxy.Upstreams[0].Protocol == protocol && billing[0].Proxy.Protocol == protocol
		})
		pending := audittest.EntrySpecs(t, catalogtest.EntryDoc("service-defaults", "billing", `"Protocol": "http"`))
		testenv.Same(t, audittest.FindingsOf(audittest.Run(audittest.Input{Snapshot: m.snapshot(), Specs: pending}), "dangling-reference"), nil)
	}
}

func TestRealTokenThatMayNotReadIntentions(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{ACL: true})
	token := agent.Token(t, "narrow", `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" intentions = "deny" }`)
	m := &liveMesh{liveAuditor: auditorOf(t, agent, token.SecretID)}
	m.build(meshCase{entries: []string{catalogtest.Allowing("*", "*")}})
	result := audittest.Run(audittest.Input{Snapshot: m.snapshot(), Specs: audittest.SpecFile(t, "services: [{name: web}]")})
	testenv.Same(t, result.Complete, true)
	testenv.Same(t, audittest.FindingsOf(result, "unexpected-config-entry"), nil)
	testenv.Same(t, audittest.WhyUnchecked(result, "undeclared config entries"), "ACLs hide some config entries")
}
