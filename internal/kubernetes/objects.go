package kubernetes

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"
	"strings"
	"time"

	"consul-auditor/internal/workload"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	consulPrefix = "consul.hashicorp.com/"
	// firstBackOff is the kubelet's wait after a container's second failure in a row. It doubles with each further one.
	firstBackOff = 10 * time.Second
)

func decodePod(o object) *workload.Replica {
	m := message(o.body)
	meta := m.get(objectMeta)
	status := m.get(objectStatus)
	phase := status.text(podPhase)
	pod := &workload.Pod{
		Namespace: o.namespace, Name: o.name, UID: meta.text(metaUID),
		Node: m.text(objectSpec, podNode), NodeAddress: status.text(podHostIP), Injection: injectionOf(meta),
		Labels: meta.pairs(metaLabels),
	}
	for address := range status.all(podIPs) {
		pod.Addresses = append(pod.Addresses, address.text(podIP))
	}
	for condition := range status.all(podConditions) {
		isTrue := string(condition.get(conditionStatus)) == "True"
		switch kind := condition.get(conditionType); {
		case string(kind) == "Ready":
			pod.Ready = isTrue
		case string(kind) == "PodScheduled" && !isTrue:
			pod.Unscheduled = condition.text(conditionMessage)
		}
	}
	key := o.key()
	replica := &workload.Replica{
		ID: key, Slot: key, Pod: pod, Created: meta.time(metaCreated), Batch: meta.lookUp(metaLabels, "job-name") != "",
		Stopping: meta.get(metaDeleted) != nil, Ended: phase == "Succeeded" || phase == "Failed",
	}
	for _, field := range []protowire.Number{podContainers, podInitContainers} {
		for container := range status.all(field) {
			failures, hasFailed := failuresOf(container, field == podInitContainers)
			if hasFailed && isWorse(failures, replica.Failures) {
				replica.Failures = failures
			}
		}
	}
	return replica
}

// injectionOf goes by the marks that the controllers of consul-k8s look for.
func injectionOf(meta message) *workload.Injection {
	label := func(key string) string { return meta.lookUp(metaLabels, key) }
	annotation := func(name string) string { return meta.lookUp(metaAnnotations, consulPrefix+name) }
	if gateway := apiGatewayOf(label); gateway != nil {
		return gateway
	}
	if label(consulPrefix+"connect-inject-managed-by") != "consul-k8s-endpoints-controller" {
		return nil
	}
	if annotation("gateway-consul-service-name") == "" && annotation("connect-inject-status") != "injected" {
		return nil
	}
	return namedInjection(annotation)
}

// apiGatewayOf gives nil unless the labels are those of an API gateway's pod.
func apiGatewayOf(label func(key string) string) *workload.Injection {
	if label("gateway."+consulPrefix+"managed") != "true" {
		return nil
	}
	return &workload.Injection{ConsulServices: []string{label("gateway." + consulPrefix + "name")}, IsAPIGateway: true}
}

// namedInjection takes a function that gives the value of one of consul-k8s's annotations.
func namedInjection(annotation func(name string) string) *workload.Injection {
	names := cmp.Or(annotation("gateway-consul-service-name"), annotation("connect-service"))
	return &workload.Injection{ConsulServices: strings.Fields(strings.ReplaceAll(names, ",", " ")), ClusterService: annotation("kubernetes-service")}
}

// failuresOf gives the kubelet's account of a container that has been restarted. Only an init container is meant to end:
// any other that does is restarted, whatever its exit code.
func failuresOf(container message, isInit bool) (failures workload.Failures, hasFailed bool) {
	count := int(container.number(containerRestarts))
	if count == 0 {
		return failures, false
	}
	state := container.get(containerState)
	end := container.get(containerLastState, stateTerminated)
	failures.Container = container.text(containerName)
	switch terminated := state.get(stateTerminated); {
	case terminated != nil && isInit && terminated.number(terminatedCode) == 0:
		failures.UpSince = end.time(terminatedFinished)
	case terminated != nil:
		count++
		end = terminated
	case state.text(stateWaiting, waitingReason) == "CrashLoopBackOff":
		count++
		failures.InARow = min(failuresBehind(state.text(stateWaiting, waitingMessage)), count)
	default:
		failures.UpSince = state.time(stateRunning, runningStarted)
	}
	last := end.time(terminatedFinished)
	if started := end.time(terminatedStarted); !started.IsZero() {
		failures.LastRun = last.Sub(started)
	}
	failures.Times = []time.Time{last}
	failures.Untimed = count - 1
	failures.AwaitsRetry = failures.UpSince.IsZero()
	return failures, !last.IsZero()
}

// failuresBehind tells how many failures in a row it takes for the kubelet to say "back-off 40s restarting ...".
func failuresBehind(backOff string) int {
	text, _, _ := strings.Cut(strings.TrimPrefix(backOff, "back-off "), " ")
	delay, _ := time.ParseDuration(text)
	return 1 + bits.Len64(uint64(max(delay, firstBackOff)/firstBackOff))
}

// isWorse puts a container that is down before one that is up, and then the later failure first.
func isWorse(a, b workload.Failures) bool {
	switch {
	case len(b.Times) == 0:
		return true
	case a.AwaitsRetry != b.AwaitsRetry:
		return a.AwaitsRetry
	}
	return a.Times[0].After(b.Times[0])
}

func decodeService(o object) *workload.ClusterService {
	m := message(o.body)
	meta, spec := m.get(objectMeta), m.get(objectSpec)
	s := &workload.ClusterService{
		Namespace: o.namespace, Name: o.name, Selector: spec.pairs(serviceSelector), Type: spec.text(serviceType),
		HasExternalIPs: spec.get(serviceExternalIPs) != nil, HasIngress: m.get(objectStatus, serviceLoadBalancer, loadBalancerIngress) != nil,
		PublishesUnready: spec.number(servicePublishesUnready) != 0,
		SyncName:         strings.TrimSpace(meta.lookUp(metaAnnotations, consulPrefix+"service-name")),
	}
	s.Ignored, _ = strconv.ParseBool(meta.lookUp(metaLabels, consulPrefix+"service-ignore"))
	if sync, err := strconv.ParseBool(meta.lookUp(metaAnnotations, consulPrefix+"service-sync")); err == nil {
		s.Sync = &sync
	}
	return s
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
