package configs_test

import (
	"encoding/json"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/consultest"
	"consul-auditor/internal/testkit/testenv"
)

// entries has one of each kind that Consul 1.14 knows, in an order in which it takes them.
var entries = []string{
	`{"Kind": "proxy-defaults", "Name": "global", "Config": {"protocol": "http"}}`,
	`{"Kind": "mesh", "TransparentProxy": {"MeshDestinationsOnly": true}}`,
	`{"Kind": "service-defaults", "Name": "web", "Protocol": "http"}`,
	`{"Kind": "service-resolver", "Name": "web", "ConnectTimeout": "5s"}`,
	`{"Kind": "service-splitter", "Name": "web", "Splits": [{"Weight": 100}]}`,
	`{"Kind": "service-router", "Name": "web", "Routes": [{"Match": {"HTTP": {"PathPrefix": "/a"}}, "Destination": {"Service": "a"}}]}`,
	`{"Kind": "service-intentions", "Name": "web", "Sources": [{"Name": "a", "Action": "allow"}]}`,
	`{"Kind": "ingress-gateway", "Name": "in", "Listeners": [{"Port": 80, "Protocol": "http", "Services": [{"Name": "web"}]}]}`,
	`{"Kind": "terminating-gateway", "Name": "out", "Services": [{"Name": "a"}]}`,
	`{"Kind": "exported-services", "Name": "default", "Services": [{"Name": "web", "Consumers": [{"Peer": "other"}]}]}`,
}

func TestCommunityPolicyIsEnoughAndNoMore(t *testing.T) {
	if consultest.Old() {
		t.Skip("this Consul has no mesh rule")
	}
	consul := consultest.Start(t, consultest.Options{ACL: true, Peering: true})
	web := &api.AgentService{ID: "web-1", Service: "web", Port: 80}
	check := consultest.Check("external", web, api.HealthPassing)
	consul.Register(t, "external", web, check)
	args := []string{"scan", "--no-state", "--format=json", "--http-addr=" + consul.Addr,
		"--spec=" + saved(t, "services: [{name: web, port: 80, checks: ['"+check.Name+"']}]")}
	for _, entry := range entries {
		if _, _, err := consul.API.ConfigEntries().Set(must(api.DecodeConfigEntryFromJSON([]byte(entry))), nil); err != nil {
			t.Fatalf("%s: %v", entry, err)
		}
		args = append(args, "--spec="+saved(t, entry))
	}
	testenv.Succeeds(t, func() error {
		_, _, err := consul.API.Peerings().GenerateToken(t.Context(), api.PeeringGenerateTokenRequest{PeerName: "other"}, nil)
		return err
	})
	type outcome struct {
		Complete bool
		Findings []struct{ Severity string }
	}
	scan := func(name, policy string, more ...string) (o outcome, output string) {
		cmd := exec.Command(testenv.Auditor(t), append(more, args...)...)
		cmd.Env = []string{"CONSUL_HTTP_TOKEN=" + consul.Token(t, name, policy).SecretID}
		stdout, err := cmd.Output()
		if json.Unmarshal(stdout, &o) != nil {
			t.Fatalf("%s: %v\n%s", name, err, stdout)
		}
		return o, string(stdout)
	}

	policy := read("consul-policy.hcl")
	shipped, output := scan("shipped", policy, "--watch=1s")
	// Nothing uses the entries, so what they point at is only info. The worst finding comes first.
	if !shipped.Complete || len(shipped.Findings) > 0 && shipped.Findings[0].Severity != "info" || !strings.Contains(output, "agent:read") {
		t.Errorf("want a complete and clean audit that lacks only the agent's metrics:\n%s", output)
	}
	withAgent := regexp.MustCompile(`(?m)^# (agent_prefix.*|  policy.*|})$`).ReplaceAllString(policy, "$1")
	if o, output := scan("optional", withAgent, "--watch=1s"); !o.Complete || strings.Contains(output, "agent:read") {
		t.Errorf("the optional rule should give the agent's metrics:\n%s", output)
	}
	if _, output := scan("peering", strings.Replace(policy, `peering = "read"`, "", 1)); !strings.Contains(output, "peering:read") {
		t.Errorf("the policy does not need peering:\n%s", output)
	}
	for _, rule := range []string{"node_prefix", "service_prefix", "mesh"} {
		without := regexp.MustCompile(`(?m)^`+rule+` (= .*|"" \{[^}]*\})`).ReplaceAllString(policy, "")
		if o, output := scan(rule, without); o.Complete {
			t.Errorf("the policy does not need %s:\n%s", rule, output)
		}
	}
}
