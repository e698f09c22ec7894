package store

import (
	"encoding/json"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/testkit/testenv"
)

func TestARowWithoutProxyFieldsGivesNoFalseChange(t *testing.T) {
	var records []instanceRecord
	const row = `[{"n": "n1", "id": "p", "k": "connect-proxy", "w": [1, 1], "u": [{"n": "db", "p": 1}], "ci": 1, "mi": 1}]`
	testenv.Must(t, json.Unmarshal([]byte(row), &records))
	now := instance("proxy", "p", 2, "new")
	now.Kind = catalog.KindSidecar
	now.Native = true
	now.Proxy = &catalog.Proxy{
		DestinationService: "web", LocalPort: 80, Mode: "direct", Upstreams: []catalog.Upstream{{Name: "db", LocalPort: 1, Peer: "p"}},
	}
	after := catalogAfter(0, now)
	// Writing the row again, as masking does, must not make it look complete.
	old := instancesOf(now.ServiceKey(), recordInstances(instancesOf(now.ServiceKey(), records)))
	changed := func() []string { return fieldNames(catalog.DiffService(old, []*catalog.Instance{now}, after, after)) }
	testenv.Same(t, changed(), []string{"tags"})
	now.Proxy.Upstreams[0].LocalPort = 2
	testenv.Same(t, changed(), []string{"tags", "upstreams"})
}
