package consulfile_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/consulfile"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/spectest"
	"consul-auditor/internal/testkit/testenv"
)

func parse(t *testing.T, text string) *spec.Set {
	t.Helper()
	return spectest.Parse(t, consulfile.Read, &spec.File{Path: "a.json", Text: []byte(text)})
}

func TestEachChangeToAProxyIsDrift(t *testing.T) {
	t.Parallel()
	const payload = `{"Node": "vm", "Address": "127.0.0.9", "NodeMeta": {"rack": "a"},
		"Check": {"CheckID": "alive", "Name": "alive", "ServiceID": "p1"},
		"Service": {"Kind": "connect-proxy", "ID": "p1", "Service": "proxy", "Port": 2000, "Proxy": {
			"DestinationServiceName": "web", "destination_service_id": "web1", "LocalServiceAddress": "127.0.0.2", "LocalServicePort": 80,
			"Upstreams": [{"DestinationName": "db", "LocalBindPort": 1}, {"DestinationName": "cache", "LocalBindPort": 2, "Datacenter": "west"}]}}}`
	agent := consultest.Start(t, consultest.Options{})
	specs := parse(t, payload)
	register := func(text string) {
		_, err := agent.API.Raw().Write("/v1/catalog/register", json.RawMessage(text), nil, nil)
		testenv.Must(t, err)
	}
	spectest.Expect(t, specs, spectest.Scan(t, agent), "missing-service proxy", "node-drift node vm")
	register(payload)
	spectest.Expect(t, specs, spectest.Scan(t, agent))

	const db = `"DestinationName": "db"`
	for _, c := range []struct{ from, to, field string }{
		{`"web"`, `"api"`, "proxy.destination_service_name"},
		{`"web1"`, `"web2"`, "proxy.destination_service_id"},
		{`"127.0.0.2"`, `"127.0.0.3"`, "proxy.local_service_address"},
		{`: 80`, `: 81`, "proxy.local_service_port"},
		{`: 80`, `: 80, "Mode": "transparent"`, "proxy.mode"},
		{`"west"`, `"east"`, "upstreams"},
		{db, db + `, "Datacenter": "west"`, "upstreams"},
		{db, db + `, "DestinationPeer": "p"`, "upstreams"},
		{db, db + `, "DestinationNamespace": "shop"`, "upstreams"},
		{db, db + `, "DestinationPartition": "eu"`, "upstreams"},
		{db, db + `, "DestinationType": "prepared_query"`, "upstreams"},
	} {
		changed := strings.Replace(payload, c.from, c.to, 1)
		register(changed)
		snapshot := spectest.Scan(t, agent)
		spectest.Expect(t, specs, snapshot, "field-drift proxy "+c.field)
		spectest.Expect(t, parse(t, changed), snapshot)
	}

	register(strings.Replace(payload, db, db+`, "DestinationType": "service", "DestinationNamespace": "default"`, 1))
	spectest.Expect(t, specs, spectest.Scan(t, agent))
}

func TestWhatAnAgentAddsToAProxyIsNoDrift(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	_, _, err := agent.API.ConfigEntries().Set(&api.ServiceConfigEntry{
		Kind: api.ServiceDefaults, Name: "web", Mode: api.ProxyModeTransparent,
		UpstreamConfig: &api.UpstreamConfiguration{Overrides: []*api.UpstreamConfig{{Name: "mail", ConnectTimeoutMs: 1}}},
	}, nil)
	testenv.Must(t, err)
	definitions := fmt.Sprintf(`{"services": [{"name": "db", "port": 5432, "connect": {"native": true}},
		{"name": "web", "port": 8080, "connect": {"sidecar_service": {"port": %s,
			"proxy": {"upstreams": [{"destination_name": "db", "local_bind_port": 1, "datacenter": "west"}]}}}}]}`, listen(t))
	testenv.Must(t, os.WriteFile(filepath.Join(agent.Dir, "services.json"), []byte(definitions), 0o600))
	testenv.Must(t, agent.API.Agent().Reload())
	testenv.Eventually(t, "the sidecar is transparent", func() bool {
		all, _, _ := agent.API.Catalog().NodeServiceList(nodeName(t, agent), nil)
		return all != nil && len(all.Services) == 4 && slices.ContainsFunc(all.Services, func(s *api.AgentService) bool {
			return s.Proxy != nil && s.Proxy.Mode == api.ProxyModeTransparent
		})
	})
	snapshot := spectest.Scan(t, agent)
	spectest.Expect(t, parse(t, definitions), snapshot)
	spectest.Expect(t, parse(t, strings.NewReplacer("true", "false", "8080", "8081").Replace(definitions)), snapshot,
		"field-drift db connect.native", "field-drift web port", "field-drift web-sidecar-proxy proxy.local_service_port")
}

func nodeName(t *testing.T, agent *consultest.Agent) string {
	name, err := agent.API.Agent().NodeName()
	testenv.Must(t, err)
	return name
}

func TestCommunityEditionDropsTheNamespaceOfAnExport(t *testing.T) {
	t.Parallel()
	const entry = `{"Kind": "exported-services", "Name": "default", "Services": [{"Name": "*", "Namespace": "*", "Consumers": [{"Peer": "p"}]}]}`
	agent := consultest.Start(t, consultest.Options{})
	write := exec.Command(consultest.Binary(), "config", "write", "-http-addr", agent.Addr, "-")
	write.Stdin = strings.NewReader(entry)
	testenv.Must(t, write.Run())
	spectest.Expect(t, parse(t, entry), spectest.Scan(t, agent))
}
