package kubernetes_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"consul-auditor/internal/kubernetes"
	"consul-auditor/internal/testkit/enginetest"
	"consul-auditor/internal/testkit/kubetest"
	"consul-auditor/internal/testkit/testenv"
	"consul-auditor/internal/workload"
)

// The recording is one round of a real kubelet's container that runs "sleep 4; exit 0".
func testLoopWithExitCode0(t *testing.T, e *estate) {
	recording, err := os.ReadFile("testdata/exit-code-0.jsonl")
	testenv.Must(t, err)
	pod := e.start(t, kubetest.Pod{Name: "clean-a-1", App: "clean"})
	e.register(t, pod.Injected(api.HealthCritical)...)
	ago := func(d time.Duration) string { return time.Now().Add(-d).UTC().Format(time.RFC3339) }
	toNow := strings.NewReplacer(
		"2027-01-04T18:41:39Z", ago(320*time.Second), "2027-01-04T18:41:43Z", ago(316*time.Second),
		"2027-01-04T18:46:55Z", ago(4*time.Second), "2027-01-04T18:46:59Z", ago(0),
	)
	for container := range strings.Lines(toNow.Replace(string(recording))) {
		testenv.Must(t, e.SetStatus(pod, `{"containerStatuses": [`+container+`]}`))
		report := e.audit(t)
		testenv.Same(t, enginetest.Brief(report.Findings), []string{"instance-churn clean"})
		testenv.Same(t, enginetest.Brief(report.Resolved), nil)
	}
	testenv.Must(t, e.RemovePod(pod))
	e.deregister(t, pod.Injected(passing)...)
	e.input.State.Open = nil
}

func testWhatADeploymentWants(t *testing.T, e *estate) {
	const deployments = "/apis/apps/v1/namespaces/shop/deployments"
	testenv.Must(t, e.AddService("shop", "billing"))
	testenv.Must(t, e.Do(http.MethodPost, deployments, `{"metadata": {"name": "billing"}, "spec": {
		"replicas": 2, "selector": {"matchLabels": {"app": "billing"}},
		"template": {"metadata": {"labels": {"app": "billing"}, "annotations": {"consul.hashicorp.com/connect-inject": "true"}},
			"spec": {"containers": [{"name": "app", "image": "billing"}]}}}}`))
	testenv.Must(t, e.Do(http.MethodPatch, deployments+"/billing/status",
		`{"status": {"conditions": [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: pods"}]}}`))
	testenv.Contains(t, e.want(t, "missing-service billing"), `Deployment "shop/billing" wants 2, and cannot be placed: exceeded quota: pods`)

	testenv.Must(t, e.Do(http.MethodPatch, deployments+"/billing", `{"spec": {"replicas": 0}}`))
	e.want(t)
	testenv.Same(t, e.input.State.Sorted(), nil)
}

func testTheOlderRole(t *testing.T, e *estate) {
	e.Run(t, "create", "serviceaccount", "older", "-n", "auditor")
	e.Run(t, "create", "clusterrole", "older", "--verb=list,watch", "--resource=pods,services,nodes")
	e.Run(t, "create", "clusterrolebinding", "older", "--clusterrole=older", "--serviceaccount=auditor:older")
	shipped := e.live
	defer func() { e.live = shipped }()
	token := strings.TrimSpace(e.Run(t, "create", "token", "older", "-n", "auditor"))
	e.live = kubernetes.NewLive(kubernetes.Options{Kubeconfig: e.Kubeconfig(token, "auditor")})
	loadUntil(t, e.live, "the role is bound", func(view *workload.View) bool { return view.Cluster.Sees(workload.KindPod, "shop") })
	testenv.Contains(t, fmt.Sprint(e.want(t)), "Deployment")
}
