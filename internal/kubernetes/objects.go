package kubernetes

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"

	"consul-auditor/internal/spec"
)

const (
	consulPrefix = "consul.hashicorp.com/"
	// firstBackOff is the kubelet's wait after a container's second failure in a row. It doubles with each further one.
	firstBackOff = 10 * time.Second
)

func decodePod(o object) *spec.Pod {
	m := message(o.body)
	meta := m.get(objectMeta)
	status := m.get(objectStatus)
	phase := status.text(podPhase)
	pod := &spec.Pod{
		Namespace: o.namespace, Name: o.name, UID: meta.text(metaUID), Created: meta.time(metaCreated),
		Node: m.text(objectSpec, podNode), NodeAddress: status.text(podHostIP),
		Terminating: meta.get(metaDeleted) != nil, Ended: phase == "Succeeded" || phase == "Failed",
		Batch: meta.lookUp(metaLabels, "job-name") != "", Injection: injectionOf(meta),
	}
	for address := range status.all(podIPs) {
		pod.Addresses = append(pod.Addresses, address.text(podIP))
	}
	for condition := range status.all(podConditions) {
		if string(condition.get(conditionType)) == "Ready" {
			pod.Ready = string(condition.get(conditionStatus)) == "True"
		}
	}
	for _, field := range []protowire.Number{podContainers, podInitContainers} {
		for container := range status.all(field) {
			if crashes := crashesOf(container); crashes != nil && (pod.Crashes == nil || isWorse(crashes, pod.Crashes)) {
				pod.Crashes = crashes
			}
		}
	}
	return pod
}

// injectionOf goes by the marks that the endpoints controller of consul-k8s looks for.
func injectionOf(meta message) *spec.Injection {
	if meta.lookUp(metaLabels, consulPrefix+"connect-inject-managed-by") != "consul-k8s-endpoints-controller" {
		return nil
	}
	annotation := func(name string) string { return meta.lookUp(metaAnnotations, consulPrefix+name) }
	gateway := annotation("gateway-consul-service-name")
	if gateway == "" && annotation("connect-inject-status") != "injected" {
		return nil
	}
	name := cmp.Or(gateway, strings.TrimSpace(annotation("connect-service")))
	if strings.Contains(name, ",") {
		name = "" // Each port of such a pod takes the name of its Service.
	}
	return &spec.Injection{Labels: meta.pairs(metaLabels), ConsulService: name, ClusterService: annotation("kubernetes-service")}
}

func crashesOf(container message) *spec.Crashes {
	restarts := int(container.number(containerRestarts))
	if restarts == 0 {
		return nil
	}
	state := container.get(containerState)
	end := container.get(containerLastState, stateTerminated)
	c := &spec.Crashes{Container: container.text(containerName), Count: restarts}
	switch {
	case state.number(stateTerminated, terminatedCode) != 0:
		c.Count++
		end = state.get(stateTerminated)
	case state.text(stateWaiting, waitingReason) == "CrashLoopBackOff":
		c.Count++
		c.InARow = min(failuresBehind(state.text(stateWaiting, waitingMessage)), c.Count)
	default:
		c.UpSince = cmp.Or(state.time(stateRunning, runningStarted), end.time(terminatedFinished))
	}
	c.Last = end.time(terminatedFinished)
	if c.Last.IsZero() {
		return nil
	}
	if started := end.time(terminatedStarted); !started.IsZero() {
		c.LastRun = c.Last.Sub(started)
	}
	return c
}

// failuresBehind tells how many failures in a row it takes for the kubelet to say "back-off 40s restarting ...".
func failuresBehind(backOff string) int {
	text, _, _ := strings.Cut(strings.TrimPrefix(backOff, "back-off "), " ")
	delay, _ := time.ParseDuration(text)
	return 1 + bits.Len64(uint64(max(delay, firstBackOff)/firstBackOff))
}

// isWorse puts a container that is down before one that is up, and then the later failure first.
func isWorse(a, b *spec.Crashes) bool {
	if a.UpSince.IsZero() != b.UpSince.IsZero() {
		return a.UpSince.IsZero()
	}
	return a.Last.After(b.Last)
}

func decodeService(o object) *spec.ClusterService {
	return &spec.ClusterService{Namespace: o.namespace, Name: o.name, Selector: message(o.body).get(objectSpec).pairs(serviceSelector)}
}

type node struct {
	name      string
	addresses []string
}

func decodeNode(o object) node {
	n := node{name: o.name}
	for address := range message(o.body).get(objectStatus).all(nodeAddresses) {
		n.addresses = append(n.addresses, address.text(nodeAddress))
	}
	slices.Sort(n.addresses)
	return n
}
