package kubernetes_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"consul-auditor/internal/catalog"
	"consul-auditor/internal/spec"
	"consul-auditor/internal/spec/kubernetes"
	"consul-auditor/internal/testkit/catalogtest"
	"consul-auditor/internal/testkit/spectest"
)

func recorded(t testing.TB) *catalog.Snapshot {
	snapshot := catalogtest.New()
	catalogtest.LoadEntries(t, snapshot, "testdata/entries.json")
	return snapshot
}

func TestRecorded(t *testing.T) {
	specs, snapshot := spectest.Load(t, kubernetes.Read, "testdata/crds.yaml"), recorded(t)
	spectest.Expect(t, specs, snapshot)

	catalogtest.PutEntry(t, snapshot, `{"Kind": "service-intentions", "Name": "cart", "Sources": [{"Name": "web", "Action": "allow"}, {"Name": "*", "Action": "allow"}]}`)
	delete(snapshot.Entries, catalog.EntryKey{Scope: catalogtest.Scope, Kind: "service-resolver", Name: "cart"})
	result := spectest.Expect(t, specs, snapshot, "config-entry-drift service-intentions/cart Sources[*].Action", "config-entry-missing service-resolver/cart")
	if f := result.Findings[0]; f.Source.String() != "testdata/crds.yaml:16" || f.Writer != catalog.WriterK8s {
		t.Errorf("source %s, writer %s", f.Source, f.Writer)
	}
}

// The entries are worked out from the controller's source.
func TestEveryKind(t *testing.T) {
	billing := &catalog.Instance{
		Service: "billing", ID: "billing-1", Node: "external", Port: 443, Tags: []string{"1.10", "no", "0x1"},
		Meta: map[string]string{"version": "1.10"}, Weights: catalog.Weights{Passing: 3}, Checks: []catalog.Check{{ID: "billing-tcp"}},
	}
	snapshot := catalogtest.New(billing)
	const health = `"PassiveHealthCheck": {"Interval": 10000000000, "EnforcingConsecutive5xx": 0, "BaseEjectionTime": 30000000000}`
	for _, entry := range []string{
		`"Kind": "service-defaults", "Name": "cart", "Protocol": "http", "MutualTLSMode": "strict", "TransparentProxy": {}, "UpstreamConfig": {
			"Defaults": {"ConnectTimeoutMs": 16, ` + health + `}, "Overrides": [{"Name": "db", "ConnectTimeoutMs": 5, ` + health + `}]}`,
		`"Kind": "service-router", "Name": "cart", "Routes": [{"Match": {"HTTP": {"Header": [{"Name": "x-version", "Exact": "1.10"}]}},
			"Destination": {"Service": "web", "RequestHeaders": {"Set": {"x-canary": "true", "x-version": "1.10"}}}}]`,
		`"Kind": "service-splitter", "Name": "cart", "Splits": [{"Weight": 33.33, "Service": "a"}, {"Weight": 66.67, "Service": "b"}]`,
		`"Kind": "service-intentions", "Name": "db", "Sources": [{"Name": "cart", "Action": "allow", "Precedence": 9, "Type": "consul"}]`,
		`"Kind": "proxy-defaults", "Name": "global", "Config": {"protocol": "http", "envoy_dogstatsd_url": "udp://${HOST_IP}:9125", "strict": false}`,
		`"Kind": "mesh", "TransparentProxy": {"MeshDestinationsOnly": true}`,
		`"Kind": "ingress-gateway", "Name": "edge", "Listeners": [{"Port": 5432, "Protocol": "tcp", "Services": [{"Name": "db"}]}]`,
		`"Kind": "terminating-gateway", "Name": "egress", "Services": [{"Name": "mail", "CAFile": "/ca.pem"}]`,
		`"Kind": "exported-services", "Name": "default", "Services": [{"Name": "cart", "Namespace": "default", "Consumers": [{"Peer": "east"}]}]`,
		`"Kind": "sameness-group", "Name": "regions", "DefaultForFailover": true, "Members": [{"Partition": "default"}, {"Peer": "east"}]`,
		`"Kind": "jwt-provider", "Name": "okta", "ClockSkewSeconds": 30, "JSONWebKeySet": {"Remote": {"URI": "https://idp.example.com/keys", "CacheDuration": "5m0s"}}`,
	} {
		catalogtest.PutEntry(t, snapshot, `{"Meta": {"external-source": "kubernetes", "consul.hashicorp.com/source-datacenter": "dc1",
			"consul.hashicorp.com/secret/tls/last-rotation": "2027-01-02T10:00:00Z"}, "Hash": 7, `+entry+`}`)
	}
	specs := spectest.Load(t, kubernetes.Read, "testdata/kinds.yaml")
	if len(specs.Entries) != len(snapshot.Entries) {
		t.Errorf("read %d entries of %d", len(specs.Entries), len(snapshot.Entries))
	}
	spectest.Expect(t, specs, snapshot)

	billing.Tags[0], billing.Checks, snapshot.Nodes[billing.NodeKey()].Address = "1.1", nil, "moved.test"
	spectest.Expect(t, specs, snapshot, "tag-drift billing tags", "check-drift billing checks", "node-drift node external address")
}

func TestNamespaces(t *testing.T) {
	kinds := []string{"service-router", "service-intentions", "proxy-defaults", "sameness-group", "ingress-gateway"}
	for settings, namespaces := range map[spec.KubernetesNamespaces][]string{
		{}:                             {"", "", "", "", ""},
		{DestinationNamespace: "apps"}: {"apps", "data", "default", "default", "apps"},
		{Mirroring: true, MirroringPrefix: "k8s-", DestinationNamespace: "apps"}: {"k8s-shop", "data", "default", "default", ""},
	} {
		file := &spec.File{Text: []byte(spectest.Text(t, "testdata/kinds.yaml")), Named: true, Options: spec.Options{Kubernetes: settings}}
		got := map[string]string{}
		for _, e := range spectest.Parse(t, kubernetes.Read, file).Entries {
			got[e.Kind] = e.Namespace
		}
		want := maps.Clone(got)
		for i, kind := range kinds {
			want[kind] = namespaces[i]
		}
		if !maps.Equal(got, want) {
			t.Errorf("%+v: got %v, want %v", settings, got, want)
		}
	}
}

func TestWhatAFileIs(t *testing.T) {
	const head, template = "apiVersion: consul.hashicorp.com/v1alpha1\nkind: ServiceDefaults\n", "skipped: a template"
	const whole = head + "metadata: {name: web}\n"
	bomb := whole + "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	spectest.Outcomes(t, kubernetes.Read, []spectest.Outcome{
		{Path: "web.txt", Text: whole, Want: "0 services, 0 nodes, 1 entries"},
		{Path: "web.json", Text: `{"apiVersion": "consul.hashicorp.com/v1alpha1", "kind": "Mesh", "metadata": {"name": "mesh"}}`, Want: "0 services, 0 nodes, 1 entries"},
		{Path: "pod.yaml", Text: "apiVersion: v1\nkind: Pod\n", Want: "skipped: a Kubernetes manifest without"},
		{Path: "bare.yaml", Text: head + "metadata:\n  name: {{ .Values.name }}\n", Want: template},
		{Path: "quoted.yaml", Text: whole + "spec:\n  externalSNI: \"{{ .Values.sni }}\"\n", Want: template},
		{Path: "guarded.yaml", Text: "{{- if .Values.mesh }}\n" + whole + "{{- end }}\n", Want: template},
		{Path: "labels.yaml", Text: head + "metadata:\n  name: web\n  labels:\n    {{- include \"labels\" . | nindent 4 }}\n", Want: template},
		{Path: "envsubst.yaml", Text: head + "metadata:\n  name: ${NAME}\n", Want: template},
		{Path: "indent.yaml", Text: whole + "spec:\n  protocol: http\n    mode: direct\n", Want: "line 6: invalid YAML"},
		{Path: "unnamed.yaml", Text: whole + "---\n" + head, Want: "line 5: the resource has no metadata.name"},
		{Path: "list.yaml", Text: whole + "spec: [a]", Want: "line 4: spec must be an object"},
		{Path: "bomb.yaml", Text: bomb, Want: "line 9: invalid YAML: aliases add more than"},
		{Path: "loop.yaml", Text: whole + "spec: &a {b: *a}", Want: "line 4: invalid YAML: an alias is inside its own anchor"},
		{Path: "values.yaml", Text: "global:\n  name: consul\n", Want: "other"},
		{Path: "README.md", Text: "Apply this:\n\n```yaml\n" + whole + "```\n", Want: "other"},
	})
}

func FuzzRead(f *testing.F) {
	spectest.Fuzz(f, kubernetes.Read, recorded(f), "testdata/crds.yaml", "testdata/kinds.yaml")
}
