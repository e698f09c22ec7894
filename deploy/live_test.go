package deploy_test

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
)

const accountDir = "/var/run/secrets/kubernetes.io/serviceaccount"

// testLive runs the workloads that read their own cluster, with no spec file, as the shipped service account.
func testLive(t *testing.T, c cluster) {
	admit := func(workload string) (p pod) {
		template := c.apply(t, "kubernetes/live/"+workload)[0]
		wantText(t, run(t, c.createPod(t, template, workload, "{}")), "serviceAccountToken", `"serviceAccountName": "auditor"`)
		decode(t, string(template), &p)
		return p
	}
	scan, serve := admit("cronjob"), admit("serve")
	for _, forbidden := range []string{"get secrets", "list secrets", "list configmaps", "delete pods", "update servicedefaults"} {
		exits(t, 1, c.kubectl(strings.Fields("auth can-i --as system:serviceaccount:auditor:auditor "+forbidden)...))
	}

	needRoot(t)
	e := newEstate(t)
	run(t, c.kubectl("create", "secret", "generic", "auditor", "--from-literal=consul-token="+e.token,
		"--from-literal=slack-webhook-url="+e.slack.WebhookURL(), "--from-literal=http-token=let-me-read-the-report"))
	c.Define(t, "ServiceDefaults")
	defaults := kubetest.Resource{Kind: "ServiceDefaults", Namespace: c.namespace, Name: "web", Spec: `{"protocol": "http"}`}
	check(t, c.AddResource(defaults))
	check(t, c.MarkSynced(defaults))
	writeProtocol := func(protocol string) {
		entry := &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: "web", Protocol: protocol}
		_, _, err := e.consul.API.ConfigEntries().Set(entry, nil)
		check(t, err)
	}
	writeProtocol("grpc")

	n := newNode(t, c, scan)
	token := c.Run(t, "create", "token", "auditor", "--namespace", c.namespace)
	n.write(t, accountDir+"/token", token, 0o440)
	n.write(t, accountDir+"/ca.crt", read(t, c.CAFile), 0o444)
	inCluster := func(cmd *exec.Cmd, port string) *exec.Cmd {
		cmd.Env = append(cmd.Env, "KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT="+port)
		return cmd
	}
	report := run(t, inCluster(n.prepare(t, scan, append(e.overrides(), "--format=json")...), c.Port))
	wantText(t, report, "config-entry-drift", "Kubernetes ServiceDefaults auditor/web")

	writeProtocol("http")
	_, closedPort, _ := strings.Cut(freeAddress(t), ":")
	report, why := exits(t, 2, inCluster(n.prepare(t, scan, append(e.overrides(), "--format=json")...), closedPort))
	wantText(t, report, standing, "config-entry-drift", `"status": "unchecked"`, "cannot reach the API server")
	if strings.Contains(report+why, token) {
		t.Error("the service account's token is shown")
	}

	address := freeAddress(t)
	background(t, inCluster(n.prepare(t, serve, "--http-addr="+e.consul.Addr, "--listen="+address, "--slack-hold=0s"), c.Port))
	page(t, "http://"+address+"/readyz", http.StatusOK)
	unsynced := kubetest.Resource{Kind: "ServiceDefaults", Namespace: c.namespace, Name: "cart", Spec: "{}"}
	check(t, c.AddResource(unsynced))
	check(t, c.MarkFailed(unsynced, "ConsulAgentError", "Permission denied"))
	testenv.Eventually(t, "the server shows the controller's reason", func() bool {
		return strings.Contains(page(t, "http://user:let-me-read-the-report@"+address, http.StatusOK), "ConsulAgentError: Permission denied")
	})
}
