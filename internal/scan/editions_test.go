package scan_test

import (
	"bytes"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/scan"
	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

func TestFieldsOfNewerServers(t *testing.T) {
	t.Parallel()
	agent := consultest.Start(t, consultest.Options{})
	agent.Register(t, "n1", &api.AgentService{Service: "web", Port: 80})
	proxy := consultest.NewProxy(t, agent.Addr)
	with := func(fields string) *catalog.Instance {
		proxy.Set(consultest.Rewrite(func(_ *http.Request, _ http.Header, body []byte) []byte {
			return bytes.ReplaceAll(body, []byte(`"Port":80,`), []byte(fields))
		}))
		return read(t, scan.Config{Address: proxy.Addr}, scan.Scope{}).Services[service("web")][0]
	}
	const ports = `"Ports":[{"Name":"admin","Port":81},{"Name":"http","Port":82,"Default":true}],`
	equal(t, "a port before named ones", with(`"Port":80,`+ports).Port, 80)
	equal(t, "a port after named ones", with(ports+`"Port":80,`).Port, 80)
	equal(t, "named ports alone", with(ports+`"Port":0,`).Port, 82)

	equal(t, "all named ports", with(ports).Ports, map[string]int{"admin": 81, "http": 82})
	proxied := with(`"Proxy":{"Upstreams":[{"DestinationName":"db","DestinationPort":"sql"}]},`)
	equal(t, "an upstream's named port", proxied.Proxy.Upstreams[0].Settings, map[string]string{"destination_port": "sql"})

	plain := with(`"Port":80,`).Rest
	equal(t, "an empty field is as none", with(`"Port":80,"New":{"Inner":null},`).Rest, plain)
	digests := []uint16{plain}
	for _, fields := range []string{`"New":1,`, `"New":2,`, `"Other":1,`, ports, strings.Replace(ports, "81", "83", 1)} {
		rest := with(`"Port":80,` + fields).Rest
		if slices.Contains(digests, rest) {
			t.Errorf("a change to %s would pass for a write that changed nothing", fields)
		}
		digests = append(digests, rest)
	}
}

func TestOnlyEnterpriseIsAskedForItsOwnKind(t *testing.T) {
	t.Parallel()
	version := regexp.MustCompile(`"(version|build)":"[^"]*"`)
	kinds := func(addr string) (asked []string) {
		var mu sync.Mutex
		proxy := consultest.NewProxy(t, addr)
		proxy.Set(consultest.Rewrite(func(r *http.Request, _ http.Header, body []byte) []byte {
			mu.Lock()
			defer mu.Unlock()
			asked = append(asked, strings.TrimPrefix(r.URL.Path, "/v1/config/"))
			return version.ReplaceAll(body, []byte(`"$1":"1.20.1"`))
		}))
		read(t, scan.Config{Address: proxy.Addr}, scan.Scope{})
		return asked
	}
	community := kinds(consultest.Start(t, consultest.Options{}).Addr)
	equal(t, "Community Edition is asked for a new kind", slices.Contains(community, "jwt-provider"), true)
	equal(t, "Community Edition is asked", slices.Contains(community, "control-plane-request-limit"), false)
	equal(t, "Enterprise is asked", slices.Contains(kinds(consultest.NewEnterprise(t).Addr), "control-plane-request-limit"), true)
}

func TestKindsOfNewerServers(t *testing.T) {
	t.Parallel()
	version := regexp.MustCompile(`"(version|build)":"[^"]*"`)
	proxy := consultest.NewProxy(t, consultest.NewEnterprise(t).Addr)
	readAs := func(release string, hidesRateLimit bool) *catalog.Snapshot {
		proxy.Set(consultest.Rewrite(func(r *http.Request, header http.Header, body []byte) []byte {
			kind := strings.TrimPrefix(r.URL.Path, "/v1/config/")
			switch {
			case kind == "rate-limit" && hidesRateLimit:
				header.Set("X-Consul-Results-Filtered-By-ACLs", "true")
			case kind == "rate-limit", kind == "inference-gateway":
				return []byte(`[{"Kind": "` + kind + `", "Name": "global"}]`)
			}
			return version.ReplaceAll(body, []byte(`"$1":"`+release+`"`))
		}))
		return read(t, scan.Config{Address: proxy.Addr}, scan.Scope{})
	}
	for release, entries := range map[string]int{"1.22.0": 0, "2.0.2": 1, "2.1.0": 2, "3.0.0": 2} {
		snapshot := readAs(release, false)
		equal(t, "entries of "+release, len(snapshot.Entries), entries)
		equal(t, "a notice on "+release, snapshot.Coverage.Sites[0].NewerServers != "", release == "3.0.0")
	}
	site := readAs("2.0.2", true).Coverage.Sites[0]
	testenv.Contains(t, site.EntriesWhy, "operator:read")
	equal(t, "it counts as read, or as a narrow view", slices.Contains(site.EntryKinds, "rate-limit") || site.EntriesHidden, false)
}

func TestTranslatedAddresses(t *testing.T) {
	t.Parallel()
	near := consultest.Start(t, consultest.Options{Datacenter: "west", HCL: "translate_wan_addrs = true"})
	far := consultest.Start(t, consultest.Options{Datacenter: "east", JoinWAN: near})
	wan := map[string]api.ServiceAddress{"wan": {Address: "gateway.test", Port: 443}}
	for _, agent := range []*consultest.Agent{near, far} {
		for _, s := range []*api.AgentService{
			{Service: "plain", Address: "plain.test", Port: 80}, {Service: "tagged", Address: "tagged.test",
				Port: 80, TaggedAddresses: wan},
		} {
			_, err := agent.API.Catalog().Register(&api.CatalogRegistration{
				Node: "n1", Address: "n1.test", TaggedAddresses: map[string]string{"lan": "n1.test", "wan": "gateway.test"}, Service: s,
			}, nil)
			testenv.Must(t, err)
		}
	}
	var snapshot *catalog.Snapshot
	testenv.Eventually(t, "both datacenters are read", func() bool {
		snapshot = read(t, scan.Config{Address: near.Addr}, scan.Scope{Datacenters: []string{"*"}})
		return len(snapshot.Services) == 6
	})
	for key, instances := range snapshot.Services {
		if i := instances[0]; key.Name != "consul" {
			equal(t, key.Datacenter+"/"+key.Name+" is marked", i.Translated, i.Address == "gateway.test")
			equal(t, key.Datacenter+"/"+key.Name+" is translated", i.Translated, key.Datacenter == "east" && key.Name == "tagged")
			equal(t, "the node's address", snapshot.Nodes[i.NodeKey()].Address, "n1.test")
		}
	}
}
